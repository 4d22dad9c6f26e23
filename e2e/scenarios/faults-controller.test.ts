import { DOMAIN_LABEL, DOMAINS, FINALIZER } from '@compute-domains/api/names';
import { DAEMON_SETS, LEASES, NODES, refTo } from '@compute-domains/kube/resource';
import { expect, onTestFinished } from 'vitest';
import { inParallel } from '../harness/api.ts';
import { DRIVER_NAMESPACE } from '../harness/cluster.ts';
import { LEASE_NAME } from '../harness/controller-process.ts';
import { isWrite, times } from '../harness/interceptor.ts';
import { sinceBoot } from '../harness/proc.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';

const scenario = useCluster();
const QUOTAS = { apiVersion: 'v1', kind: 'ResourceQuota', plural: 'resourcequotas' };
const LEASE = { resource: LEASES, namespace: DRIVER_NAMESPACE, name: LEASE_NAME };
const [DURATION_MS, RETRY_MS] = [7000, 3000];
const ELECTION = {
  LEADER_ELECTION_ENABLED: 'true',
  LEADER_ELECTION_LEASE_DURATION: `${DURATION_MS}ms`,
  LEADER_ELECTION_RENEW_DEADLINE: '6s',
  LEADER_ELECTION_RETRY_PERIOD: `${RETRY_MS}ms`,
};
const DEAD_UID = '00000000-0000-4000-8000-000000000000';
const never = new Promise(() => {});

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

  expect(await leader.stop()).toMatchObject({ code: 0 });

  expect(await msUntilTakeover(world, standby, Date.now())).toBeLessThan(RETRY_MS);
});

scenario(
  'the leader is frozen past its lease: a standby takes over, and the deposed one starts no write',
  async (world) => {
    const { leader, standby } = await pair(world);
    // Frozen in mid-reconcile, with the reply that would lead to its next write waiting in its socket.
    const { promise: delivered, resolve: deliver } = Promise.withResolvers();
    leader.link.http.intercept(times(1, isWrite, { replyAfter: delivered }));
    const domain = await world.createDomain();
    await until('its first write', () => leader.link.http.requests.some((request) => isWrite(request) && request.code));
    leader.signal('SIGSTOP');
    const frozenAt = Date.now();
    deliver();

    expect(await msUntilTakeover(world, standby, frozenAt)).toBeLessThan(DURATION_MS + RETRY_MS);
    await domain.untilReason('NoNodesRequired');
    leader.signal('SIGCONT');

    await until('it to stand down', () => leader.lines.some((line) => line.includes('lost the lease')));
    await world.settle();
    expect(leader.link.http.requests.filter(isWrite)).toHaveLength(1);
    expect([await leader.isLeader(), await standby.isLeader()]).toEqual([false, true]);
  },
);

scenario(
  'the controller is killed at every step of set-up and teardown: the next one finishes, with no duplicate',
  async (world) => {
    const { daemonSets, templates, cliques, nodes: labelled } = world.recorder;
    /** Each controller gets one write through, and dies before it hears the reply. */
    async function limpUntil(isDone) {
      let deaths = 0;
      for (; !isDone(); deaths++) {
        let only = null;
        const controller = await world.startController({
          prepare: ({ http }) =>
            http.intercept((request) => {
              if (!isWrite(request) || request.path.includes('/events')) return undefined;
              only ??= request;
              return only === request ? { replyAfter: never } : { sendAfter: never };
            }),
        });
        await until('a write, or the end', () => only?.code || isDone());
        await controller.kill();
      }
      return deaths;
    }
    const nodes = await world.addNodes(2);
    const domain = await world.createDomain({ numNodes: 2 });
    await domain.add(nodes);

    expect(await limpUntil(() => domain.object?.status?.status === 'Ready')).toBeGreaterThanOrEqual(5);
    await world.api.delete(domain.ref);
    const isAllGone = () =>
      !domain.object && [daemonSets, templates, cliques, labelled].every(({ current }) => current.length === 0);
    expect(await limpUntil(isAllGone)).toBeGreaterThanOrEqual(9);

    expect([daemonSets, templates].map(({ changes }) => changes.filter(({ before }) => !before).length)).toEqual([
      1, 2,
    ]);
  },
);

scenario('50 domains are created and deleted at once: nothing is left, and requests for them stop', async (world) => {
  const controller = await world.startController();

  // Half go at once, and half as soon as they have children.
  await inParallel(
    Array(50).keys(),
    async (number) => {
      const domain = await world.createDomain();
      if (number % 2) await until('a status', () => domain.object?.status);
      await domain.delete();
    },
    50,
  );

  await world.settle();
  const settledAt = sinceBoot();
  await world.settle();
  expect(controller.link.http.requests.filter(({ at }) => at > settledAt)).toEqual([]);
  expect([
    ...(await world.api.list({ resource: DAEMON_SETS })),
    ...(await world.api.list({ resource: world.templates })),
  ]).toEqual([]);
  expect(await controller.metrics()).toContain('compute_domains_queue_depth 0\n');
  expect(world.errors()).toEqual([]);
});

