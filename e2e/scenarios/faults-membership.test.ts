import { readFileSync } from 'node:fs';
import { setTimeout as pause } from 'node:timers/promises';
import { CLIQUE_LABEL } from '@compute-domains/api/names';
import { RETURN_GRACE_MS } from '@compute-domains/daemon/membership/absentees';
import { NODES, PODS } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { isWrite } from '../harness/network/interceptor.ts';
import { readImexRuns } from '../harness/nodes/imex-journal.ts';
import { SimNode } from '../harness/nodes/sim-node.ts';
import { sinceBoot } from '../harness/processes/proc.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { cliqueID } from '../harness/world.ts';

const scenario = useCluster();
const RACK = cliqueID(1);

async function formed(world, count, env = {}) {
  const controller = await world.startController({ env });
  const added = await world.addNodes(count);
  const domain = await world.formDomain(added, { numNodes: 0 });
  const nodes = added.toSorted((a, b) => domain.entry(a).index - domain.entry(b).index);
  return { controller, domain, nodes, ref: domain.cliqueRef(RACK) };
}

const identities = (domain, nodes) => nodes.map((node) => [domain.entry(node)?.index, node.imex()?.pid]);
const erase = (node) => (clique) => {
  clique.daemons = clique.daemons.filter(({ nodeName }) => nodeName !== node.name);
};

/** The states that a node's entry takes on from now on. A write that changes something else in the clique adds none. */
function follow(world, node) {
  const from = world.recorder.cliques.changes.length;
  const stateIn = (clique) => {
    const entry = clique?.daemons.find(({ nodeName }) => nodeName === node.name);
    return entry ? `${entry.status}@${entry.index}` : 'absent';
  };
  return () =>
    world.recorder.cliques.changes
      .slice(from)
      .filter(({ before, after }) => stateIn(before) !== stateIn(after))
      .map(({ after }) => stateIn(after));
}

/** A daemon may still owe its IMEX a signal from the forming of the clique, which it sends when IMEX's window reopens. */
async function untilSignalsEnd(world, nodes) {
  await world.settle();
  const lastSignalAt = () => Math.max(...nodes.flatMap((node) => node.imex().signalsAt));
  await until('the signal windows to have reopened', () => sinceBoot() > lastSignalAt() + 7000, { intervalMs: 200 });
}

scenario('the clique is deleted and cannot be created again: the daemons keep their peers', async (world) => {
  const { domain, nodes, ref } = await formed(world, 2);
  const isCreate = ({ method, path }) => method === 'POST' && path.includes('/computedomaincliques');
  const relents = nodes.map(({ link }) =>
    link.http.intercept((request) => (isCreate(request) ? { answer: 404 } : undefined)),
  );
  await until('the peer', () => nodes[0].hosts().includes(nodes[1].pod.ip));

  await world.api.delete(ref);

  await until('the grace for absent peers to be over', () => {
    const tries = nodes[0].link.http.requests.filter((request) => isCreate(request) && request.code === 404);
    return tries.at(-1).at - tries[0].at > RETURN_GRACE_MS + 2000;
  });
  expect(nodes[0].hosts()).toContain(nodes[1].pod.ip);
  for (const relent of relents) relent();
  await domain.untilReady(nodes);
});

scenario(
  'the clique is deleted under running daemons: it returns, and each keeps its index and its IMEX',
  async (world) => {
    const { domain, nodes, ref } = await formed(world, 4);
    await untilSignalsEnd(world, nodes);
    const before = identities(domain, nodes);
    const signals = nodes.map((node) => node.imex().signalsAt.length);
    const { uid } = domain.cliques[0].metadata;

    await world.api.delete(ref);

    await until(
      'a new, whole clique',
      () => domain.cliques[0]?.metadata.uid !== uid && domain.cliques[0]?.daemons.length === 4,
    );
    await domain.untilReady(nodes);
    await world.settle();
    expect(identities(domain, nodes)).toEqual(before);
    expect(nodes.map((node) => node.imex().signalsAt.length)).toEqual(signals);
  },
);

scenario(
  'an entry is erased while a lower index is free: the daemon takes its old index back, Ready at once',
  async (world) => {
    const { domain, nodes, ref } = await formed(world, 2);
    await domain.remove([nodes[0]]);
    await domain.untilReady([nodes[1]]);
    await until('the other entry to go', () => !domain.entry(nodes[0]));
    await world.settle();
    const states = follow(world, nodes[1]);

    await world.tamper(ref, erase(nodes[1]));

    await expect.poll(states).toEqual(['absent', 'Ready@1']);
    expect(nodes[1].imexRuns()).toHaveLength(1);
  },
);

