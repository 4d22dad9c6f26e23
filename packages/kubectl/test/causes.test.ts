/** Situations in which something true is easily named that is not the cause. */
import {
  GROUP_LABEL,
  KEEP_WARM_ANNOTATION,
  PROTECT_ANNOTATION,
  RACK_LABEL,
  SAME_RACK_ANNOTATION,
} from '@compute-domains/api/names';
import { describe, expect, test } from 'vitest';
import { styleFor } from '../src/render/style.ts';
import { drawWhy } from '../src/render/why.ts';
import { parseKueueWorkload, parsePodGroup } from '../src/state/queue.ts';
import { answerAbout, rackID, report, seen } from './fixtures.ts';
import { around, claim, domain, event, meta, node, ownedBy, owner, pod, running } from './workload-fixtures.ts';

function why(situation, subject = { kind: 'job', name: 'w' }) {
  const document = answerAbout(subject, situation.local ? situation : around(situation));
  const first = document.causes.find(({ rank }) => rank === 1)?.reason;
  return { ...document, first, text: drawWhy(document, styleFor({}, {}, false)).join('\n') };
}

const ofJob = (more) => ({ ...ownedBy('Job', 'w'), ...more });
const job = (spec) => [owner('Job', 'w', { spec })];
const NO_CLAIMS = '0/2 nodes are available: 2 cannot allocate all claims.';

describe('a queue', () => {
  const SHORT =
    "couldn't assign flavors to pod set main: insufficient unused quota for nvidia.com/gpu in flavor gb200, 8 more needed";
  const is = (type, status, reason, message) => ({ type, status, reason, message });
  const workload = (status, metadata = ofJob()) =>
    parseKueueWorkload({ metadata: meta('job-w-1', metadata), spec: { queueName: 'gpu' }, status });

  test.each([
    [{ conditions: [is('QuotaReserved', 'False', 'Pending', SHORT)] }, true, SHORT],
    [
      { conditions: [is('QuotaReserved', 'False', 'Inadmissible', "LocalQueue gpu doesn't exist")] },
      false,
      "doesn't exist",
    ],
    [
      { conditions: [is('Evicted', 'True', 'Preempted', 'Preempted to accommodate a workload')] },
      true,
      'evicted: Preempted',
    ],
    [
      { admissionChecks: [{ name: 'nodes', state: 'Pending', message: 'out of stock' }] },
      true,
      'check nodes is Pending: out of stock',
    ],
  ])("Kueue's own reason comes before the suspension (%#)", (status, healthy, words) => {
    const answer = why({ owners: job({ suspend: true }), cluster: { queued: [workload(status)] } });
    expect(answer).toMatchObject({ healthy, first: 'NotAdmitted', text: expect.stringContaining(words) });
    expect(answer.text).toMatch(/^job team\/w is Queued/);
  });

  test('a gated pod is given the reason of its Workload, and not that of another job', () => {
    const pods = [pod('a', { spec: { schedulingGates: [{ name: 'kueue.x-k8s.io/admission' }] } })];
    const pending = (message, name) =>
      workload({ conditions: [is('QuotaReserved', 'False', 'Pending', message)] }, ownedBy('Pod', name));
    const { text } = why(
      { pods, cluster: { queued: [pending('foreign', 'b'), pending(SHORT, 'a')] } },
      { kind: 'pod', name: 'a' },
    );
    expect([text.includes(SHORT), text.includes('foreign')]).toEqual([true, false]);
  });

  test('a job that is suspended by hand after its admission is not called queued', () => {
    const queued = [workload({ conditions: [is('Admitted', 'True')] })];
    expect(why({ owners: job({ suspend: true }), cluster: { queued } }).first).toBe('Suspended');
  });

  const GANG = '2/2 tasks in gang unschedulable: pod group is not ready, 2 minAvailable';
  const group = (phase) =>
    parsePodGroup({
      metadata: meta('g', ofJob()),
      spec: { queue: 'gpu' },
      status: { phase, conditions: [is('Unschedulable', 'True', '', GANG)] },
    });

  test("Volcano's PodGroup says why its Job has no pods", () => {
    const owners = [owner('VCJob', 'w', { spec: { tasks: [{ replicas: 2 }] } })];
    const events = [event('g', 'Unschedulable', 'queue resource quota insufficient: insufficient nvidia.com/gpu')];
    expect(why({ owners, events, cluster: { queued: [group('Pending')] } })).toMatchObject({
      first: 'NotAdmitted',
      text: expect.stringContaining(`insufficient nvidia.com/gpu; ${GANG}`),
    });
  });

  test.each([
    ['Pending', ['NotAdmitted']],
    ['Inqueue', ['Unschedulable', 'NotAdmitted']],
    ['Running', ['Unschedulable']],
  ])('pods in a PodGroup that is %s', (phase, reasons) => {
    const pods = [
      pod('a', {
        says: 'pod group is not ready',
        metadata: ofJob({ annotations: { 'scheduling.k8s.io/group-name': 'g' } }),
      }),
    ];
    expect(
      why({ owners: job(), pods, cluster: { queued: [group(phase)] } }).causes.map(({ reason }) => reason),
    ).toEqual(reasons);
  });
});

