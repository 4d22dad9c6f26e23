import { readFileSync } from 'node:fs';
import path from 'node:path';
import { expect } from 'vitest';
import { installCrds } from '../harness/control-plane/crds.ts';
import { isWrite, times } from '../harness/network/interceptor.ts';
import { ROOT } from '../harness/paths.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { cliqueID } from '../harness/world.ts';
import { plugin, viewerOf } from '../operator/plugin.ts';
import { eventsOf, samplesOf } from '../operator/signals.ts';

const scenario = useCluster();

const daemonMetrics = async (node) => (await fetch(`http://${node.pod.ip}:8081/metrics`)).text();
const exits = async (node) =>
  samplesOf(await daemonMetrics(node))['compute_domains_imex_restarts_total{cause="exited"}'];
/** Without events, because the Warning about a node that stays not ready comes half a minute later. */
const writesOf = ({ link }) =>
  link.http.requests.filter((each) => isWrite(each) && !each.path.includes('/events')).length;
const why = async (world, domain, env) =>
  JSON.parse((await plugin(world.plane, ['why', domain.ref.name, '-o', 'json'], env)).stdout);

/** A daemon that sees the node's label before the controller's hint knows only the domain's UID, and logs that. */
async function addByHint(world, domain, node) {
  node.startsContainers = false;
  await domain.add([node]);
  await until('the hint', () => world.recorder.hints.cache.get(node));
  node.startsContainers = true;
}

/** Call it before the controller starts, or a daemon may start without the variable. */
async function addCheckedNodes(world, count, rack) {
  const nodes = await world.addNodes(count, rack);
  for (const node of nodes) node.env.PEER_CHECK_INTERVAL = '200ms';
  return nodes;
}

scenario(
  "IMEX's last error line travels to the entry, the condition and the plugin, and is written once",
  async (world) => {
    await world.startController();
    const [node] = await world.addNodes(1);
    node.setImexFaults({ exitAtStart: `NV_ERR_IN_USE \x1b[31m${'x'.repeat(1000)}` });
    const domain = await world.createDomain({ numNodes: 1 });
    await addByHint(world, domain, node);
    await until('the cause', () => domain.condition()?.message.includes('NV_ERR_IN_USE'));
    await expect.poll(() => eventsOf(world.api, domain.uid)).toContain('Warning NodesNotReady');
    const { reason, message } = domain.entry(node);
    expect(reason).toBe('IMEXExited');
    expect(message).toMatch(/NV_ERR_IN_USE x+…$/);
    expect(message.length).toBeLessThanOrEqual(256);
    await world.settle();
    const [writes, laps] = [writesOf(node), await exits(node)];
    expect((await why(world, domain)).causes).toMatchObject([{ reason, evidence: [{ message, nodes: [node.name] }] }]);
    await expect.poll(() => exits(node)).toBeGreaterThan(laps);
    expect(writesOf(node)).toBe(writes);

    node.setImexFaults({ state: 'WAITING_FOR_RECOVERY' });
    await expect
      .poll(() => domain.entry(node))
      .toMatchObject({ reason: 'IMEXNotReady', message: 'IMEX answers WAITING_FOR_RECOVERY' });
    node.setImexFaults();
    await domain.untilReady([node]);
    const text = () => world.logs.map(({ line }) => line).join('\n');
    await expect.poll(text).toMatch(/^\S+Z INFO {2}1 node ready domain=default\/domain-1 reason=AllNodesReady$/m);
    expect(text()).toContain(`IMEX is ready domain=default/domain-1 clique=${cliqueID(1)} node=${node.name}`);
    expect(Object.keys(domain.entry(node)).sort()).toEqual([
      'cliqueID',
      'index',
      'ipAddress',
      'joinedAt',
      'nodeName',
      'status',
    ]);
  },
);

