import { originalOf } from '@compute-domains/api/children';
import { DOMAIN_LABEL, DOMAINS, HINT_LABEL } from '@compute-domains/api/names';
import { EVENTS, NODES, PODS, refTo } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { clientFor } from '../harness/control-plane/api.ts';
import { DAEMON_ACCOUNT, DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { addStockDaemonSet, provisionAsStock, rollBack, STOCK_GATES } from '../harness/control-plane/stock-objects.ts';
import { isWrite } from '../harness/network/interceptor.ts';
import { connectionsOf, processesOf } from '../harness/nodes/node-processes.ts';
import { installPeerAccounts } from '../harness/peer/peer.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { cliqueID } from '../harness/world.ts';

const OLD_NAMESPACE = 'old-driver';
const inCluster = useCluster({ additionalNamespaces: [OLD_NAMESPACE] });
let hasAccounts = false;
const scenario = (name, play) =>
  inCluster(name, async (world) => {
    if (!hasAccounts)
      for (const home of [DRIVER_NAMESPACE, OLD_NAMESPACE]) await installPeerAccounts(world.plane, home);
    hasAccounts = true;
    await play(world);
  });

/** Writes as NVIDIA's programs do: the whole object by update, under their own field manager. */
async function updateAsStock(world, target, change) {
  const client = await clientFor(world.plane.kubeconfig, 'compute-domain-controller');
  const write = async () => {
    const body = await client.get({ ...target, subresource: undefined });
    change(body);
    return client.write({ verb: 'update', target, body });
  };
  return until('an update without a conflict', write).finally(() => client.close());
}

const statusOf = (domain) => ({ ...domain.ref, subresource: 'status' });
/** The changes to what exists, but for the resident DaemonSet, and the origin that a workload template gets. */
const childWrites = (controller) =>
  controller.link.http.requests
    .filter((request) => isWrite(request) && /daemonsets|resourceclaimtemplates/.test(request.path))
    .filter(
      ({ method, path }) =>
        method !== 'POST' && !(method === 'PATCH' && /(-channel|\/compute-domain-daemon)(\?|$)/.test(path)),
    )
    .map(({ method, path }) => `${method} ${path}`);

/** With no controller running, so that the daemons alone have made their entries Ready. */
async function runStockDomain(world, nodes, options) {
  const domain = await world.createDomain({ numNodes: nodes.length });
  const children = await provisionAsStock(world, domain, options);
  await domain.add(nodes);
  await until('the daemons', () => nodes.every((node) => node.pod?.isReady && domain.entry(node)?.status === 'Ready'));
  return { domain, ...children };
}

const runPod = async (world, domain, node) => {
  const workload = await world.startPods({ templateName: `${domain.ref.name}-channel`, count: 1, nodes: [node] });
  await workload.untilRunning();
  return workload;
};
const waitingPods = async (world) =>
  (await world.api.list({ resource: PODS, namespace: DRIVER_NAMESPACE, fieldSelector: 'status.phase=Pending' })).map(
    ({ metadata }) => metadata.name,
  );
const areResident = (nodes) => nodes.map(({ pod }) => pod?.isResident);

/** How the DaemonSets of this project's earlier releases differ from NVIDIA's. */
function asEarlierRelease(uid, followsHints) {
  const names = (key) => ({ key, operator: 'In', values: [uid] });
  const nodeSelectorTerms = [
    { matchExpressions: [names(DOMAIN_LABEL)] },
    { matchExpressions: [names(HINT_LABEL), { key: DOMAIN_LABEL, operator: 'DoesNotExist' }] },
  ];
  const affinity = { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } };
  const spec = { serviceAccountName: DAEMON_ACCOUNT, ...(followsHints && { nodeSelector: null, affinity }) };
  return { spec: { updateStrategy: { type: 'OnDelete', rollingUpdate: null }, template: { spec } } };
}

