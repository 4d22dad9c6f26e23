import {
  AUTOMATIC_CLAIM,
  DAEMON_CONTAINER,
  DOMAIN_LABEL,
  GROUP_LABEL,
  KEEP_WARM_ANNOTATION,
  RACK_LABEL,
  RESTARTS_ANNOTATION,
} from '@compute-domains/api/names';
import { describe, expect, test } from 'vitest';
import { endOf } from '../src/commands/wait.ts';
import { styleFor } from '../src/render/style.ts';
import { drawWhy } from '../src/render/why.ts';
import { select } from '../src/state/selection.ts';
import { parseSubject } from '../src/state/subject.ts';
import { answerAbout, exited, rackID, report } from './fixtures.ts';
import { around, claim, domain, event, node, ownedBy, owner, pod, running } from './workload-fixtures.ts';

test.each([
  ['train', 'domain'],
  ['computedomain.resource.nvidia.com/train', 'domain'],
  ['cdomain/train', 'domain'],
  ['pods/train', 'pod'],
  ['Job.batch/train', 'job'],
  ['no/train', 'node'],
  ['sts/train', 'statefulset'],
  ['jobsets.v1alpha2.jobset.x-k8s.io/train', 'jobset'],
])('%s is a %s', (text, kind) => expect(parseSubject(text)).toEqual({ kind, name: 'train' }));

test('a UID is told from a name, and anything else is refused', () => {
  expect(parseSubject('6a130f54-faaa-4b8f-847f-be44ab70f917').kind).toBe('uid');
  for (const text of ['', 'pod/', '/a', 'a/b/c', 'pod/A', 'pod/a b'])
    expect(() => parseSubject(text)).toThrow('not a valid');
});

describe('the pods of a workload', () => {
  const of = (name, kind, parent, labels, uid) => pod(name, { metadata: { ...ownedBy(kind, parent, uid), labels } });
  const kubeflow = { 'training.kubeflow.org/job-name': 'w' };
  const local = {
    owners: [
      owner('Job', 'w'),
      owner('Job', 'w-0', { metadata: ownedBy('JobSet', 'w', 'js') }),
      owner('Job', 'w-launcher', { metadata: ownedBy('MPIJob', 'w', 'mpi') }),
      owner('ReplicaSet', 'w-abc', { metadata: ownedBy('Deployment', 'w', 'deploy') }),
      owner('StatefulSet', 'leaders', { metadata: ownedBy('LeaderWorkerSet', 'w', 'lws') }),
      owner('StatefulSet', 'workers', { metadata: ownedBy('Pod', 'leader') }),
    ],
    pods: [
      of('of-job', 'Job', 'w'),
      of('of-earlier-job', 'Job', 'w', {}, 'earlier'),
      of('of-jobset', 'Job', 'w-0'),
      of('by-label', 'Job', 'unreadable', { 'jobset.sigs.k8s.io/jobset-name': 'w' }),
      of('launcher', 'Job', 'w-launcher', kubeflow),
      of('mpi-worker', 'MPIJob', 'w', kubeflow, 'mpi'),
      of('torch', 'PyTorchJob', 'w', kubeflow, 'torch'),
      of('ray', 'RayCluster', 'w', {}, 'ray'),
      of('replica', 'ReplicaSet', 'w-abc'),
      of('leader', 'StatefulSet', 'leaders'),
      of('worker', 'StatefulSet', 'workers'),
    ],
  };
  test.each([
    ['job', ['of-job']],
    ['jobset', ['by-label', 'of-jobset']],
    ['trainjob', ['by-label', 'of-jobset']],
    ['mpijob', ['launcher', 'mpi-worker']],
    ['pytorchjob', ['torch']],
    ['raycluster', ['ray']],
    ['deployment', ['replica']],
    ['leaderworkerset', ['leader', 'worker']],
    ['statefulset', []],
  ])('%s/w', (kind, names) => expect(select({ kind, name: 'w' }, local).pods.map(({ name }) => name)).toEqual(names));
});

function ask(text, situation, { withDomain = true } = {}) {
  const document = answerAbout(parseSubject(text), around(situation), { withDomain });
  const reasons = document.causes.map(({ reason }) => reason);
  return { ...document, reasons, text: drawWhy(document, styleFor({}, {}, false)).join('\n') };
}

