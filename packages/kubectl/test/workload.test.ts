import { CHANNEL_DEVICE_CLASS, DOMAIN_LABEL } from '@compute-domains/api/names';
import { parseDaemonPod } from '@compute-domains/api/pod';
import { describe, expect, test } from 'vitest';
import { styleFor } from '../src/render/style.ts';
import { drawWhy } from '../src/render/why.ts';
import { condition, exited, report } from './fixtures.ts';
import { around, claim, domain, event, meta, node, ownedBy, owner, pod, running } from './workload-fixtures.ts';

const why = (situation) => {
  const document = report(around(situation));
  return { ...document, text: drawWhy(document, styleFor({}, {}, false)).join('\n') };
};

const NO_CLAIMS = '0/2 nodes are available: 2 cannot allocate all claims. still not schedulable, preemption: 0/2 nodes';
const NO_GPUS = '0/2 nodes are available: 2 Insufficient nvidia.com/gpu.';
const unplaced = (more) => pod('a', { says: NO_CLAIMS, ...more });
const held = { size: 1, pods: [pod('a', { on: 'node-0' })] };
const prepareFailed = (message) => event('a', 'FailedPrepareDynamicResources', message);
const NOT_REGISTERED = prepareFailed(
  'Failed to prepare dynamic resources: prepare dynamic resources: DRA driver compute-domain.nvidia.com is not registered',
);
const TIMED_OUT = prepareFailed('rpc error: code = DeadlineExceeded desc = context deadline exceeded');
const FROM_PLUGIN =
  "Failed to prepare dynamic resources: prepare dynamic resources: NodePrepareResources failed for ResourceClaim a: error preparing devices for claim 'team/a:4914da61': prepare devices failed: error applying config: ";
const NO_TEMPLATE = (name) =>
  event(
    'a',
    'FailedResourceClaimCreation',
    `PodResourceClaim channel: resource claim template "${name}": "${name}" not found`,
  );
const REFUSED = event('j', 'FailedCreate', 'exceeded quota: gpus');
const byName = (name) => ({ resourceClaims: [{ name: 'channel', resourceClaimName: name }] });
const withGpuClaim = {
  resourceClaims: [
    { name: 'channel', resourceClaimTemplateName: 'channel' },
    { name: 'gpu', resourceClaimName: 'gpu' },
  ],
};
const gpuClaim = (name, more) =>
  claim(name, { domain: '', device: 'gpu-0', deviceClassName: 'gpu.nvidia.com', ...more });
const rival = {
  domains: [domain('secret', 'rival')],
  foreignClaims: [0, 1].map((n) => claim(`secret-${n}`, { domain: 'uid-secret', namespace: 'rival', on: `node-${n}` })),
};
const waiting = (reason, message) => ({
  size: 1,
  pods: [pod('a', { on: 'node-0', state: { waiting: { reason, message } } })],
});

test.each([
  [2, 2, /another domain\.$/],
  [20, 18, /The command names 18 of the 20\.$/],
])('of %d pods whose domain has gone, the next step deletes %d', (count, named, text) => {
  const names = Array.from({ length: count }, (_, n) => `p${n}`);
  const { causes } = why({
    pods: names.map((name, n) => running(name, `node-${n}`)),
    claims: names.map((name, n) => claim(name, { domain: 'uid-old', on: `node-${n}` })),
  });
  const { nextStep } = causes.find(({ reason }) => reason === 'DomainNotFound');
  expect(nextStep.text).toMatch(text);
  expect(nextStep.command.slice(1, 3)).toEqual(['delete', '-n']);
  expect(new Set(nextStep.command.slice(4)).size).toBe(named);
});

