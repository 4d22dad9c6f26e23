import { LEASES } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { isWrite, times } from '../harness/network/interceptor.ts';
import { LEASE_NAME } from '../harness/processes/controller-process.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';

const scenario = useCluster();
const LEASE = { resource: LEASES, namespace: DRIVER_NAMESPACE, name: LEASE_NAME };
const [DURATION_MS, RETRY_MS] = [7000, 3000];
const ELECTION = {
  LEADER_ELECTION_ENABLED: 'true',
  LEADER_ELECTION_LEASE_DURATION: `${DURATION_MS}ms`,
  LEADER_ELECTION_RENEW_DEADLINE: '6s',
  LEADER_ELECTION_RETRY_PERIOD: `${RETRY_MS}ms`,
};

async function pair(world) {
  await world.api.delete(LEASE);
  const leader = await world.startController({ env: ELECTION });
  await until('a leader', () => leader.isLeader());
  return { leader, standby: await world.startController({ env: ELECTION }) };
}

/** By the lease's own record, which does not depend on how soon the test looks. */
async function msUntilTakeover(world, standby, since) {
  const spec = await until('the standby to hold the lease', async () => {
    const lease = await world.api.get(LEASE);
    return lease.spec.holderIdentity.startsWith(`${standby.name}-`) && lease.spec;
  });
  return Date.parse(spec.acquireTime) - since;
}

scenario(
  'the leader is killed: a standby takes over within the lease duration plus the retry period',
  async (world) => {
    const { leader, standby } = await pair(world);
    await leader.kill();
    const killedAt = Date.now();
    const domain = await world.createDomain();

    expect(await msUntilTakeover(world, standby, killedAt)).toBeLessThan(DURATION_MS + RETRY_MS);
    await domain.untilReason('NoNodesRequired');
  },
);

scenario('the leader gets SIGTERM: a standby takes over within the retry period', async (world) => {
  const { leader, standby } = await pair(world);
  const signalledAt = Date.now();

  expect(await leader.stop()).toMatchObject({ code: 0 });

  expect(await msUntilTakeover(world, standby, signalledAt)).toBeLessThan(RETRY_MS);
});

scenario(
  'the leader is frozen past its lease: a standby takes over, and the deposed one starts no write',
  async (world) => {
    const { leader, standby } = await pair(world);
    await world.settle();
    const from = leader.link.http.requests.length;
    const writes = () => leader.link.http.requests.slice(from).filter(isWrite);
    // Frozen in mid-reconcile, with the reply that would lead to its next write waiting in its socket.
    const { promise: delivered, resolve: deliver } = Promise.withResolvers();
    leader.link.http.intercept(times(1, isWrite, { replyAfter: delivered }));
    const domain = await world.createDomain();
    await until('its first write', () => writes()[0]?.code);
    leader.signal('SIGSTOP');
    const frozenAt = Date.now();
    deliver();

    expect(await msUntilTakeover(world, standby, frozenAt)).toBeLessThan(DURATION_MS + RETRY_MS);
    await domain.untilReason('NoNodesRequired');
    leader.signal('SIGCONT');

    await until('it to stand down', () => leader.lines.some((line) => line.includes('lost the lease')));
    await world.settle();
    expect(writes()).toHaveLength(1);
    expect([await leader.isLeader(), await standby.isLeader()]).toEqual([false, true]);
  },
);

for (const [what, stalled] of [
  ['the pods', /\/pods/],
  ['the pods and the domain', /\/pods|computedomains\?/],
]) {
  scenario(`a standby that is behind on ${what} takes over: a dead node does not turn Ready again`, async (world) => {
    const { leader, standby } = await pair(world);
    const [dead, witness] = await world.addNodes(2);
    const domain = await world.formDomain([dead, witness]);
    await world.settle();
    const resume = standby.link.http.stallWatches(stalled);
    await world.cutPower(dead);
    await domain.untilReason('NodesNotReady');
    const from = world.recorder.domains.changes.length;

    await leader.stop();
    witness.setImexFaults({ exitAtStart: 'a cause for the new leader to write' });
    witness.killImex();

    await expect.poll(() => domain.row(witness).status).toBe('NotReady');
    const rows = world.recorder.domains.changes.slice(from).flatMap(({ after }) => after.status.nodes);
    expect(rows).not.toContainEqual(expect.objectContaining({ name: dead.name, status: 'Ready' }));
    resume();
    witness.setImexFaults();
    dead.kubeletIsUp = true;
    await domain.untilReady([dead, witness]);
  });
}

scenario('a new controller grants Ready from its first lists, and lists nothing again', async (world) => {
  const first = await world.startController();
  const [node] = await world.addNodes(1);
  const domain = await world.createDomain({ numNodes: 1 });
  await domain.untilReason('NoNodesJoined');
  await world.untilIdle([node]);
  await first.stop();
  await domain.add([node]);
  await until(
    'the pod to be Ready',
    () => world.recorder.pods.current[0]?.ready && domain.entry(node)?.status === 'Ready',
  );

  const second = await world.startController();

  await domain.untilReady([node]);
  const lists = second.link.http.requests.filter(
    ({ path, isWatch }) => path.includes(`${DRIVER_NAMESPACE}/pods`) && !isWatch,
  );
  // One list of the daemons that serve a domain, and one of the resident daemons.
  expect(lists).toHaveLength(2);
});

scenario('a new controller may not read the CRD: the Ready condition still follows the status', async (world) => {
  const first = await world.startController();
  const [node] = await world.addNodes(1);
  const domain = await world.formDomain([node]);
  await first.stop();
  const forbid = ({ path }) => (path.includes('/customresourcedefinitions') ? { answer: 403 } : undefined);
  await world.startController({ prepare: ({ http }) => http.intercept(forbid) });

  await world.cutPower(node);

  await until('NotReady', () => domain.object.status.status === 'NotReady');
  expect(domain.condition().status).toBe('False');
  node.kubeletIsUp = true;
  await domain.untilReady([node]);
});
