import { readFileSync, writeFileSync } from 'node:fs';
import { DAEMON_SETS } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { CONTROLLER_ACCOUNT, DAEMON_ACCOUNT, DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { isWrite, times } from '../harness/network/interceptor.ts';
import { SHORT_LEASE } from '../harness/processes/controller-process.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { cliqueID } from '../harness/world.ts';

const scenario = useCluster();

async function formed(world, env = {}) {
  const controller = await world.startController({ env });
  const [first, second] = await world.addNodes(2);
  const domain = await world.formDomain([first], { numNodes: 0 });
  await world.untilIdle([second]);
  return { controller, first, second, domain };
}

function expectNoRestart(world) {
  expect(world.controllers.map(({ exit }) => exit)).toEqual([undefined]);
  const nodes = [...world.simulator.nodes.values()];
  expect(world.simulator.runs).toHaveLength(nodes.length);
  expect(nodes.map((node) => node.imexRuns().length)).toEqual(nodes.map(() => 1));
}

scenario('a watch gets 410 or an in-stream error, and objects are deleted and recreated in the gap', async (world) => {
  const { controller, first, second, domain } = await formed(world);
  for (const code of [410, 500]) {
    const namesake = await world.createDomain({ name: `namesake-${code}`, numNodes: 1 });
    await namesake.untilReason('NoNodesJoined');
    const links = [controller.link, first.link];
    const resumes = links.map((link) => link.http.stallWatches(/./));
    const oldClique = domain.cliques[0].metadata.uid;
    await world.api.delete(domain.cliqueRef(cliqueID(1)));
    await world.api.merge(namesake.ref, { metadata: { finalizers: null } });
    await namesake.delete();
    const successor = await world.createDomain({ name: `namesake-${code}`, numNodes: 0 });

    for (const link of links) link.http.failWatches(/./, code);
    for (const resume of resumes) resume();

    await successor.untilReason('NoNodesRequired');
    await until('the clique to return', () => domain.cliques[0] && domain.cliques[0].metadata.uid !== oldClique);
  }
  await domain.add([second]);
  await domain.untilReady([first, second]);
  expectNoRestart(world);
});

scenario('connections go silent without closing: they are replaced within 30 s', async (world) => {
  const { controller, first, second, domain } = await formed(world);
  for (const { link } of [controller, first]) {
    link.tcp.silence();
    link.tcp.open();
  }

  await domain.add([second]);

  await Promise.all([
    until('the daemon to learn of its peer', () => second.pod && first.hosts().includes(second.pod.ip), {
      timeoutMs: 30_000,
    }),
    domain.untilReady([first, second], 30_000),
  ]);
  expectNoRestart(world);
});

scenario('429 with Retry-After is honoured', async (world) => {
  const { controller, first, second, domain } = await formed(world);
  await world.settle();
  const isCliqueWatch = ({ path, isWatch }) => isWatch && path.includes('cliques');
  const targets = [
    [controller, ({ path }) => path.includes('/status')],
    [second, ({ method, path }) => method !== 'GET' && path.includes('cliques')],
    [second, ({ path, isWatch }) => path.includes('cliques?') && !isWatch],
    [second, isCliqueWatch],
  ];
  for (const [{ link }, matches] of targets)
    link.http.intercept(times(1, matches, { answer: 429, retryAfterSeconds: 2 }));

  await domain.add([second]);

  await domain.untilReady([first, second]);
  await until('the watch', () =>
    second.link.http.requests.some((request) => isCliqueWatch(request) && request.code === 200),
  );
  for (const [{ link }, matches] of targets) {
    const requests = link.http.requests.filter(matches);
    const refused = requests.findIndex(({ code }) => code === 429);
    expect(requests[refused + 1].at - requests[refused].at).toBeGreaterThanOrEqual(2000);
  }
  expect(world.errors()).toEqual([]);
});

scenario('5xx: retries back off, with jitter, and nothing is blanked meanwhile', async (world) => {
  const { controller, first, domain } = await formed(world);
  const joiners = [world.simulator.nodes.get('rack1-node02'), ...(await world.addNodes(2))];
  const isJoining = (request) => isWrite(request) && request.path.includes('cliques');
  for (const { link } of joiners) link.http.intercept(times(4, isJoining, { answer: 503 }));
  controller.link.http.intercept(times(4, isWrite, { answer: 500 }));
  const from = world.recorder.domains.changes.length;

  await domain.add(joiners);

  await domain.untilReady([first, ...joiners]);
  const gaps = joiners.flatMap(({ link }) => {
    const tries = link.http.requests.filter(isJoining).slice(0, 5);
    return tries.slice(1).map(({ at }, position) => (at - tries[position].at) / (200 * 2 ** position));
  });
  expect(gaps).toHaveLength(12);
  expect(Math.min(...gaps)).toBeGreaterThan(0.49);
  expect(Math.min(...gaps)).toBeLessThan(0.99);
  expect(Math.max(...gaps) - Math.min(...gaps)).toBeGreaterThan(0.1);
  for (const { after } of world.recorder.domains.changes.slice(from)) {
    expect(after.status.nodes).toContainEqual(expect.objectContaining({ name: first.name, status: 'Ready' }));
  }
});

scenario('every write lands but its first reply is lost: no duplicate', async (world) => {
  const loseFirstReplies = ({ http }) => {
    const seen = new Set();
    http.intercept(({ method, path }) => {
      if (!isWrite({ method, path }) || seen.has(method + path)) return undefined;
      seen.add(method + path);
      return { loseReply: true };
    });
  };
  const nodes = await world.addNodes(3);
  for (const { link } of nodes) loseFirstReplies(link);
  await world.startController({ prepare: loseFirstReplies });

  const domain = await world.formDomain(nodes);

  expect(domain.cliques.flatMap(({ daemons }) => daemons.map(({ index }) => index)).sort()).toEqual([0, 1, 2]);
  expect(
    [world.recorder.daemonSets.changes, world.recorder.templates.changes].map(
      (changes) => changes.filter(({ before }) => !before).length,
    ),
  ).toEqual([0, 1]);
  expect(await world.api.list({ resource: DAEMON_SETS })).toHaveLength(1);
  expect((await world.api.get(domain.ref)).metadata.finalizers).toHaveLength(1);
  expect(world.errors()).toEqual([]);
  expectNoRestart(world);
});

scenario('a stream is refused unread: it is sent again, without a complaint', async (world) => {
  await world.startController();
  const [node] = await world.addNodes(1);
  // While the kubelet still reports the pod's start, the daemon's label could meet a conflict as well.
  await world.untilIdle([node]);
  node.link.http.intercept(times(2, isWrite, { refuse: true }));

  await world.formDomain([node]);

  const labellings = node.link.http.requests.filter((request) => isWrite(request) && request.path.includes('/pods/'));
  const codes = labellings.map(({ code }) => code);
  expect([...codes.slice(0, 2), codes.at(-1)]).toEqual([undefined, undefined, 200]);
  expect(node.pod.daemon.lines.filter((line) => /^\S+ (WARN|ERROR) /.test(line))).toEqual([]);
});

scenario('the token rotates: it is used without a restart', async (world) => {
  const controller = await world.startController();
  const [first] = await world.addNodes(1);
  const domain = await world.formDomain([first]);
  const { pod } = first;
  const rotations = [
    [controller, `${controller.kubeconfig}.token`, await world.api.token(DRIVER_NAMESPACE, CONTROLLER_ACCOUNT)],
    [
      first,
      `${first.dir}/kubeconfig-${pod.uid}.token`,
      await world.api.token(DRIVER_NAMESPACE, DAEMON_ACCOUNT, { name: pod.ref.name, uid: pod.uid }),
    ],
  ];
  for (const [{ link }, file, token] of rotations) {
    const expired = `Bearer ${readFileSync(file, 'utf8')}`;
    writeFileSync(file, `${token}\n`);
    link.http.intercept(({ authorization }) => (authorization === expired ? { answer: 401 } : undefined));
  }

  first.setImexFaults({ exitAtStart: 'after the rotation' });
  first.killImex();

  await expect.poll(() => domain.condition().message).toContain('after the rotation');
  first.setImexFaults();
  await domain.untilReady([first]);
  expect(world.simulator.runs).toHaveLength(1);
});

scenario('the API server is killed and returns: all catch up without a restart', async (world) => {
  const { controller, first, second, domain } = await formed(world, SHORT_LEASE);

  await world.plane.killApiServer();
  await until('the lease to lapse', async () => !(await controller.isLeader()));
  expect(first.pod.isReady).toBe(true);
  await world.restoreApiServer();

  await domain.add([second]);
  await domain.untilReady([first, second], 120_000);
  await until('the daemon to learn of its peer', () => first.hosts().includes(second.pod.ip));
  expectNoRestart(world);
});
