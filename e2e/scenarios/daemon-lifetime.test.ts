import { DOMAIN_LABEL, HINT_LABEL, KEEP_WARM_ANNOTATION, WAKE_ANNOTATION } from '@compute-domains/api/names';
import { EVENTS, NODES, PODS } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { isWrite } from '../harness/network/interceptor.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';

const scenario = useCluster();

const labelsOf = async (world, { name }) => (await world.api.get({ resource: NODES, name })).metadata.labels;
const annotate = (world, domain, annotations) => world.api.merge(domain.ref, { metadata: { annotations } });
const startPod = (world, domain, node, name) =>
  world.startPods({ templateName: `${domain.ref.name}-channel`, count: 1, nodes: [node], name });

async function runPod(world, domain, node, name) {
  const workload = await startPod(world, domain, node, name);
  await workload.untilRunning();
  return workload;
}

scenario(
  'IMEX starts before the kubelet plugin asks for it, stays warm for the next pod, and yields',
  async (world) => {
    const controller = await world.startController({ env: { KEEP_WARM: '1h' } });
    const [node] = await world.addNodes(1);
    const [first, second] = [await world.createDomain(), await world.createDomain()];

    // The plugin refuses the pod, and so never labels the node.
    node.plugin.fault = 'channel-allocated';
    const early = await startPod(world, first, node, 'early');
    await until('the daemon', () => first.entry(node)?.status === 'Ready');
    expect(await labelsOf(world, node)).not.toHaveProperty([DOMAIN_LABEL]);
    await early.delete();
    node.plugin.fault = undefined;

    await (await runPod(world, first, node, 'one')).delete();
    const warmImex = node.imex().pid;
    await expect.poll(() => first.object.status).toMatchObject({ warmNodes: 1, joinedNodes: 0 });
    await (await runPod(world, first, node, 'two')).delete();
    expect(node.imex().pid).toBe(warmImex);

    const newcomer = await runPod(world, second, node, 'three');
    await expect
      .poll(() => labelsOf(world, node))
      .toMatchObject({ [HINT_LABEL]: second.uid, [DOMAIN_LABEL]: second.uid });
    await newcomer.delete();
    const routineWarnings = { resource: EVENTS, fieldSelector: 'involvedObject.kind=ComputeDomain,type=Warning' };
    expect(await world.api.list(routineWarnings)).toEqual([]);

    // With no controller to move the hint, the daemon follows the kubelet plugin's label.
    await controller.kill();
    const last = await runPod(world, first, node, 'four');
    expect(await labelsOf(world, node)).toMatchObject({ [HINT_LABEL]: second.uid, [DOMAIN_LABEL]: first.uid });
    await world.startController({ env: { KEEP_WARM: '1h' } });
    await expect.poll(() => labelsOf(world, node)).toHaveProperty([HINT_LABEL], first.uid);
    await last.delete();

    await annotate(world, first, { [KEEP_WARM_ANNOTATION]: '5 minutes' });
    const warnings = () => world.api.list({ resource: EVENTS, fieldSelector: 'reason=InvalidKeepWarm' });
    await expect.poll(warnings).toMatchObject([{ message: expect.stringContaining('"5 minutes" is not a duration') }]);
    expect(await labelsOf(world, node)).toHaveProperty([HINT_LABEL], first.uid);
    await annotate(world, first, { [KEEP_WARM_ANNOTATION]: '2562047h' });
    await expect
      .poll(warnings)
      .toContainEqual(expect.objectContaining({ message: expect.stringContaining('limit of 1h') }));
    await annotate(world, first, { [KEEP_WARM_ANNOTATION]: '0s' });
    await world.untilIdle([node]);
    expect(node.imex()).toBeUndefined();
  },
);

scenario('a pod is woken when its node turns Ready after the plugin has given up', async (world) => {
  const controller = await world.startController();
  const nodes = await world.addNodes(2);
  const domain = await world.createDomain();
  await world.untilIdle(nodes);
  Object.assign(world.simulator.timing, { limitMs: 600, kubeletRetryMs: 3_600_000 });
  for (const node of nodes) node.setImexFaults({ state: 'INITIALIZING' });
  const workload = await world.startPods({ templateName: `${domain.ref.name}-channel`, count: 2 });
  await workload.untilPrepareFailed();
  const podRef = ({ metadata: { namespace, name } }) => ({ resource: PODS, namespace, name });
  await world.api.merge(podRef(workload.pods[0]), { metadata: { annotations: { own: 'kept' } } });
  // A new leader cannot know how long the pods have waited, so the test need not wait for half a minute.
  await controller.kill();
  const successor = await world.startController();
  await until(
    'both pods to wait for the kubelet',
    () => nodes.flatMap((n) => n.workloads).reduce((sum, pod) => sum + pod.failedPrepares, 0) === 3,
  );

  Object.assign(world.simulator.timing, { limitMs: 45_000 });
  for (const node of nodes) node.setImexFaults();

  await workload.untilRunning();
  await world.settle();
  const annotations = workload.pods.map(({ metadata }) => Object.keys(metadata.annotations).sort());
  expect(annotations.sort()).toEqual([[WAKE_ANNOTATION], [WAKE_ANNOTATION, 'own']]);
  const wakes = successor.link.http.requests.filter(
    (r) => isWrite(r) && r.path.includes('/default/pods/') && r.code === 200,
  );
  expect(wakes).toHaveLength(2);
});

scenario(
  'an upgrade and a deletion leave a protected job running, and a later node gets the new image',
  async (world) => {
    const old = await world.startController({ env: { MAX_NODES_PER_IMEX_DOMAIN: '4', DNS_NAME_FORMAT: 'plain' } });
    const nodes = await world.addNodes(2);
    const domain = await world.createDomain();
    const first = await runPod(world, domain, nodes[0], 'first');
    const firstDaemon = nodes[0].pod;
    await world.untilIdle([nodes[1]]);
    const idleDaemon = nodes[1].pod;
    await old.kill();

    await world.startController({ env: { IMAGE_NAME: 'compute-domains:newer' } });
    await idleDaemon.done;
    await world.api.delete(domain.ref);
    await expect.poll(() => domain.condition().message).toContain('pod first-0 uses it');
    const second = await runPod(world, domain, nodes[1], 'second');

    const [container] = (await world.api.get(nodes[1].pod.ref)).spec.containers;
    expect(container.image).toBe('compute-domains:newer');
    expect(nodes.map((node) => node.hosts().length)).toEqual([4, 4]);
    expect([nodes[0].pod, nodes[0].imexRuns().length]).toEqual([firstDaemon, 1]);

    const template = { resource: world.templates, namespace: 'default', name: `${domain.ref.name}-channel` };
    const { uid } = (await world.api.get(template)).metadata;
    await world.api.delete(template);
    await until(
      'a new template',
      async () => ![undefined, uid].includes((await world.api.get(template))?.metadata.uid),
    );
    const unplaced = await startPod(world, domain, { name: 'no-such-node' }, 'unplaced');
    await unplaced.untilUnschedulable();
    await Promise.all([first.finish(), second.finish()]);
    await until('the domain to go', () => !domain.object);
  },
);