test.each([
  [
    { priority: 1000 },
    'NotPreempted',
    "held by domain rival/low: pod rival/low-0, pod rival/low-1, at priority 10 against this pod's 1000",
  ],
  [{ priority: 10 }, 'NoFreeChannel', 'held by domain rival/low'],
  [{ priority: 1000, preemptionPolicy: 'Never' }, 'NoFreeChannel', 'held by domain rival/low'],
])('a pod with %j waits for nodes that a job of priority 10 holds', (spec, first, words) => {
  const situation = {
    owners: job(),
    pods: [pod('a', { says: NO_CLAIMS, metadata: ofJob(), spec })],
    domains: [domain('low', 'rival')],
    foreignClaims: [0, 1].map((n) => claim(`low-${n}`, { domain: 'uid-low', namespace: 'rival', on: `node-${n}` })),
    foreignPods: [0, 1].map((n) => running(`low-${n}`, `node-${n}`, { spec: { priority: 10 } })),
  };
  expect(why(situation)).toMatchObject({ first, text: expect.stringContaining(words) });
});

describe('advice to end a job of lower priority', () => {
  const urgent = (name, spec) => pod(name, { says: NO_CLAIMS, metadata: ofJob(), spec: { priority: 1000, ...spec } });
  const holders = [10, 2000].map((priority, n) => running(`holder-${n}`, `node-${n}`, { spec: { priority } }));

  test.each([
    ['is given when that frees enough nodes', [urgent('a')], false, 'NotPreempted'],
    ['is withheld when that frees too few', [urgent('a'), urgent('b')], false, 'NoFreeChannel'],
    [
      'is withheld when a tenant cannot tell that the node suits',
      [urgent('a', { nodeSelector: { pool: 'x' } })],
      true,
      'NoFreeChannel',
    ],
  ])('%s', (_, pods, tenant, first) => {
    const claims = [
      ...pods.map(({ name }) => claim(name)),
      ...holders.map(({ name, nodeName }) => claim(name, { domain: 'uid-other', on: nodeName })),
    ];
    const owners = job({ parallelism: pods.length });
    expect(why({ owners, pods: [...pods, ...holders], claims, tenant }).first).toBe(first);
  });
});

describe('a job that must be in one rack', () => {
  const labels = { app: 'w' };
  const term = { topologyKey: RACK_LABEL, labelSelector: { matchLabels: labels } };
  const spec = { affinity: { podAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [term] } } };
  const member = (name, more) => pod(name, { metadata: ofJob({ labels }), spec, ...more });

  test.each([false, true])('is told that no node has the label, and what sets it (tenant: %s)', (tenant) => {
    const pods = [member('a', { says: "0/2 nodes are available: 2 node(s) didn't match pod affinity rules." })];
    const nodes = [0, 1].map((n) => node(`node-${n}`, { labels: {} }));
    expect(why({ owners: job(), pods, nodes, tenant }).text).toMatch(
      /RackLabelMissing.*nvidia.com\/gpu.clique.*feature discovery/s,
    );
  });

  const besideOneRunning = (waiting, third) => ({
    size: 1,
    owners: job({ parallelism: waiting + 1 }),
    pods: [
      member('a', { on: 'node-0', state: { running: {} } }),
      ...['b', 'c'].slice(0, waiting).map((name) => member(name, { says: NO_CLAIMS })),
    ],
    foreignClaims: [claim('other', { domain: 'uid-other', on: 'node-1' })],
    nodes: [
      node('node-0'),
      node('node-1'),
      node('node-2', { spec: third }),
      node('far', { labels: { [RACK_LABEL]: rackID(1) } }),
    ],
  });

  test.each([
    [1, { unschedulable: true }, 'NodeCordoned', /node-2: the node is cordoned.*Uncordon.*describe node\/node-2/s],
    [2, { unschedulable: true }, 'NoFreeChannel', /node-2: the channel is free, but the node is cordoned/],
    [
      1,
      { unschedulable: true, taints: [{ key: 'repair', effect: 'NoSchedule' }] },
      'NoFreeChannel',
      /node-2: .* taint repair/,
    ],
  ])('with %d pods waiting, and a free node with %j', (waiting, third, first, words) => {
    expect(why(besideOneRunning(waiting, third))).toMatchObject({ first, text: expect.stringMatching(words) });
  });
});

