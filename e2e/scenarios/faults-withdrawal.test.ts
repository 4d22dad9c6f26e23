import { CLIQUES } from '@compute-domains/api/names';
import { EVENTS, LEASES, PODS, refTo } from '@compute-domains/kube/client/resource';
import { describe, expect, onTestFinished } from 'vitest';
import { inParallel, NAMESPACES } from '../harness/control-plane/api.ts';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { installWebhook } from '../harness/control-plane/webhook.ts';
import { isWrite, times } from '../harness/network/interceptor.ts';
import { LEASE_NAME, SHORT_LEASE } from '../harness/processes/controller-process.ts';
import { WallClock } from '../harness/processes/wall-clock.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { cliqueID } from '../harness/world.ts';
import { joinCrowd } from '../operator/crowd.ts';

const LEASE = { resource: LEASES, namespace: DRIVER_NAMESPACE, name: LEASE_NAME };
/** Shorter than the 30 s after which a hanging request is given up. Invariant 9 holds each test to a tighter bound. */
const PATIENCE = { timeoutMs: 20_000 };

const isEventWrite = (request) => isWrite(request) && request.path.includes('/events');

/** A Ready domain whose pods and entries are written by the test. Each of its nodes has a name and a pod. */
async function formByHand(world, size = 1) {
  const domain = await world.createDomain({ numNodes: size });
  const nodeName = (_, index) => `${domain.ref.name}-node${index}`;
  await joinCrowd(world.api, { domainUID: domain.uid, size, nodeName, cliqueID });
  await until('the domain to be Ready', () => domain.object?.status?.status === 'Ready');
  const pods = await until('its pods', () => {
    const seen = world.recorder.pods.current.filter(({ domainUID }) => domainUID === domain.uid);
    return seen.length === size && seen;
  });
  return { domain, nodes: pods.map((pod) => ({ name: pod.nodeName, pod: refTo(PODS, pod) })) };
}

/** The container is left ready, as when a node goes silent, so the controller has no cause to change the entry. */
function setPodReady(world, { pod }, status) {
  const container = { name: 'compute-domain-daemon', image: 'none', imageID: '', ready: true, restartCount: 0 };
  const body = { status: { conditions: [{ type: 'Ready', status }], containerStatuses: [container] } };
  return world.api.merge({ ...pod, subresource: 'status' }, body);
}

function untilRow(domain, node, status, options) {
  return until(`${node.name} to be ${status} in the status`, () => domain.row(node)?.status === status, options);
}

async function eventsOf(world, domain, reason) {
  const fieldSelector = `involvedObject.uid=${domain.uid},reason=${reason}`;
  return world.api.list({ resource: EVENTS, namespace: domain.ref.namespace, fieldSelector });
}