for (const [maker, followsHints] of [
  ["NVIDIA's controller, with generated names,", undefined],
  ['the first release', false],
  ['release 0.1.0', true],
]) {
  scenario(
    `a live domain of ${maker} keeps its DaemonSet until it is empty, and the residents follow`,
    async (world) => {
      const nodes = await world.addNodes(2);
      const [early, late] = nodes;
      const domain = await world.createDomain();
      const { daemonSet } = await provisionAsStock(world, domain, { generateNames: followsHints === undefined });
      if (followsHints !== undefined) await world.api.merge(daemonSet, asEarlierRelease(domain.uid, followsHints));
      const first = await runPod(world, domain, early);
      if (followsHints)
        await world.api.merge(
          { resource: NODES, name: early.name },
          { metadata: { labels: { [HINT_LABEL]: domain.uid } } },
        );
      const before = processesOf([early]);

      const controller = await world.startController();
      await domain.untilReady([early]);
      await world.untilIdle([late]);

      await expect
        .poll(() => world.recorder.templates.current.flatMap((each) => originalOf(each) ?? []))
        .toEqual([domain.uid]);
      await expect
        .poll(() => domain.condition('DaemonSetOutdated'))
        .toMatchObject({
          status: 'True',
          reason: 'PodsRunning',
          message: expect.stringContaining(`${DRIVER_NAMESPACE}/${daemonSet.name}`),
        });

      const second = await runPod(world, domain, late);
      await domain.untilReady(nodes);
      expect([areResident(nodes), late.imexRuns().length]).toEqual([[false, false], 1]);
      await expect.poll(() => connectionsOf(nodes)).toEqual([2, 2]);
      await expect.poll(() => waitingPods(world)).toEqual([]);

      await second.delete();
      await world.untilIdle([late]);
      expect([processesOf([early]), childWrites(controller)]).toEqual([before, []]);

      await first.delete();
      await world.untilIdle(nodes);
      await expect
        .poll(() => [world.recorder.daemonSets.current.length, world.recorder.templates.current.length])
        .toEqual([0, 1]);
      await runPod(world, domain, early);
      await domain.untilReady([early]);
      expect(areResident(nodes)).toEqual([true, true]);
      await expect.poll(() => waitingPods(world)).toEqual([]);
      await expect.poll(() => domain.condition('DaemonSetOutdated')).toBeUndefined();
      expect(world.errors()).toEqual([]);
    },
  );
}

scenario(
  'a warm daemon gives way to an adopted domain only once its Ready is gone, and needs no controller',
  async (world) => {
    const [first] = await world.addNodes(1);
    const { domain: adopted } = await runStockDomain(world, [first]);
    const controller = await world.startController({ env: { KEEP_WARM: '1h' } });
    const [node] = await world.addNodes(1);
    const domain = await world.createDomain();
    await (await runPod(world, domain, node)).delete();
    await expect.poll(() => domain.object.status.warmNodes).toBe(1);
    await controller.stop();
    const { promise: sendAfter, resolve: release } = Promise.withResolvers();
    node.link.http.intercept((request) =>
      isWrite(request) && request.path.includes(domain.uid) ? { sendAfter } : undefined,
    );

    const workload = await world.startPods({ templateName: `${adopted.ref.name}-channel`, count: 1, nodes: [node] });
    await until('the refused eviction', async () => {
      const events = await world.api.list({ resource: EVENTS, namespace: DRIVER_NAMESPACE });
      return events.some(
        (event) => event.reason === 'FailedDelete' && JSON.stringify(event).includes('still serves a domain'),
      );
    });
    const { metadata } = await world.api.get(node.pod.ref);
    expect([metadata.deletionTimestamp, domain.entry(node).status, node.imex().sigtermAt]).toEqual([
      undefined,
      'Ready',
      undefined,
    ]);

    release();
    await workload.untilRunning();
    expect([areResident([node]), domain.entry(node)]).toEqual([[false], undefined]);
    await world.startController();
  },
);

scenario('an adopted DaemonSet is deleted without its pods, and then the domain: the pods go too', async (world) => {
  const [node] = await world.addNodes(1);
  const { domain, daemonSet } = await runStockDomain(world, [node]);
  const { pod } = node;
  await world.api.delete(daemonSet, { propagationPolicy: 'Orphan' });
  await until('the pod to lose its owner', () => world.recorder.pods.current[0].ownerless);

  await world.api.delete(domain.ref);
  await world.startController();

  await until('the pod and its clique to go', () => world.recorder.pods.current.length + domain.cliques.length === 0);
  await pod.done;
  await world.untilIdle([node]);
  expect(node.imex()).toBeUndefined();
});

