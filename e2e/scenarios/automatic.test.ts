import { readFileSync } from 'node:fs';
import path from 'node:path';
import type { ComputeDomain } from '@compute-domains/api/domain';
import { GROUP_LABEL, HINT_LABEL, RACK_LABEL } from '@compute-domains/api/names';
import { NODES, PODS, type Resource } from '@compute-domains/kube/client/resource';
import type { V1Pod, V1Secret } from '@kubernetes/client-node';
import { load } from 'js-yaml';
import { expect, onTestFinished } from 'vitest';
import { JOBS } from '../harness/control-plane/api.ts';
import { CONTROLLER_ACCOUNT, DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { domainOf, domains, dryRun, named, serve, template } from '../harness/labelled-pods.ts';
import { ROOT } from '../harness/paths.ts';
import { SHORT_LEASE } from '../harness/processes/controller-process.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { AUTOMATIC_VALUES, WEBHOOK_CONFIGURATION, WEBHOOK_SECRET, WebhookService } from '../harness/webhook-service.ts';

const scenario = useCluster({ chartValues: AUTOMATIC_VALUES });

const apps = (kind: string): Resource => ({ apiVersion: 'apps/v1', kind, plural: `${kind.toLowerCase()}s` });
const [STATEFUL_SETS, DEPLOYMENTS] = [apps('StatefulSet'), apps('Deployment')];
const namespace = 'default';
const ownedBy = (apiVersion: string, kind: string, name: string, uid = `${kind}-${name}`) => [
  { apiVersion, kind, name, uid, controller: true },
];

scenario(
  "the manual's Job runs in one rack, restarts warm, and leaves nothing when it has succeeded",
  async (world) => {
    await serve(world);
    await Promise.all([world.addNodes(2, 1), world.addNodes(2, 2)]);
    const manifest = load(
      readFileSync(path.join(ROOT, 'docs/examples/job.yaml'), 'utf8').replaceAll(': 8', ': 2'),
    ) as object;
    const job = { resource: JOBS, namespace, name: 'train' };
    await world.api.create({ resource: JOBS, namespace }, manifest);
    const workload = world.adoptWorkload({ labelSelector: 'job-name=train', count: 2, owner: job });
    await workload.untilRunning();
    expect(new Set(workload.nodes.map(({ cliqueID }) => cliqueID)).size).toBe(1);
    for (const { spec } of workload.pods) expect(JSON.stringify(spec)).toContain(RACK_LABEL);
    const [domain, ...others] = await domains(world);
    expect(others).toEqual([]);
    expect(domain?.metadata).toMatchObject({
      name: expect.stringMatching(/^train-nvlink-/),
      annotations: { 'compute-domains/owner': 'Job/train', 'compute-domains/protect': 'true' },
    });

    // The other pod holds the rack, so the replacement can land on one node only.
    const daemons = workload.nodes.map(({ pod }) => pod?.ref.name).sort();
    const lost = workload.podNames[0] ?? '';
    await world.api.delete({ resource: PODS, namespace, name: lost });
    await until('a replacement', () => workload.pods.length === 2 && !workload.podNames.includes(lost));
    await workload.untilRunning();
    expect(workload.nodes.map(({ pod }) => pod?.ref.name).sort()).toEqual(daemons);

    await workload.finish();
    const hinted = () => world.api.list({ resource: NODES, labelSelector: HINT_LABEL });
    await expect
      .poll(async () => (await domains(world))[0]?.metadata.annotations?.['compute-domains/keep-warm'])
      .toBe('0s');
    await expect.poll(hinted).toEqual([]);
    expect((await domains(world)).map(({ metadata }) => metadata.uid)).toEqual([domain?.metadata.uid]);

    await workload.delete();
    await world.api.create(
      { resource: JOBS, namespace },
      { metadata: { name: 'train' }, spec: { template: template({}, { restartPolicy: 'Never' }) } },
    );
    await expect
      .poll(async () => (await domains(world)).map(({ metadata }) => metadata.name))
      .toEqual([expect.stringMatching(/^train-nvl-/)]);
    await workload.delete();
    await expect.poll(() => domains(world)).toEqual([]);
    expect(world.errors()).toEqual([]);
  },
);

scenario('each gang gets one domain, which goes with its owner or after its last pod', async (world) => {
  await serve(world, { AUTOMATIC_DOMAINS_LINGER: '1s' });
  const create = async (resource: Resource, name: string, spec: object, ownerReferences?: object) =>
    (await world.api.create({ resource, namespace }, { metadata: { name, ownerReferences }, spec })) as V1Pod;
  const job = (name: string, labels: object, owners?: object) =>
    create(JOBS, name, { parallelism: 2, template: template(labels, { restartPolicy: 'Never' }) }, owners);
  const replicated = (resource: Resource, name: string, labels: object, owners?: object) => {
    const matchLabels = { ...labels, set: name };
    const policy = resource === STATEFUL_SETS && { podManagementPolicy: 'Parallel' };
    return create(
      resource,
      name,
      { replicas: 2, selector: { matchLabels }, template: template(matchLabels), ...policy },
      owners,
    );
  };
  const bare = (name: string, labels: object, ownerReferences?: object) => {
    const { metadata, spec } = template(labels);
    return world.api.create({ resource: PODS, namespace }, { metadata: { ...metadata, name, ownerReferences }, spec });
  };

  const jobSet = ownedBy('jobset.x-k8s.io/v1alpha2', 'JobSet', 'tune');
  for (const name of ['tune-a-0', 'tune-b-0']) await job(name, { 'jobset.sigs.k8s.io/jobset-name': 'tune' }, jobSet);
  const [mpiJob, mpiLabels] = [
    ownedBy('kubeflow.org/v2beta1', 'MPIJob', 'mpi'),
    { 'training.kubeflow.org/job-name': 'mpi' },
  ];
  await job('mpi-launcher', mpiLabels, mpiJob);
  await bare('mpi-worker-0', mpiLabels, mpiJob);
  await bare(
    'torch-master-0',
    { 'training.kubeflow.org/job-name': 'torch' },
    ownedBy('kubeflow.org/v1', 'PyTorchJob', 'torch'),
  );
  const lwsLabels = { 'leaderworkerset.sigs.k8s.io/name': 'serve' };
  await replicated(
    STATEFUL_SETS,
    'serve',
    lwsLabels,
    ownedBy('leaderworkerset.x-k8s.io/v1', 'LeaderWorkerSet', 'serve'),
  );
  const leader = (await until('the leader', () =>
    world.api.get({ resource: PODS, namespace, name: 'serve-1' }),
  )) as V1Pod;
  const workerLabels = { ...lwsLabels, 'leaderworkerset.sigs.k8s.io/group-index': '1' };
  await replicated(STATEFUL_SETS, 'serve-1', workerLabels, ownedBy('v1', 'Pod', 'serve-1', leader.metadata?.uid));
  await replicated(STATEFUL_SETS, 'store', {});
  await replicated(DEPLOYMENTS, 'web', {});
  await job('plain', {});
  for (const name of ['one', 'two']) await bare(name, {});

  // The rollout cannot finish behind the gate, so the pods of two ReplicaSets exist side by side.
  await world.plane.mustKubectl(['rollout', 'restart', 'deployment/web']);
  const gangs = async () => {
    const pods = (await world.api.list({ resource: PODS, namespace })) as V1Pod[];
    const describe = ({ metadata: { name, annotations } }: ComputeDomain) =>
      `${name.slice(0, -11)} of ${annotations?.['compute-domains/owner']}: ${pods.filter((pod) => domainOf(pod) === name).length}`;
    return (await domains(world)).map(describe);
  };
  await expect
    .poll(gangs)
    .toEqual([
      'mpi-nvl of MPIJob/mpi: 3',
      'nvl of undefined: 2',
      'plain-nvl of Job/plain: 2',
      'serve-0-nvl of LeaderWorkerSet/serve: 1',
      'serve-1-nvl of LeaderWorkerSet/serve: 3',
      'store-nvl of StatefulSet/store: 2',
      'torch-nvl of PyTorchJob/torch: 1',
      'tune-nvl of JobSet/tune: 4',
      'web-nvl of Deployment/web: 3',
    ]);

  const [node] = await world.addNodes(1);
  await world.api.merge({ resource: PODS, namespace, name: 'torch-master-0' }, { spec: { schedulingGates: null } });
  const ungated = world.adoptWorkload({ labelSelector: 'training.kubeflow.org/job-name=torch', count: 1 });
  await ungated.untilRunning();
  expect(ungated.nodes).toEqual([node]);

  const written = await world.createDomain({ name: 'written-0123456789' });
  await world.plane.mustKubectl(['delete', 'jobs,statefulsets,deployments,pods', '--all', '--wait=false']);
  await expect.poll(async () => (await domains(world)).map(({ metadata }) => metadata.uid)).toEqual([written.uid]);
  expect(world.errors()).toEqual([]);
});

scenario(
  'a job that succeeds by deleting its workers turns cold, and a deleted job gets no domain back',
  async (world) => {
    const { controller } = await serve(world);
    const MPI_JOBS = { apiVersion: 'kubeflow.org/v2beta1', kind: 'MPIJob', plural: 'mpijobs' };
    const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
    const crd = {
      apiVersion: 'apiextensions.k8s.io/v1',
      kind: 'CustomResourceDefinition',
      metadata: { name: 'mpijobs.kubeflow.org' },
      spec: {
        group: 'kubeflow.org',
        scope: 'Namespaced',
        names: { kind: 'MPIJob', plural: 'mpijobs' },
        versions: [{ name: 'v2beta1', served: true, storage: true, schema }],
      },
    };
    await world.plane.mustKubectl(['create', '-f', '-'], JSON.stringify(crd));
    onTestFinished(async () => void (await world.plane.kubectl(['delete', 'crd', crd.metadata.name])));
    const mpiJob = { resource: MPI_JOBS, namespace, name: 'sum' };
    const { metadata } = (await until('an MPIJob', () =>
      world.api.create({ resource: MPI_JOBS, namespace }, { metadata: { name: 'sum' } }),
    )) as V1Pod;
    const addPod = (name: string, ownerReferences: object) => {
      const { metadata, spec } = template({});
      return world.api.create(
        { resource: PODS, namespace },
        { metadata: { ...metadata, name, ownerReferences }, spec },
      );
    };
    const keepWarm = async () =>
      (await domains(world)).map(({ metadata }) => metadata.annotations?.['compute-domains/keep-warm']);

    await addPod('sum-worker-0', ownedBy(MPI_JOBS.apiVersion, 'MPIJob', 'sum', metadata?.uid));
    await expect.poll(keepWarm).toEqual(['30s']);
    await world.api.merge(mpiJob, { status: { conditions: [{ type: 'Succeeded', status: 'True' }] } });
    await world.api.delete({ resource: PODS, namespace, name: 'sum-worker-0' });
    await expect.poll(keepWarm).toEqual(['0s']);
    await world.deleteDomains();

    // The finalizer keeps the Job, and so its pod, in the state that they are in before the garbage collector has come by.
    const job = { resource: JOBS, namespace, name: 'deleted' };
    const spec = { suspend: true, template: template({}, { restartPolicy: 'Never' }) };
    const stored = (await world.api.create(
      { resource: JOBS, namespace },
      {
        metadata: { name: job.name, finalizers: ['example.com/hold'] },
        spec,
      },
    )) as V1Pod;
    await world.api.delete(job, { propagationPolicy: 'Background' });
    await addPod('late', ownedBy('batch/v1', 'Job', job.name, stored.metadata?.uid));
    const reads = () => controller.link.http.requests.filter(({ path }) => path.endsWith('/jobs/deleted'));
    await until('a second look at the Job', () => reads().length > 1);
    expect(await domains(world)).toEqual([]);
    await world.api.merge(job, { metadata: { finalizers: null } });
  },
);

scenario('admission changes only the claims, has no side effects, and names what is wrong', async (world) => {
  await serve(world);
  const written = await world.createDomain({ name: 'written' });
  await written.untilReason('NoNodesRequired');
  const requests = [world.claimRequest('gpu', 'gpu.nvidia.com')];
  await world.api.create(
    { resource: world.templates, namespace },
    { metadata: { name: 'gpus' }, spec: { spec: { devices: { requests } } } },
  );
  const claiming = (resourceClaimTemplateName: string) => ({
    resourceClaims: [{ name: 'mine', resourceClaimTemplateName }],
    containers: [
      { name: 'sidecar', image: 'sidecar' },
      { name: 'worker', image: 'worker', resources: { claims: [{ name: 'mine' }] } },
    ],
  });
  const pod = named('pod', template({}, { ...claiming('gpus'), automountServiceAccountToken: false }));
  const admitted = JSON.parse((await dryRun(world, pod)).stdout) as V1Pod;
  const plain = JSON.parse((await dryRun(world, { ...pod, metadata: { name: 'pod' } })).stdout) as V1Pod;
  plain.spec?.resourceClaims?.push({
    name: 'compute-domains-channel',
    resourceClaimTemplateName: domainOf(admitted) ?? '',
  });
  plain.spec?.containers[1]?.resources?.claims?.push({ name: 'compute-domains-channel' });
  expect(admitted.spec).toEqual(plain.spec);
  expect(admitted.metadata?.annotations).toBeUndefined();
  expect(JSON.parse((await dryRun(world, { ...pod, spec: admitted.spec })).stdout).spec).toEqual(admitted.spec);

  const { dra } = world.simulator;
  const selectors = [{ cel: { expression: "device.driver == 'gpu.nvidia.com'" } }];
  await world.api.create({ resource: dra.classes }, { metadata: { name: 'b200' }, spec: { selectors } });
  const limits = { 'deviceclass.resource.kubernetes.io/b200': '1' };
  const containers = [
    { name: 'sidecar', image: 'sidecar' },
    { name: 'worker', image: 'worker', resources: { limits } },
  ];
  const byClass = JSON.parse((await dryRun(world, named('pod', template({}, { containers })))).stdout) as V1Pod;
  expect(byClass.spec?.containers.map(({ resources }) => resources?.claims?.length)).toEqual([undefined, 1]);

  const own = await dryRun(world, named('pod', template({}, claiming('written-channel'))));
  expect(own.stderr).toContain(`Warning: ${GROUP_LABEL} has no effect`);
  expect(JSON.parse(own.stdout).spec.resourceClaims).toHaveLength(1);
  expect((await dryRun(world, named('pod', template({ [GROUP_LABEL]: 'Big_Job' })))).stderr).toContain(
    `${GROUP_LABEL}: "Big_Job"`,
  );
  expect(await domains(world)).toHaveLength(1);

  const asController = `--as=system:serviceaccount:${DRIVER_NAMESPACE}:${CONTROLLER_ACCOUNT}`;
  const widen = ['--type=json', '-p', '[{"op":"remove","path":"/webhooks/0/objectSelector"}]'];
  const refusal = await world.plane.kubectl([
    'patch',
    'mutatingwebhookconfiguration',
    WEBHOOK_CONFIGURATION.name,
    asController,
    ...widen,
  ]);
  expect(refusal.stderr).toContain('may change only the caBundle');
});

scenario(
  'every replica serves through rotations and a change of leader, and only labelled pods need one',
  async (world) => {
    await world.api.merge(WEBHOOK_SECRET, { data: null });
    const env = { ...SHORT_LEASE, WEBHOOK_CERT_LIFETIME: '15s' };
    // As in the rollout that enables the webhook, the old leader stops only once a new replica is ready, and so serves.
    const old = await world.startController({ env: SHORT_LEASE });
    await until('the old replica to lead', () => old.isLeader());
    const service = await WebhookService.start(world.plane);
    onTestFinished(() => service.close());
    const leader = await world.startController({ env: { ...service.addReplica(), ...env } });
    await leader.untilReady();
    await service.untilServing();
    await old.stop();
    await until('the new replica to lead', () => leader.isLeader());
    const first = service.backend;
    const standby = await world.startController({ env: { ...service.addReplica(), ...env } });
    const second = service.backend;
    const certificate = async () => ((await world.api.get(WEBHOOK_SECRET)) as V1Secret).data?.['tls.crt'];
    const throughRotation = async (backends: string[]) => {
      for (const seen = new Set(); seen.size < 2; ) {
        seen.add(await certificate());
        for (const backend of backends) {
          service.backend = backend;
          service.disconnect();
          expect(await dryRun(world, named('pod', template({})))).toMatchObject({ stderr: '' });
        }
      }
    };
    expect(await standby.isLeader()).toBe(false);
    await throughRotation([first, second]);

    await world.api.create({ resource: PODS, namespace }, named('before', template({})));
    const [domain] = await until('a domain', async () => (await domains(world)).length > 0 && domains(world));
    await leader.stop();
    await throughRotation([second]);
    const after = (await world.api.create({ resource: PODS, namespace }, named('after', template({})))) as V1Pod;
    expect(domainOf(after)).toBe(domain?.metadata.name);
    expect((await domains(world)).map(({ metadata }) => metadata.uid)).toEqual([domain?.metadata.uid]);

    await standby.stop();
    expect((await dryRun(world, named('pod', template({})))).stderr).toContain('failed calling webhook');
    expect(await dryRun(world, { ...template({}), metadata: { name: 'pod' } })).toMatchObject({ stderr: '' });
    expect(world.errors()).toEqual([]);
  },
);