describe('GPUs that are asked for through a DeviceClass', () => {
  const asking = (count) => ({
    containers: [{ resources: { limits: { 'example.com/b200': count }, claims: [{ name: 'channel' }] } }],
  });
  const withDra = (count, more) => ({
    owners: job(),
    pods: [pod('a', { says: NO_CLAIMS, metadata: ofJob(), spec: asking(count) })],
    nodes: [0, 1].map((n) => node(`node-${n}`, { gpus: 0 })),
    gpuDevices: ['gpu-0', 'gpu-1'],
    deviceClasses: [
      { name: 'compute-domain-default-channel.nvidia.com' },
      { selectsGpus: true, extendedResourceName: 'example.com/b200' },
    ],
    ...more,
  });

  test('are counted against those that a node publishes', () => {
    expect(why(withDra(4)).text).toContain('asks for 4 GPUs, and no node that it may use has more than 2');
  });

  test('may be the claim that the scheduler could not allocate', () => {
    const foreignClaims = [
      claim('hog', { domain: '', on: 'node-0', device: 'gpu-0' }),
      claim('other', { domain: 'uid-other', on: 'node-1' }),
    ];
    expect(why(withDra(2, { foreignClaims }))).toMatchObject({
      first: 'Unschedulable',
      text: expect.stringContaining('node-0: GPUs are claimed by pod team/hog'),
    });
  });
});

const OVER_LIMIT = `${KEEP_WARM_ANNOTATION} asks for 2h, so this cluster's limit of 1h applies`;

test.each([
  [{ domain: { [KEEP_WARM_ANNOTATION]: '-5m' } }, '"-5m" is not 0 or more'],
  [{ domain: { [KEEP_WARM_ANNOTATION]: '2h' }, warning: OVER_LIMIT }, OVER_LIMIT],
  [{ domain: { [KEEP_WARM_ANNOTATION]: '5m' }, warning: OVER_LIMIT }, undefined],
  [{ domain: { [PROTECT_ANNOTATION]: 'no' } }, 'counts as true: "no" is neither'],
  [{ domain: { 'compute-domain/keep-warm': '5m' } }, `did you mean ${KEEP_WARM_ANNOTATION}?`],
  [{ pod: { annotations: { [KEEP_WARM_ANNOTATION]: '5m' } } }, 'only as an annotation of a ComputeDomain'],
  [{ pod: { annotations: { [SAME_RACK_ANNOTATION]: 'required' } } }, `a pod that has the label ${GROUP_LABEL}`],
  [{ pod: { labels: { [GROUP_LABEL]: 'g', [SAME_RACK_ANNOTATION]: 'required' } } }, 'only as an annotation'],
  [{ job: { annotations: { [SAME_RACK_ANNOTATION]: 'required' } } }, 'on Job w'],
  [{ pod: { labels: { [GROUP_LABEL]: 'g' }, annotations: { [SAME_RACK_ANNOTATION]: 'required' } } }, undefined],
])('a setting that has no effect is shown: %j', (given, words) => {
  const events = given.warning ? [event('train', 'InvalidKeepWarm', given.warning)] : [];
  const objects = around({
    size: 1,
    events,
    owners: [owner('Job', 'w', { metadata: given.job })],
    pods: [running('a', 'node-0', { metadata: ofJob(given.pod) })],
  });
  objects.domain.metadata.annotations = given.domain;
  const { healthy, causes } = why(objects);
  expect([healthy, causes.map(({ evidence }) => evidence[0].message)]).toEqual([
    true,
    words ? [expect.stringContaining(words)] : [],
  ]);
});

test.each([
  [18, ['SplitOverRacks']],
  [2, []],
])('three nodes in two racks of %d', (size, reasons) => {
  const cluster = { rackSizes: new Map([0, 1].map((n) => [rackID(n), size])) };
  const objects = seen({ size: 3, entries: { 2: { cliqueID: rackID(1) } }, cluster });
  expect(report(objects).causes.map(({ reason }) => reason)).toEqual(reasons);
});

describe('a pod that asks for a rack', () => {
  const annotations = { [SAME_RACK_ANNOTATION]: 'required' };
  const asking = (name, spec) => pod(name, { metadata: { annotations, labels: { [GROUP_LABEL]: 'g' } }, spec });

  test('is told which scheduler applies, when it has asked for two', () => {
    const { text } = why({ pods: [asking('a', { schedulerName: 'volcano' })] }, { kind: 'pod', name: 'a' });
    expect(text.replace(/\s+/g, ' ')).toContain('same-rack has no effect: Volcano places the pods');
  });
});