scenario('duplicate children get no third, stop no IMEX, and all go with the domain', async (world) => {
  const nodes = await world.addNodes(1);
  const { domain } = await runStockDomain(world, nodes, { generateNames: true });
  const before = processesOf(nodes);
  await addStockDaemonSet(world, domain, { generateNames: true });
  // The node has one daemon device, so the second pod never starts.
  await expect.poll(() => world.recorder.pods.current.length).toBe(2);

  const controller = await world.startController();
  await domain.untilReady(nodes);
  await world.settle();

  expect(processesOf(nodes)).toEqual(before);
  expect(childWrites(controller)).toEqual([]);
  await world.deleteDomains();
  expect([world.recorder.daemonSets.current, world.recorder.templates.current]).toEqual([[], []]);
  expect(world.errors()).toEqual([]);
});

scenario(
  "a status that another field manager owns loses its stale rows and becomes the controller's",
  async (world) => {
    const nodes = await world.addNodes(1);
    const { domain } = await runStockDomain(world, nodes);
    const row = { cliqueID: cliqueID(1), status: 'NotReady' };
    await updateAsStock(world, statusOf(domain), (object) => {
      const rows = [
        { ...row, name: 'long-gone', ipAddress: '127.9.0.1', index: 1 },
        { ...row, name: nodes[0].name, ipAddress: '127.9.0.2', index: 0 },
      ];
      object.status = { status: 'NotReady', nodes: rows };
    });

    await world.startController();

    await domain.untilReady(nodes);
    const { managedFields } = (await world.api.get(domain.ref)).metadata;
    const owners = managedFields.filter(({ fieldsV1 }) => fieldsV1['f:status']?.['f:nodes']);
    expect(owners).toMatchObject([{ manager: 'compute-domains-controller', operation: 'Apply' }]);
    expect(world.errors()).toEqual([]);
  },
);

/** A daemon from before cliques, played by the scenario: a running pod without a clique label. */
async function addPreCliquePod(world, domain, name, ipAddress) {
  await world.api.create({ resource: NODES }, { metadata: { name, labels: { [DOMAIN_LABEL]: domain.uid } } });
  const pod = await until('a pod', () => world.recorder.pods.current.find(({ nodeName }) => nodeName === name));
  // The scheduler's verdict must not land on top of the status below.
  await until("the scheduler's refusal", async () => (await world.api.get(refTo(PODS, pod))).status.conditions);
  const binding = { metadata: { name: pod.metadata.name }, target: { kind: 'Node', name } };
  await world.api.create(refTo(PODS, pod, 'binding'), binding);
  const status = { phase: 'Running', podIP: ipAddress, conditions: [{ type: 'Ready', status: 'True' }] };
  await world.api.merge(refTo(PODS, pod, 'status'), { status });
  return refTo(PODS, pod);
}

for (const [age, gates] of [
  ['has the clique gate off', STOCK_GATES.replace('ComputeDomainCliques=true', 'ComputeDomainCliques=false')],
  ['predates the gate', ''],
]) {
  scenario(
    `a domain whose DaemonSet ${age} is refused by name, and keeps its rows until it is empty`,
    async (world) => {
      const domain = await world.createDomain({ numNodes: 2 });
      await provisionAsStock(world, domain, { gates });
      const rows = [0, 1].map((index) => ({
        name: `old-node-${index}`,
        ipAddress: `127.9.0.${index + 1}`,
        cliqueID: cliqueID(1),
        index,
        status: 'Ready',
      }));
      const join = async (row) => {
        const pod = await addPreCliquePod(world, domain, row.name, row.ipAddress);
        await updateAsStock(world, statusOf(domain), (object) => {
          object.status = { status: 'NotReady', nodes: [...(object.status?.nodes ?? []), row] };
        });
        return pod;
      };
      const end = async (position) => {
        await domain.remove([rows[position]]);
        await until('its deletion', async () => (await world.api.get(pods[position])).metadata.deletionTimestamp);
        await world.api.delete(pods[position], { gracePeriodSeconds: 0 });
      };
      const pods = [await join(rows[0])];

      const controller = await world.startController();
      expect((await domain.untilReason('UnsupportedDaemons')).message).toContain(`computedomain-daemon-${domain.uid}`);
      pods.push(await join(rows[1]));
      await expect.poll(() => domain.rows).toEqual(rows);
      await domain.untilReason('UnsupportedDaemons');

      const versions = world.recorder.domains.changes.flatMap(({ after }) =>
        after?.status ? [after.status.nodes] : [],
      );
      expect(versions.map((nodes) => nodes[0])).toEqual(versions.map(() => rows[0]));
      await end(0);
      expect(childWrites(controller)).toEqual([]);

      await end(1);
      await expect.poll(() => [domain.rows, world.recorder.daemonSets.current]).toEqual([[], []]);
      const nodes = await world.addNodes(2);
      await domain.add(nodes);
      await domain.untilReady(nodes);
      expect(domain.cliques).toHaveLength(1);
      expect(world.errors()).toEqual([]);
    },
  );
}

