// One daemon serves one domain after another. resident-fleet.test.ts has what happens to the daemons' pods.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { hintOf } from '@compute-domains/api/hint';
import { DOMAIN_LABEL, HINT_LABEL, KEEP_WARM_ANNOTATION, RESTARTS_ANNOTATION } from '@compute-domains/api/names';
import { DAEMON_SETS, NODES, PODS } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { isWrite } from '../harness/network/interceptor.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';

const scenario = useCluster();

const nodeRef = ({ name }) => ({ resource: NODES, name });
const cordon = (world, node) => world.api.merge(nodeRef(node), { spec: { unschedulable: true } });
const isEntryPatch = ({ method, path }) => method === 'PATCH' && path.includes('/computedomaincliques/');
const daemonMetrics = async (node) => (await fetch(`http://${node.pod.ip}:8081/metrics`)).text();

async function startJob(world, name, nodes, options = {}) {
  const domain = await world.createDomain({ name, ...options });
  const job = await world.startPods({ count: nodes.length, nodes, templateName: `${name}-channel` });
  await job.untilRunning();
  return { domain, job };
}

/** Holds the requests that match, and returns them and the function that lets them go. */
function hold(link, matches, treatment = 'sendAfter') {
  const { promise, resolve } = Promise.withResolvers();
  const held = [];
  const end = link.http.intercept((request) =>
    matches(request) && held.push(request) ? { [treatment]: promise } : undefined,
  );
  const release = () => {
    end();
    resolve();
  };
  return { held, release };
}

scenario(
  "a job makes nothing in the driver's namespace, and the next tenant's IMEX finds nothing of it",
  async (world) => {
    await world.startController();
    const nodes = await world.addNodes(2);
    const [node, peer] = nodes;
    await world.untilIdle(nodes);
    const inDriverNamespace = async () => {
      const kinds = [PODS, DAEMON_SETS, world.claims, world.templates];
      const lists = await Promise.all(
        kinds.map((resource) => world.api.list({ resource, namespace: DRIVER_NAMESPACE })),
      );
      return lists.flat().map(({ metadata }) => metadata.uid);
    };
    const before = await inDriverNamespace();
    expect(nodes.flatMap(({ link }) => link.http.requests.filter(isWrite))).toEqual([]);
    expect(node.imexRuns()).toEqual([]);

    const first = await startJob(world, 'first', nodes);
    await first.domain.untilReady(nodes);
    expect(await inDriverNamespace()).toEqual(before);
    const selected = await world.api.list({ resource: PODS, labelSelector: `${DOMAIN_LABEL}=${first.domain.uid}` });
    expect(selected.map(({ metadata }) => metadata.uid).sort()).toEqual(nodes.map(({ pod }) => pod.uid).sort());
    await until('the peer to be in the hosts file', () => node.hosts().includes(peer.pod.ip));
    node.killImex();
    await until('the restart', () => node.imexRuns()[1]?.upAt && first.domain.object.status.restarts);
    const firstNames = readFileSync(`${node.imexDir}/nodes.cfg`, 'utf8').split('\n')[0];
    mkdirSync(node.imexStateDir, { recursive: true });
    writeFileSync(`${node.imexStateDir}/left-behind`, '');
    await first.job.delete();

    const second = await startJob(world, 'second', [node]);
    await second.domain.untilReady([node]);
    expect(node.imexRuns()).toHaveLength(3);
    expect(node.imex().addresses).not.toContain(peer.pod.ip);
    for (const file of [node.hostsFile, `${node.imexDir}/nodes.cfg`])
      expect(readFileSync(file, 'utf8')).not.toContain(firstNames);
    expect(existsSync(`${node.imexStateDir}/left-behind`)).toBe(false);
    expect(await daemonMetrics(node)).toContain('compute_domains_imex_restarts_total{cause="exited"} 0');
    expect(second.domain.object.status.restarts).toBeUndefined();
    await expect
      .poll(async () => (await world.api.get(node.pod.ref)).metadata.annotations[RESTARTS_ANNOTATION])
      .toBeUndefined();

    await second.job.delete();
    await world.untilIdle(nodes);
    expect([node.imex(), node.hosts(), existsSync(`${node.imexDir}/imexd.cfg`)]).toEqual([undefined, [], false]);
    expect(await inDriverNamespace()).toEqual(before);
    const watched = node.link.http.requests
      .filter(({ isWatch }) => isWatch)
      .map(({ path }) => /metadata\.name=(.*)/.exec(path)?.[1]);
    const cliques = [first, second].map(({ domain }) => domain.cliqueRef(node.cliqueID).name);
    expect(watched.sort()).toEqual([node.name, node.pod.ref.name, ...cliques].sort());
  },
);