scenario('the peer link check raises a condition of its own and never touches Ready', async (world) => {
  const [a, b] = await addCheckedNodes(world, 2, 1);
  const [current, old] = await addCheckedNodes(world, 2, 2);
  old.setImexFaults({ version: '570.158.01' });
  await world.startController();
  const [domain, mixed] = await Promise.all([world.formDomain([a, b]), world.formDomain([current, old])]);
  const formedAt = world.recorder.domains.changes.length;
  const links = (of) => of.condition('PeerLinksDegraded');

  await expect.poll(() => links(mixed)).toMatchObject({ status: 'True', reason: 'VersionMismatch' });
  expect(links(mixed).message).toMatch(/570\.158\.01.*580\.82\.07|580\.82\.07.*570\.158\.01/);
  a.setImexFaults({ links: 'Segmentation fault' });
  await expect.poll(() => links(domain)).toMatchObject({ status: 'Unknown', reason: 'PeerLinksUnknown' });
  a.setImexFaults({ unreachable: b.pod.ip });
  await expect.poll(() => domain.entry(a).peerMessage).toContain(`not connected to ${b.name}`);
  await expect.poll(() => links(domain)).toMatchObject({ status: 'True', reason: 'PeersDisconnected' });
  expect(await why(world, domain)).toMatchObject({
    status: 'Ready',
    causes: [{ reason: 'PeersDisconnected', blocking: false }],
  });

  // Sixteen slots are empty, and that is no fault.
  a.setImexFaults();
  await expect.poll(() => links(domain)).toBeUndefined();
  await expect.poll(async () => (await eventsOf(world.api, domain.uid)).at(-1)).toBe('Normal PeerLinksRestored');
  const statuses = world.recorder.domains.changes.slice(formedAt).map(({ after }) => after.status.status);
  expect(new Set(statuses)).toEqual(new Set(['Ready']));
});

