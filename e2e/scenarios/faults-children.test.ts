import { DOMAIN_LABEL, RESIDENT_DAEMON_SET } from '@compute-domains/api/names';
import { DAEMON_SETS, NODES, refTo } from '@compute-domains/kube/client/resource';
import { expect, onTestFinished } from 'vitest';
import { inParallel } from '../harness/control-plane/api.ts';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { installWebhook } from '../harness/control-plane/webhook.ts';
import { isWrite } from '../harness/network/interceptor.ts';
import { processesOf } from '../harness/nodes/node-processes.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { plugin } from '../operator/plugin.ts';

const scenario = useCluster();
const QUOTAS = { apiVersion: 'v1', kind: 'ResourceQuota', plural: 'resourcequotas' };
const RESIDENTS = { resource: DAEMON_SETS, namespace: DRIVER_NAMESPACE, name: RESIDENT_DAEMON_SET };
const isChildCreate = ({ method, path }) => method === 'POST' && /daemonsets|resourceclaimtemplates/.test(path);

async function forbidByQuota(world, name, counted) {
  const quotas = { resource: QUOTAS, namespace: DRIVER_NAMESPACE };
  const quota = { ...quotas, name };
  onTestFinished(() => world.api.delete(quota));
  await world.api.create(quotas, { metadata: { name }, spec: { hard: { [counted]: '0' } } });
  await until('the quota to be counted', async () => (await world.api.get(quota)).status.used);
  return quota;
}

async function lone(world) {
  const controller = await world.startController();
  const [node] = await world.addNodes(1);
  return { controller, node, domain: await world.formDomain([node]) };
}

const templatesOf = async (world) =>
  (await world.api.list({ resource: world.templates })).map((object) => refTo(world.templates, object));

scenario('the DaemonSet or a claim template is deleted by hand: it is made again, and IMEX runs on', async (world) => {
  const { node, domain } = await lone(world);
  const children = [...(await templatesOf(world)), RESIDENTS];
  const before = processesOf([node]);

  for (const ref of children) {
    const { uid } = (await world.api.get(ref)).metadata;
    await world.api.delete(ref);
    await until(`a new ${ref.name}`, async () => ![undefined, uid].includes((await world.api.get(ref))?.metadata.uid));
  }

  await world.untilIdle(await world.addNodes(1));
  await domain.untilReady([node]);
  expect([children.length, processesOf([node])]).toEqual([3, before]);
});