scenario('its index has gone to someone else: NotReady, a new index, IMEX restarted', async (world) => {
  const { domain, nodes, ref } = await formed(world, 2);
  const [loser, bystander] = nodes;
  const [newcomer] = await world.addNodes(1);
  loser.link.tcp.cut();
  await world.tamper(ref, erase(loser));
  await domain.add([newcomer]);
  await domain.untilReady([bystander, newcomer]);
  expect(domain.entry(newcomer).index).toBe(0);
  const states = follow(world, loser);

  loser.link.tcp.open();

  await domain.untilReady([...nodes, newcomer]);
  await expect.poll(states).toEqual(['NotReady@2', 'Ready@2']);
  expect(loser.imexRuns().map(({ nodeID }) => nodeID)).toEqual([0, 2]);
});

scenario(
  "a daemon is killed and its pod force-deleted: the entry goes, and its address leaves every peer's hosts file",
  async (world) => {
    const { domain, nodes } = await formed(world, 3);
    const [victim, ...peers] = nodes;
    const { pod } = victim;
    await until('the peers to know it', () => peers.every((peer) => peer.hosts().includes(pod.ip)));

    victim.startsContainers = false;
    await pod.endContainer('SIGKILL');
    await world.api.delete(pod.ref, { gracePeriodSeconds: 0 });

    await until('the entry to go', () => !domain.entry(victim) && !domain.row(victim));
    await until('the address to go', () => peers.every((peer) => peer.hosts()[0] === '127.0.0.2'));
  },
);

scenario("a daemon's container restarts: not Ready while it is down, the same index afterwards", async (world) => {
  const { domain, nodes } = await formed(world, 2);
  await domain.remove([nodes[0]]);
  const node = nodes[1];
  await domain.untilReady([node]);
  await until('the lower index to be free', () => !domain.entry(nodes[0]));

  node.startsContainers = false;
  await node.pod.endContainer('SIGKILL');

  await expect.poll(() => domain.entry(node)).toMatchObject({ status: 'NotReady', reason: 'DaemonDown', index: 1 });
  await expect.poll(() => domain.row(node).status).toBe('NotReady');
  node.startsContainers = true;
  await domain.untilReady([node]);
  expect(node.imex().nodeID).toBe(1);
});

scenario("the controller's pod watch lags while a daemon joins: the entry survives", async (world) => {
  const { controller, domain, nodes } = await formed(world, 1);
  const [joiner] = await world.addNodes(1);
  await world.untilIdle([joiner]);
  const states = follow(world, joiner);
  const resume = controller.link.http.stallWatches(/\/pods/);
  const podLists = () =>
    controller.link.http.requests.filter(({ path, isWatch, code }) => /\/pods/.test(path) && !isWatch && code).length;
  const before = podLists();

  await domain.add([joiner]);
  await until('the controller to read the pod live', () => podLists() > before);
  await until('the entry to be Ready', () => domain.entry(joiner)?.status === 'Ready');
  await world.settle();
  resume();

  await domain.untilReady([...nodes, joiner]);
  expect(states()).toEqual(['NotReady@1', 'Ready@1']);
});

scenario('a node returns in another clique: the old entry goes, and the node is listed once', async (world) => {
  const { domain, nodes } = await formed(world, 2);
  const [mover, stayer] = nodes;

  mover.cliqueID = cliqueID(2);
  await mover.pod.endContainer('SIGKILL');

  await expect.poll(() => domain.row(mover)).toMatchObject({ cliqueID: cliqueID(2), status: 'Ready' });
  await expect
    .poll(() => domain.cliques.map(({ daemons }) => daemons.map(({ nodeName }) => nodeName)))
    .toEqual([[stayer.name], [mover.name]]);
});

scenario('a node returns in another domain: the old entry goes, and the node is listed once', async (world) => {
  const { domain, nodes } = await formed(world, 2);
  const [mover, stayer] = nodes;
  const other = await world.createDomain();

  mover.startsContainers = false;
  await mover.pod.endContainer('SIGKILL');
  await other.add([mover]);
  mover.startsContainers = true;

  await other.untilReady([mover]);
  await domain.untilReady([stayer]);
  await until('the old entry to go', () => !domain.entry(mover));
});

