import { readFileSync, readlinkSync } from 'node:fs';
import { DAEMON_SETS } from '@compute-domains/kube/client/resource';
import { describe, expect, onTestFinished, test } from 'vitest';
import { installCrds, readCrds } from '../harness/control-plane/crds.ts';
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

  for (const [kind, FEATURE_GATES] of [
    ['a live domain', undefined],
    ['a live domain without cliques', 'ComputeDomainCliques=false'],
  ]) {
    scenario(`our controller takes ${kind} over from theirs`, async (world) => {
      const theirs = await startTheirs(world, { FEATURE_GATES });
      const nodes = await addTheirNodes(world, 2);
      const [late] = await addTheirNodes(world, 1, 2);
      const domain = await world.createDomain({ numNodes: 2 });
      await joinInTurn(domain, nodes);
      await domain.untilReady(nodes);
      expect(domain.cliques).toHaveLength(FEATURE_GATES ? 0 : 1);
      const before = processesOf(nodes);
      await theirs.stop();
      const found = await world.api.get(domain.ref);

      const ours = await world.startController();
      await until('its first report', () => ours.lines.some((line) => line.includes('reason=PodsRunning')));

      expect((await world.api.get(domain.ref)).status).toEqual(found.status);
      await domain.add([late]);
      await domain.untilReady([...nodes, late]);
      await domain.remove([late]);
      await domain.untilReady(nodes);
      expect(processesOf(nodes)).toEqual(before);
      expect(nodes.map(runsTheirDaemon)).toEqual([true, true]);
      expect(await world.api.list({ resource: DAEMON_SETS })).toMatchObject([{ metadata: { generation: 1 } }]);
      // The invariants about a running IMEX look for its clique, which a domain without cliques lacks.
      if (FEATURE_GATES) await world.deleteDomains();
      expect(world.errors()).toEqual([]);
    });
  }

  scenario('their controller takes a live domain back from ours, with our CRDs left in place', async (world) => {
    await installCrds(world.api, 'ours');
    onTestFinished(() => installCrds(world.api, crds));
    const ours = await world.startController();
    const nodes = await world.addNodes(3);
    const early = nodes.slice(0, 2);
    const domain = await world.formDomain(early);
    await domain.untilReason('AllNodesReady');
    const before = processesOf(early);
    await ours.stop();

    await startTheirs(world);
    await domain.add(nodes);

    await domain.untilReady(nodes);
    expect(domain.object.status.conditions).toBeUndefined();
    await expect.poll(() => connectionsOf(nodes)).toEqual([3, 3, 3]);
    await world.settle();
    expect(processesOf(early)).toEqual(before);
    expect([world.recorder.daemonSets.current.length, world.recorder.templates.current.length]).toEqual([1, 2]);
    await world.deleteDomains();
    expect(world.errors()).toEqual([]);
  });
});
