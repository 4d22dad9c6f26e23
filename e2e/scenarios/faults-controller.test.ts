import { randomUUID } from 'node:crypto';
import { DOMAIN_LABEL, DOMAINS, FINALIZER, HINT_LABEL } from '@compute-domains/api/names';
import { DAEMON_SETS, NODES } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { inParallel } from '../harness/control-plane/api.ts';
import { OF_JOBS } from '../harness/history/recorder.ts';
import { isWrite, times } from '../harness/network/interceptor.ts';
import { SHORT_LEASE } from '../harness/processes/controller-process.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';

const scenario = useCluster();
const DEAD_UID = '00000000-0000-4000-8000-000000000000';
const never = new Promise(() => {});

scenario(
  'the controller is killed at every step of set-up and teardown: the next one finishes, with no duplicate',
  async (world) => {
    const { daemonSets, templates, cliques, hints, nodes: labelled } = world.recorder;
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

    // The holder, its template, the DaemonSet, and then the domain's finalizer, template and status.
    expect(await limpUntil(() => domain.object?.status?.status === 'Ready')).toBeGreaterThanOrEqual(6);
    await world.api.delete(domain.ref);
    const isAllGone = () =>
      !domain.object && [templates, cliques, hints, labelled].every(({ current }) => current.length === 0);
    // The template and its finalizer, the two labels, the clique, and the domain's finalizer.
    expect(await limpUntil(isAllGone)).toBeGreaterThanOrEqual(6);

    expect([daemonSets, templates].map(({ changes }) => changes.filter(({ before }) => !before).length)).toEqual([
      0, 1,
    ]);
    expect(await world.api.list({ resource: DAEMON_SETS })).toHaveLength(1);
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
  expect((await world.requestsDuringSilence()).filter(({ isWatch }) => !isWatch)).toEqual([]);
  expect([
    ...(await world.api.list({ resource: DAEMON_SETS, ...OF_JOBS })),
    ...(await world.api.list({ resource: world.templates, ...OF_JOBS })),
  ]).toEqual([]);
  const depths = (await controller.metrics()).matchAll(/^compute_domains_queue_depth\{.*\} (\d+)$/gm);
  expect(new Set([...depths].map(([, depth]) => depth))).toEqual(new Set(['0']));
  expect(world.errors()).toEqual([]);
});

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
  expect(world.recorder.templates.current).toHaveLength(1);
  expect(world.errors()).toEqual([]);
});

scenario('a node is labelled for a dead domain: the label goes within seconds, and no other', async (world) => {
  await world.startController();

  await world.api.create(
    { resource: NODES },
    { metadata: { name: 'stale', labels: { [DOMAIN_LABEL]: DEAD_UID, rack: '7' } } },
  );

  await expect
    .poll(async () => (await world.api.get({ resource: NODES, name: 'stale' })).metadata.labels, { timeout: 10_000 })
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
    [HINT_LABEL]: domain.uid,
  });
});

scenario("the controller's domain watch lags while a node is labelled: the label stays", async (world) => {
  const controller = await world.startController();
  const resume = controller.link.http.stallWatches(/computedomains\?/);
  const domain = await world.createDomain();
  const lists = () =>
    controller.link.http.requests.filter(({ path, isWatch, code }) => /computedomains\?/.test(path) && !isWatch && code)
      .length;

  await domain.add([await world.addSilentNode('early')]);

  await until('the controller to look twice for the domain', () => lists() > 2);
  resume();
  await domain.untilReason('NoNodesRequired');
  expect(world.recorder.nodes.changes.filter(({ before, after }) => !before || !after)).toHaveLength(1);
});

scenario('100 nodes are labelled for 100 dead domains: a few lists of the domains serve all', async (world) => {
  const labelled = world.recorder.nodes;
  await inParallel(Array(100).keys(), (number) =>
    world.api.create(
      { resource: NODES },
      { metadata: { name: `stale-${number}`, labels: { [DOMAIN_LABEL]: randomUUID() } } },
    ),
  );
  await until('the nodes', () => labelled.current.length === 100);

  const controller = await world.startController();

  await until('the labels to go', () => labelled.current.length === 0);
  const lists = controller.link.http.requests.filter(({ path, isWatch }) => /computedomains\?/.test(path) && !isWatch);
  expect(lists.length).toBeLessThanOrEqual(10);
});

scenario(
  "a node changes domain while a new leader's list of nodes is late: the node is not forgotten",
  async (world) => {
    const leader = await world.startController({ env: SHORT_LEASE });
    await until('a leader', () => leader.isLeader());
    const standby = await world.startController({ env: SHORT_LEASE });
    const [left, joined] = [await world.createDomain(), await world.createDomain()];
    const node = { resource: NODES, name: 'mover' };
    await left.add([await world.addSilentNode(node.name)]);
    await until('both statuses', () => left.object?.status?.expectedNodes === 1 && joined.object?.status);
    // A new leader lists a domain's nodes before it grants Ready over a status that it did not write.
    const { http } = standby.link;
    const allowTakeover = http.intercept(({ path }) => (path.includes('/leases') ? { answer: 503 } : undefined));
    await leader.stop();
    // With no reason, or that of a fault, the new leader would take the silent node to be overdue and grant nothing.
    const conditions = [{ ...left.condition(), status: 'False', reason: 'NoNodesJoined' }];
    await world.api.merge({ ...left.ref, subresource: 'status' }, { status: { status: 'NotReady', conditions } });
    const isListOfNodes = ({ path, isWatch }) => path.includes('/nodes?') && !isWatch;
    const earlierLists = http.requests.filter(isListOfNodes).length;
    const { promise: released, resolve: release } = Promise.withResolvers();
    http.intercept(times(1, isListOfNodes, { sendAfter: released }));
    allowTakeover();
    const list = await until('the list', () => http.requests.filter(isListOfNodes)[earlierLists]);

    await joined.add([node]);
    await until('the watch to show the move', () => joined.object.status.expectedNodes === 1);
    release();

    await until('the list to be taken in', () => list.code && left.object.status.status === 'Ready');
    await joined.delete();
    expect((await world.api.get(node)).metadata.labels[DOMAIN_LABEL]).toBeUndefined();
  },
);
