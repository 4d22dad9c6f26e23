import { CLIQUES, cliqueName, DOMAIN_LABEL, DOMAINS, KEEP_WARM_ANNOTATION } from '@compute-domains/api/names';
import { nodeRestartsOf } from '@compute-domains/api/restarts';
import { EVENTS, fieldEquals, NODES } from '@compute-domains/kube/client/resource';
import { expect, onTestFinished } from 'vitest';
import { NAMESPACES } from '../harness/control-plane/api.ts';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { isWrite } from '../harness/network/interceptor.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { cliqueID } from '../harness/world.ts';
import { eventsOf, samplesOf } from '../operator/signals.ts';

const scenario = useCluster();

const templateName = 'channel';
const RESTARTS = 'compute_domains_domain_imex_restarts_total{domain_namespace="default",domain="domain-1"}';

const warningsOf = async (world, domain) =>
  (await eventsOf(world.api, domain.uid)).filter((event) => event.startsWith('Warning'));
const messagesOf = async (world, domain, reason) => {
  const fieldSelector = `${fieldEquals('involvedObject.uid', domain.uid)},reason=${reason}`;
  return (await world.api.list({ resource: EVENTS, fieldSelector })).map(({ message }) => message);
};
const recordsOn = async (world, { name }) =>
  nodeRestartsOf((await world.api.get({ resource: NODES, name })).metadata.annotations);
/** The values that `status.status` has had, without repeats. */
const verdictsOf = (world) =>
  world.recorder.domains.changes
    .flatMap(({ after }) => after?.status?.status ?? [])
    .filter((verdict, n, all) => verdict !== all[n - 1]);

async function emptyDomain(world) {
  const domain = await world.createDomain({ templateName });
  await domain.untilReason('NoNodesRequired');
  return domain;
}

scenario('a job is waited for, ends without a Warning, and leaves its node warm', async (world) => {
  const controller = await world.startController();
  const [node] = await world.addNodes(1);
  const domain = await emptyDomain(world);
  const first = await world.startPods({ templateName, count: 1 });
  await first.untilRunning();
  await domain.untilReady([node]);
  const queued = await world.startPods({ templateName, count: 1, name: 'queued' });
  await expect.poll(() => domain.object.status).toMatchObject({ status: 'Ready', expectedNodes: 1, pendingPods: 1 });
  await queued.delete();
  await first.finish();
  await expect.poll(() => domain.object.status).toMatchObject({ nodes: [], expectedNodes: 0, pendingPods: 0 });
  await world.untilIdle([node]);
  expect(verdictsOf(world)).toEqual(['Ready', 'NotReady', 'Ready']);

  await world.api.merge(domain.ref, { metadata: { annotations: { [KEEP_WARM_ANNOTATION]: '1h' } } });
  // An idle daemon can be Ready before the controller has written that the pod waits.
  node.setImexFaults({ state: 'INITIALIZING' });
  const second = await world.startPods({ templateName, count: 1, name: 'second' });
  await until(
    'the wait to show',
    () => domain.row(node)?.status === 'NotReady' && !world.recorder.pods.current[0].ready,
  );
  node.setImexFaults();
  await second.untilRunning();
  await domain.untilReady([node]);
  await second.finish();
  await expect
    .poll(() => domain.object.status)
    .toMatchObject({ status: 'Ready', warmNodes: 1, readyNodes: 0, nodes: [] });
  node.killImex();
  await until('the next IMEX', () => node.imexRuns().length === 3 && domain.entry(node)?.status === 'Ready');
  await world.settle();
  expect(verdictsOf(world)).toEqual(['Ready', 'NotReady', 'Ready', 'NotReady', 'Ready']);
  expect([await warningsOf(world, domain), await recordsOn(world, node)]).toEqual([[], []]);
  expect(samplesOf(await controller.metrics())).toMatchObject({
    compute_domains_claim_to_ready_seconds_count: 2,
    'compute_domains_nodes{state="warm"}': 1,
    [RESTARTS]: 0,
  });
});

scenario('each restart under a job is told once, whichever leader finishes telling it', async (world) => {
  const first = await world.startController();
  const [node] = await world.addNodes(1);
  const domain = await emptyDomain(world);
  const job = await world.startPods({ templateName, count: 1 });
  await job.untilRunning();
  // Only the end of an IMEX that was up is a loss to the job, and the last Ready may still stand from the one before it.
  const untilUp = async (run) => {
    await until('IMEX to be up', () => node.imexRuns()[run]?.upAt);
    await domain.untilReady([node]);
    await world.settle();
  };
  await untilUp(0);
  const causes = () => domain.object.status.restarts?.map(({ cause }) => cause);
  const told = () => messagesOf(world, domain, 'IMEXRestarted');

  node.killImex();
  await expect.poll(() => recordsOn(world, node)).toMatchObject([{ domain: 'default/domain-1' }]);
  await expect.poll(causes).toEqual([expect.stringContaining('SIGKILL')]);
  expect(await told()).toEqual([expect.stringContaining(`IMEX on ${node.name} restarted`)]);
  await expect.poll(async () => samplesOf(await first.metrics())[RESTARTS]).toBe(1);

  // This leader dies between the Warning and the Node's record.
  await untilUp(1);
  first.link.http.intercept((request) =>
    isWrite(request) && request.path.includes('/nodes/') ? { answer: 503 } : undefined,
  );
  await node.pod.endContainer('SIGKILL');
  await expect.poll(told).toHaveLength(2);
  await first.kill();
  expect(await recordsOn(world, node)).toHaveLength(1);
  const second = await world.startController();
  await expect.poll(() => recordsOn(world, node)).toHaveLength(2);
  await untilUp(2);

  await world.api.delete(node.pod.ref);
  await expect.poll(() => recordsOn(world, node)).toHaveLength(3);
  await expect.poll(causes).toHaveLength(3);
  expect(causes().join()).toContain("the daemon's container ended");
  expect(causes()).toContain('the daemon pod was replaced');
  await expect.poll(async () => [(await told()).length, samplesOf(await second.metrics())[RESTARTS]]).toEqual([3, 2]);

  const [podName] = job.podNames;
  await world.api.merge(domain.ref, { metadata: { annotations: { 'compute-domains/protect': 'false' } } });
  await domain.delete();
  await expect.poll(() => messagesOf(world, domain, 'DeletedInUse')).toEqual([expect.stringContaining(podName)]);
  expect(await recordsOn(world, node)).toHaveLength(3);
});

