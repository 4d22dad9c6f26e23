import { AUTOMATIC_LABEL, DOMAINS, GROUP_LABEL } from '@compute-domains/api/names';
import { EVENTS, PODS } from '@compute-domains/kube/client/resource';
import type { CoreV1Event, V1Pod } from '@kubernetes/client-node';
import { expect, onTestFinished } from 'vitest';
import { inParallel, JOBS } from '../harness/control-plane/api.ts';
import { domainOf, domains, dryRun, named, serve, template } from '../harness/labelled-pods.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { AUTOMATIC_VALUES } from '../harness/webhook-service.ts';
import type { World } from '../harness/world.ts';

const scenario = useCluster({ chartValues: AUTOMATIC_VALUES });

const namespace = 'default';
const SHORT_LINGER = { AUTOMATIC_DOMAINS_LINGER: '200ms' };
const addPod = async (world: World, name: string, pod = template({})) =>
  (await world.api.create({ resource: PODS, namespace }, named(name, pod))) as V1Pod;
const deletePod = (world: World, name: string) => world.api.delete({ resource: PODS, namespace, name });
const untilDomain = (world: World) => until('a domain', async () => (await domains(world))[0]);
const untilClaim = (world: World) =>
  until('a claim', async () => (await world.api.list({ resource: world.claims, namespace }))[0]);
const isOfAllPods = ({ path }: { path: string }) => path.startsWith('/api/v1/pods?');
const names = async (world: World) => (await domains(world)).map(({ metadata }) => metadata.name);

scenario("a gang's pod that arrives as the linger ends gets a live domain, and starts", async (world) => {
  const { controller } = await serve(world, SHORT_LINGER);
  await world.addNodes(1);
  const first = await addPod(world, 'first');
  await until('its template', () =>
    world.api.get({ resource: world.templates, namespace, name: domainOf(first) ?? '' }),
  );

  // The deletion waits until the webhook has looked at the domain, or the pod has been stored with a claim.
  const { promise: sendAfter, resolve: release } = Promise.withResolvers<void>();
  const { requests } = controller.link.http;
  const isOfDomain = ({ path }: { path: string }) => path.endsWith(`/computedomains/${domainOf(first)}`);
  controller.link.http.intercept((request) =>
    request.method === 'DELETE' && isOfDomain(request) ? { sendAfter } : undefined,
  );
  await deletePod(world, 'first');
  await until('the deletion', () => requests.some((request) => request.method === 'DELETE' && isOfDomain(request)));
  const seen = requests.length;
  const next = addPod(world, 'next', template({}, { schedulingGates: [] }));
  const hasClaim = async () =>
    JSON.stringify(await world.api.list({ resource: world.claims, namespace })).includes('"next-');
  await until('the next pod', () => requests.slice(seen).filter(isOfDomain).length > 1 || hasClaim());
  release();

  await next;
  await world.adoptWorkload({ labelSelector: `${GROUP_LABEL}=nvl`, count: 1 }).untilRunning();
  expect((await domains(world)).map(({ metadata }) => [metadata.name, metadata.deletionTimestamp])).toEqual([
    [domainOf(first), undefined],
  ]);
  expect(world.errors()).toEqual([]);
});

scenario(
  "a user's copy of an automatic domain outlives the original, with the name replaced throughout",
  async (world) => {
    await serve(world, SHORT_LINGER);
    await addPod(world, 'pod');
    const { name } = (await untilDomain(world)).metadata;
    const original = await world.api.get({ resource: DOMAINS, namespace, name });
    const copy = JSON.parse(JSON.stringify(original).replaceAll(name, 'copy-0123456789'));
    expect(copy.metadata).toMatchObject({
      labels: { [AUTOMATIC_LABEL]: 'copy-0123456789' },
      managedFields: expect.any(Array),
    });
    const metadata = { ...copy.metadata, uid: undefined, resourceVersion: undefined };
    await world
      .adopt(await world.api.create({ resource: DOMAINS, namespace }, { ...copy, metadata }))
      .untilReason('NoNodesRequired');
    await deletePod(world, 'pod');
    await expect.poll(() => names(world)).not.toContain(name);
    expect((await domains(world)).map(({ metadata }) => [metadata.name, metadata.deletionTimestamp])).toEqual([
      ['copy-0123456789', undefined],
    ]);
  },
);