scenario(
  'a domain in an additional namespace is adopted and cleaned up there, and nothing is created',
  async (world) => {
    const nodes = await world.addNodes(1);
    const { domain } = await runStockDomain(world, nodes, { namespace: OLD_NAMESPACE });
    const before = processesOf(nodes);

    const controller = await world.startController({ env: { ADDITIONAL_NAMESPACES: OLD_NAMESPACE } });
    await domain.untilReady(nodes);
    expect(domain.cliques).toMatchObject([{ metadata: { namespace: OLD_NAMESPACE } }]);
    await world.untilIdle(await world.addNodes(1));

    await expect.poll(() => waitingPods(world)).toEqual([]);
    expect([processesOf(nodes), childWrites(controller)]).toEqual([before, []]);
    const creates = controller.link.http.requests.filter(({ method }) => method === 'POST');
    expect(creates.filter(({ path }) => path.includes(OLD_NAMESPACE))).toEqual([]);
    await domain.delete();
    const kinds = 'computedomaincliques,daemonsets,resourceclaimtemplates,pods';
    await expect.poll(() => world.plane.mustKubectl(['get', kinds, '-n', OLD_NAMESPACE, '-o', 'name'])).toBe('');
    expect(world.errors()).toEqual([]);
  },
);

scenario("the daemon shares a clique with entries and writes in the style of NVIDIA's", async (world) => {
  const nodes = await world.addNodes(1);
  const [node] = nodes;
  const domain = await world.createDomain();
  await provisionAsStock(world, domain);
  const stranger = (index) => ({
    nodeName: `stock-node-${index}`,
    ipAddress: `127.9.0.${index + 1}`,
    cliqueID: cliqueID(1),
    index,
    status: 'NotReady',
  });
  const { name, ...cliques } = domain.cliqueRef(cliqueID(1));
  const labels = { [DOMAIN_LABEL]: domain.uid, [`${DOMAIN_LABEL}.cliqueID`]: cliqueID(1) };
  world.excuse(await world.api.create(cliques, { metadata: { name, labels }, daemons: [stranger(0), stranger(2)] }));

  await domain.add(nodes);
  await until('the pod to pass its exec probe', () => node.pod?.isReady && domain.entry(node)?.status === 'Ready');
  const before = processesOf(nodes);
  expect(domain.entry(node).index).toBe(1);

  // A typed client writes back only the fields that it knows, and may order the entries as it likes.
  await world.tamper(domain.cliqueRef(cliqueID(1)), (clique) => {
    const known = ({ nodeName, ipAddress, cliqueID, index, status }) => ({
      nodeName,
      ipAddress,
      cliqueID,
      index,
      status,
    });
    clique.daemons = [...clique.daemons.map(known), stranger(3)].reverse();
  });
  const addresses = ['127.9.0.1', node.pod.ip, '127.9.0.3', '127.9.0.4'];
  await expect.poll(() => node.imex().addresses.slice(0, 4)).toEqual(addresses);
  expect(processesOf(nodes)).toEqual(before);

  await domain.remove(nodes);
  await expect.poll(() => domain.entry(node)).toBeUndefined();
  const withoutOurs = world.recorder.cliques.changes.findLast(({ after }) => after).after;
  expect(withoutOurs.daemons).toEqual([3, 2, 0].map(stranger));
  expect(world.errors()).toEqual([]);
});