scenario(
  'a whole clique gets SIGTERM at once: each goes NotReady, stops IMEX, removes its entry and exits 0',
  async (world) => {
    const { controller, domain, nodes } = await formed(world, 8);
    await world.settle();
    await controller.kill();
    const states = nodes.map((node) => follow(world, node));
    const firstRequest = nodes.map((node) => node.link.http.requests.length);
    for (const node of nodes) node.startsContainers = false;

    // The harness sends SIGKILL at the end of the grace period.
    const exits = await Promise.all(nodes.map(({ pod }) => pod.endContainer('SIGTERM')));

    expect(exits.map(({ code }) => code)).toEqual(nodes.map(() => 0));
    await until('an empty clique', () => domain.cliques[0].daemons.length === 0);
    for (const [index, node] of nodes.entries()) {
      expect(states[index]().slice(-2)).toEqual([`NotReady@${index}`, 'absent']);
      const [withdrawal, removal] = node.link.http.requests
        .slice(firstRequest[index])
        .filter((request) => isWrite(request) && request.path.includes('cliques') && request.code === 200);
      const [{ sigtermAt }] = node.imexRuns();
      // The stand-in's clock ticks in hundredths of a second.
      expect(sigtermAt).toBeGreaterThan(withdrawal.at - 20);
      expect(sigtermAt).toBeLessThan(removal.at + 20);
    }
    expect(world.errors()).toEqual([]);
    await world.startController();
  },
);

scenario(
  'a full clique is deleted while a daemon waits for a slot: it takes no index from a running IMEX',
  async (world) => {
    const { domain, nodes, ref } = await formed(world, 2, { MAX_NODES_PER_IMEX_DOMAIN: '2' });
    const [extra] = await world.addNodes(1);
    await domain.add([extra]);
    await until('it to wait', () => extra.pod?.daemon?.lines.some((line) => line.includes('the clique is full')));
    const before = identities(domain, nodes);
    const { uid } = domain.cliques[0].metadata;
    // The members hear of the deletion well after the daemon that waits.
    for (const { link } of nodes) link.tcp.delayMs = 600;

    await world.api.delete(ref);

    await until(
      'a new, whole clique',
      () => domain.cliques[0]?.metadata.uid !== uid && domain.cliques[0]?.daemons.length === 2,
    );
    expect(identities(domain, nodes)).toEqual(before);
  },
);

scenario('the members of a deleted clique take over 10 s to return: a waiting daemon takes no index', async (world) => {
  const { domain, nodes, ref } = await formed(world, 3, { MAX_NODES_PER_IMEX_DOMAIN: '3' });
  const [extra] = await world.addNodes(1);
  await domain.add([extra]);
  await until('it to wait', () => extra.pod?.daemon?.lines.some((line) => line.includes('the clique is full')));
  await untilSignalsEnd(world, nodes);
  const before = identities(domain, nodes);
  const signals = nodes[0].imex().signalsAt.length;
  const { uid } = domain.cliques[0].metadata;
  const resumes = nodes.slice(1).map(({ link }) => link.http.stallWatches(/./));

  await world.api.delete(ref);

  for (const [position, resume] of resumes.entries()) {
    await until('a return', () => domain.cliques[0]?.metadata.uid !== uid && domain.entry(nodes[position]));
    // This pause is the fault under test: each member returns 6 s after the one before it.
    await pause(6000);
    resume();
  }
  await until('the last return', () => domain.entry(nodes[2]));
  expect(identities(domain, nodes)).toEqual(before);
  expect(nodes[0].imex().signalsAt).toHaveLength(signals);
});

scenario('one daemon more than the clique holds: it waits, says why, and joins when a slot frees', async (world) => {
  const { domain, nodes } = await formed(world, 2, { MAX_NODES_PER_IMEX_DOMAIN: '2' });
  const [extra] = await world.addNodes(1);

  await domain.add([extra]);

  expect((await domain.untilReason('CliqueFull')).message).toContain(extra.name);
  await expect.poll(() => extra.pod.daemon.lines.join('\n')).toContain('the clique is full');
  expect(await (await fetch(`http://${extra.pod.ip}:8081/readyz`)).text()).toContain('the clique is full');
  await world.settle();
  expect(extra.imexRuns()).toEqual([]);
  await domain.remove([nodes[0]]);
  await domain.untilReady([nodes[1], extra]);
  expect(domain.entry(extra).index).toBe(0);
});