scenario('a view that is missing is not read as no owner, or as no pods', async (world) => {
  const { controller, service } = await serve(world);
  const jobSet = { apiVersion: 'jobset.x-k8s.io/v1alpha2', kind: 'JobSet', name: 'set', uid: 'set', controller: true };
  const spec = { suspend: true, template: template({}, { restartPolicy: 'Never' }) };
  const job = (await world.api.create(
    { resource: JOBS, namespace },
    { metadata: { name: 'part', ownerReferences: [jobSet] }, spec },
  )) as V1Pod;
  const owner = { apiVersion: 'batch/v1', kind: 'Job', name: 'part', uid: job.metadata?.uid, controller: true };
  const pod = named('pod', template({ 'jobset.sigs.k8s.io/jobset-name': 'set' }));
  // As a proxy answers that has no backend.
  controller.link.http.intercept(({ path }) => (path.endsWith('/jobs/part') ? { answer: 404 } : undefined));
  const refusal = await dryRun(world, { ...pod, metadata: { ...pod.metadata, ownerReferences: [owner] } });
  expect(refusal.stderr).toContain('cannot read what the pod refers to');

  await addPod(world, 'pod');
  const { name } = (await untilDomain(world)).metadata;
  await controller.stop();
  await deletePod(world, 'pod');
  let allow = () => {};
  const blind = await world.startController({
    env: { ...service.addReplica(), ...SHORT_LINGER },
    prepare: ({ http }) => {
      allow = http.intercept((request) => (isOfAllPods(request) ? { answer: 403 } : undefined));
    },
  });
  await until('many lingers to pass', () => blind.link.http.requests.filter(isOfAllPods).length > 5);
  expect((await domains(world)).map(({ metadata }) => [metadata.name, metadata.deletionTimestamp])).toEqual([
    [name, undefined],
  ]);
  expect(blind.lines.filter((line) => line.includes('no automatic domain is deleted until'))).toHaveLength(1);
  allow();
  await expect.poll(() => names(world)).toEqual([]);
});

scenario('a controller that has missed the deletion of a domain and its pod puts no template back', async (world) => {
  const { controller } = await serve(world);
  const { http } = controller.link;
  const name = domainOf(await addPod(world, 'pod')) ?? '';
  await untilClaim(world);
  const resume = http.stallWatches(/\/(computedomains|pods|resourceclaims)\?/);
  await deletePod(world, 'pod');
  await world.api.delete({ resource: DOMAINS, namespace, name });
  const seen = http.requests.length;

  await world.api.delete({ resource: world.templates, namespace, name });

  const decides = ({ method, path }) =>
    (method === 'POST' && path.includes('/resourceclaimtemplates')) || path.includes(`${AUTOMATIC_LABEL} in`);
  const decision = await until('the controller to decide', () => http.requests.slice(seen).find(decides));
  expect(decision.method).toBe('GET');
  resume();
  await expect.poll(() => names(world)).toEqual([]);
});

scenario('a new leader lets no deleted domain go before it has seen the pods that have no claim', async (world) => {
  const { controller, service } = await serve(world);
  const name = domainOf(await addPod(world, 'pod')) ?? '';
  const claim = await untilClaim(world);
  const { uid } = (await untilDomain(world)).metadata;
  await controller.stop();
  const claimTemplate = { resource: world.templates, namespace, name };
  await world.api.merge(claimTemplate, { metadata: { finalizers: null } });
  await world.api.delete(claimTemplate);
  await world.api.delete({ resource: world.claims, namespace, name: claim.metadata.name });
  await world.api.delete({ resource: DOMAINS, namespace, name });

  let allow = () => {};
  const blind = await world.startController({
    env: service.addReplica(),
    prepare: ({ http }) => {
      allow = http.intercept((request) => (isOfAllPods(request) ? { answer: 403 } : undefined));
    },
  });
  await until('many tries to list the pods', () => blind.link.http.requests.filter(isOfAllPods).length > 5);
  allow();

  await until('the template', () => world.api.get(claimTemplate));
  expect((await domains(world)).map(({ metadata }) => metadata.uid)).toEqual([uid]);
});

scenario('a quota that refuses automatic domains is asked ever less often, and quoted once a domain', async (world) => {
  const { controller } = await serve(world);
  const quotas = { apiVersion: 'v1', kind: 'ResourceQuota', plural: 'resourcequotas' };
  const quota = { resource: quotas, namespace, name: 'domains' };
  const hard = { 'count/computedomains.resource.nvidia.com': '0' };
  await world.api.create({ resource: quotas, namespace }, { metadata: { name: quota.name }, spec: { hard } });
  onTestFinished(() => world.api.delete(quota));
  await world.api.merge({ ...quota, subresource: 'status' }, { status: { hard, used: hard } });
  await until('the quota to bite', async () => {
    const body = {
      apiVersion: DOMAINS.apiVersion,
      kind: DOMAINS.kind,
      metadata: { name: 'probe' },
      spec: { channel: { resourceClaimTemplate: { name: 'probe' } } },
    };
    const answer = await world.api.client.dryRunCreate({ resource: DOMAINS, namespace }, body).catch(String);
    return String(answer).includes('exceeded quota');
  });

  const groups = ['a', 'b', 'c', 'd', 'e'];
  await inParallel(groups, (group) => addPod(world, group, template({ [GROUP_LABEL]: group })));
  const tries = () => controller.link.http.requests.filter(({ method, code }) => method === 'POST' && code === 403);
  await until('a second try of each, or so', () => tries().length >= 2 * groups.length);
  const firstAt = tries()[0]?.at ?? 0;
  // The shortest back-off is 1 s.
  expect(tries().filter(({ at }) => at < firstAt + 900).length).toBeLessThanOrEqual(groups.length);
  await world.api.delete(quota);
  await expect.poll(() => names(world)).toHaveLength(groups.length);
  expect(controller.lines.filter((line) => line.includes('exceeded quota'))).toHaveLength(groups.length);
  const events = (await world.api.list({
    resource: EVENTS,
    namespace,
    fieldSelector: 'reason=AutomaticDomainFailed',
  })) as CoreV1Event[];
  expect(events.map(({ involvedObject }) => involvedObject.name).sort()).toEqual(groups);
});