scenario(
  'a rollback and a return both leave running jobs their daemons, and no pod waits afterwards',
  async (world) => {
    const controller = await world.startController({ env: { KEEP_WARM: '1h' } });
    const nodes = await world.addNodes(3);
    const [busy, late, other] = nodes;
    const domain = await world.createDomain();
    const jobs = [await runPod(world, domain, busy)];
    await (await runPod(world, domain, other)).delete();
    await expect.poll(() => domain.object.status.warmNodes).toBe(1);
    await world.untilIdle([late]);
    const before = processesOf([busy]);
    await controller.stop();

    await rollBack(world);
    await addStockDaemonSet(world, domain);
    await until('the idle and the warm daemon to go', () => !late.pod && !other.pod);
    const theirs = await world.createDomain();
    await provisionAsStock(world, theirs);
    jobs.push(await runPod(world, domain, late), await runPod(world, theirs, other));

    expect([processesOf([busy]), areResident(nodes)]).toEqual([before, [true, false, false]]);
    await expect.poll(() => connectionsOf([busy, late])).toEqual([2, 2]);
    const rolledBack = processesOf(nodes);

    await world.startController();
    await Promise.all([domain.untilReady([busy, late]), theirs.untilReady([other])]);
    await until('no pod to have the gate', async () => {
      const pods = await world.api.list({ resource: PODS, namespace: DRIVER_NAMESPACE });
      return pods.every(({ spec }) => !spec.schedulingGates);
    });
    await world.settle();
    expect(processesOf(nodes)).toEqual(rolledBack);

    await Promise.all(jobs.map((job) => job.delete()));
    await world.untilIdle(nodes);
    await expect.poll(async () => [world.recorder.daemonSets.current, await waitingPods(world)]).toEqual([[], []]);
    expect(world.errors()).toEqual([]);
  },
);

scenario('after a rollback, IMEX outlives its job until the status has dropped the node', async (world) => {
  const controller = await world.startController();
  const [node] = await world.addNodes(1);
  const domain = await world.createDomain();
  const job = await runPod(world, domain, node);
  await domain.untilReady([node]);
  const before = processesOf([node]);
  await controller.stop();
  await rollBack(world);

  await job.delete();
  const reads = () => node.link.http.requests.filter(({ path }) => path.includes(`/computedomains/${domain.ref.name}`));
  // By the fourth read, a daemon that only waited for the kubelet plugin's cache would have stopped IMEX.
  await until('the daemon to read the status again and again', () => reads().length >= 4);
  expect([domain.entry(node).status, domain.row(node).status]).toEqual(['NotReady', 'Ready']);
  const next = await runPod(world, domain, node);
  await expect.poll(() => domain.entry(node).status).toBe('Ready');
  expect(processesOf([node])).toEqual(before);

  await next.delete();
  await updateAsStock(world, statusOf(domain), (object) => {
    object.status = { status: 'NotReady' };
  });
  await until('the daemon to go', () => !node.pod);
  expect(node.imexRuns()).toHaveLength(1);
  await world.startController();
});

scenario("after a rollback, writers that know only NVIDIA's fields can keep and delete a domain", async (world) => {
  const controller = await world.startController();
  const nodes = await world.addNodes(2);
  const domain = await world.formDomain([nodes[0]], { allocationMode: 'All' });
  const before = processesOf([nodes[0]]);
  await controller.stop();

  await domain.add(nodes);
  await until('a node to join without the controller', () => domain.entry(nodes[1])?.status === 'Ready');
  const asKnown = (object) => {
    const { numNodes, channel } = object.spec;
    const { allocationMode, resourceClaimTemplate } = channel;
    object.spec = {
      numNodes,
      channel: { allocationMode, resourceClaimTemplate: { name: resourceClaimTemplate.name } },
    };
    object.status = { status: object.status.status, nodes: object.status.nodes };
  };
  const written = await updateAsStock(world, statusOf(domain), asKnown);

  expect(Object.keys(written.status).sort()).toEqual(['nodes', 'status']);
  expect(processesOf([nodes[0]])).toEqual(before);
  // NVIDIA's controller finds it by these labels, and releases only this finalizer.
  const labels = { [DOMAIN_LABEL]: domain.uid, 'resource.nvidia.com/computeDomainTarget': 'Workload' };
  expect(world.recorder.templates.current).toMatchObject([
    { metadata: { name: `${domain.ref.name}-channel`, labels, finalizers: ['resource.nvidia.com/computeDomain'] } },
  ]);

  await world.api.delete(domain.ref);
  await updateAsStock(world, domain.ref, (object) => {
    asKnown(object);
    object.metadata.finalizers = object.metadata.finalizers.filter((finalizer) => finalizer !== DOMAIN_LABEL);
  });
  expect(await world.api.list({ resource: DOMAINS, namespace: 'default' })).toEqual([]);
  // It sweeps the children that the stand-in for NVIDIA's controller has left.
  await world.startController();
});
