/** The choice of racks, before the real scheduler. Most pods here only have to be bound, so their nodes run no daemon. */
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { RACK_GATE, RACK_LABEL } from '@compute-domains/api/names';
import { EVENTS, NODES, PODS } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { JOBS, STATEFUL_SETS } from '../harness/control-plane/api.ts';
import { CONTROLLER_ACCOUNT, DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { dryRun, serve } from '../harness/labelled-pods.ts';
import { ROOT } from '../harness/paths.ts';
import { addBareRacks, forceOut, podsOf, racksOf, rackTemplate, submitJob } from '../harness/racks.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { AUTOMATIC_VALUES } from '../harness/webhook-service.ts';
import { plugin } from '../operator/plugin.ts';

const scenario = useCluster({ chartValues: AUTOMATIC_VALUES });
const namespace = 'default';

// Events outlast the scenario that caused them.
const messages = async (world, reason, job) =>
  (await world.api.list({ resource: EVENTS, namespace, fieldSelector: `reason=${reason}` }))
    .filter(({ involvedObject }) => involvedObject.name.startsWith(`${job}-`))
    .map(({ message }) => message);
const createPod = (world, name, { metadata, spec }) =>
  world.api.create({ resource: PODS, namespace }, { metadata: { ...metadata, name }, spec });
const plainPod = (labels, spec) => ({
  metadata: { labels },
  spec: { containers: [{ name: 'a', image: 'a' }], ...spec },
});

async function mayPatch(world, name, spec) {
  const as = `--as=system:serviceaccount:${DRIVER_NAMESPACE}:${CONTROLLER_ACCOUNT}`;
  const args = ['patch', 'pod', name, as, '--dry-run=server', '--type=merge', '-p', JSON.stringify({ spec })];
  const { code, stderr } = await world.plane.kubectl(args);
  if (code !== 0) expect(stderr).toContain('lift its own scheduling gate');
  return code === 0;
}

async function deleteJob(world, name) {
  await world.api.delete({ resource: JOBS, namespace, name }, { propagationPolicy: 'Background' });
  await until('the pods to go', async () =>
    forceOut(world, name).then(async () => (await podsOf(world, name)).length === 0),
  );
  // Its nodes are held until then.
  await until('the claims to go', async () =>
    (await world.api.list({ resource: world.claims, namespace })).every(
      ({ metadata }) => !metadata.name.startsWith(`${name}-`),
    ),
  );
}

scenario('two jobs get a rack each, and a third waits whole, is told why, and follows the first', async (world) => {
  await serve(world);
  await addBareRacks(world, { a: 4, b: 4 });
  await Promise.all(['one', 'two'].map((name) => submitJob(world, name, 3)));
  const [one, two] = [await racksOf(world, 'one', 3), await racksOf(world, 'two', 3)];
  expect([one.join(''), two.join('')].sort()).toEqual(['aaa', 'bbb']);

  await submitJob(world, 'three', 2);
  await expect
    .poll(() => messages(world, 'WaitingForRack', 'three'))
    .toEqual(['its gang waits: needs 2 nodes; rack a has 1 free']);
  await expect.poll(async () => (await podsOf(world, 'three')).length).toBe(2);
  for (const { spec } of await podsOf(world, 'three')) expect(spec.schedulingGates).toEqual([{ name: RACK_GATE }]);
  const { stdout } = await plugin(world.plane, ['why', 'job/three']);
  expect(stdout.replace(/\s+/g, ' ')).toContain('needs 2 nodes; rack a has 1 free');

  await deleteJob(world, 'one');
  expect(await racksOf(world, 'three', 2)).toEqual([one[0], one[0]]);
  expect(world.errors()).toEqual([]);
});

scenario('a job takes the smallest rack that suits it, and returns there after a restart', async (world) => {
  await serve(world);
  await addBareRacks(world, { tiny: 1, busy: 2, cordoned: 2, used: 2, large: 3 });
  const withCpus = (nodeName, cpu) =>
    plainPod({}, { nodeName, containers: [{ name: 'a', image: 'a', resources: { requests: { cpu } } }] });
  await createPod(world, 'light', withCpus('used-0', '500m'));
  await createPod(world, 'heavy', withCpus('busy-0', '143500m'));
  await world.api.merge({ resource: NODES, name: 'cordoned-0' }, { spec: { unschedulable: true } });
  await submitJob(world, 'train', 2);
  expect(await racksOf(world, 'train', 2)).toEqual(['used', 'used']);

  // This rack is as small, and comes first by name.
  await world.api.merge({ resource: NODES, name: 'cordoned-0' }, { spec: { unschedulable: false } });
  const job = { resource: JOBS, namespace, name: 'train' };
  await world.api.merge(job, { spec: { suspend: true } });
  await until('the pods to end', async () =>
    (await podsOf(world, 'train')).every(({ metadata }) => metadata.deletionTimestamp),
  );
  await until('the pods to go', async () =>
    forceOut(world, 'train').then(async () => (await podsOf(world, 'train')).length === 0),
  );
  await world.api.merge(job, { spec: { suspend: false } });
  expect(await racksOf(world, 'train', 2)).toEqual(['used', 'used']);

  await createPod(world, 'store', plainPod({ app: 'store' }, { nodeName: 'large-0' }));
  const term = { topologyKey: RACK_LABEL, labelSelector: { matchLabels: { app: 'store' } } };
  const affinity = { podAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [term] } };
  await submitJob(world, 'near', 2, rackTemplate(undefined, { affinity }));
  expect(await racksOf(world, 'near', 2)).toEqual(['large', 'large']);

  const priorities = {
    resource: { apiVersion: 'scheduling.k8s.io/v1', kind: 'PriorityClass', plural: 'priorityclasses' },
  };
  await world.api.create(priorities, { metadata: { name: 'filler' }, value: -1 });
  const { containers } = rackTemplate().spec;
  const filler = plainPod({ app: 'filler' }, { nodeName: 'tiny-0', priorityClassName: 'filler', containers });
  await until('admission to know the class', () => createPod(world, 'filler', filler));
  await submitJob(world, 'urgent', 1, rackTemplate(undefined, { nodeSelector: { [RACK_LABEL]: 'tiny' } }));
  await until('the scheduler to evict the filler', async () =>
    forceOut(world, 'app=filler').then(async () => (await podsOf(world, 'app=filler')).length === 0),
  );
  expect(await racksOf(world, 'urgent', 1)).toEqual(['tiny']);
});