scenario(
  'metrics and events are right after a restart; logs carry fields and are quiet when settled',
  async (world) => {
    const first = await world.startController({ env: { LOGGING_FORMAT: 'json' } });
    const [node, stuck] = await world.addNodes(2);
    stuck.setImexFaults({ state: 'WAITING_FOR_PEERS' });
    const sound = await world.createDomain({ name: 'sound', numNodes: 1 });
    await addByHint(world, sound, node);
    await sound.untilReady([node]);
    const broken = await world.createDomain({ name: 'broken', numNodes: 1 });
    await broken.add([stuck]);
    await until('the cause', () => broken.condition()?.message.includes('WAITING_FOR_PEERS'));
    await world.settle();
    const lines = world.logs.length;
    const before = samplesOf(await first.metrics());
    const events = [await eventsOf(world.api, sound.uid), await eventsOf(world.api, broken.uid)];
    await world.settle();
    expect(world.logs.slice(lines)).toEqual([]);

    const logged = (source) =>
      world.logs.filter((entry) => entry.source === source).map(({ line }) => JSON.parse(line));
    expect(logged(first.name)).toContainEqual(
      expect.objectContaining({ domain: 'default/sound', reason: 'AllNodesReady' }),
    );
    expect(logged(node.name).length).toBeGreaterThan(1);
    for (const line of logged(node.name)) {
      expect(line).toMatchObject({ level: 'info', domain: 'default/sound', clique: cliqueID(1), node: node.name });
    }

    const state = {
      'nvidia_dra_compute_domain_info{status="Ready"}': 1,
      'nvidia_dra_compute_domain_info{status="NotReady"}': 1,
      'compute_domains_domains{status="Ready",reason="AllNodesReady"}': 1,
      'compute_domains_domains{status="NotReady",reason="NodesNotReady"}': 1,
      'compute_domains_nodes{state="ready"}': 1,
      'compute_domains_nodes{state="not_ready"}': 1,
      'compute_domains_nodes{state="joining"}': 0,
      'compute_domains_queue_depth{controller="status"}': 0,
    };
    expect(before).toMatchObject({ ...state, compute_domains_time_to_ready_seconds_count: 1 });
    expect(before['compute_domains_api_requests_total{verb="create",resource="daemonsets",code="201"}']).toBe(1);
    expect(before['compute_domains_reconcile_duration_seconds_count{controller="status"}']).toBeGreaterThan(0);
    expect(Object.keys(before).join()).not.toContain(node.name);

    await first.kill();
    const second = await world.startController({ env: { LOGGING_FORMAT: 'json' } });
    const after = async () => samplesOf(await second.metrics());
    await expect.poll(after).toMatchObject({ ...state, compute_domains_time_to_ready_seconds_count: 0 });
    const failed = await until('the watches of pods to fail', () => second.link.http.failWatches(/\/pods/, 410));
    await expect.poll(after).toMatchObject({ 'compute_domains_watch_restarts_total{resource="pods"}': failed });
    expect([await eventsOf(world.api, sound.uid), await eventsOf(world.api, broken.uid)]).toEqual(events);

    // The time counts from when the first controller saw it NotReady, which is over two settlings ago.
    const notReadyFor = (Date.now() - Date.parse(broken.condition().lastTransitionTime)) / 1000;
    second.link.http.intercept(times(1, ({ path }) => path.includes('/broken/status'), { answer: 409 }));
    stuck.setImexFaults();
    await expect.poll(after).toMatchObject({ compute_domains_time_to_ready_seconds_count: 1 });
    expect((await after())['compute_domains_api_conflicts_total{resource="computedomains"}']).toBe(1);
    expect((await after()).compute_domains_time_to_ready_seconds_sum).toBeGreaterThanOrEqual(notReadyFor);

    expect(samplesOf(await daemonMetrics(node))).toMatchObject({
      compute_domains_daemon_ready: 1,
      'compute_domains_clique_members{status="Ready"}': 1,
      'compute_domains_imex_restarts_total{cause="exited"}': 0,
    });
    const manual = readFileSync(path.join(ROOT, 'docs/monitoring.md'), 'utf8');
    const served = [...`${await second.metrics()}${await daemonMetrics(node)}`.matchAll(/^# TYPE (\S+)/gm)];
    const documented = [...manual.matchAll(/^\| `((?:compute_domains|nvidia_dra|process)_\w+)/gm)];
    expect(new Set(documented.map(([, name]) => name))).toEqual(new Set(served.map(([, name]) => name)));
  },
);

// Last, because it swaps the CRDs of this file's cluster.
scenario('on stock CRDs the pruned causes make no write loop, and the plugin still explains', async (world) => {
  const { plane } = world;
  await installCrds(world.api, 'stock');
  await until(
    'the swap',
    async () => !(await plane.mustKubectl(['explain', 'computedomains.status'])).includes('conditions'),
  );
  // Only the node with a canned answer checks often. A real answer would show the links down for a moment after each
  // lookup, which can be just after the world has settled.
  const [a] = await addCheckedNodes(world, 1, 1);
  const [b, crashing] = await world.addNodes(2, 1);
  const controller = await world.startController();
  a.setImexFaults({ links: 'Segmentation fault' });
  const domain = await world.formDomain([a, b], { templateName: 'shared' });
  expect(await why(world, domain)).toMatchObject({ status: 'Ready', reason: 'AllNodesReady', readyNodes: 2 });
  const clash = await world.createDomain({ templateName: 'shared' });
  crashing.setImexFaults({ exitAtStart: 'no GPU' });
  await domain.add([crashing]);
  await until('the row', () => domain.row(crashing));
  await until('the finding', () => world.logs.some(({ line }) => line.includes('PeerLinksUnknown')));
  await expect.poll(() => exits(crashing)).toBeGreaterThan(0);
  await world.settle();

  const writes = () => [a, b, crashing, controller].map(writesOf);
  const settled = writes();
  const tenant = await viewerOf(plane, ['default']);
  for (const env of [{}, tenant]) {
    expect(await why(world, domain, env)).toMatchObject({
      reason: 'NodesNotReady',
      causes: [{ reason: 'DaemonNotReady', evidence: [{ nodes: [crashing.name] }] }],
    });
    expect((await why(world, clash, env)).reason).toBe('TemplateNameConflict');
  }
  expect((await plugin(plane, ['doctor'])).stdout).toMatch(/^Warn +CRDs +NVIDIA's stock CRD/m);
  crashing.setImexFaults({ exitAtStart: 'another error' });
  await until('the next exit', () => world.logs.some(({ line }) => /ERROR .*another error/.test(line)));
  await world.settle();
  // A new cause is offered once, since the CRD may have been upgraded; the one that was pruned is not offered again.
  expect(writes().map((count, program) => count - settled[program])).toEqual([0, 0, 1, 0]);
  expect(domain.entry(crashing).reason).toBeUndefined();
});