scenario(
  'foreign entries have a bad index or no IP for an address: peers keep running, skip them and report them',
  async (world) => {
    const { controller, domain, nodes, ref } = await formed(world, 2);
    await until('the peers to know each other', () =>
      nodes.every((node) => node.hosts().filter((ip) => ip !== '127.0.0.2').length === 2),
    );
    await controller.kill();
    const before = {
      identities: identities(domain, nodes),
      hosts: nodes.map((node) => readFileSync(node.hostsFile, 'utf8')),
    };
    const foreign = [
      { nodeName: 'duplicate', ipAddress: '127.1.0.1', index: 0 },
      { nodeName: 'too-high', ipAddress: '127.1.0.2', index: 18 },
      { nodeName: 'negative', ipAddress: '127.1.0.3', index: -4 },
      { nodeName: 'no-index', ipAddress: '127.1.0.4' },
      { nodeName: 'no-address', ipAddress: '127.1.0.5 localhost\n127.1.0.6', index: 5 },
    ].map((entry) => ({ ...entry, cliqueID: RACK, status: 'Ready', unknownToUs: true }));

    await world.tamper(ref, (clique) => clique.daemons.unshift(...foreign));

    const reports = (node) => node.pod.daemon.lines.filter((line) => line.includes('skipping an entry')).length;
    await expect.poll(() => nodes.map(reports)).toEqual([5, 5]);
    await world.settle();
    expect(nodes.map((node) => readFileSync(node.hostsFile, 'utf8'))).toEqual(before.hosts);
    await world.startController();
    await until('the controller to prune them', () => domain.cliques[0].daemons.length === 2);
    expect(identities(domain, nodes)).toEqual(before.identities);
  },
);

scenario('two peers swap indices and the set of IPs stays the same: every hosts file follows', async (world) => {
  const { domain, nodes, ref } = await formed(world, 3);
  const [a, b, c] = nodes.map(({ pod }) => pod.ip);

  await world.tamper(ref, ({ daemons }) => {
    for (const entry of daemons.filter(({ index }) => index < 2)) entry.index = 1 - entry.index;
  });

  await expect.poll(() => nodes.map((node) => node.hosts().slice(0, 3))).toEqual(nodes.map(() => [b, a, c]));
  await expect
    .poll(() => nodes.map((node) => node.imexRuns().map(({ nodeID }) => nodeID)))
    .toEqual([[0, 1], [1, 0], [2]]);
  await domain.untilReady(nodes);
});

scenario(
  "a node loses power, and only its pod's Ready condition turns False: the status shows it NotReady",
  async (world) => {
    const { domain, nodes } = await formed(world, 2);
    const [dead, alive] = nodes;

    await world.cutPower(dead);

    expect((await domain.untilReason('NodesNotReady')).message).toContain(dead.name);
    expect([domain.row(dead).status, domain.row(alive).status]).toEqual(['NotReady', 'Ready']);
    await world.settle();
    dead.kubeletIsUp = true;
    await domain.untilReady(nodes);
  },
);

scenario('a daemon outlives its force-deleted pod: it does not fight the controller over the entry', async (world) => {
  const { domain, nodes } = await formed(world, 2);
  const [zombie] = nodes;
  const { pod } = zombie;
  const { daemon } = pod;
  const states = follow(world, zombie);
  const firstRequest = zombie.link.http.requests.length;

  zombie.kubeletIsUp = false;
  pod.dismiss();
  await world.api.delete(pod.ref, { gracePeriodSeconds: 0 });

  // It learns that its pod is gone either by name, or because the token that was bound to the pod is void.
  const wasTurnedAway = () => zombie.link.http.requests.slice(firstRequest).some(({ code }) => code >= 400);
  await until('the daemon to notice', () => daemon.exit || wasTurnedAway());
  await until('the entry to go', () => states().includes('absent'));
  expect(states().join(' ')).toMatch(/^(NotReady@0 )?absent$/);
  zombie.kubeletIsUp = true;
  await until('a new pod', () => zombie.pod && zombie.pod !== pod);
  await domain.untilReady(nodes);
});

scenario(
  'a pod is terminating and its daemon has had no SIGTERM: the entry is withdrawn, and the daemon leaves',
  async (world) => {
    const { domain, nodes } = await formed(world, 1);
    const [node] = nodes;
    const { pod } = node;
    const { daemon } = pod;
    await world.settle();
    const states = follow(world, node);
    node.kubeletIsUp = false;
    const resume = node.link.http.stallWatches(/./);

    await world.api.delete(pod.ref);

    await expect.poll(() => domain.entry(node).status, { timeout: 20_000 }).toBe('NotReady');
    resume();
    expect(await until('the daemon to exit', () => daemon.exit)).toEqual({ code: 0, signal: null });
    await expect.poll(states).toEqual(['NotReady@0', 'absent']);
    expect(node.imexRuns()[0].sigtermAt).toBeDefined();
    node.kubeletIsUp = true;
    await until('a new pod', () => node.pod && node.pod !== pod);
    await domain.untilReady(nodes);
  },
);

