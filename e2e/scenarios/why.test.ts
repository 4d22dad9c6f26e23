/** The incidents that people are paged about, with the words of the real scheduler and controller manager. */
import { DAEMON_DEVICE_CLASS, DOMAIN_LABEL, DRIVER_NAME, GROUP_LABEL } from '@compute-domains/api/names';
import { EVENTS, NODES, PODS } from '@compute-domains/kube/client/resource';
import { expect, onTestFinished } from 'vitest';
import { JOBS } from '../harness/control-plane/api.ts';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { AUTOMATIC_VALUES, WebhookService } from '../harness/webhook-service.ts';
import { installKind } from '../operator/kinds.ts';
import { plugin, startPlugin, viewerOf } from '../operator/plugin.ts';

const scenario = useCluster({ chartValues: AUTOMATIC_VALUES });

/** Asks until the answer has all the words, since events and statuses arrive in any order. */
function expectWhy({ plane }, question, code, words, env) {
  const check = async () => {
    const answer = await plugin(plane, ['why', ...question.split(' ')], env);
    const text = answer.stdout + answer.stderr;
    const isComplete = words.every((word) => (typeof word === 'string' ? text.includes(word) : word.test(text)));
    if (answer.code !== code || !isComplete) throw new Error(`exit code ${answer.code}:\n${text}`);
    return text;
  };
  return until(`why ${question} to say ${words.join(', ')}`, check, { intervalMs: 300 });
}

scenario('a job that gets no pod, no claim or no node', async (world) => {
  const { plane } = world;
  await world.startController();
  const [taken, bare] = await world.addNodes(2);
  await world.createNamespace('rival');
  await world.createDomain({ name: 'secret', namespace: 'rival' });
  const domain = await world.createDomain({ name: 'train' });
  const templateName = 'train-channel';
  const hog = await world.startPods({
    name: 'hog',
    namespace: 'rival',
    templateName: 'secret-channel',
    count: 1,
    nodes: [taken],
  });
  const tenant = await viewerOf(plane, ['default']);

  await world.startPods({
    name: 'queued',
    templateName,
    count: 1,
    spec: { schedulingGates: [{ name: 'example.com/queue' }] },
  });
  await expectWhy(world, 'train', 0, ['queued-0: it waits for example.com/queue']);

  const typo = await world.startPods({ name: 'typo', templateName: 'train-chanel', count: 1 });
  const meant = ['is Stuck (TemplateNotFound)', /typo-0: .*train-chanel.*did you mean train-channel/];
  await expectWhy(world, domain.uid, 1, meant);
  await expectWhy(world, 'pod/typo-0', 1, meant, tenant);
  await typo.delete();

  const refused = await world.startJob({
    name: 'refused',
    templateName,
    count: 1,
    spec: { serviceAccountName: 'nobody' },
  });
  await expectWhy(world, 'train', 1, [/Job refused has 0 of 1 pod; .*"nobody" not found/], tenant);
  await refused.delete();

  await hog.untilRunning();
  await bare.plugin.unpublish();
  const job = await world.startJob({ name: 'work', templateName, count: 2 });
  await job.untilUnschedulable();
  await expectWhy(world, 'job/work', 1, [
    'job default/work is Stuck (NoFreeChannel)',
    /work-\S+, work-\S+: the scheduler says: .*cannot allocate all claims/,
    `${taken.name}: the channel is held by domain rival/secret: pod rival/hog-0`,
    `${bare.name}: NVIDIA's kubelet plugin publishes no devices`,
  ]);
  expect(await expectWhy(world, 'train -o json', 1, ['NoFreeChannel'], tenant)).not.toMatch(/rival|secret|hog/);
  await expectWhy(world, `node/${bare.name}`, 1, ['has a fault (NoDevices)']);
  await expectWhy(world, `node/${taken.name}`, 0, ['Its channel is held by domain rival/secret: pod rival/hog-0']);
  expect(await plugin(plane, ['doctor'])).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(new RegExp(`^Fail +Devices +no devices on 1 node: ${bare.name}$`, 'm')),
  });
  await hog.delete();
  await bare.plugin.publish();
  await job.untilRunning();
  await expectWhy(world, 'job/work -A', 0, ['has no fault', 'Pods: 2 running']);
  await expectWhy(world, 'jobset/work', 2, ['found no jobset "work"']);
});

