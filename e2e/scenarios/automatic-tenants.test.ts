import { AUTOMATIC_LABEL, DRIVER_NAME, GROUP_LABEL } from '@compute-domains/api/names';
import { PODS } from '@compute-domains/kube/client/resource';
import type { V1Pod } from '@kubernetes/client-node';
import { expect } from 'vitest';
import { inParallel, NAMESPACES, SERVICE_ACCOUNTS } from '../harness/control-plane/api.ts';
import { domainOf, domains, dryRun, named, serve, template } from '../harness/labelled-pods.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { AUTOMATIC_VALUES } from '../harness/webhook-service.ts';

const scenario = useCluster({ chartValues: AUTOMATIC_VALUES });

const namespace = 'default';
const pods = { resource: PODS, namespace };

scenario("a claim for GPUs is no channel, even with a channel's config", async (world) => {
  await serve(world);
  const parameters = { kind: 'ComputeDomainChannelConfig', domainID: 'other' };
  const devices = {
    requests: [world.claimRequest('gpu', 'gpu.nvidia.com')],
    config: [{ opaque: { driver: DRIVER_NAME, parameters } }],
  };
  await world.api.create(
    { resource: world.templates, namespace },
    { metadata: { name: 'gpus' }, spec: { spec: { devices } } },
  );
  const resourceClaims = [{ name: 'mine', resourceClaimTemplateName: 'gpus' }];
  const { stdout, stderr } = await dryRun(world, named('pod', template({}, { resourceClaims })));
  expect([stderr, domainOf(JSON.parse(stdout))]).toEqual(['', expect.stringMatching(/^nvl-/)]);
});

scenario("the end of a job reads none of its neighbours' pods or claims", async (world) => {
  const { controller } = await serve(world, { AUTOMATIC_DOMAINS_LINGER: '200ms' });
  for (const gang of ['queued', 'ending']) {
    const pod = named(gang, template({}));
    await world.api.create(pods, {
      ...pod,
      metadata: { ...pod.metadata, annotations: { 'compute-domains/gang': gang } },
    });
  }
  await expect.poll(() => domains(world)).toHaveLength(2);
  await world.api.delete({ ...pods, name: 'ending' });
  await expect.poll(() => domains(world)).toHaveLength(1);
  const lists = controller.link.http.requests.filter(({ path }) => path.startsWith('/api/v1/namespaces/default/pods?'));
  const listed = await Promise.all(lists.map(({ path }) => world.api.client.getPath(encodeURI(path))));
  expect(listed).toEqual([expect.objectContaining({ items: [] })]);

  const [queued] = await world.api.list({ resource: world.claims, namespace });
  expect(queued.metadata.labels).toEqual({
    [AUTOMATIC_LABEL]: domainOf(await world.api.get({ ...pods, name: 'queued' })),
  });
  const checks = controller.link.http.requests.filter(({ path }) =>
    /\/resourceclaims\?.*metadata\.namespace/.test(path),
  );
  const checked = await Promise.all(checks.map(({ path }) => world.api.client.getPath(encodeURI(path))));
  expect(new Set(checked.map(({ items }) => items.length))).toEqual(new Set([0]));
});

scenario("a namespace whose pods need many reads delays no other namespace's pod", async (world) => {
  const { controller } = await serve(world, { KUBE_API_QPS: '50', KUBE_API_BURST: '5' });
  // Of so many, some would share any small number of queues with the busy one.
  const others = Array.from({ length: 12 }, (_, number) => `tenant-${number}`);
  await inParallel(others, async (name) => {
    await world.api.create({ resource: NAMESPACES }, { metadata: { name } });
    await until('its account', () => world.api.get({ resource: SERVICE_ACCOUNTS, namespace: name, name: 'default' }));
  });
  const admit = (namespace: string, name: string, claims: number) => {
    const resourceClaims = Array.from({ length: claims }, (_, number) => ({
      name: `c${number}`,
      resourceClaimName: `${name}-${number}`,
    }));
    const pod = { apiVersion: 'v1', kind: 'Pod', ...named(name, template({}, { resourceClaims })) };
    return world.api.client.dryRunCreate({ resource: PODS, namespace }, pod);
  };
  // The busy namespace's reads get no answer, so all of them that are sent have taken a token from the others.
  const { promise: replyAfter, resolve: release } = Promise.withResolvers<void>();
  const isBusy = ({ path }: { path: string }) => path.includes('/resourceclaims/busy-');
  const reads = () => controller.link.http.requests.filter(isBusy).length;
  controller.link.http.intercept((request) => (isBusy(request) ? { replyAfter } : undefined));
  const busy = Promise.allSettled(Array.from({ length: 2 }, (_, number) => admit(namespace, `busy-${number}`, 64)));
  await until('the busy namespace to queue', () => reads() >= 8);
  const admitted = (await Promise.all(others.map((name) => admit(name, 'pod', 1)))) as V1Pod[];
  const sent = reads();
  release();
  expect(sent).toBe(8);
  expect(admitted.map(domainOf)).toEqual(others.map(() => expect.stringMatching(/^nvl-/)));
  await busy;
});

scenario('large pods are listed a few at a time, and none is missed', async (world) => {
  const { controller, service } = await serve(world);
  const containers = [{ name: 'worker', image: 'worker', args: ['x'.repeat(900_000)] }];
  const groups = Array.from({ length: 8 }, (_, number) => `large-${number}`);
  await inParallel(
    groups,
    (group) => world.api.create(pods, named(group, template({ [GROUP_LABEL]: group }, { containers }))),
    2,
  );
  await controller.stop();

  const { link } = await world.startController({ env: { ...service.addReplica(), AUTOMATIC_DOMAINS_LINGER: '200ms' } });
  const ofPods = () => link.http.requests.filter(({ path }) => path.startsWith('/api/v1/pods?'));
  await until('the list to end', () => ofPods().some(({ isWatch }) => isWatch));
  // The first two pages are dropped as soon as they turn out too large.
  expect(ofPods().flatMap(({ path }) => /limit=(\d+)/.exec(path)?.[1] ?? [])).toEqual(['250', '31', '3', '3', '3']);
  const listed = await world.api.client.list(
    { ...pods, labelSelector: GROUP_LABEL },
    (raw) => (raw as V1Pod).metadata?.name,
  );
  expect(listed.items).toEqual(groups);
});