/**
 * Starts a copy of the node's daemon pod. A simulated node has the files of one pod, so the copy gets a set of its own,
 * and the invariants see the IMEX processes of both. `hostsFile` is the copy's.
 */
async function addSecondPod(world, node) {
  const first = node.pod;
  const { imexDir, hostsFile } = node;
  const files = new SimNode(node.name, node.cliqueID, `${node.dir}/second`, node.server, world.simulator);
  const imexRuns = () => [imexDir, files.imexDir].flatMap((folder) => readImexRuns(folder));
  Object.assign(node, { imexDir: files.imexDir, hostsFile: files.hostsFile, imexRuns });
  const { metadata, spec } = await world.api.get(first.ref);
  const { uid } = (await world.api.get({ resource: NODES, name: node.name })).metadata;
  // The DaemonSet would adopt a pod that has no controller, and then delete one of the two.
  const ownerReferences = [{ apiVersion: 'v1', kind: 'Node', name: node.name, uid, controller: true }];
  const labels = { ...metadata.labels, [CLIQUE_LABEL]: undefined };
  // The first pod has the node's one daemon device.
  const containers = spec.containers.map((container) => ({ ...container, resources: {} }));
  await world.api.create(
    { resource: PODS, namespace: metadata.namespace },
    { metadata: { name: 'second', labels, ownerReferences }, spec: { ...spec, resourceClaims: [], containers } },
  );
  await until('the second daemon', () => node.pod !== first && node.pod.daemon);
  node.hostsFile = hostsFile;
  // While it holds the entry it may start an IMEX, which it must then stop.
  node.pod.dismiss();
  return { pod: node.pod, imexRuns: () => files.imexRuns(), hostsFile: files.hostsFile };
}

scenario('two live daemon pods on one node: the newcomer yields, and joins once the older has left', async (world) => {
  const { domain, nodes } = await formed(world, 1);
  const [node] = nodes;
  const older = node.pod;
  const { pid } = node.imex();
  const { changes } = world.recorder.cliques;
  const from = changes.length;
  const handovers = () =>
    changes.slice(from).filter(({ before, after }) => before.daemons[0]?.ipAddress !== after.daemons[0]?.ipAddress);
  const yielding = 'another daemon pod on this node holds the entry';

  const newcomer = await addSecondPod(world, node);

  const hasYielded = () => newcomer.pod.daemon.lines.some((line) => line.includes(yielding));
  await until('one to yield, or a fight', () => hasYielded() || handovers().length > 2);
  expect(handovers().length).toBeLessThanOrEqual(2);
  await expect.poll(async () => (await fetch(`http://${newcomer.pod.ip}:8081/readyz`)).text()).toContain(yielding);
  await expect.poll(() => domain.row(node)).toMatchObject({ ipAddress: older.ip, status: 'Ready' });
  await until('the newcomer to run no IMEX', () => !newcomer.imexRuns().some(({ running }) => running));
  await world.settle();
  expect(handovers().length).toBeLessThanOrEqual(2);
  expect(node.imex().pid).toBe(pid);

  node.startsContainers = false;
  await older.endContainer('SIGTERM');

  node.hostsFile = newcomer.hostsFile;
  await domain.untilReady([node]);
  expect(domain.entry(node).ipAddress).toBe(newcomer.pod.ip);
  await world.settle();
  await world.api.delete(newcomer.pod.ref);
  await newcomer.pod.done;
});

scenario(
  'IMEX fails while its daemon is cut off: the controller withdraws the Ready that the daemon cannot',
  async (world) => {
    const { domain, nodes } = await formed(world, 1);
    const [node] = nodes;

    node.link.tcp.cut();
    node.setImexFaults({ exitAtStart: 'no GPU' });
    node.killImex();

    await expect.poll(() => domain.row(node).status).toBe('NotReady');
    await expect.poll(() => domain.entry(node)).toMatchObject({ status: 'NotReady', reason: 'DaemonDown' });
    node.setImexFaults();
    node.link.tcp.open();
    await domain.untilReady(nodes);
  },
);