scenario("a pod that NVIDIA's plugin holds", async (world) => {
  const { api, plane } = world;
  await world.startController();
  Object.assign(world.simulator.timing, { limitMs: 1000, kubeletRetryMs: 500 });
  const nodes = await world.addNodes(3);
  const [unregistered, allocated, labelled] = nodes;
  const domain = await world.createDomain({ name: 'train' });
  const other = await world.createDomain({ name: 'other' });
  const tenant = await viewerOf(plane, ['default']);
  // This fault would hold a daemon's pod too.
  await world.untilIdle(nodes);
  unregistered.plugin.fault = 'not-registered';
  allocated.plugin.fault = 'channel-allocated';
  await api.merge({ resource: NODES, name: labelled.name }, { metadata: { labels: { [DOMAIN_LABEL]: other.uid } } });
  const pods = await world.startPods({ name: 'work', templateName: 'train-channel', count: 3 });
  await pods.untilPrepareFailed();

  const errors = [
    new RegExp(`work-\\d on ${unregistered.name}: .*is not registered`),
    new RegExp(`work-\\d on ${allocated.name}: .*channel 0 already allocated`),
  ];
  const leftOver = new RegExp(`work-\\d on ${labelled.name}: the node has the label of domain default/other`);
  await expectWhy(world, 'train', 1, [...errors, leftOver, `kubectl label node/${labelled.name} ${DOMAIN_LABEL}-`]);
  await expectWhy(world, 'train', 1, errors, tenant);

  await api.merge(domain.ref, { metadata: { annotations: { 'compute-domains/protect': 'false' } } });
  await domain.delete();
  const again = await world.createDomain({ name: 'train' });
  const stale = [`its claim names the UID ${domain.uid}, but domain train now has the UID ${again.uid}`, 'work-0 on'];
  await expectWhy(world, 'train', 1, stale);
  await expectWhy(world, domain.uid, 1, stale);
  await pods.delete({ force: true });
});

scenario('wait does not succeed for a job that is deleted, or that lacks most of its pods', async (world) => {
  const { api, plane } = world;
  await world.startController();
  const [node] = await world.addNodes(1);
  await world.createDomain({ name: 'train' });
  const templateName = 'train-channel';
  await world.untilIdle([node]);
  node.plugin.fault = 'not-registered';
  const job = await world.startJob({ name: 'work', templateName, count: 1 });
  await job.untilScheduled();
  const waits = ['job/work', `pod/${job.podNames[0]}`].map((subject) => startPlugin(plane, ['wait', subject]));
  await until('the first lines', () => waits.every(({ lines }) => lines.length > 0));
  // A real pod takes a while to end.
  const pod = { resource: PODS, namespace: 'default', name: job.podNames[0] };
  await api.edit(pod, ({ metadata }) => metadata.finalizers.push('example.com/slow'));
  const deleting = job.delete();
  for (const { exited, lines } of waits) {
    expect([(await exited).code, lines.join('\n')]).toEqual([1, expect.stringContaining('was deleted')]);
  }
  await api.merge(pod, { metadata: { finalizers: null } });
  await deleting;
  node.plugin.fault = undefined;

  const resource = await installKind(api, 'kubeflow.org/v1', 'PyTorchJob');
  const spec = { pytorchReplicaSpecs: { Master: { replicas: 1 }, Worker: { replicas: 7 } } };
  const { metadata } = await api.create({ resource, namespace: 'default' }, { metadata: { name: 'torch' }, spec });
  const owner = { apiVersion: resource.apiVersion, kind: resource.kind, name: 'torch', uid: metadata.uid };
  const master = await world.startPods({ name: 'master', templateName, count: 1 });
  await api.merge(
    { resource: PODS, namespace: 'default', name: 'master-0' },
    { metadata: { ownerReferences: [owner] } },
  );
  await master.untilRunning();
  const refusal = { type: 'Warning', reason: 'FailedCreatePod', message: 'Error creating: exceeded quota: gpus' };
  const involvedObject = { ...owner, namespace: 'default' };
  await api.create(
    { resource: EVENTS, namespace: 'default' },
    { metadata: { name: 'torch' }, involvedObject, ...refusal },
  );
  for (const line of ['why pytorchjob/torch', 'why train', 'wait pytorchjob/torch --timeout=0']) {
    expect(await plugin(plane, line.split(' '))).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/PyTorchJob torch has 1 of 8 pods; .*exceeded quota: gpus/),
    });
  }
  await expectWhy(world, 'pytorchjob/torch', 1, ['1 of 8 pods'], await viewerOf(plane, ['default']));
});