describe('each step from a creation to a start', () => {
  test.each([
    [
      'a Job may not create pods',
      { owners: [owner('Job', 'j')], events: [REFUSED] },
      'PodCreationRefused',
      'Job j has 0 of 1 pod; its last attempt failed: exceeded quota',
    ],
    [
      'a ReplicaSet has made none, without a word',
      { owners: [owner('ReplicaSet', 'r', { spec: { replicas: 2 } })] },
      'PodsNotCreated',
      '0 of 2 pods',
    ],
    [
      'the template is mistyped',
      { pods: [pod('a', { template: 'chanel', made: false })] },
      'TemplateNotFound',
      'no ResourceClaimTemplate chanel in namespace team; did you mean channel',
    ],
    [
      "the domain's name stands for its template",
      { pods: [pod('a', { template: 'train', made: false })] },
      'TemplateNotFound',
      'did you mean channel',
    ],
    [
      'only an event shows the typo',
      {
        pods: [pod('a', { template: 'chanel', made: false })],
        events: [NO_TEMPLATE('chanel')],
        tenant: true,
        hidden: ['templates', 'claims'],
      },
      'TemplateNotFound',
      'did you mean channel',
    ],
    [
      'the template is named as a claim',
      { pods: [pod('a', { spec: byName('channel') })], claims: [] },
      'ClaimNotFound',
      'write resourceClaimTemplateName',
    ],
    [
      'a quota refuses the claim',
      {
        pods: [pod('a', { made: false })],
        events: [event('a', 'FailedResourceClaimCreation', 'PodResourceClaim channel: exceeded quota: claims')],
      },
      'ClaimRefused',
      'failed: exceeded quota: claims',
    ],
    [
      'the template has come since the event',
      { pods: [pod('a', { made: false })], events: [NO_TEMPLATE('channel')] },
      'ClaimNotCreated',
      'no claim has been made',
    ],
    ['the claim was deleted', { pods: [unplaced()], claims: [] }, 'ClaimNotFound', 'has been deleted'],
    [
      'the domain was created again',
      { ...held, claims: [claim('a', { domain: 'uid-old', on: 'node-0' })] },
      'DomainNotFound',
      'a on node-0: its claim names the UID uid-old, but domain train now has the UID uid-train',
    ],
    [
      'a hand-made claim names its old UID',
      {
        pods: [pod('a', { spec: byName('mine') })],
        claims: [claim('mine', { domain: 'uid-old' })],
        events: [event('train', 'Deleting', '', { kind: 'ComputeDomain', uid: 'uid-old' })],
      },
      'DomainNotFound',
      'uid-old',
    ],
    [
      'only the kubelet shows the old UID',
      { ...held, events: [prepareFailed('ComputeDomain not found: uid-old')], tenant: true, hidden: ['claims'] },
      'DomainNotFound',
      'uid-old',
    ],
    [
      'it was created again under a running pod',
      { pods: [running('a', 'node-0')], claims: [claim('a', { domain: 'uid-old', on: 'node-0' })] },
      'DomainNotFound',
      'uid-old',
    ],
    [
      'a pod claims two channels',
      {
        pods: [
          unplaced({
            spec: {
              resourceClaims: ['channel', 'more'].map((name) => ({ name, resourceClaimTemplateName: 'channel' })),
            },
          }),
        ],
      },
      'SeveralChannels',
      'channel, more',
    ],
    [
      'its scheduler does not run',
      { pods: [pod('a', { spec: { schedulerName: 'volcano' } })] },
      'NotScheduled',
      'volcano',
    ],
    [
      'the device class is missing',
      { pods: [unplaced()], deviceClasses: [] },
      'DeviceClassMissing',
      CHANNEL_DEVICE_CLASS,
    ],
    ['no plugin runs', { pods: [unplaced()], publishing: [] }, 'NoDevices', 'on no node'],
    [
      'a node publishes nothing',
      { size: 1, pods: [unplaced(), running('b', 'node-0')], publishing: ['node-0'] },
      'NoDevices',
      "node-1: NVIDIA's kubelet plugin publishes no devices",
    ],
    [
      'there are more pods than nodes',
      { size: 2, pods: [unplaced(), running('b', 'node-0'), running('c', 'node-1')] },
      'NoFreeChannel',
      'node-0, node-1: the channel is held by this domain: pod team/b, pod team/c',
    ],
    [
      'another domain has the nodes',
      { pods: [unplaced()], ...rival },
      'NoFreeChannel',
      'held by domain rival/secret: pod rival/secret-0',
    ],
    [
      'it has their GPUs too',
      { pods: [unplaced({ says: NO_GPUS })], ...rival },
      'NoFreeChannel',
      'domain rival/secret',
    ],
    [
      'the only free node is cordoned',
      { pods: [unplaced()], ...rival, nodes: [node('node-0'), node('node-2', { spec: { unschedulable: true } })] },
      'NodeCordoned',
      'node-2: the node is cordoned',
    ],
    [
      'a pod without a domain has the GPUs',
      {
        pods: [unplaced({ says: NO_GPUS })],
        foreignPods: [
          running('hog', 'node-1', { spec: { containers: [{ resources: { limits: { 'nvidia.com/gpu': 4 } } }] } }),
        ],
      },
      'Unschedulable',
      'node-1: GPUs are held by 1 pod: team/hog',
    ],
    [
      'claims hold the GPUs',
      {
        pods: [unplaced({ spec: withGpuClaim })],
        claims: [claim('a'), gpuClaim('gpu'), gpuClaim('hog', { on: 'node-1' })],
      },
      'Unschedulable',
      'node-1: GPUs are claimed by pod team/hog',
    ],
    [
      'a shared claim ties it to a node',
      { pods: [unplaced({ says: NO_GPUS, spec: byName('shared') })], claims: [claim('shared', { on: 'node-1' })] },
      'Unschedulable',
      'node-1: its claim shared is allocated there',
    ],
    ['it bypassed the scheduler', { ...held, claims: [claim('a')] }, 'ClaimNotAllocated', 'never reserved'],
    [
      'its node is down',
      { ...held, nodes: [node('node-0', { down: 'Kubelet stopped posting' })] },
      'NodeNotReady',
      'Kubelet stopped posting',
    ],
    [
      'the driver is not registered',
      { ...held, events: [NOT_REGISTERED], publishing: [] },
      'PrepareFailed',
      "a on node-0: the kubelet's last attempt failed: DRA driver compute-domain.nvidia.com is not registered",
    ],
    [
      'it may be registered again',
      { ...held, events: [NOT_REGISTERED] },
      'PrepareFailed',
      'the kubelet plugin may be back',
    ],
    [
      'a dead claim has channel 0',
      { ...held, events: [prepareFailed('channel 0 already allocated by claim gone')] },
      'PrepareFailed',
      'device no longer exists',
    ],
    [
      'a live claim has channel 0',
      { ...held, ...rival, events: [prepareFailed('channel 0 already allocated by claim claim-secret-0')] },
      'PrepareFailed',
      'is that of pod rival/secret-0',
    ],
    [
      'the same, in the words of the check that runs first',
      {
        ...held,
        ...rival,
        events: [
          prepareFailed(
            `${FROM_PLUGIN}requested device channel-0 is already allocated to different claim claim-secret-0`,
          ),
        ],
      },
      'PrepareFailed',
      'failed: requested device channel-0 is already allocated to different claim claim-secret-0\n  - node-0: the claim that had the device is that of pod rival/secret-0',
    ],
    [
      'the kubelet plugin only says that the node is not ready',
      {
        ...held,
        daemons: { entries: [exited()] },
        events: [
          prepareFailed(`${FROM_PLUGIN}error asserting ComputeDomain Ready: current node not ready in ComputeDomain`),
        ],
      },
      'WaitingForDaemon',
      '(IMEXExited)',
    ],
    [
      'an older one says so without quoting its claim',
      {
        ...held,
        events: [
          prepareFailed(
            'error preparing devices for claim e311e8ef: prepare devices failed: error applying config: error asserting ComputeDomain Ready: ComputeDomain not Ready',
          ),
        ],
      },
      'PrepareTimedOut',
      'attempt failed: error asserting ComputeDomain Ready',
    ],
    [
      'another domain has left its label',
      {
        pods: held.pods,
        domains: rival.domains,
        nodes: [node('node-0', { domain: 'uid-secret' })],
        events: [TIMED_OUT],
      },
      'NodeInOtherDomain',
      `domain rival/secret, which has no claim there`,
    ],
    [
      'a deleted domain has',
      { pods: held.pods, nodes: [node('node-0', { domain: 'uid-dead' })] },
      'NodeInOtherDomain',
      `kubectl label node/node-0 ${DOMAIN_LABEL}-`,
    ],
    [
      'IMEX fails on its node',
      { ...held, daemons: { entries: [exited()] }, events: [TIMED_OUT] },
      'WaitingForDaemon',
      '(IMEXExited)',
    ],
    ['its node has not joined', { pods: held.pods, tenant: true }, 'WaitingForDaemon', 'has not joined'],
    [
      'its node turned Ready too late',
      { ...held, events: [NOT_REGISTERED, TIMED_OUT] },
      'PrepareTimedOut',
      'its node is ready now',
    ],
    [
      'a volume is missing',
      { pods: held.pods, events: [event('a', 'FailedMount', 'secret "x" not found')] },
      'PodSetupFailed',
      'secret "x" not found',
    ],
    [
      'the network fails after the claim was prepared',
      { ...held, events: [NOT_REGISTERED, event('a', 'FailedCreatePodSandBox', 'no IP')] },
      'PodSetupFailed',
      'no IP',
    ],
    [
      'the event is of an earlier pod of its name',
      { ...held, events: [{ ...NOT_REGISTERED, object: { uid: 'earlier' } }] },
      'PodStarting',
      'neither progress nor an error',
    ],
    [
      'its image cannot be pulled',
      { ...waiting('ImagePullBackOff', 'no such tag'), events: [NOT_REGISTERED] },
      'ImagePullFailed',
      'container main: no such tag',
    ],
    [
      'its container cannot be made',
      waiting('CreateContainerConfigError', 'no configmap'),
      'ContainerFailing',
      'no configmap',
    ],
    [
      'its container crashes',
      {
        size: 1,
        pods: [
          pod('a', {
            on: 'node-0',
            status: {
              containerStatuses: [
                {
                  name: 'main',
                  state: { waiting: { reason: 'CrashLoopBackOff' } },
                  lastState: { terminated: { exitCode: 137, reason: 'OOMKilled' } },
                },
              ],
            },
          }),
        ],
      },
      'ContainerFailing',
      'exit code 137 (OOMKilled)',
    ],
  ])('%s', (_, situation, reason, words) => {
    const { healthy, causes, text } = why(situation);
    expect(causes.filter(({ holdsPods }) => holdsPods).map((cause) => cause.reason)).toEqual([reason]);
    expect(healthy).toBe(false);
    expect(text).toContain(words);
    expect(text).not.toMatch(/ is Ready|Start the workload|undefined|preemption/);
  });
});