describe('a pod', () => {
  test("gets its own fault and its domain's, and not its neighbour's", () => {
    const pods = [pod('a', { on: 'node-0' }), pod('b', { template: 'chanel', made: false })];
    expect(
      ask('pod/a', { size: 1, pods, daemons: { entries: [exited()], status: { status: 'NotReady' } } }),
    ).toMatchObject({
      healthy: false,
      reasons: ['IMEXExited', 'WaitingForDaemon'],
      text: expect.stringMatching(/^pod team\/a on node-0 is Stuck \(IMEXExited\)\nDomain team\/train is NotReady/),
    });
  });

  test('that runs is not called sound while the rest of its job is stuck', () => {
    const pods = [running('a', 'node-0'), pod('b', { template: 'chanel', made: false })];
    expect(ask('pod/a', { size: 1, pods })).toMatchObject({
      healthy: false,
      text: expect.stringMatching(/^pod team\/a on node-0 is Running, but its job is Stuck \(TemplateNotFound\)/),
    });
  });

  test('is told once of an exit that is also on record as a restart', () => {
    const restarts = [{ time: 'noon', node: 'node-0', cause: 'no GPU' }];
    const daemons = { entries: [exited('no GPU')], status: { status: 'NotReady', restarts } };
    expect(ask('pod/a', { size: 1, pods: [running('a', 'node-0')], daemons }).reasons).toEqual(['IMEXExited']);
  });

  test('that asks for more GPUs than a node has is told so, and not who holds them', () => {
    const containers = [{ resources: { limits: { 'nvidia.com/gpu': '8' } } }];
    const pods = [running('a', 'node-0'), pod('b', { spec: { containers }, says: '1 Insufficient nvidia.com/gpu.' })];
    const { text } = ask('pod/b', { size: 1, pods, nodes: [node('node-0')] });
    expect(text).toContain('asks for 8 GPUs, and no node that it may use has more than 4');
    expect(text).not.toContain('held by');
  });

  test.each([
    ['2026-01-01T00:00:05Z', /^pod .* is not held up, but may fail \(IMEXRestarted\)/, /restart it/],
    ['2025-12-31T23:59:59Z', /^pod .* is Running\n[^\n]+$/, /No pod from that time/],
  ])('is warned of a restart at %s only if it is older than that', (time, headline, advice) => {
    const daemons = { status: { restarts: [{ time, node: 'node-0', cause: 'SIGKILL' }] } };
    const situation = { size: 1, pods: [running('a', 'node-0')], daemons };
    expect(ask('pod/a', situation).text).toMatch(headline);
    expect(report(around(situation)).causes[0].nextStep.text).toMatch(advice);
  });

  test.each([
    ['2026-01-01T00:00:05Z', ['PodFailed', 'IMEXRestarted']],
    ['2026-01-01T00:00:10Z', ['PodFailed']],
  ])('that has failed is told of a restart at %s only if it ran then', (time, reasons) => {
    const state = { terminated: { exitCode: 1, finishedAt: '2026-01-01T00:00:09Z' } };
    const pods = [pod('a', { on: 'node-0', state, status: { phase: 'Failed' } })];
    const daemons = { status: { restarts: [{ time, node: 'node-1', cause: 'SIGKILL' }] } };
    expect(ask('pod/a', { pods, claims: [], daemons }, { withDomain: false }).reasons).toEqual(reasons);
  });

  test('whose domain was deleted under it is told so', () => {
    const pods = [running('a', 'node-0', { template: 'gone' })];
    const situation = { pods, claims: [claim('a', { domain: 'uid-gone', on: 'node-0' })] };
    expect(ask('pod/a', situation, { withDomain: false }).text).toMatch(/deleted under it.*Create the domain again/s);
  });

  test.each([
    ['an annotation', { annotations: { [GROUP_LABEL]: 'g' } }, {}],
    ["its Job's label", {}, { labels: { [GROUP_LABEL]: 'g' } }],
  ])('whose group is %s is told where it belongs', (_, ofPod, metadata) => {
    const pods = [
      running('a', 'node-0', { metadata: { ...ownedBy('Job', 'w'), ...ofPod }, spec: { resourceClaims: [] } }),
    ];
    const { text } = ask('job/w', { pods, owners: [owner('Job', 'w', { metadata })] }, { withDomain: false });
    expect(text).toMatch(/may fail \(ChannelNotInjected\).*labels of the pod template/s);
  });

  test('that is a daemon is pointed to its domain', () => {
    const daemon = running('a', 'node-0', {
      metadata: { labels: { [DOMAIN_LABEL]: 'uid-train' } },
      spec: { resourceClaims: [{ name: DAEMON_CONTAINER, resourceClaimName: 'a' }] },
    });
    const situation = { pods: [daemon], claims: [claim('a', { domain: '', on: 'node-0', device: 'daemon-0' })] };
    expect(ask('pod/a', situation, { withDomain: false }).facts).toEqual([expect.stringContaining('why uid-train')]);
  });

  test('that must share a full rack is told so, and not that a free channel was passed over', () => {
    const labels = { app: 'w' };
    const term = { topologyKey: RACK_LABEL, labelSelector: { matchLabels: labels } };
    const spec = { affinity: { podAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [term] } } };
    const says = "0/2 nodes are available: 1 Insufficient nvidia.com/gpu, 1 node(s) didn't match pod affinity rules.";
    const situation = {
      size: 1,
      pods: [running('a', 'node-0', { metadata: { labels } }), pod('b', { metadata: { labels }, spec, says })],
      nodes: ['near', 'far', 'far'].map((rack, n) => node(`node-${n}`, { labels: { [RACK_LABEL]: rack } })),
    };
    expect(ask('pod/b', { ...situation, tenant: true }).text).toContain(`keeps it in rack ${rackID(0)}`);
    const { reasons, text } = ask('pod/b', situation);
    expect(reasons).toEqual(['NoFreeChannel']);
    const small = { ...situation, nodes: situation.nodes.slice(0, 2) };
    expect(ask('pod/b', small).text).toContain('needs 2 nodes in one rack, and the largest that it may use has 1');
    expect(text).toMatch(
      /node-1, node-2: the channel is free, but the pod's affinity keeps it in rack near\n.*must share a rack/,
    );
  });

  test('behind a gate is no fault, although its domain lacks nodes', () => {
    const pods = [pod('a', { spec: { schedulingGates: [{ name: 'kueue' }] } })];
    const answer = ask('pod/a', { pods, daemons: { numNodes: 4, status: { status: 'NotReady' } } });
    expect(answer).toMatchObject({ healthy: true, reasons: ['SchedulingGated'] });
  });

  test('that has failed is a fault', () => {
    const pods = [pod('a', { on: 'node-0', status: { phase: 'Failed', reason: 'Evicted' } })];
    expect(ask('pod/a', { pods }, { withDomain: false })).toMatchObject({ healthy: false, reasons: ['PodFailed'] });
  });

  test("whose claim names another namespace's domain is told so, and a tenant is not told whose", () => {
    const situation = {
      pods: [pod('a', { spec: { resourceClaims: [{ name: 'channel', resourceClaimName: 'a' }] } })],
      claims: [claim('a', { domain: 'uid-secret' })],
      domains: [domain('secret', 'rival')],
    };
    expect(ask('pod/a', situation, { withDomain: false }).text).toContain('of domain rival/secret');
    expect(ask('pod/a', { ...situation, tenant: true }, { withDomain: false }).text).toContain(
      'which no domain in namespace team has',
    );
  });

  test("in the wrong namespace is pointed to its domain's", () => {
    const situation = { pods: [pod('a', { template: 'x-channel', made: false })], domains: [domain('x', 'other')] };
    expect(ask('pod/a', situation, { withDomain: false }).text).toContain('domain other/x has one');
  });

  test('whose automatic domain is late or refused is not accused of a typo', () => {
    const spec = { resourceClaims: [{ name: AUTOMATIC_CLAIM, resourceClaimTemplateName: 'chanel' }] };
    const pods = [pod('a', { spec, made: false })];
    const events = [event('a', 'AutomaticDomainFailed', 'exceeded quota')];
    expect(ask('pod/a', { pods }, { withDomain: false }).reasons).toEqual(['ClaimNotCreated']);
    expect(ask('pod/a', { pods, events }, { withDomain: false }).text).toMatch(/ClaimRefused.*exceeded quota/s);
  });

  test('that the webhook missed is pointed out', () => {
    const pods = [
      running('a', 'node-0', { metadata: { labels: { [GROUP_LABEL]: 'g' } }, spec: { resourceClaims: [] } }),
    ];
    expect(ask('pod/a', { pods }, { withDomain: false })).toMatchObject({
      reasons: ['ChannelNotInjected'],
      facts: ['It uses no ComputeDomain.'],
    });
  });
});