scenario('a job goes where its volume is, and a rack that the scheduler refuses is chosen again', async (world) => {
  await serve(world);
  await addBareRacks(world, { a: 2, b: 3, c: 4 });
  const inRack = (rack) => ({
    nodeSelectorTerms: [{ matchExpressions: [{ key: RACK_LABEL, operator: 'In', values: [rack] }] }],
  });
  const storage = { accessModes: ['ReadWriteMany'], storageClassName: '' };
  const items = [
    {
      ...{ apiVersion: 'v1', kind: 'PersistentVolume', metadata: { name: 'data' } },
      spec: {
        ...storage,
        capacity: { storage: '1Gi' },
        local: { path: '/data' },
        nodeAffinity: { required: inRack('c') },
      },
    },
    {
      ...{ apiVersion: 'v1', kind: 'PersistentVolumeClaim' },
      metadata: { name: 'data', annotations: { 'pv.kubernetes.io/bind-completed': 'yes' } },
      spec: { ...storage, volumeName: 'data', resources: { requests: { storage: '1Gi' } } },
    },
  ];
  await world.plane.mustKubectl(['create', '-f', '-'], JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
  const volumes = [{ name: 'data', persistentVolumeClaim: { claimName: 'data' } }];
  await submitJob(world, 'stored', 2, rackTemplate(undefined, { volumes }));
  expect(await racksOf(world, 'stored', 2)).toEqual(['c', 'c']);
  await expect.poll(() => messages(world, 'RackChosen', 'stored')).toEqual(['its gang of 2 goes to rack c']);

  // The controller does not read the anti-affinity of other pods. This one closes the racks that fit best.
  const term = { topologyKey: RACK_LABEL, labelSelector: { matchLabels: { shunned: 'yes' } } };
  const shuns = { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [term] } };
  await createPod(world, 'hermit', plainPod({}, { nodeSelector: { [RACK_LABEL]: 'a' }, affinity: shuns }));
  await until(
    'the hermit to be bound',
    async () => (await world.api.get({ resource: PODS, namespace, name: 'hermit' })).spec.nodeName,
  );
  const shunned = (sameRack) => {
    const notInC = {
      nodeSelectorTerms: [{ matchExpressions: [{ key: RACK_LABEL, operator: 'NotIn', values: ['c'] }] }],
    };
    const affinity = { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: notInC } };
    const { metadata, spec } = rackTemplate({ 'compute-domains/same-rack': sameRack }, { affinity });
    return { metadata: { ...metadata, labels: { ...metadata.labels, shunned: 'yes' } }, spec };
  };
  await submitJob(world, 'loose', 1, shunned('preferred'));
  expect(await racksOf(world, 'loose', 1)).toEqual(['b']);
  await submitJob(world, 'strict', 2, shunned('required'));
  expect(await racksOf(world, 'strict', 2)).toEqual(['b', 'b']);
  await expect.poll(() => messages(world, 'RackChosen', 'strict')).toContain('its gang of 2 goes to rack a');
  expect(await podsOf(world, 'strict')).toHaveLength(2);
  expect(world.errors()).toEqual([]);
});