describe('what is no fault', () => {
  const gated = (more) => pod('a', { spec: { schedulingGates: [{ name: 'kueue' }] }, ...more });
  const complete = { conditions: [{ type: 'Complete', status: 'True' }] };
  test.each([
    ['a running pod with an old error', { size: 1, pods: [running('a', 'node-0')], events: [NOT_REGISTERED] }, []],
    ['a pod that has gone on to pull its image', { ...held, events: [NOT_REGISTERED, event('a', 'Pulling')] }, []],
    ['a terminating pod', { pods: [unplaced({ metadata: { deletionTimestamp: 'now' } })] }, []],
    ['a scheduling gate', { pods: [gated()] }, ['SchedulingGated']],
    ['a suspended Job', { owners: [owner('Job', 'j', { spec: { suspend: true } })], events: [REFUSED] }, ['Suspended']],
    [
      'a Job that was refused and has since ended',
      { owners: [owner('Job', 'j', { status: complete })], events: [REFUSED] },
      [],
    ],
    [
      'one that has since got its pod',
      {
        size: 1,
        owners: [owner('Job', 'j')],
        pods: [running('a', 'node-0', { metadata: ownedBy('Job', 'j') })],
        events: [REFUSED],
      },
      [],
    ],
    [
      'a pod that failed earlier',
      { pods: [pod('a', { on: 'node-0', status: { phase: 'Failed', reason: 'Evicted' } })] },
      ['PodFailed'],
    ],
    ["another job's missing template", { pods: [pod('a', { template: 'gpus', made: false })] }, []],
    [
      "the next run's missing template",
      {
        pods: [pod('a', { template: 'channel2', made: false })],
        domains: [{ ...domain('x'), spec: { channel: { resourceClaimTemplate: { name: 'channel2' } } } }],
      },
      [],
    ],
    [
      "another domain's stuck pod",
      {
        pods: [unplaced({ template: 'x-channel' })],
        claims: [claim('a', { domain: 'uid-x' })],
        domains: [domain('x')],
      },
      [],
    ],
  ])('%s', (_, situation, reasons) => {
    const { healthy, causes } = why(situation);
    expect([healthy, causes.map(({ reason }) => reason)]).toEqual([true, reasons]);
  });

  test('a typo behind a gate is mentioned', () => {
    expect(why({ pods: [gated({ template: 'chanel', made: false })] })).toMatchObject({
      healthy: true,
      text: expect.stringContaining('did you mean channel'),
    });
  });
});

