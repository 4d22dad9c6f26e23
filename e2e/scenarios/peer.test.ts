import { readFileSync, readlinkSync } from 'node:fs';
import { DOMAINS, HOLDER_DOMAIN } from '@compute-domains/api/names';
import { DAEMON_SETS, PODS } from '@compute-domains/kube/client/resource';
import { describe, expect, onTestFinished, test } from 'vitest';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { installCrds, readCrds } from '../harness/control-plane/crds.ts';
import { rollBack } from '../harness/control-plane/stock-objects.ts';
import { OF_JOBS } from '../harness/history/recorder.ts';
import { connectionsOf, processesOf } from '../harness/nodes/node-processes.ts';
import { installPeerAccounts, PEER_DIR, peerLauncher, startPeerController } from '../harness/peer/peer.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';

describe.skipIf(!PEER_DIR)("with NVIDIA's executables from PEER_DIR", () => {
  const crds = { folder: `${PEER_DIR}/crds` };
  const scenario = useCluster({ crds });

  async function startTheirs(world, env) {
    await installPeerAccounts(world.plane);
    const onLine = (line) => world.logs.push({ source: 'peer-controller', line });
    const controller = await startPeerController(world.plane, { server: world.plane.server, env, onLine });
    onTestFinished(() => controller.kill());
    return controller;
  }

  async function addTheirNodes(world, count, rack) {
    const nodes = await world.addNodes(count, rack);
    for (const node of nodes) node.launcher = peerLauncher(world.plane);
    return nodes;
  }

  /** Their daemon signals IMEX at each change, even one that is still starting or that will ignore the signal. */
  async function joinInTurn(domain, nodes) {
    for (const node of nodes) {
      await domain.add([node]);
      await until(`${node.name} to be Ready`, () => domain.row(node)?.status === 'Ready' && node.pod?.isReady);
    }
  }

  const runsTheirDaemon = ({ pod }) => readlinkSync(`/proc/${pod.daemon.pid}/exe`).endsWith('/compute-domain-daemon');

  test('the stock-shaped CRDs of the other tests have the fields and list types of the real ones', () => {
    const shapeOf = ({ type, properties = {}, items, ...rest }) => ({
      type,
      enum: rest.enum?.toSorted(),
      list: [rest['x-kubernetes-list-type'], rest['x-kubernetes-list-map-keys']],
      items: items && shapeOf(items),
      fields: Object.fromEntries(Object.entries(properties).map(([name, field]) => [name, shapeOf(field)])),
    });
    const shapes = (choice) =>
      Object.fromEntries(
        readCrds(choice).map(({ metadata, spec }) => [metadata.name, shapeOf(spec.versions[0].schema.openAPIV3Schema)]),
      );
    expect(shapes('stock')).toEqual(shapes(crds));
  });

  scenario('our daemon works under their controller', async (world) => {
    await startTheirs(world);
    const fabric = await world.addNodes(3);
    const nodes = [...fabric, ...(await world.addNodes(1, 'none'))];

    const domain = await world.formDomain(nodes);

    expect(nodes.map(runsTheirDaemon)).toEqual([false, false, false, false]);
    await expect.poll(() => connectionsOf(fabric)).toEqual([3, 3, 3]);
    fabric[0].killImex();
    await until('IMEX to be back', () => fabric[0].imexRuns()[1]?.upAt);
    await domain.untilReady(nodes);
    await world.settle();
    await world.deleteDomains();
    expect(world.errors()).toEqual([expect.stringContaining('IMEX ended; restarting it')]);
  });

  scenario('our daemons and theirs share one clique', async (world) => {
    await startTheirs(world);
    const ours = await world.addNodes(2);
    for (const node of ours) node.env = { DNS_NAME_FORMAT: 'plain' };
    const [theirs] = await addTheirNodes(world, 1);
    const nodes = [ours[0], theirs, ours[1]];
    const domain = await world.createDomain({ numNodes: 3 });

    await joinInTurn(domain, nodes);

    await domain.untilReady(nodes);
    expect(nodes.map(runsTheirDaemon)).toEqual([false, true, false]);
    expect(nodes.map((node) => node.imex().nodeID)).toEqual([0, 1, 2]);
    expect(new Set(nodes.map(({ imexDir }) => readFileSync(`${imexDir}/nodes.cfg`, 'utf8'))).size).toBe(1);
    await expect.poll(() => connectionsOf(nodes)).toEqual([3, 3, 3]);
    await world.settle();
    await world.deleteDomains();
    expect(world.errors()).toEqual([]);
  });

  const waitingPods = (world) => world.api.list({ resource: PODS, fieldSelector: 'status.phase=Pending' });

  scenario('our controller takes a live domain over from theirs, and the residents follow it', async (world) => {
    const theirs = await startTheirs(world);
    const nodes = await addTheirNodes(world, 2);
    const [late] = await addTheirNodes(world, 1, 2);
    const domain = await world.createDomain({ numNodes: 2 });
    await joinInTurn(domain, nodes);
    await domain.untilReady(nodes);
    const before = processesOf(nodes);
    await theirs.stop();
    const found = await world.api.get(domain.ref);

    await world.startController();
    await world.untilIdle([late]);

    expect((await world.api.get(domain.ref)).status).toEqual(found.status);
    await domain.add([late]);
    await domain.untilReady([...nodes, late]);
    expect([...nodes, late].map(runsTheirDaemon)).toEqual([true, true, true]);
    await expect.poll(() => waitingPods(world)).toEqual([]);
    await domain.remove([late]);
    await domain.untilReady(nodes);
    expect(processesOf(nodes)).toEqual(before);
    expect(await world.api.list({ resource: DAEMON_SETS, ...OF_JOBS })).toMatchObject([
      { metadata: { generation: 1 } },
    ]);

    await domain.remove(nodes);
    await world.untilIdle([...nodes, late]);
    await expect.poll(() => world.recorder.daemonSets.current).toEqual([]);
    await domain.add(nodes);
    await domain.untilReady(nodes);
    expect(nodes.map(runsTheirDaemon)).toEqual([false, false]);
    expect(world.errors()).toEqual([]);
  });

  scenario('our controller refuses their live domain without cliques by name, and lets it run', async (world) => {
    const theirs = await startTheirs(world, { FEATURE_GATES: 'ComputeDomainCliques=false' });
    const nodes = await addTheirNodes(world, 2);
    const domain = await world.createDomain({ numNodes: 2 });
    await joinInTurn(domain, nodes);
    await until('the domain to be Ready', () => domain.object.status.status === 'Ready');
    const [before, { rows }] = [processesOf(nodes), domain];
    await theirs.stop();

    const ours = await world.startController();
    await until('its report', () => ours.lines.some((line) => line.includes('reason=UnsupportedDaemons')));
    await world.untilIdle(await world.addNodes(1));

    expect([processesOf(nodes), domain.rows, domain.cliques]).toEqual([before, rows, []]);
    // The invariants about a running IMEX look for its clique, which a domain without cliques lacks.
    await world.deleteDomains();
    expect(world.errors()).toEqual([]);
  });

  scenario(
    'their controller takes a live domain back, with our CRDs left in place, and ours returns',
    async (world) => {
      await installCrds(world.api, 'ours');
      onTestFinished(() => installCrds(world.api, crds));
      const env = { DNS_NAME_FORMAT: 'plain' };
      const ours = await world.startController({ env });
      const nodes = await addTheirNodes(world, 3);
      const [early, late] = [nodes.slice(0, 2), nodes[2]];
      const domain = await world.formDomain(early);
      await domain.untilReason('AllNodesReady');
      await world.untilIdle([late]);
      const before = processesOf(early);
      await ours.stop();

      await rollBack(world);
      const theirs = await startTheirs(world);
      await until('the idle daemon to go', () => !late.pod);
      await domain.add(nodes);

      await domain.untilReady(nodes);
      expect(domain.object.status.conditions).toBeUndefined();
      expect(nodes.map(runsTheirDaemon)).toEqual([false, false, true]);
      await expect.poll(() => connectionsOf(nodes)).toEqual([3, 3, 3]);
      expect(processesOf(early)).toEqual(before);
      const holder = () => world.api.get({ resource: DOMAINS, namespace: DRIVER_NAMESPACE, name: HOLDER_DOMAIN });
      await expect.poll(holder).toHaveProperty('metadata.finalizers');
      const rolledBack = processesOf(nodes);
      await theirs.stop();

      await world.startController({ env });
      await domain.untilReason('AllNodesReady');
      await expect.poll(holder).not.toHaveProperty('metadata.finalizers');
      await world.settle();
      expect(processesOf(nodes)).toEqual(rolledBack);
      await domain.remove(nodes);
      await world.untilIdle(nodes);
      await expect.poll(async () => [world.recorder.daemonSets.current, await waitingPods(world)]).toEqual([[], []]);
      expect(world.errors()).toEqual([]);
    },
  );
});