describe('with pods and entries that the test writes', () => {
  const onCluster = useCluster({ controllerManager: false, eventsEtcd: true });
  /** No kubelet would end these pods, so the controllers are killed and the cluster is emptied by force. */
  const scenario = (name, play) =>
    onCluster(name, async (world) => {
      await world.api.delete(LEASE);
      await play(world);
      await Promise.all(world.controllers.map((controller) => controller.kill()));
    });

  scenario("the leader's wall clock steps back 60 s: a Ready is withdrawn without delay", async (world) => {
    const clock = new WallClock(world.plane.dir);
    const leader = await world.startController({ env: clock.env(SHORT_LEASE) });
    const { domain, nodes } = await formByHand(world);

    await clock.step(-60_000);
    await setPodReady(world, nodes[0], 'False');

    await untilRow(domain, nodes[0], 'NotReady', PATIENCE);
    // The condition carries the leader's time, which shows that the step reached it.
    expect(Date.now() - Date.parse(domain.condition().lastTransitionTime)).toBeGreaterThan(59_000);
    await clock.step(120_000);
    await setPodReady(world, nodes[0], 'True');
    await untilRow(domain, nodes[0], 'Ready', PATIENCE);
    await until('it to lead still', () => leader.isLeader());
  });

  scenario("the events of 150 domains hang in a frozen etcd: another domain's Ready is withdrawn", async (world) => {
    const controller = await world.startController();
    const { domain, nodes } = await formByHand(world);
    const etcd = world.plane.eventsEtcd.process;
    etcd.signal('SIGSTOP');
    onTestFinished(() => etcd.signal('SIGCONT'));
    await inParallel(Array(150).keys(), () => world.createDomain());
    const hanging = () => controller.link.http.requests.filter((request) => isEventWrite(request) && !request.code);
    const allAreReady = () => world.recorder.domains.current.every(({ status }) => status?.status === 'Ready');
    // A controller that lets its events take 64 connection slots gets no further than that.
    await until('the events to pile up', () => hanging().length >= (allAreReady() ? 1 : 64));

    await setPodReady(world, nodes[0], 'False');

    await untilRow(domain, nodes[0], 'NotReady', PATIENCE);
    etcd.signal('SIGCONT');
    await expect.poll(() => eventsOf(world, domain, 'NodesNotReady'), { interval: 250 }).not.toEqual([]);
  });

  for (const [what, treatment] of [
    ['is answered with 503', { answer: 503 }],
    ['lands but its reply is lost', { loseReply: true }],
  ]) {
    scenario(`an event ${what}: it is tried again, and appears once`, async (world) => {
      const { link } = await world.startController();
      link.http.intercept(times(1, isEventWrite, treatment));

      const domain = await world.createDomain();

      await until('a second try', () => link.http.requests.filter(isEventWrite)[1]?.code, PATIENCE);
      await world.settle();
      expect(await eventsOf(world, domain, 'NoNodesRequired')).toMatchObject([{ count: 1 }]);
      expect(world.errors()).toEqual([]);
    });
  }

  scenario("the repairs of 40 cliques wait for a slow webhook: another domain's Ready is withdrawn", async (world) => {
    const { link } = await world.startController();
    const bereaved = [];
    await inParallel(Array(40).keys(), async () => bereaved.push(await formByHand(world)));
    const { domain, nodes } = await formByHand(world);
    await world.settle();
    const { promise: answered, resolve: answer } = Promise.withResolvers();
    const rule = { operation: 'UPDATE', plural: CLIQUES.plural, failOpen: true, timeoutSeconds: 25 };
    await installWebhook(world.plane, rule, () => answered);
    const from = link.http.requests.length;
    const repairs = () =>
      link.http.requests.slice(from).filter((request) => isWrite(request) && request.path.includes(CLIQUES.plural));
    await inParallel(bereaved, ({ nodes: [{ pod }] }) => world.api.delete(pod, { gracePeriodSeconds: 0 }));
    await until('a repair to hang', () => repairs().length > 0);

    await setPodReady(world, nodes[0], 'False');

    await untilRow(domain, nodes[0], 'NotReady');
    await until('the 40 to be NotReady', () => bereaved.every((each) => each.domain.condition().status === 'False'));
    expect(repairs().filter(({ code }) => code).length, 'repairs that ended before the withdrawals').toBe(0);
    answer({ allowed: true });
    await until('the entries to be pruned', () => bereaved.every((each) => !each.domain.entry(each.nodes[0])));
  });

  scenario(
    'a new leader cannot list the nodes: it withdraws one Ready, and grants none until it can',
    async (world) => {
      const leader = await world.startController({ env: SHORT_LEASE });
      await until('a leader', () => leader.isLeader());
      const standby = await world.startController({ env: SHORT_LEASE });
      const { domain, nodes } = await formByHand(world, 2);
      const [recovering, failing] = nodes;
      await setPodReady(world, recovering, 'False');
      await untilRow(domain, recovering, 'NotReady');
      const isNodeList = ({ path, isWatch }) => path.startsWith('/api/v1/nodes?') && !isWatch;
      const allowLists = standby.link.http.intercept((request) => (isNodeList(request) ? { answer: 503 } : undefined));
      const refusals = () => standby.link.http.requests.filter(({ code }) => code === 503).length;
      await leader.stop();
      const from = world.recorder.domains.changes.length;

      // One watch delivers both in this order, so any pass that would withdraw the second node would grant the first.
      await setPodReady(world, recovering, 'True');
      await setPodReady(world, failing, 'False');

      await untilRow(domain, failing, 'NotReady', PATIENCE);
      const refusedSoFar = refusals();
      await until('another list to be refused', () => refusals() > refusedSoFar);
      const rows = world.recorder.domains.changes.slice(from).flatMap(({ after }) => after.status.nodes);
      expect(rows).not.toContainEqual(expect.objectContaining({ name: recovering.name, status: 'Ready' }));
      allowLists();
      await untilRow(domain, recovering, 'Ready');
      expect(domain.row(failing).status).toBe('NotReady');
    },
  );

  scenario("one namespace floods the controller: another's withdrawal and new domain do not wait", async (world) => {
    // At this rate the flood takes as long to serve as 2,000 domains do at the default one.
    const size = 200;
    await world.startController({ env: { KUBE_API_QPS: '20', KUBE_API_BURST: '20' } });
    const { domain, nodes } = await formByHand(world);
    await world.api.create({ resource: NAMESPACES }, { metadata: { name: 'flood' } });
    await inParallel(Array(size).keys(), () => world.createDomain({ namespace: 'flood' }));
    const statuses = () =>
      world.recorder.domains.current.flatMap(
        ({ metadata, status }) => (metadata.namespace === 'flood' && status) || [],
      );
    const served = () => statuses().filter(({ status }) => status === 'Ready').length;
    await until('the statuses of the flood to begin', () => statuses().length >= size / 10);

    await setPodReady(world, nodes[0], 'False');
    const newcomer = await world.createDomain();

    await untilRow(domain, nodes[0], 'NotReady');
    expect.soft(statuses().length, 'statuses of the flood before the withdrawal').toBeLessThan(size * 0.75);
    await until('the new domain', () => newcomer.object?.status?.status === 'Ready' || served() >= size / 2);
    expect(served(), 'domains of the flood that were served before the new one').toBeLessThan(size / 2);
  });
});

describe('with a real daemon', () => {
  const scenario = useCluster();

  scenario("a daemon's wall clock steps back 60 s and its IMEX dies: it withdraws its entry", async (world) => {
    const clock = new WallClock(world.plane.dir);
    const [node] = await world.addNodes(1);
    node.env = clock.env();
    await world.startController();
    const domain = await world.formDomain([node]);

    await clock.step(-60_000);
    node.setImexFaults({ exitAtStart: 'no GPU' });
    node.killImex();

    await until('the entry to be withdrawn', () => domain.entry(node).status === 'NotReady', PATIENCE);
    // The controller steps in for a daemon that stays silent, but it gives another reason.
    expect(domain.entry(node).reason).toBe('IMEXExited');
    // A line of the daemon's log starts with its time, which shows that the step reached it.
    const loggedAt = () =>
      Date.parse(node.pod.daemon.lines.findLast((line) => /^\S+ (WARN|ERROR) /.test(line))?.split(' ')[0]);
    await until('a complaint with the stepped time', () => Date.now() - loggedAt() > 59_000, PATIENCE);
    node.setImexFaults();
    await domain.untilReady([node], PATIENCE.timeoutMs);
  });
});