test('a refusal is not quoted once a pod has been created after it', () => {
  const later = { ...ownedBy('Job', 'j'), creationTimestamp: '2026-01-01T00:05:00Z' };
  const owners = [owner('Job', 'j', { spec: { parallelism: 2 } })];
  const { text } = why({ size: 1, owners, pods: [running('a', 'node-0', { metadata: later })], events: [REFUSED] });
  expect(text).toContain('Job j has 1 of 2 pods\n');
});

test('a pod is found through a hand-made claim, and through a template of another name', () => {
  const pods = [pod('a', { spec: byName('mine'), says: NO_CLAIMS }), pod('b', { template: 'adopted', made: false })];
  expect(why({ pods, claims: [claim('mine')], templateName: 'adopted' }).pods.map(({ name }) => name)).toEqual([
    'a',
    'b',
  ]);
});

test('a node that the pod cannot use, or that has no GPUs, is not blamed', () => {
  const nodes = [
    node('node-0'),
    node('tainted', { spec: { taints: [{ key: 'x', effect: 'NoSchedule' }] } }),
    node('cpu', { labels: {} }),
  ];
  const { text } = why({ pods: [unplaced()], ...rival, nodes, publishing: ['node-0'] });
  expect(text).toContain('node-0: the channel is held');
  expect(text).not.toMatch(/tainted|cpu/);
});