scenario(
  "with no controller a pod starts, and the kubelet plugin's label wins over a hint that was left",
  async (world) => {
    const controller = await world.startController();
    const [node] = await world.addNodes(1);
    const other = await world.createDomain({ name: 'other' });
    const first = await startJob(world, 'first', [node]);
    await first.domain.untilReady([node]);
    await other.untilReason('NoNodesRequired');
    await until('the hint', () => world.recorder.hints.cache.get(node));
    await controller.kill();

    await first.job.delete();
    // The status still calls the node Ready, so a pod of that domain would be released at once.
    expect(first.domain.row(node).status).toBe('Ready');
    expect((await world.api.get(nodeRef(node))).metadata.labels[HINT_LABEL]).toBe(first.domain.uid);
    await (await world.startPods({ count: 1, templateName: 'other-channel' })).untilRunning();

    await expect.poll(() => other.entry(node).status).toBe('Ready');
    await expect.poll(() => first.domain.entry(node)).toBeUndefined();
    expect(node.imexRuns().map(({ running }) => running)).toEqual([false, true]);
    await world.startController();
  },
);

scenario(
  'IMEX stops only after Ready has gone from the status and the clique, and stays for a pod that comes meanwhile',
  async (world) => {
    const controller = await world.startController();
    const [node] = await world.addNodes(1);
    const domain = await world.formDomain([node], { numNodes: 0 });
    await until('the hint', () => world.recorder.hints.current.length === 1);

    const status = hold(controller.link, ({ path }) => path.includes('/status'));
    await domain.remove([node]);
    await until('the status write', () => status.held.length > 0);
    await world.settle();
    expect([domain.row(node).status, domain.entry(node).status, node.imex().sigtermAt]).toEqual([
      'Ready',
      'Ready',
      undefined,
    ]);

    // The daemon's watch misses the next label, so only its last look at the Node can show it.
    const lastLook = hold(node.link, ({ path }) => path === `/api/v1/nodes/${node.name}`);
    status.release();
    await until('the last look', () => lastLook.held.length > 0);
    const resume = node.link.http.stallWatches(/\/nodes\?/);
    expect([domain.row(node), domain.entry(node).status, node.imex().sigtermAt]).toEqual([
      undefined,
      'NotReady',
      undefined,
    ]);
    await domain.add([node]);
    lastLook.release();

    await domain.untilReady([node]);
    resume();
    expect(node.imexRuns()).toHaveLength(1);
  },
);

scenario('a controller whose watch is behind releases no pod on the Ready of a daemon that has left', async (world) => {
  const controller = await world.startController();
  const [node] = await world.addNodes(1);
  const domain = await world.formDomain([node], { name: 'train', numNodes: 0 });
  const resume = controller.link.http.stallWatches(/computedomaincliques/);
  const removal = hold(node.link, (request) => isEntryPatch(request) && !node.imex());
  await domain.remove([node]);
  await until('IMEX to stop', () => removal.held.length > 0);

  const job = await world.startPods({ count: 1, nodes: [node], templateName: 'train-channel' });

  expect((await until('the row', () => domain.row(node))).status).toBe('NotReady');
  removal.release();
  resume();
  await job.untilRunning();
  expect(node.imexRuns()).toHaveLength(2);
});

scenario(
  'a hint stays in use for a Ready that is still on its way into the status when the job ends',
  async (world) => {
    const controller = await world.startController();
    const [node] = await world.addNodes(1);
    const domain = await world.formDomain([node], { numNodes: 0, annotations: { [KEEP_WARM_ANNOTATION]: '1h' } });
    const isInUse = () => hintOf(world.recorder.hints.current[0].metadata).inUse;
    await domain.remove([node]);
    await until('the node to be warm', () => !isInUse());
    // The grant follows this read, so it is the next write of the status.
    const read = hold(
      controller.link,
      ({ method, path }) => method === 'GET' && path.includes('/computedomaincliques?'),
    );
    await domain.add([node]);
    await until('the read', () => read.held.length > 0);
    await world.settle();
    const grant = hold(controller.link, ({ path }) => path.includes('/status'));
    read.release();
    await until('the grant', () => grant.held.length > 0);

    await domain.remove([node]);

    await world.settle();
    expect([domain.row(node), isInUse()]).toEqual([undefined, true]);
    grant.release();
    await until('the node to be warm again', () => !isInUse());
  },
);