describe('a workload', () => {
  const is = (type) => ({ conditions: [{ type, status: 'True', message: 'as stored' }] });
  const roles = { pytorchReplicaSpecs: { Master: {}, Worker: { replicas: 7 } } };
  const torch = (more) => owner('PyTorchJob', 'w', { ...more, spec: { ...roles, ...more?.spec } });
  const below = (kind, name) => ({ size: 1, pods: [running('a', 'node-0', { metadata: ownedBy(kind, name) })] });
  test.each([
    ['job/w', { owners: [owner('Job', 'w', { status: is('Failed') })] }, false, ['JobFailed']],
    [
      'pytorchjob/w',
      { owners: [torch()], events: [event('w', 'FailedCreatePod', 'quota')] },
      false,
      ['PodCreationRefused'],
    ],
    ['pytorchjob/w', { owners: [torch()] }, false, ['PodsNotCreated']],
    ['pytorchjob/w', { owners: [torch({ spec: { runPolicy: { suspend: true } } })] }, true, ['Suspended']],
    ['pytorchjob/w', { owners: [torch({ status: is('Succeeded') })] }, true, []],
    [
      'rayjob/w',
      { owners: [owner('RayJob', 'w', { status: { jobDeploymentStatus: 'Failed' } })] },
      false,
      ['JobFailed'],
    ],
    ['job/w', { owners: [owner('VCJob', 'w', { status: { state: { phase: 'Aborted' } } })] }, false, ['JobFailed']],
    ['trainjob/w', { owners: [owner('TrainJob', 'w')] }, false, ['PodsNotCreated']],
  ])('%s without pods (%#)', (text, situation, healthy, reasons) => {
    expect(ask(text, situation, { withDomain: false })).toMatchObject({ healthy, reasons });
  });

  test('that has its master and none of its workers is short, whoever is asked about', () => {
    const situation = {
      ...below('PyTorchJob', 'w'),
      owners: [torch()],
      events: [event('w', 'FailedCreatePod', 'quota')],
    };
    const text = expect.stringContaining('PyTorchJob w has 1 of 8 pods; its last attempt failed: quota');
    for (const subject of ['pytorchjob/w', 'pod/a'])
      expect(ask(subject, situation)).toMatchObject({ healthy: false, text });
    expect(report(around(situation)).healthy).toBe(false);
  });

  test.each([
    ['downloads before it trains', {}, false, 'JobSet w has 1 of 5 pods; the rest come when first has completed'],
    ['trains before it evaluates', { [GROUP_LABEL]: 'g' }, true, 'has no fault'],
  ])('that %s', (_, labels, healthy, words) => {
    const replicatedJobs = [
      { name: 'first', template: { spec: { template: { metadata: { labels }, spec: {} } } } },
      { name: 'second', template: { spec: { parallelism: 4 } }, dependsOn: [{ name: 'first', status: 'Complete' }] },
    ];
    const owners = [
      owner('JobSet', 'w', { spec: { replicatedJobs } }),
      owner('Job', 'j', { metadata: ownedBy('JobSet', 'w') }),
    ];
    expect(ask('jobset/w', { ...below('Job', 'j'), owners })).toMatchObject({
      healthy,
      text: expect.stringContaining(words),
    });
  });

  test.each([
    ['workflow/w', below('Workflow', 'w')],
    ['job/w', { ...below('Job', 'w'), ownerKinds: [] }],
  ])('%s, whose size cannot be read, is said to be of unknown size', (text, situation) => {
    expect(ask(text, situation)).toMatchObject({ healthy: true, reasons: ['SizeUnknown'] });
  });

  test('that is deleted before its pods ran is never waited for with success', () => {
    const gone = { deletionTimestamp: 'now' };
    const pods = [pod('a', { on: 'node-0', metadata: { ...ownedBy('Job', 'w'), ...gone } })];
    for (const owners of [[], [owner('Job', 'w', { metadata: gone })]]) {
      for (const text of ['job/w', 'pod/a']) {
        const answer = ask(text, { size: 1, pods, owners });
        expect([endOf(answer, 0), answer.text]).toEqual(['hopeless', expect.stringContaining('was deleted')]);
      }
    }
  });

  test('without any pod has not started', () => {
    const owners = [owner('StatefulSet', 'w', { spec: { replicas: 0 } })];
    expect(endOf(ask('statefulset/w', { owners }), 0)).toBeUndefined();
  });
});