test('a label that is in use is never suggested for removal', () => {
  const { text } = why({ pods: held.pods, ...rival, nodes: [node('node-0', { domain: 'uid-secret' })] });
  expect(text).toContain('which uses it for pod rival/secret-0');
  expect(text).not.toContain('kubectl label');
});

test('a tenant learns what their own pods hold, and is told what they cannot see', () => {
  const { text } = why({ size: 1, pods: [unplaced(), running('b', 'node-0')], tenant: true });
  expect(text).toContain('node-0: the channel is held by this domain: pod team/b');
  expect(text).not.toContain('publishes no');
  expect(text).toContain('an administrator can see');
});

test('with the hosts running IMEX, a pod waits for no daemon and no label', () => {
  const daemons = { residentDaemonSet: 'missing', status: { conditions: [condition('HostManaged')] } };
  const { causes } = why({ pods: held.pods, daemons, nodes: [node('node-0', { domain: 'uid-dead' })] });
  expect(causes.map(({ reason }) => reason)).toEqual(['PodStarting']);
});

test('the released fields still speak of the domain alone', () => {
  expect(why({ pods: [unplaced()], ...rival })).toMatchObject({
    status: 'Ready',
    reason: 'NoNodesRequired',
    causes: [{ blocking: false }],
    text: expect.stringMatching(/^team\/train is Stuck \(NoFreeChannel\)\nPods: 1 stuck\n/),
  });
});

describe("a daemon's pod", () => {
  const withDaemon = (status, more) => {
    const metadata = meta('daemon', { labels: { [DOMAIN_LABEL]: 'uid-train' } });
    const pods = [parseDaemonPod({ metadata, spec: { nodeName: 'node-0' }, status })];
    return { pods, labelledNodes: ['node-0'], claims: [claim('a', { on: 'node-0' })], ...more };
  };

  test('is explained by its events', () => {
    const daemonEvents = new Map([['uid-daemon', [event('daemon', 'FailedCreatePodSandBox', 'no IP')]]]);
    expect(why({ pods: held.pods, daemons: withDaemon({}), cluster: { daemonEvents } }).text).toMatch(
      /node-0: .*daemon pod failed: no IP/,
    );
  });

  const unplaceable = (foreignPods) => {
    const daemons = withDaemon({ conditions: [{ type: 'PodScheduled', status: 'False', reason: 'Unschedulable' }] });
    const foreignClaims = [claim('old', { domain: '', namespace: 'driver', on: 'node-0', device: 'daemon-0' })];
    return why({ pods: held.pods, daemons, foreignClaims, foreignPods }).text;
  };

  test('names the pod that holds the daemon device, and never offers to release its claim', () => {
    const text = unplaceable([running('old', 'node-0', { metadata: { deletionTimestamp: 'now' } })]);
    expect(text).toContain('daemon device is held by pod driver/old (terminating)');
    expect(text).not.toContain('patch');
  });

  test.each([[[]], [[pod('old', { on: 'node-0', status: { phase: 'Failed' } })]]])(
    'names the claim that a dead pod has left (%#)',
    (pods) => {
      expect(unplaceable(pods)).toMatch(
        /\n\nX ClaimLeftOver.*held by claim driver\/old, whose pod old is dead.*patch -n driver resourceclaim\/old/s,
      );
    },
  );
});

test('5,000 unschedulable pods fit a screen', () => {
  const nodes = Array.from({ length: 2000 }, (_, n) => node(`node-${n}`));
  const pods = Array.from({ length: 5000 }, (_, n) => pod(`p-${n}`, { says: NO_CLAIMS }));
  const { text } = why({ pods, nodes, ...rival, publishing: ['node-0'] });
  expect(text).toContain('NoFreeChannel for 5000 pods');
  expect(text.split('\n').length).toBeLessThan(15);
});