scenario('a DaemonSet or claim template is deleted by hand: it is made again', async (world) => {
  await world.startController();
  const nodes = await world.addNodes(1);
  const domain = await world.formDomain(nodes);
  const { daemonSets, templates } = world.recorder;
  const children = [
    ...templates.current.map((object) => [world.templates, templates, object]),
    [DAEMON_SETS, daemonSets, daemonSets.current[0]],
  ];
  const oldPod = nodes[0].pod;

  for (const [resource, track, object] of children) {
    await world.api.delete(refTo(resource, object));
    await until(
      `a new ${object.metadata.name}`,
      () => ![undefined, object.metadata.uid].includes(track.cache.get(object.metadata)?.metadata.uid),
    );
  }

  expect(children).toHaveLength(3);
  await oldPod.done;
  await domain.untilReady(nodes);
});

scenario(
  'a quota refuses the DaemonSet: the status says so, the domain can be deleted, and it recovers',
  async (world) => {
    await world.startController();
    const quota = { resource: QUOTAS, namespace: DRIVER_NAMESPACE, name: 'no-daemonsets' };
    onTestFinished(() => world.api.delete(quota));
    await world.api.create(
      { resource: QUOTAS, namespace: DRIVER_NAMESPACE },
      { metadata: { name: quota.name }, spec: { hard: { 'count/daemonsets.apps': '0' } } },
    );
    await until('the quota to be counted', async () => (await world.api.get(quota)).status.used);
    const [doomed, patient] = [await world.createDomain(), await world.createDomain()];

    for (const domain of [doomed, patient])
      expect((await domain.untilReason('ChildRefused')).message).toContain('exceeded quota: no-daemonsets');
    expect(patient.object.status.status).toBe('NotReady');
    await doomed.delete();
    await world.settle();
    await world.api.delete(quota);
    await patient.untilReason('NoNodesRequired');
  },
);

scenario(
  "the workload template's name is taken: NotReady with the reason, and that object is never touched",
  async (world) => {
    await world.startController();
    const spec = { spec: { devices: { requests: [{ name: 'gpu', exactly: { deviceClassName: 'gpu.nvidia.com' } }] } } };
    world.protect(
      world.templates,
      await world.api.create(
        { resource: world.templates, namespace: 'default' },
        { metadata: { name: 'taken' }, spec },
      ),
    );
    const owner = await world.createDomain({ templateName: 'shared' });
    await owner.untilReason('NoNodesRequired');

    const [blocked, rival] = [
      await world.createDomain({ templateName: 'taken' }),
      await world.createDomain({ templateName: 'shared' }),
    ];

    expect((await blocked.untilReason('TemplateNameConflict')).message).toContain('default/taken');
    await rival.untilReason('TemplateNameConflict');
    await world.settle();
    expect(owner.condition().status).toBe('True');
    await owner.delete();
    await rival.untilReason('NoNodesRequired');
    expect(world.errors()).toEqual([]);
  },
);

scenario('a domain has no spec, or a malformed field: it is reported, and all others carry on', async (world) => {
  await world.startController();
  const bare = world.adopt(
    await world.api.create(
      { resource: DOMAINS, namespace: 'default' },
      { metadata: { name: 'bare', finalizers: [FINALIZER] } },
    ),
  );
  const malformed = await world.createDomain({ templateName: '../Not A Name' });

  await world.formDomain(await world.addNodes(1));

  expect((await bare.untilReason('InvalidSpec')).message).toBe('spec: missing');
  expect((await malformed.untilReason('InvalidSpec')).message).toContain('spec.channel.resourceClaimTemplate.name');
  expect(world.recorder.daemonSets.current).toHaveLength(1);
  expect(world.errors()).toEqual([]);
});

scenario('a node is labelled for a dead domain: the label goes, and no other', async (world) => {
  await world.startController();

  await world.api.create(
    { resource: NODES },
    { metadata: { name: 'stale', labels: { [DOMAIN_LABEL]: DEAD_UID, rack: '7' } } },
  );

  await expect
    .poll(async () => (await world.api.get({ resource: NODES, name: 'stale' })).metadata.labels)
    .toEqual({ rack: '7' });
});

scenario("a node is relabelled between the controller's read and its write: the new label stays", async (world) => {
  const controller = await world.startController();
  const domain = await world.createDomain();
  const isUnlabelling = ({ method, path }) => method === 'PATCH' && path.includes('/nodes/');
  const { promise: allowed, resolve: proceed } = Promise.withResolvers();
  controller.link.http.intercept(times(1, isUnlabelling, { sendAfter: allowed }));
  await world.api.create({ resource: NODES }, { metadata: { name: 'reused', labels: { [DOMAIN_LABEL]: DEAD_UID } } });
  const write = await until('the write', () => controller.link.http.requests.find(isUnlabelling));

  await domain.add([{ name: 'reused' }]);
  proceed();

  expect(await until('its outcome', () => write.code)).toBe(422);
  await world.settle();
  expect((await world.api.get({ resource: NODES, name: 'reused' })).metadata.labels).toEqual({
    [DOMAIN_LABEL]: domain.uid,
  });
});

scenario("the controller's domain watch lags while a node is labelled: the label stays", async (world) => {
  const controller = await world.startController();
  const resume = controller.link.http.stallWatches(/computedomains\?/);
  const domain = await world.createDomain();
  const lists = () =>
    controller.link.http.requests.filter(({ path, isWatch, code }) => /computedomains\?/.test(path) && !isWatch && code)
      .length;

  await world.api.create({ resource: NODES }, { metadata: { name: 'early', labels: { [DOMAIN_LABEL]: domain.uid } } });

  await until('the controller to look twice for the domain', () => lists() > 2);
  resume();
  await domain.untilReason('NoNodesRequired');
  expect(world.recorder.nodes.changes).toHaveLength(1);
});