scenario('segments and `preferred` span as few racks as they can', async (world) => {
  await serve(world);
  await addBareRacks(world, { a: 5, b: 3, c: 1, d: 1 });
  await submitJob(world, 'odd', 5, rackTemplate({ 'compute-domains/segment': '2' }));
  await expect
    .poll(() => messages(world, 'CannotBePlaced', 'odd'))
    .toEqual([expect.stringContaining("does not divide the job's 5 pods")]);
  await submitJob(world, 'wide', 6, rackTemplate({ 'compute-domains/segment': '2' }));
  expect((await racksOf(world, 'wide', 6)).join('')).toBe('aaaabb');
  await deleteJob(world, 'wide');
  await submitJob(world, 'loose', 8, rackTemplate({ 'compute-domains/same-rack': 'preferred' }));
  expect((await racksOf(world, 'loose', 8)).sort().join('')).toBe('aaaaabbb');
});

scenario(
  'a rack is kept for pods that come later, and a gang that is split over two domains is told',
  async (world) => {
    await serve(world);
    await addBareRacks(world, { a: 1, b: 3, c: 4 });
    // Its first pod never turns Ready here, so the others are never created.
    const { metadata, spec } = rackTemplate(undefined, { restartPolicy: 'Always' });
    const matchLabels = { ...metadata.labels, 'job-name': 'set' };
    const template = { metadata: { ...metadata, labels: matchLabels }, spec };
    const createSet = (more) =>
      world.api.create(
        { resource: STATEFUL_SETS, namespace },
        { metadata: { name: 'set' }, spec: { replicas: 3, selector: { matchLabels }, template, ...more } },
      );
    await createSet({});
    expect(await racksOf(world, 'set', 1)).toEqual(['b']);
    const { stdout } = await plugin(world.plane, ['racks', '-o', 'json']);
    expect(JSON.parse(stdout).items[1]).toMatchObject({ id: 'b', availableNodes: 0, promisedNodes: 2 });
    await submitJob(world, 'pair', 2);
    expect(await racksOf(world, 'pair', 2)).toEqual(['c', 'c']);

    await world.plane.mustKubectl(['delete', 'statefulset', 'set', '--cascade=orphan']);
    await createSet({ podManagementPolicy: 'Parallel' });
    await expect
      .poll(() => messages(world, 'GangSplit', 'set'))
      .toContainEqual(expect.stringContaining('is in two domains'));
    await expect
      .poll(async () => (await plugin(world.plane, ['why', 'statefulset/set'])).stdout)
      .toContain('GangSplit');
  },
);

scenario('the controller can only lift its own gate, and gated pods can go on without it', async (world) => {
  const { service, controller } = await serve(world);
  await addBareRacks(world, { a: 2, b: 2, c: 2 });
  const { stderr } = await dryRun(world, {
    ...rackTemplate(undefined, { schedulerName: 'volcano' }),
    metadata: { ...rackTemplate().metadata, name: 'other' },
  });
  expect(stderr).toContain('same-rack has no effect: Volcano places this pod');

  await createPod(world, 'gated', plainPod({}, { schedulingGates: [{ name: 'theirs' }, { name: RACK_GATE }] }));
  await createPod(world, 'foreign', plainPod({}, { schedulingGates: [{ name: 'theirs' }] }));
  const [schedulingGates, nodeSelector] = [[{ name: 'theirs' }], { [RACK_LABEL]: 'a' }];
  expect(await mayPatch(world, 'gated', { schedulingGates, nodeSelector })).toBe(true);
  expect(await mayPatch(world, 'gated', { schedulingGates: null })).toBe(false);
  expect(await mayPatch(world, 'gated', { schedulingGates, nodeSelector: { zone: 'a' } })).toBe(false);
  expect(await mayPatch(world, 'gated', { schedulingGates, activeDeadlineSeconds: 1 })).toBe(false);
  expect(await mayPatch(world, 'foreign', { nodeSelector })).toBe(false);

  await Promise.all(['by-hand', 'turned-off'].map((name) => submitJob(world, name, 3)));
  await until(
    'the claims of both jobs',
    async () => (await world.api.list({ resource: world.claims, namespace })).length === 6,
  );
  await controller.kill();
  const patch = /-p '(.*"\$patch".*)'/.exec(readFileSync(path.join(ROOT, 'docs/workloads.md'), 'utf8'))[1];
  const names = (await podsOf(world, 'by-hand')).map(({ metadata }) => `pod/${metadata.name}`);
  await world.plane.mustKubectl(['patch', '-p', patch, ...names]);
  await racksOf(world, 'by-hand', 3);
  await world.startController({ env: { ...service.addReplica(), RACK_PLACEMENT: 'false' } });
  await racksOf(world, 'turned-off', 3);
});