scenario('the status quotes Pod Security when it refuses the daemon', async (world) => {
  const enforce = (level) =>
    world.api.merge(
      { resource: NAMESPACES, name: DRIVER_NAMESPACE },
      { metadata: { labels: { 'pod-security.kubernetes.io/enforce': level } } },
    );
  await enforce('restricted');
  onTestFinished(() => enforce(null));
  await world.startController();
  const [node] = await world.addNodes(1);
  const domain = await world.createDomain({ numNodes: 2 });
  await domain.untilReason('NoNodesJoined');
  await domain.add([node]);
  // Without the event's help, the node would count as a fault only after 30 s.
  await expect.poll(() => domain.condition().reason, { timeout: 20_000 }).toBe('DaemonPodRefused');
  expect(domain.condition().message).toContain('its daemon pod was refused: violates PodSecurity "restricted:latest"');
  await expect.poll(() => warningsOf(world, domain)).toEqual(['Warning DaemonPodRefused']);
});

scenario("what a newer NVIDIA release has stored survives the controller's report", async (world) => {
  const spec = { numNodes: 0, channels: [{ resourceClaimTemplate: { name: 'a' }, count: 2 }] };
  const domain = world.adopt(
    await world.api.create({ resource: DOMAINS, namespace: 'default' }, { metadata: { name: 'newer' }, spec }),
  );
  const address = { ipAddress: '10.0.0.1', cliqueID: cliqueID(1), index: 0, status: 'NotReady' };
  const theirs = { nodes: [{ name: 'theirs', ...address, channel: 7 }], reservations: ['a'] };
  await world.api.merge({ ...domain.ref, subresource: 'status' }, { status: { status: 'NotReady', ...theirs } });
  const metadata = { name: cliqueName(domain.uid, cliqueID(1)), labels: { [DOMAIN_LABEL]: domain.uid } };
  const clique = await world.api.create(
    { resource: CLIQUES, namespace: DRIVER_NAMESPACE },
    { metadata, daemons: [{ nodeName: 'theirs', ...address }] },
  );
  world.excuse(clique);

  const controller = await world.startController();
  expect((await domain.untilReason('UnsupportedSpec')).message).toContain('spec.channels');
  await world.settle();
  expect(await world.api.get(domain.ref)).toMatchObject({ spec, status: theirs });
  const writes = controller.link.http.requests.filter(isWrite).map(({ path }) => path.replace(/\?.*/, ''));
  const isForResidents = (path) => path.includes(`/${DRIVER_NAMESPACE}/`) && !path.includes(CLIQUES.plural);
  expect(writes.filter((path) => !path.endsWith('/events') && !isForResidents(path))).toEqual([
    expect.stringMatching(/\/newer\/status$/),
  ]);
  await expect(world.api.merge(domain.ref, { spec: { channels: [] } })).rejects.toThrow('cannot be changed');
  await world.api.delete(domain.cliqueRef(cliqueID(1)));
});

scenario(
  'without the rights to claims and events it writes conditions and counts, and says what it lacks',
  async (world) => {
    const isNewRight = ({ method, path }) => method === 'GET' && /\/(resourceclaims|events)\?/.test(path);
    const controller = await world.startController({
      // Without the claims it could tear no protected domain down.
      env: { PROTECT_DOMAINS: 'false' },
      prepare: (link) => link.http.intercept((request) => (isNewRight(request) ? { answer: 403 } : undefined)),
    });
    const [node] = await world.addNodes(1);
    const domain = await emptyDomain(world);
    await (await world.startPods({ templateName, count: 1 })).untilRunning();
    await domain.untilReady([node]);
    node.killImex();
    await expect.poll(() => recordsOn(world, node)).toHaveLength(1);
    await domain.untilReady([node]);
    await world.settle();

    const { status } = await world.api.get(domain.ref);
    expect(status).toMatchObject({ readyNodes: 1, conditions: [{ reason: 'AllNodesReady' }] });
    const statusWrites = controller.link.http.requests.filter(({ path }) => path.includes('/status?'));
    expect(statusWrites.filter(({ path, code }) => !path.includes('force=true') || ![200, 409].includes(code))).toEqual(
      [],
    );
    for (const words of ['may not list ResourceClaims', 'may not list events']) {
      expect(controller.lines.filter((line) => line.includes(words))).toHaveLength(1);
    }
    expect(world.errors()).toEqual([expect.stringContaining('IMEX ended')]);
  },
);