describe('a fault that will fail the job is not healthy', () => {
  const pods = [running('a', 'node-0')];
  const restarts = [{ time: '2026-01-01T00:00:05Z', node: 'node-0', cause: 'SIGKILL' }];
  const labelled = { metadata: { labels: { [GROUP_LABEL]: 'g' } }, spec: { resourceClaims: [] } };
  test.each([
    ['VersionMismatch', { pods, daemons: { entries: [{ peerReason: 'VersionMismatch' }] } }],
    ['PeersDisconnected', { pods, daemons: { entries: [{ peerReason: 'PeersDisconnected' }] } }],
    ['IMEXRestarted', { pods, daemons: { status: { restarts } } }],
    ['ChannelUnused', { pods: [running('a', 'node-0', { spec: { containers: [{ name: 'main' }] } })] }],
    ['ChannelNotInjected', { pods: [running('a', 'node-0', labelled)] }],
  ])('%s', (reason, situation) => {
    expect(ask('pod/a', { size: 1, ...situation })).toMatchObject({ healthy: false, reasons: [reason] });
  });

  test('nor a mistyped label', () => {
    const pods = [
      running('a', 'node-0', { metadata: { labels: { 'compute-domain/group': 'nvl' } }, spec: { resourceClaims: [] } }),
    ];
    expect(ask('pod/a', { pods, claims: [] }, { withDomain: false })).toMatchObject({
      healthy: false,
      reasons: ['ChannelNotInjected', 'SettingIgnored'],
    });
  });

  test('nor a restart of IMEX, when asked about its node', () => {
    const nodes = [
      {
        ...node('node-0', { domain: 'uid-train' }),
        restarts: restarts.map((each) => ({ ...each, domain: 'team/train' })),
      },
    ];
    expect(ask('node/node-0', { size: 1, pods, nodes })).toMatchObject({
      healthy: false,
      reasons: ['IMEXRestarted'],
    });
  });

  test('but a restart of IMEX before the containers started is', () => {
    const late = pod('a', { on: 'node-0', state: { running: { startedAt: '2026-01-01T00:00:09Z' } } });
    expect(ask('pod/a', { size: 1, pods: [late], daemons: { status: { restarts } } }).healthy).toBe(true);
  });
});