scenario('a node is not called Ready while the write that lets its daemon leave is on its way', async (world) => {
  const controller = await world.startController();
  const [node] = await world.addNodes(1);
  const domain = await world.formDomain([node], { name: 'train', numNodes: 0 });
  const hint = hold(controller.link, ({ nodePatch }) => nodePatch?.includes('false'));
  await domain.remove([node]);
  await until('the write of the hint', () => hint.held.length > 0 && !domain.row(node));

  await world.startPods({ count: 1, nodes: [node], templateName: 'train-channel' });

  await until('the status', () => domain.row(node) || domain.object.status.status === 'NotReady');
  expect(domain.row(node)).toBeUndefined();
  hint.release();
  await domain.untilReady([node]);
});

scenario('a removal that the daemon gave up on cannot take the entry from the next job', async (world) => {
  await world.startController();
  const [node] = await world.addNodes(1);
  const domain = await world.formDomain([node], { numNodes: 0 });
  const removals = hold(node.link, (request) => isEntryPatch(request) && !node.imex() && !hasGivenUp(), 'landAfter');
  const hasGivenUp = () => world.logs.some(({ line }) => line.includes('could not remove the entry'));
  await domain.remove([node]);
  await until('the daemon to give up', hasGivenUp);
  await domain.add([node]);
  await domain.untilReady([node]);

  removals.release();

  await until('the removals to land', () => removals.held.every(({ code }) => code));
  expect(new Set(removals.held.map(({ code }) => code))).toEqual(new Set([422]));
});

scenario('a Ready that the daemon gave up on cannot undo its next withdrawal', async (world) => {
  await world.startController();
  const [node] = await world.addNodes(1);
  const domain = await world.formDomain([node], { numNodes: 0 });
  const leaveUpToLastLook = async () => {
    const lastLook = hold(node.link, ({ path }) => path === `/api/v1/nodes/${node.name}`);
    await domain.remove([node]);
    await until('the last look', () => lastLook.held.length > 0);
    return lastLook;
  };
  const firstLook = await leaveUpToLastLook();
  const ready = hold(node.link, (request) => isEntryPatch(request) && ready.held.length === 0, 'landAfter');
  await domain.add([node]);
  await domain.untilReady([node]);
  firstLook.release();
  const secondLook = await leaveUpToLastLook();

  ready.release();

  expect(await until('the Ready to land', () => ready.held[0].code)).toBe(422);
  secondLook.release();
  await world.untilIdle([node]);
});

scenario(
  'a container that restarts under a job returns to its domain and index, and any later leader tells of it',
  async (world) => {
    const controller = await world.startController();
    const nodes = await world.addNodes(2);
    const { domain } = await startJob(world, 'train', nodes);
    await domain.untilReady(nodes);
    await world.settle();
    const node = nodes.find((each) => domain.entry(each).index === 1);
    const assignment = () => world.recorder.residents.cache.get(node.pod.ref).assignment;
    const before = assignment();
    await controller.kill();

    await node.pod.endContainer('SIGKILL');
    await until('IMEX to be back', () => node.imexRuns()[1]?.upAt);
    expect(node.imex().nodeID).toBe(1);
    await world.startController();

    await expect
      .poll(() => domain.object.status.restarts)
      .toEqual([
        { node: node.name, time: expect.any(String), cause: expect.stringContaining("the daemon's container ended") },
      ]);
    const onNode = async () =>
      JSON.parse((await world.api.get(nodeRef(node))).metadata.annotations[RESTARTS_ANNOTATION] ?? '[]');
    await expect.poll(onNode).toMatchObject([{ domain: 'default/train' }]);
    expect(assignment()).toEqual(before);
  },
);

scenario('a cordon ends a warm IMEX without the controller, and leaves a job its own', async (world) => {
  const controller = await world.startController();
  const [warm, busy] = await world.addNodes(2);
  const { domain, job } = await startJob(world, 'train', [warm], { annotations: { [KEEP_WARM_ANNOTATION]: '5m' } });
  await (await world.startPods({ count: 1, nodes: [busy], templateName: 'train-channel' })).untilRunning();
  await job.delete();
  await until('the node to be warm', () =>
    world.recorder.hints.cache.get(warm)?.metadata.annotations[HINT_LABEL].includes('"inUse":false'),
  );
  await expect.poll(() => [domain.object.status.warmNodes, domain.row(warm)]).toEqual([1, undefined]);
  expect(warm.imex().running).toBe(true);
  await controller.kill();

  await Promise.all([cordon(world, warm), cordon(world, busy)]);

  await world.untilIdle([warm]);
  expect(warm.imex()).toBeUndefined();
  expect(busy.imexRuns().map(({ running }) => running)).toEqual([true]);
  await world.startController();
});