scenario('a queue, a cordon, a priority and a claim that is left over', async (world) => {
  const { api, plane } = world;
  await world.startController();
  const [taken, cordoned] = await world.addNodes(2);
  await Promise.all(['train', 'low'].map((name) => world.createDomain({ name })));
  const low = await world.startPods({ name: 'low', templateName: 'low-channel', count: 1, nodes: [taken] });
  await plane.mustKubectl(['cordon', cordoned.name]);
  await plane.mustKubectl(['create', 'priorityclass', 'urgent', '--value=1000']);
  const resource = await installKind(api, 'kueue.x-k8s.io/v1beta1', 'Workload');
  const spec = { priorityClassName: 'urgent' };
  const job = await world.startJob({
    name: 'urgent',
    templateName: 'train-channel',
    count: 1,
    spec,
    job: { suspend: true },
  });
  const ref = { resource: JOBS, namespace: 'default', name: 'urgent' };
  const ownerReferences = [
    { apiVersion: 'batch/v1', kind: 'Job', name: 'urgent', uid: (await api.get(ref)).metadata.uid },
  ];
  const conditions = [{ type: 'QuotaReserved', status: 'False', reason: 'Pending', message: 'insufficient quota' }];
  const workload = {
    metadata: { name: 'job-urgent', ownerReferences },
    spec: { queueName: 'gpu' },
    status: { conditions },
  };
  await api.create({ resource, namespace: 'default' }, workload);
  const queued = ['is Queued (NotAdmitted)', 'waits in queue gpu: insufficient quota'];
  await expectWhy(world, 'job/urgent', 0, queued, await viewerOf(plane, ['default']));

  await low.untilRunning();
  await api.merge(ref, { spec: { suspend: false } });
  await expectWhy(world, 'job/urgent', 1, ['is Stuck (NodeCordoned)', `${cordoned.name}: the node is cordoned`]);
  await plane.mustKubectl(['taint', 'node', cordoned.name, 'repair:NoSchedule']);
  await expectWhy(world, 'job/urgent', 1, ['is Stuck (NotPreempted)', 'pod default/low-0, at priority 0']);

  // kube-controller-manager releases at once the claim of a pod that it knows has gone, but not one that is reserved for nothing.
  const { claims } = world.simulator.dra;
  const claim = { resource: claims, namespace: DRIVER_NAMESPACE, name: 'left-over' };
  await api.create(
    { resource: claims, namespace: DRIVER_NAMESPACE },
    {
      metadata: { name: claim.name },
      spec: { devices: { requests: [world.claimRequest('daemon', DAEMON_DEVICE_CLASS)] } },
    },
  );
  const results = [{ request: 'daemon', driver: DRIVER_NAME, pool: cordoned.name, device: 'daemon-0' }];
  const nodeSelectorTerms = [{ matchFields: [{ key: 'metadata.name', operator: 'In', values: [cordoned.name] }] }];
  await api.merge(
    { ...claim, subresource: 'status' },
    { status: { allocation: { devices: { results }, nodeSelector: { nodeSelectorTerms } } } },
  );
  const { causes } = JSON.parse(await expectWhy(world, `node/${cordoned.name} -o json`, 1, ['left-over']));
  expect(causes).toMatchObject([{ reason: 'ClaimLeftOver' }]);
  await plane.mustKubectl(causes[0].nextStep.command.slice(1));
  await plane.mustKubectl(['taint', 'node', cordoned.name, 'repair-']);
  await plane.mustKubectl(['uncordon', cordoned.name]);
  await job.untilRunning();
});

