// What becomes of the resident daemons' pods when their template, their nodes or their owners change.
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { DOMAINS, HOLDER_DOMAIN, RACK_LABEL, RESIDENT_DAEMON_SET } from '@compute-domains/api/names';
import { DAEMON_SETS, NODES } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { SERVICE_ACCOUNTS } from '../harness/control-plane/api.ts';
import { DAEMON_ACCOUNT, DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { IMEX_CONFIG_TEMPLATE } from '../harness/nodes/imex-template.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { cliqueID } from '../harness/world.ts';

const scenario = useCluster();

const DAEMON_SET = { resource: DAEMON_SETS, namespace: DRIVER_NAMESPACE, name: RESIDENT_DAEMON_SET };
const HOLDER = { resource: DOMAINS, namespace: DRIVER_NAMESPACE, name: HOLDER_DOMAIN };

const label = (world, { name }, labels) => world.api.merge({ resource: NODES, name }, { metadata: { labels } });
const untilNoPod = (world, node) =>
  until(
    `the daemon to leave ${node.name}`,
    () => !world.recorder.residents.current.some(({ nodeName }) => nodeName === node.name),
  );

/** Returns the function that waits until each node has another pod than now, idle. */
function expectNewPods(world, nodes) {
  const before = nodes.map(({ pod }) => pod.uid);
  return async () => {
    await until('new pods', () => nodes.every(({ pod }) => pod && !before.includes(pod.uid)));
    await world.untilIdle(nodes);
  };
}

function expectUndisturbed(node, pod) {
  expect([node.pod.uid, ...node.imexRuns().map(({ running }) => running)]).toEqual([pod.uid, true]);
}

scenario(
  'new settings reach idle nodes a few at a time and a busy one after its job, and a clique keeps the old ones',
  async (world) => {
    const old = await world.startController({ env: { MAX_NODES_PER_IMEX_DOMAIN: '4', DNS_NAME_FORMAT: 'plain' } });
    const [busy, ...idle] = await world.addNodes(4);
    await world.untilIdle([busy, ...idle]);
    const domain = await world.formDomain([busy], { numNodes: 0 });
    const [{ pod }, idleAreNew, busyIsNew] = [busy, expectNewPods(world, idle), expectNewPods(world, [busy])];
    await old.stop();
    const from = world.recorder.residents.changes.length;

    await world.startController({ env: { MAX_NODES_PER_IMEX_DOMAIN: '6', CD_DAEMON_MAX_UNAVAILABLE: '1' } });
    world.maxNodes = 4;
    await idleAreNew();

    const down = new Set();
    for (const { before, after } of world.recorder.residents.changes.slice(from)) {
      if (after?.ready && !after.terminating) down.delete(after.nodeName);
      else down.add((after ?? before).nodeName);
      expect(down.size).toBeLessThanOrEqual(1);
    }
    expectUndisturbed(busy, pod);
    await expect.poll(() => domain.condition('DaemonSetOutdated')?.status).toBe('True');

    const [joiner] = idle;
    const namesOn = ({ imexDir }) => readFileSync(`${imexDir}/nodes.cfg`, 'utf8');
    await domain.add([joiner]);
    await domain.untilReady([busy, joiner]);
    expect(namesOn(joiner)).toBe(namesOn(busy));
    expect(joiner.imexRuns()).toHaveLength(1);

    await domain.remove([busy, joiner]);
    await busyIsNew();
    await world.untilIdle([joiner]);
    world.maxNodes = 6;
    await domain.add([busy]);
    await domain.untilReady([busy]);
    expect(namesOn(busy)).toMatch(/^(compute-domain-daemon-\w+-000\d\n){6}$/);
    await expect.poll(() => domain.condition('DaemonSetOutdated')).toBeUndefined();
  },
);

scenario('the deletion of an outdated pod loses to a daemon that has just taken a job', async (world) => {
  const old = await world.startController();
  const [node] = await world.addNodes(1);
  const domain = await world.createDomain();
  await domain.untilReason('NoNodesRequired');
  await world.untilIdle([node]);
  const { pod } = node;
  await old.stop();
  const { promise, resolve } = Promise.withResolvers();
  const { link } = await world.startController({
    env: { IMAGE_NAME: 'compute-domains:newer' },
    prepare: ({ http }) => http.intercept(({ method }) => (method === 'DELETE' ? { sendAfter: promise } : undefined)),
  });
  const deletion = await until('the deletion', () => link.http.requests.find(({ method }) => method === 'DELETE'));

  await domain.add([node]);
  await domain.untilReady([node]);
  resolve();

  await expect.poll(() => deletion.code).toBe(409);
  await world.settle();
  expectUndisturbed(node, pod);
});

scenario(
  'a job keeps its daemon when the labels, the placement, the DaemonSet or the account of the chart go',
  async (world) => {
    const first = await world.startController();
    const [busy, idle] = await world.addNodes(2);
    await world.untilIdle([busy, idle]);
    const domain = await world.formDomain([busy], { numNodes: 0 });
    const { pod } = busy;

    for (const node of [busy, idle]) await label(world, node, { 'nvidia.com/gpu.present': null, [RACK_LABEL]: null });
    await untilNoPod(world, idle);
    await first.stop();
    await label(world, idle, { pool: 'gb200' });
    const second = await world.startController({ env: { CD_DAEMON_NODE_SELECTOR: '{"pool":"gb200"}' } });
    await world.untilIdle([idle]);
    expectUndisturbed(busy, pod);

    const idleIsNew = expectNewPods(world, [idle]);
    await second.stop();
    await world.api.delete(DAEMON_SET);
    await untilNoPod(world, idle);
    const third = await world.startController({ env: { CD_DAEMON_NODE_SELECTOR: '{"pool":"gb200"}' } });
    await idleIsNew();
    await domain.untilReady([busy]);
    expect(busy.pods).toHaveLength(1);
    expectUndisturbed(busy, pod);

    // This is what uninstalling the chart does.
    const account = { resource: SERVICE_ACCOUNTS, namespace: DRIVER_NAMESPACE, name: DAEMON_ACCOUNT };
    await third.stop();
    await world.api.delete(account);
    try {
      await untilNoPod(world, idle);
      await until('the holder to go', async () => !(await world.api.get(HOLDER)));
      const owners = async () => (await world.api.get(pod.ref)).metadata.ownerReferences.map(({ kind }) => kind);
      await expect.poll(owners).toEqual(['Node']);
      expectUndisturbed(busy, pod);
    } finally {
      await world.api.create(
        { resource: SERVICE_ACCOUNTS, namespace: DRIVER_NAMESPACE },
        { metadata: { name: DAEMON_ACCOUNT } },
      );
    }
  },
);

scenario(
  'deleting the holder harms no job, even when its directory goes, and new nodes get a daemon',
  async (world) => {
    const controller = await world.startController();
    const [busy] = await world.addNodes(1);
    const mount = `${busy.dir}/holder`;
    mkdirSync(mount);
    writeFileSync(`${mount}/imexd.cfg.tmpl`, IMEX_CONFIG_TEMPLATE);
    busy.env = { IMEX_DIR: mount };
    const domain = await world.formDomain([busy], { numNodes: 0 });
    const { pod } = busy;
    expect(readFileSync(`${mount}/imexd.cfg`, 'utf8')).toContain(pod.ip);
    await expect.poll(() => controller.metrics()).toContain('nvidia_dra_compute_domain_info{status="Ready"} 1\n');

    await world.api.delete(HOLDER);
    rmSync(mount, { recursive: true });

    const [joiner] = await world.addNodes(1);
    await domain.add([joiner]);
    await domain.untilReady([busy, joiner]);
    await until('IMEX to find its new peer', () => busy.imex().addresses.includes(joiner.pod.ip));
    expect(domain.entry(busy).status).toBe('Ready');
    expectUndisturbed(busy, pod);
    busy.env = {};
    expect(world.errors()).toEqual([]);
  },
);

scenario(
  'a driver upgrade, a drain and a move to another partition each give an idle node a new pod',
  async (world) => {
    await world.startController();
    const [busy, idle] = await world.addNodes(2);
    await world.untilIdle([busy, idle]);
    const domain = await world.formDomain([busy], { numNodes: 0 });
    const { pod } = busy;

    const pause = (value) =>
      Promise.all([busy, idle].map((node) => label(world, node, { 'nvidia.com/gpu.deploy.client': value })));
    await pause('paused-for-driver-upgrade');
    await untilNoPod(world, idle);
    await pause('true');
    await world.untilIdle([idle]);

    const drained = expectNewPods(world, [idle]);
    for (const unschedulable of [true, false]) {
      for (const { name } of [busy, idle])
        await world.api.merge({ resource: NODES, name }, { spec: { unschedulable } });
      await world.settle();
    }
    await drained();

    const moved = expectNewPods(world, [idle]);
    idle.cliqueID = cliqueID(2);
    await label(world, idle, { [RACK_LABEL]: cliqueID(2) });
    await moved();
    await domain.add([idle]);
    await domain.untilReady([busy, idle]);
    expect(domain.row(idle).cliqueID).toBe(cliqueID(2));
    expectUndisturbed(busy, pod);
  },
);

scenario('a driver upgrade does not wait for the keep-warm time', async (world) => {
  await world.startController({ env: { KEEP_WARM: '1h' } });
  const [node] = await world.addNodes(1);
  const domain = await world.formDomain([node], { numNodes: 0 });
  await until('the hint', () => world.recorder.hints.current.length === 1);
  await domain.remove([node]);
  await expect.poll(() => domain.object.status.warmNodes).toBe(1);

  await label(world, node, { 'nvidia.com/gpu.deploy.client': 'paused-for-driver-upgrade' });

  await untilNoPod(world, node);
  expect([node.imex(), domain.entry(node)]).toEqual([undefined, undefined]);
});