describe('what cannot be seen is not taken for well', () => {
  test('pods without a node, by a user who may not list pods', () => {
    const snapshot = around({ tenant: true, hidden: ['pods'], daemons: { status: { pendingPods: 3 } } });
    expect(report(snapshot)).toMatchObject({ healthy: false, causes: [{ reason: 'NotScheduled' }] });
  });

  test("a pod's domain, by a user who may not list domains", () => {
    const situation = { pods: [running('a', 'node-0')], hidden: ['domains'] };
    expect(ask('pod/a', situation, { withDomain: false }).unseen).toEqual(['domains']);
  });
});

test.each([
  ['runs', { size: 1, pods: [running('a', 'node-0', { metadata: ownedBy('Job', 'w') })] }, {}, 0, 'done'],
  ['runs on too few nodes', { size: 1, pods: [running('a', 'node-0', { metadata: ownedBy('Job', 'w') })] }, {}, 2],
  ['has no pod yet', {}, {}, 0],
  [
    'is gated',
    { pods: [pod('a', { metadata: ownedBy('Job', 'w'), spec: { schedulingGates: [{ name: 'q' }] } })] },
    {},
    0,
  ],
  ['is suspended', {}, { spec: { suspend: true } }, 0],
  ['has failed', {}, { status: { conditions: [{ type: 'Failed', status: 'True' }] } }, 0, 'hopeless'],
])('the wait for a job that %s', (_, situation, job, minNodes, end = undefined) => {
  expect(endOf(ask('job/w', { ...situation, owners: [owner('Job', 'w', job)] }), minNodes)).toBe(end);
});