scenario('a link that is down, and a restart under a running job', async (world) => {
  const nodes = await world.addNodes(3);
  const [, oldDriver] = nodes;
  const [oddList, ...sound] = await world.addNodes(3, 2);
  for (const node of [...nodes, oddList, ...sound]) node.env.PEER_CHECK_INTERVAL = '500ms';
  oldDriver.setImexFaults({ version: '570.158.01' });
  oddList.setImexFaults({ nodeList: 'other' });
  await world.startController();
  await world.createDomain({ name: 'train' });
  await (await world.startJob({ name: 'work', templateName: 'train-channel', count: 6 })).untilRunning();
  await expectWhy(world, 'train', 1, [
    new RegExp(`VersionMismatch on 1 node.*\n  - ${oldDriver.name}: runs driver 570.158.01, while 2 nodes`),
    `kubectl describe node/${oldDriver.name}`,
    `${oddList.name}: has no link to 2 peers: the node lists differ`,
    // IMEX drops its links at each look-up, and checks as frequent as these find a sound node without them for a moment.
    /^(?!.*firewall)/s,
  ]);
  for (const subject of ['train', 'job/work']) {
    const { code, stdout } = await plugin(world.plane, ['wait', subject, '-o', 'json']);
    expect([code, JSON.parse(stdout).healthy]).toEqual([1, false]);
  }
  await expect.poll(async () => (await plugin(world.plane, ['list'])).stdout).toMatch(/ VersionMismatch$/m);

  sound[0].killImex();
  const remembered = new RegExp(`IMEXRestarted.*\n  - ${sound[0].name}: at .*SIGKILL`);
  await expectWhy(world, 'train', 1, [remembered]);
  await expectWhy(world, `node/${sound[0].name}`, 1, [remembered]);
});

scenario('a labelled job, before the webhook answers and after', async (world) => {
  const { plane } = world;
  const webhookCheck = async () => {
    const { checks } = JSON.parse((await plugin(plane, ['doctor', '-o', 'json'])).stdout);
    const { result, message } = checks.find(({ name }) => name === 'AutomaticDomains');
    return `${result} ${message}`;
  };
  const submit = (name, group) => {
    const template = {
      metadata: { labels: { [GROUP_LABEL]: group } },
      spec: { restartPolicy: 'Never', containers: [{ name: 'worker', image: 'worker' }] },
    };
    const spec = { parallelism: 2, template };
    return world.api.create({ resource: JOBS, namespace: 'default' }, { metadata: { name }, spec });
  };
  await Promise.all([world.addNodes(1, 1), world.addNodes(1, 2)]);
  const service = await WebhookService.start(plane);
  onTestFinished(() => service.close());
  expect(await webhookCheck()).toMatch(/^Fail .*has no caBundle/);

  const controller = await world.startController({ env: service.addReplica() });
  await service.untilServing();
  expect(await webhookCheck()).toMatch(/^Pass on/);
  expect(await world.api.list({ resource: PODS, namespace: 'default' })).toEqual([]);
  await submit('bad', 'Big_Job');
  await expectWhy(world, 'job/bad', 1, [`failed: label ${GROUP_LABEL}: "Big_Job"`, 'Correct that value']);

  await submit('train', 'nvl');
  expect(await plugin(plane, ['wait', 'job/train', '--timeout=1m'])).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/Pods: 2 running\nDomain \S+ of Job\/train is Ready/),
  });
  await expectWhy(world, 'train', 2, ['did you mean job/train?']);
  expect((await plugin(plane, ['list'])).stdout).toMatch(/^train-nvl-.* Job\/train$/m);
  await world.addNodes(1, 2);
  const split = /SplitOverRacks: .*2 nodes are split over 2 racks.*\.2 has 2 nodes/;
  expect((await plugin(plane, ['status', 'job/train'])).stdout).toMatch(split);

  await controller.stop();
  expect(await webhookCheck()).toMatch(/^Fail .*cannot call the webhook/);
  await submit('late', 'nvl');
  await expectWhy(world, 'job/late', 1, ['webhook of automatic domains could not be called', 'computedomain doctor']);
});