scenario(
  'a quota refuses the DaemonSet: the status says so, the domain can be deleted, and it recovers',
  async (world) => {
    const quota = await forbidByQuota(world, 'no-daemonsets', 'count/daemonsets.apps');
    await world.startController();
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
    const spec = { spec: { devices: { requests: [world.claimRequest('gpu', 'gpu.nvidia.com')] } } };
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

scenario(
  'admission refuses the DaemonSet, or fails: the status says so, and the domain can be deleted',
  async (world) => {
    let answer = { allowed: false, status: { code: 403, message: 'not on a Friday' } };
    await installWebhook(world.plane, { operation: 'CREATE', plural: 'daemonsets' }, () => answer);
    await world.startController();

    const refused = await world.createDomain();
    expect((await refused.untilReason('ChildRefused')).message).toContain('not on a Friday');
    answer = undefined;
    const failed = await world.createDomain();
    await expect.poll(() => failed.condition()?.message).toContain('failed calling webhook');

    await refused.delete();
    await failed.delete();
  },
);

scenario("a quota refuses a labelled node's pod: the domain does not stay Ready, and recovers", async (world) => {
  await world.startController();
  const quota = await forbidByQuota(world, 'no-pods', 'pods');
  const [node] = await world.addNodes(1);
  const domain = await world.createDomain();
  await domain.untilReason('NoNodesRequired');

  await domain.add([node]);

  expect((await domain.untilReason('DaemonPodRefused')).message).toContain(
    `${node.name}: its daemon pod was refused: exceeded quota`,
  );
  expect(JSON.parse((await plugin(world.plane, ['why', domain.ref.name, '-o', 'json'])).stdout)).toMatchObject({
    status: 'NotReady',
    reason: 'DaemonPodRefused',
    causes: [{ reason: 'DaemonPodRefused', blocking: true }],
  });
  await world.api.delete(quota);
  // Kubernetes has backed off by now, and any change of the DaemonSet makes it try again.
  await world.api.merge(RESIDENTS, { metadata: { labels: { a: 'b' } } });
  await domain.untilReady([node]);
});

scenario(
  "the children of 40 domains hang in admission: another domain's Ready is withdrawn all the same",
  async (world) => {
    const { controller, node, domain } = await lone(world);
    const { promise: admitted, resolve: admit } = Promise.withResolvers();
    controller.link.http.intercept((request) => (isChildCreate(request) ? { sendAfter: admitted } : undefined));
    await inParallel(Array(40).keys(), () => world.createDomain());
    const hanging = () => controller.link.http.requests.filter((request) => isChildCreate(request) && !request.code);
    await until('the creates to pile up', () => hanging().length >= 6);

    await world.cutPower(node);

    // The controller gives a request up after 30 s, which frees a worker. The withdrawal must come before that.
    await until('NotReady', () => domain.row(node).status === 'NotReady', { timeoutMs: 20_000 });
    admit();
    node.kubeletIsUp = true;
    await domain.untilReady([node]);
  },
);

scenario('every create of a child gets 429: the status keeps up all the same', async (world) => {
  const { controller, node, domain } = await lone(world);
  const relent = controller.link.http.intercept((request) =>
    isChildCreate(request) ? { answer: 429, retryAfterSeconds: 1 } : undefined,
  );

  await world.api.delete({ resource: world.templates, namespace: 'default', name: `${domain.ref.name}-channel` });
  await world.cutPower(node);

  await expect.poll(() => domain.condition().message).toContain('injected 429');
  await expect.poll(() => domain.row(node).status).toBe('NotReady');
  relent();
  node.kubeletIsUp = true;
  await domain.untilReady([node]);
});

scenario('a child loses its labels: it gets them back, and IMEX runs on', async (world) => {
  const { node, domain } = await lone(world);
  const workload = { resource: world.templates, namespace: 'default', name: `${domain.ref.name}-channel` };
  const { uid, labels } = (await world.api.get(workload)).metadata;

  for (const ref of [...(await templatesOf(world)), RESIDENTS])
    await world.api.merge(ref, { metadata: { labels: null } });

  await expect.poll(async () => (await world.api.get(workload)).metadata).toMatchObject({ uid, labels });
  // The residents' objects are known by name, so the DaemonSet is still kept.
  await world.api.delete(RESIDENTS);
  await expect.poll(() => world.api.get(RESIDENTS)).toHaveProperty('metadata.labels');
  await domain.untilReady([node]);
  expect(node.imexRuns()).toHaveLength(1);
});

scenario("someone else's DaemonSet carries the domain's label: it is neither changed nor deleted", async (world) => {
  await world.startController();
  const domain = await world.createDomain();
  await domain.untilReason('NoNodesRequired');
  const labels = { app: 'exporter' };
  const template = { metadata: { labels }, spec: { containers: [{ name: 'exporter', image: 'exporter' }] } };
  const ref = { resource: DAEMON_SETS, namespace: DRIVER_NAMESPACE, name: 'exporter' };

  await world.api.create(
    { resource: DAEMON_SETS, namespace: DRIVER_NAMESPACE },
    {
      metadata: { name: ref.name, labels: { [DOMAIN_LABEL]: domain.uid } },
      spec: { selector: { matchLabels: labels }, template },
    },
  );

  await until('Kubernetes to have counted its pods', async () => (await world.api.get(ref)).status.observedGeneration);
  world.protect(DAEMON_SETS, await world.api.get(ref));
  await domain.delete();
  expect((await world.api.get(ref)).spec.template).toMatchObject(template);
});

scenario("admission puts a node's label back: the teardown backs off, says why, and finishes later", async (world) => {
  const controller = await world.startController();
  const [node] = await world.addNodes(1);
  const domain = await world.createDomain();
  await domain.add([node]);
  await domain.untilReady([node]);
  const patch = [{ op: 'add', path: `/metadata/labels/${DOMAIN_LABEL.replace('/', '~1')}`, value: domain.uid }];
  let answer = { allowed: true, patchType: 'JSONPatch', patch: btoa(JSON.stringify(patch)) };
  await installWebhook(world.plane, { operation: 'UPDATE', plural: NODES.plural }, () => answer);

  await world.api.delete(domain.ref);

  const complaints = () => controller.lines.filter((line) => line.includes('had no effect')).length;
  await until('three tries', () => complaints() >= 3);
  const tries = () =>
    controller.link.http.requests.filter((request) => isWrite(request) && request.path.includes('/nodes/'));
  // A try shows in the proxy before its complaint shows in the log. Two more writes set and remove the node's hint.
  await expect.poll(() => tries().length - 2 - complaints()).toBeLessThanOrEqual(1);
  answer = { allowed: true };
  await until('the domain to go', () => !domain.object);
});