describe('a Job that has failed below another owner', () => {
  const failed = { conditions: [{ type: 'Failed', status: 'True' }] };

  test.each([
    ['may still start it again', undefined, undefined],
    ['has given up', failed, 'hopeless'],
  ])('when its JobSet %s', (_, status, end) => {
    const child = owner('Job', 'w-0', { metadata: ownedBy('JobSet', 'w'), status: failed });
    const answer = ask('jobset/w', { owners: [owner('JobSet', 'w', { status }), child] });
    expect([answer.healthy, endOf(answer, 0)]).toEqual([false, end]);
  });

  test.each([
    ['an earlier', 'w-100', true],
    ['the latest', 'w-300', false],
  ])('when it is %s run of a CronJob', (_, name, healthy) => {
    const metadata = ownedBy('CronJob', 'w');
    const complete = { conditions: [{ type: 'Complete', status: 'True' }] };
    const owners = [
      owner('Job', name, { metadata, status: failed }),
      owner('Job', 'w-200', { metadata, status: complete }),
    ];
    expect(ask('cronjob/w', { owners })).toMatchObject({ healthy, reasons: ['JobFailed'] });
  });
});

test('a keep-warm that is no duration is pointed out', () => {
  const snapshot = around();
  snapshot.domain.metadata.annotations = { [KEEP_WARM_ANNOTATION]: '5min' };
  expect(report(snapshot)).toMatchObject({ healthy: true, causes: [{ reason: 'InvalidKeepWarm' }] });
});

describe('a node', () => {
  const alone = { withDomain: false };
  test('that is free, publishes nothing, or has a label left over', () => {
    expect(ask('node/node-0', {}, alone)).toMatchObject({
      healthy: true,
      text: expect.stringContaining('Its channel is free.'),
    });
    expect(ask('node/node-0', { publishing: [] }, alone)).toMatchObject({ healthy: false, reasons: ['NoDevices'] });
    expect(ask('node/node-0', { nodes: [node('node-0', { domain: 'uid-dead' })] }, alone).reasons).toEqual([
      'NodeLabelLeftOver',
    ]);
  });

  test('that is down says so, also when its pods are stuck terminating', () => {
    const pods = [running('a', 'node-0', { metadata: { deletionTimestamp: '2026-01-01T00:05:00Z' } })];
    const nodes = [node('node-0', { down: 'Kubelet stopped posting node status.' })];
    expect(ask('node/node-0', { pods, nodes }, alone)).toMatchObject({ healthy: false, reasons: ['NodeNotReady'] });
  });

  test("has its own faults, and not its peers'", () => {
    const situation = {
      size: 2,
      pods: [running('a', 'node-0'), running('b', 'node-1')],
      daemons: { entries: { 1: exited() }, status: { status: 'NotReady' } },
    };
    expect(ask('node/node-0', situation)).toMatchObject({
      healthy: true,
      text: expect.stringContaining('held by domain team/train: pod team/a'),
    });
    expect(ask('node/node-1', situation)).toMatchObject({ healthy: false, reasons: ['IMEXExited'] });
  });

  test('remembers restarts after the job has gone', () => {
    const annotations = {
      [RESTARTS_ANNOTATION]: JSON.stringify([{ time: 'noon', cause: 'SIGKILL', domain: 'old/job' }]),
    };
    expect(ask('node/node-0', { nodes: [node('node-0', { annotations })] }, alone).text).toContain(
      'at noon, in domain old/job, SIGKILL',
    );
  });
});
