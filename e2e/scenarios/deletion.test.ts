import { DOMAIN_LABEL, FINALIZER } from '@compute-domains/api/names';
import { EVENTS, refTo } from '@compute-domains/kube/client/resource';
import { FORBIDDEN_GRACE_MS } from '@compute-domains/kube/informer/informer';
import { expect } from 'vitest';
import { NAMESPACES } from '../harness/control-plane/api.ts';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';

const scenario = useCluster();

const templateOf = (world, { ref }) => ({ ...ref, resource: world.templates, name: `${ref.name}-channel` });
const isClaims = ({ path }) => path.includes('/resourceclaims?');
const untilGone = (world, ref) => until(`${ref.name} to go`, async () => !(await world.api.get(ref)));
const eventsOf = (world, { uid }, reason) =>
  world.api.list({ resource: EVENTS, fieldSelector: `involvedObject.uid=${uid},reason=${reason}` });

async function runJob(world, { namespace, annotations } = {}) {
  const [node] = await world.addNodes(1);
  const domain = await world.createDomain({ namespace, annotations });
  const job = await world.startPods({
    templateName: `${domain.ref.name}-channel`,
    count: 1,
    name: 'job',
    namespace,
    nodes: [node],
  });
  await job.untilRunning();
  return { node, domain, job };
}

scenario('by default a deletion waits for its pods and says so, and ends with their namespace', async (world) => {
  const controller = await world.startController();
  await world.createNamespace('team');
  const { node, domain } = await runJob(world, { namespace: 'team' });

  await world.api.delete(domain.ref);

  const message = expect.stringContaining('pod job-0 uses it');
  await expect.poll(() => domain.condition('DeletionWaiting')).toMatchObject({ reason: 'InUse', message });
  await expect.poll(() => eventsOf(world, domain, 'Deleting')).toMatchObject([{ type: 'Normal', message }]);
  await expect.poll(() => controller.metrics()).toContain('compute_domains_deletions_waiting_for_pods 1\n');
  expect([domain.entry(node).status, node.imexRuns().length]).toEqual(['Ready', 1]);

  await world.api.delete({ resource: NAMESPACES, name: 'team' });
  await untilGone(world, { resource: NAMESPACES, name: 'team' });
});

scenario('a controller that may not list claims tears no protected domain down, and says why', async (world) => {
  const first = await world.startController();
  const { node, domain, job } = await runJob(world, { annotations: { 'compute-domains/protect': 'true' } });
  const optedOut = await world.createDomain({ annotations: { 'compute-domains/protect': 'false' } });
  await optedOut.untilReason('NoNodesRequired');
  await first.kill();
  await world.api.delete(domain.ref);
  const { link } = await world.startController({
    prepare: ({ http }) => http.intercept((request) => (isClaims(request) ? { answer: 403 } : undefined)),
  });

  await optedOut.delete();
  await until('the controller to have given the claims up', () => {
    const refusals = link.http.requests.filter(isClaims);
    return refusals.at(-1).at - refusals[0].at > FORBIDDEN_GRACE_MS;
  });
  await world.settle();

  const message = expect.stringMatching(/can read ResourceClaims .*injected 403/);
  expect(domain.condition('DeletionWaiting')).toMatchObject({ reason: 'ClaimsUnknown', message });
  expect(await eventsOf(world, domain, 'ClaimsUnknown')).toMatchObject([{ type: 'Warning', message }]);
  expect([domain.entry(node).status, node.imexRuns().length]).toEqual(['Ready', 1]);

  await world.controllers.at(-1).kill();
  await world.startController();
  await job.finish();
  await untilGone(world, domain.ref);
});

scenario('while the claims fail to list, a held deletion says that it is in doubt', async (world) => {
  const { link } = await world.startController();
  const held = await runJob(world, { annotations: { 'compute-domains/protect': 'true' } });
  await world.api.delete(held.domain.ref);
  await held.domain.untilReason('Deleting');

  const relent = link.http.intercept((request) => (isClaims(request) ? { answer: 503 } : undefined));
  link.http.failWatches(/resourceclaims\?/, 500);
  const failures = () => link.http.requests.filter(({ code }) => code === 503).length;
  await until('a list to fail', failures);
  await held.job.finish();

  await until('more lists to fail', () => failures() >= 5);
  await expect.poll(() => held.domain.condition('DeletionWaiting')?.reason).toBe('ClaimsUnknown');
  relent();
  await untilGone(world, held.domain.ref);
});

scenario("copies of a domain's templates are neither deleted with it nor waited for", async (world) => {
  await world.startController();
  await world.createNamespace('other');
  const domain = await world.createDomain();
  await domain.untilReason('NoNodesRequired');
  const workload = await world.api.get(templateOf(world, domain));
  const copy = async ({ metadata: { name, labels, annotations }, spec }, { namespace, ...changes }) => {
    const metadata = { name, labels, annotations, finalizers: [FINALIZER], ...changes };
    return world.api.create({ resource: world.templates, namespace }, { metadata, spec });
  };
  const copies = [
    await copy(workload, { namespace: 'other' }),
    await copy(workload, { namespace: 'other', name: 'held', finalizers: ['example.com/hold'] }),
    await copy(workload, { namespace: 'default', name: 'renamed' }),
    await copy(workload, { namespace: DRIVER_NAMESPACE, name: 'without-origin', annotations: {} }),
  ];

  await world.api.delete(domain.ref);
  await untilGone(world, domain.ref);
  // A sweep takes all that a dead domain has left at once, so it has passed the copies when this label has gone.
  const [node] = await world.addNodes(1);
  await domain.add([node]);
  await until('the sweep', async () => {
    const labelled = await world.plane.mustKubectl(['get', 'nodes', '-l', DOMAIN_LABEL, '-o', 'name']);
    return labelled.trim() === '';
  });

  const refs = copies.map((each) => refTo(world.templates, each));
  expect(await Promise.all(refs.map((ref) => world.api.get(ref)))).toEqual(copies);
  await world.api.merge(refs[1], { metadata: { finalizers: null } });
  for (const ref of refs) await world.api.delete(ref);
  for (const ref of refs) await untilGone(world, ref);
});

scenario(
  'templates lose their labels while no controller runs: none is left, or holds its namespace',
  async (world) => {
    const controller = await world.startController();
    await world.createNamespace('doomed');
    const domains = [await world.createDomain({ namespace: 'doomed' }), await world.createDomain()];
    for (const domain of domains) await domain.untilReason('NoNodesRequired');
    await controller.kill();
    const [inDoomed, outlasting] = domains.map((domain) => templateOf(world, domain));
    await world.api.merge(inDoomed, { metadata: { labels: null, annotations: null } });
    await world.api.merge(outlasting, { metadata: { labels: null } });
    await world.api.delete({ resource: NAMESPACES, name: 'doomed' });
    for (const domain of domains) await world.api.delete(domain.ref);

    await world.startController();

    await untilGone(world, outlasting);
    await untilGone(world, { resource: NAMESPACES, name: 'doomed' });
  },
);
