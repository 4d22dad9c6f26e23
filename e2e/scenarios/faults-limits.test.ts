import { randomUUID } from 'node:crypto';
import { CLIQUES, DOMAIN_LABEL, FINALIZER, MEMBERS_ANNOTATION } from '@compute-domains/api/names';
import { NODES } from '@compute-domains/kube/client/resource';
import { pointer } from '@compute-domains/kube/client/write';
import { expect } from 'vitest';
import { inParallel } from '../harness/control-plane/api.ts';
import { CONTROLLER_ACCOUNT, DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { writeKubeconfig } from '../harness/control-plane/kubeconfig.ts';
import { reviewUpdates } from '../harness/control-plane/webhook.ts';
import { untilBackedOff } from '../harness/network/back-off.ts';
import { isWrite } from '../harness/network/interceptor.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { cliqueID } from '../harness/world.ts';

const NAMESPACES = Array.from({ length: 32 }, (_, number) => `additional-${number}`);
const scenario = useCluster({ additionalNamespaces: NAMESPACES });

/** The writes that a program sends from now on to the paths that match. */
function writesTo({ link }, pattern) {
  const from = link.http.requests.length;
  return () => link.http.requests.slice(from).filter((request) => isWrite(request) && pattern.test(request.path));
}

async function expectBackOff(writes, program) {
  await untilBackedOff(writes);
  await expect.poll(() => program.lines.join('\n'), { timeout: 20_000 }).toMatch(/^\S+ WARN .*had no effect/m);
}

/** A mutating webhook that patches every update of a resource, until the returned function is called. */
async function rewriteUpdates(world, resource, operation) {
  let decision = { patch: [operation] };
  await reviewUpdates(world.plane, resource, () => decision);
  return () => {
    decision = undefined;
  };
}

scenario('32 additional namespaces need more watches than one connection holds: it works', async (world) => {
  const { plane, api } = world;
  // A link would hide the server's limit on streams from the controller, so this one connects directly.
  const access = {
    server: plane.server,
    caFile: plane.caFile,
    token: await api.token(DRIVER_NAMESPACE, CONTROLLER_ACCOUNT),
  };
  const KUBECONFIG = writeKubeconfig(`${plane.dir}/kubeconfig-direct`, access);

  await world.startController({ env: { KUBECONFIG }, args: [`--additional-namespaces=${NAMESPACES.join(',')}`] });

  await world.formDomain(await world.addNodes(1));
  const leftover = { metadata: { name: 'leftover', labels: { [DOMAIN_LABEL]: randomUUID() } } };
  await inParallel(NAMESPACES, (namespace) => api.create({ resource: CLIQUES, namespace }, leftover));
  await expect.poll(async () => (await api.list({ resource: CLIQUES })).length).toBe(1);
  expect(world.errors()).toEqual([]);
});

scenario('5 requests a second in bursts of 20: a backlog goes at that rate, with no stall', async (world) => {
  const labelled = world.recorder.nodes;
  const labels = { [DOMAIN_LABEL]: randomUUID() };
  await inParallel(Array(40).keys(), (number) =>
    world.api.create({ resource: NODES }, { metadata: { name: `stale-${number}`, labels } }),
  );
  await until('the nodes', () => labelled.current.length === 40);

  const controller = await world.startController({ args: ['--kube-api-qps=5', '--kube-api-burst=20'] });

  await until('the labels to go', () => labelled.current.length === 0);
  const times = controller.link.http.requests.filter(isWrite).map(({ at }) => at);
  // At least 20 writes are beyond the burst. They should be 200 ms apart, and so take 4 s.
  expect(Math.max(...times.slice(1).map((at, position) => at - times[position]))).toBeLessThan(2000);
  expect(times.at(-1) - times[0]).toBeGreaterThan(2000);
});

scenario('admission strips the finalizer: the controller backs off, says why, and adds it later', async (world) => {
  const controller = await world.startController();
  const relent = await rewriteUpdates(world, 'computedomains', { op: 'add', path: '/metadata/finalizers', value: [] });
  const writes = writesTo(controller, /computedomains\/[^/]+$/);

  const domain = await world.createDomain();

  await expectBackOff(writes, controller);
  relent();
  await expect.poll(() => domain.object.metadata.finalizers).toEqual([FINALIZER]);
  await domain.untilReason('NoNodesRequired');
});

scenario('admission rewrites the status: the controller backs off, says why, and corrects it later', async (world) => {
  const controller = await world.startController();
  const relent = await rewriteUpdates(world, 'computedomains/status', { op: 'add', path: '/status/cliques', value: 7 });
  const writes = writesTo(controller, /\/status/);

  const domain = await world.createDomain();

  await expectBackOff(writes, controller);
  relent();
  await expect.poll(() => domain.object.status.cliques).toBe(0);
});

scenario('another writer puts the status back each time: the controller backs off and says why', async (world) => {
  const controller = await world.startController();
  const domain = await world.createDomain();
  await domain.untilReason('NoNodesRequired');
  const writes = writesTo(controller, /\/status/);
  let isFighting = true;

  const rival = until('the fight to end', async () => {
    if (isFighting && domain.object.status.status === 'Ready')
      await world.api.merge(
        { ...domain.ref, subresource: 'status' },
        { status: { status: 'NotReady', conditions: null } },
      );
    return !isFighting;
  });

  try {
    await expectBackOff(writes, controller);
  } finally {
    isFighting = false;
    await rival;
  }
  await domain.untilReason('NoNodesRequired');
});

scenario(
  "admission turns a daemon's Ready back: the daemon backs off, says why, and gets there later",
  async (world) => {
    await world.startController();
    const [node] = await world.addNodes(1);
    const relent = await rewriteUpdates(world, CLIQUES.plural, {
      op: 'add',
      path: '/daemons/0/status',
      value: 'NotReady',
    });
    const writes = writesTo(node, /cliques\//);
    const domain = await world.createDomain({ numNodes: 1 });

    await domain.add([node]);

    await until('IMEX to be up', () => node.imex()?.upAt);
    await expectBackOff(writes, node.pod.daemon);
    relent();
    await domain.untilReady([node]);
    expect(node.imexRuns()).toHaveLength(1);
  },
);

scenario(
  "admission drops a clique's annotation: the controller backs off, says why, and adds it later",
  async (world) => {
    const controller = await world.startController();
    const [node] = await world.addNodes(1);
    const domain = await world.formDomain([node]);
    const path = pointer('metadata', 'annotations', MEMBERS_ANNOTATION);
    let isDropping = true;
    await reviewUpdates(world.plane, CLIQUES.plural, ({ metadata }) =>
      isDropping && metadata.annotations?.[MEMBERS_ANNOTATION] ? { patch: [{ op: 'remove', path }] } : undefined,
    );
    const writes = writesTo(controller, /cliques\//);

    await world.api.merge(domain.cliqueRef(cliqueID(1)), { metadata: { annotations: { [MEMBERS_ANNOTATION]: null } } });

    await expectBackOff(writes, controller);
    isDropping = false;
    await expect.poll(() => domain.cliques[0].metadata.annotations[MEMBERS_ANNOTATION]).toBe('1');
    await domain.untilReady([node]);
  },
);
