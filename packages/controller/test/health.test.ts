import { HEALTH_ANNOTATION, healthReportOf } from '@compute-domains/api/health-report';
import { membersDigest, rackCheckOf, whyNotLinked } from '@compute-domains/api/link-check';
import { RACK_LABEL } from '@compute-domains/api/names';
import { QUARANTINE_LABEL, QUARANTINE_TAINT, UNHEALTHY_LABEL } from '@compute-domains/api/node-health';
import { POD_REPLACED, restartKey } from '@compute-domains/api/restarts';
import { describe, expect, test } from 'vitest';
import { comparableVersions, concernsRack, judgeNode } from '../src/health/condition.ts';
import { summarizeLinks } from '../src/health/link-summary.ts';
import { preferHealthy } from '../src/health/preference.ts';
import { fleetOf, planQuarantine } from '../src/health/quarantine.ts';
import { planHint } from '../src/nodes/hint-plan.ts';

const HEALTHY = { status: 'True', reason: 'Healthy', message: 'sound' };
const LOST = { status: 'False', reason: 'GPULost', message: 'lost' };
const IN_USE = { status: 'False', reason: 'IMEXSelfTestFailed', message: 'NV_ERR_IN_USE' };
const RESTART = { time: '2030-01-01T00:00:00Z', domain: 'team/train', cause: 'nvidia-imex was killed by SIGSEGV' };
const node = (changes = {}) => ({ name: 'a', labels: { [RACK_LABEL]: 'rack' }, taints: [], restarts: [], ...changes });
const pod = (report = {}) => ({
  health: { cliqueID: 'rack', driverVersion: '580.2', fabric: HEALTHY, imex: HEALTHY, ...report },
});
const judge = (changes = {}) =>
  judgeNode({ node: node(), pod: pod(), rackVersions: ['580.2'], hasSelfTests: true, ...changes });
const remembering = ({ memory }, changes) =>
  node({ annotations: { [HEALTH_ANNOTATION]: JSON.stringify(memory) }, ...changes });

describe('the condition', () => {
  test.each([
    ['a sound node', {}, 'True', 'Healthy'],
    ['a busy node that has had no self-test', { pod: pod({ imex: undefined }) }, 'True', 'Healthy'],
    ['a fault of the GPU beside one of IMEX', { pod: pod({ fabric: LOST, imex: IN_USE }) }, 'False', 'GPULost'],
    [
      'a fault of IMEX, without nvidia-smi',
      { pod: pod({ fabric: { status: 'Unknown' }, imex: IN_USE }) },
      'False',
      'IMEXSelfTestFailed',
    ],
    [
      'a self-test that could not run',
      { pod: pod({ imex: { status: 'Unknown', reason: 'IMEXNotChecked' } }) },
      'Unknown',
      'IMEXNotChecked',
    ],
    ["a rack's node without a clique", { pod: pod({ cliqueID: '' }) }, 'False', 'NoClique'],
    ['the odd driver', { rackVersions: ['580.1', '580.1', '580.2'] }, 'False', 'DriverMismatch'],
    ['the usual driver', { rackVersions: ['580.1', '580.2', '580.2'] }, 'True', 'Healthy'],
    ['a rack that is split evenly', { rackVersions: ['580.1', '580.2'] }, 'True', 'Healthy'],
    ['a node without a daemon', { pod: undefined }, 'Unknown', 'NotChecked'],
    [
      'the old report of a silent node',
      { node: node({ notReady: 'silent' }), pod: pod({ fabric: LOST }) },
      'Unknown',
      'NotChecked',
    ],
    ['the old report of a dead daemon', { pod: { ...pod(), container: 'down' } }, 'Unknown', 'NotChecked'],
    [
      'a past failure that no self-test could clear',
      { node: node({ restarts: [RESTART] }), hasSelfTests: false },
      'True',
      'Healthy',
    ],
    [
      'a failure from before the upgrade',
      { node: node({ restarts: [RESTART] }), installedAt: '2030-01-02T00:00:00Z' },
      'True',
      'Healthy',
    ],
    [
      'a daemon that was replaced under a job',
      { node: node({ restarts: [{ ...RESTART, cause: POD_REPLACED }] }) },
      'True',
      'Healthy',
    ],
    [
      'a failure before that',
      { node: node({ restarts: [RESTART, { ...RESTART, cause: POD_REPLACED }] }) },
      'False',
      'IMEXFailedUnderJob',
    ],
  ])('of %s', (_, changes, status, reason) => {
    expect(judge(changes).verdict).toMatchObject({ status, reason });
  });

  test('is absent from a node with neither a daemon nor a rack', () => {
    expect(judge({ node: node({ labels: {} }), pod: undefined }).verdict).toBeUndefined();
  });

  test('keeps a failure under a job until a later self-test has passed, whatever becomes of the pod', () => {
    const restarts = [RESTART];
    for (const each of [pod(), undefined]) {
      const { verdict } = judge({ node: node({ restarts }), pod: each });
      expect(verdict).toMatchObject({ reason: 'IMEXFailedUnderJob', message: expect.stringContaining('SIGSEGV') });
    }
    const passed = judge({ node: node({ restarts }), pod: pod({ passedAfter: restartKey(RESTART) }) });
    const successor = pod({ imex: undefined });
    expect(passed.verdict).toEqual(HEALTHY);
    expect(judge({ node: remembering(passed, { restarts }), pod: successor }).verdict).toEqual(HEALTHY);
    const again = remembering(passed, { restarts: [RESTART, { ...RESTART, time: '2029-01-01T00:00:00Z' }] });
    expect(judge({ node: again, pod: successor }).verdict.reason).toBe('IMEXFailedUnderJob');
  });

  test('keeps a fault of IMEX through a new pod, until that has passed a self-test', () => {
    const marked = remembering(judge({ pod: pod({ imex: IN_USE }) }));
    for (const each of [undefined, pod({ imex: undefined })])
      expect(judge({ node: marked, pod: each }).verdict.message).toContain('NV_ERR_IN_USE');
    expect(judge({ node: marked })).toMatchObject({ verdict: HEALTHY, memory: { imexFault: undefined } });
  });

  test('forgets the faults of IMEX on a node that has left its rack, where no self-test runs', () => {
    const fabric = { status: 'True', reason: 'NoFabric', message: 'none' };
    const left = { labels: {}, restarts: [RESTART] };
    const marked = remembering(judge({ pod: pod({ imex: IN_USE }) }), left);
    const judgement = judge({ node: marked, pod: pod({ cliqueID: '', fabric, imex: undefined }) });
    expect(judgement.verdict).toEqual(fabric);
    expect(judge({ node: remembering(judgement, left), pod: {} }).verdict.status).toBe('Unknown');
  });

  test('does not hold the old driver of cordoned or silent peers against the first node back from an upgrade', () => {
    const reasonBeside = (changes, own = {}) => {
      const peer = { node: node(changes), pod: pod({ driverVersion: '580.1' }) };
      const self = { node: node(own), pod: pod() };
      return judge({ ...self, rackVersions: comparableVersions(self.node, [self, peer, peer]) }).verdict.reason;
    };
    const [cordoned, silent] = [{ cordoned: true }, { notReady: 'silent' }];
    expect([reasonBeside(cordoned), reasonBeside(silent)]).toEqual(['Healthy', 'Healthy']);
    expect([reasonBeside({}), reasonBeside(cordoned, cordoned)]).toEqual(['DriverMismatch', 'DriverMismatch']);
    const changes = [cordoned, silent, { health: LOST }];
    expect(changes.map((change) => concernsRack(node(), node(change)))).toEqual([true, true, false]);
  });

  test('takes no report whose reason could not be a label, and no control characters', () => {
    const read = (fabric) => healthReportOf({ [HEALTH_ANNOTATION]: JSON.stringify({ cliqueID: '', fabric }) });
    expect(read({ ...LOST, reason: 'a b' })).toBeUndefined();
    expect(read({ ...LOST, message: '\u001b[2Ja\nb' }).fabric.message).toBe('a b');
  });
});

describe('quarantine', () => {
  const SETTINGS = { quarantine: true, quarantineAfterMs: 60, quarantineLiftAfterMs: 300, quarantineMaxPercent: 10 };
  const taints = [{ key: QUARANTINE_TAINT, effect: 'NoSchedule' }];
  const exempt = { [RACK_LABEL]: 'rack', [QUARANTINE_LABEL]: 'false' };
  const plan = (changes, standingMs, { fleet = { size: 20, out: 1 }, ...settings } = {}) =>
    planQuarantine({ node: node(changes), standingMs, settings: { ...SETTINGS, ...settings }, fleet: () => fleet });

  test('comes and goes only after its delays', () => {
    expect([plan({ health: LOST }, 20), plan({ health: LOST }, 60)]).toEqual([
      { state: 'free', changesInMs: 40 },
      { state: 'tainted' },
    ]);
    for (const health of [HEALTHY, { status: 'Unknown' }])
      expect([plan({ health, taints }, 100), plan({ health, taints }, 300)]).toEqual([
        { state: 'tainted', changesInMs: 200 },
        { state: 'free' },
      ]);
    expect(plan({ health: { status: 'Unknown' } }, 1000).state).toBe('free');
  });

  test('ends at once when it is turned off, for the fleet or for the node', () => {
    expect(plan({ health: LOST, taints }, 0, { quarantine: false }).state).toBe('free');
    expect(plan({ health: LOST, taints, labels: exempt }, 0).state).toBe('free');
  });

  test('takes no more nodes past the share, keeps those that it has, and always allows one', () => {
    const state = (size, out, changes) => plan({ health: LOST, ...changes }, 60, { fleet: { size, out } }).state;
    expect([state(20, 2), state(20, 3), state(20, 3, { taints }), state(4, 1), state(4, 2)]).toEqual([
      'tainted',
      'spared',
      'tainted',
      'tainted',
      'spared',
    ]);
  });

  test('counts the nodes with a fabric, and of those the unhealthy and the tainted', () => {
    const nodes = [{}, { health: LOST }, { health: HEALTHY, taints }, { health: LOST, labels: exempt }, { labels: {} }];
    expect(fleetOf(nodes.map(node))).toEqual({ size: 4, out: 2 });
  });
});

test("the preference for healthy nodes keeps a pod's own affinity, and is added once", () => {
  const own = { weight: 1, preference: {} };
  const affinity = {
    podAffinity: {},
    nodeAffinity: { other: 1, preferredDuringSchedulingIgnoredDuringExecution: [own] },
  };
  const added = { weight: 100, preference: { matchExpressions: [{ key: UNHEALTHY_LABEL, operator: 'DoesNotExist' }] } };
  const result = preferHealthy(affinity);
  expect(result).toEqual({
    podAffinity: {},
    nodeAffinity: { other: 1, preferredDuringSchedulingIgnoredDuringExecution: [own, added] },
  });
  expect(preferHealthy(result)).toBeUndefined();
});

describe('a rack check', () => {
  const hintable = (domainUID) => ({ domainUID, domain: domainUID, keepWarmMs: domainUID === 'check' ? 0 : 1000 });
  const plan = (view) =>
    planHint({
      view: { pods: [], rackCheckUID: 'check', ...view },
      earlyStart: true,
      hintable,
      isListedReady: () => true,
      knowsClaims: true,
    });
  const hinted = (hint) => ({
    node: { hintUID: hint.domainUID, hint },
    pods: [{ resident: true, domainUID: hint.domainUID }],
  });

  test('gets an idle node, keeps it, and gives it to a job without a wait', () => {
    const { hint } = plan({});
    expect(hint).toMatchObject({ domainUID: 'check', inUse: true, isRackCheck: true, keepWarmMs: 0 });
    expect(plan(hinted(hint))).toEqual({ kind: 'keep' });
    expect(plan({ ...hinted(hint), claim: { domainUID: 'job' } }).hint).toEqual({ ...hintable('job'), inUse: true });
    expect(plan({ ...hinted(hint), rackCheckUID: undefined }).hint).toEqual({ ...hintable('check'), inUse: false });
  });

  test('leaves a busy node and a warm one alone', () => {
    expect(plan({ node: { domainUID: 'job' } }).hint.domainUID).toBe('job');
    expect(plan(hinted({ ...hintable('job'), inUse: false }))).toEqual({ kind: 'keep' });
  });

  test("counts only in the driver's namespace", () => {
    const annotations = { 'compute-domains/rack-check': '{"nodes":["a"],"seconds":5}' };
    const checks = ['driver', 'tenant'].map((namespace) =>
      rackCheckOf({ metadata: { namespace, annotations } }, 'driver'),
    );
    expect(checks).toEqual([{ nodes: ['a'], seconds: 5 }, undefined]);
  });
});

describe("a domain's links", () => {
  const rows = [
    ['a', '1'],
    ['b', '1'],
    ['c', '2'],
    ['d', ''],
  ].map(([name, cliqueID]) => ({ name, cliqueID, status: 'Ready' }));
  const domain = { metadata: {}, status: { nodes: rows } };
  const reporting = (nodeName, peers, domainUID = 'uid') => ({ nodeName, health: { links: { domainUID, peers } } });
  const missing = (...pods) => summarizeLinks(domain, { uid: 'uid', pods }).missing;
  const a = reporting('a', { b: 'CONNECTED' });

  test('are whole when both ends of each pair in a rack say so, about this domain', () => {
    expect(missing(a, reporting('b', { a: 'CONNECTED' }))).toBe('');
    expect(missing(a, reporting('b', { a: 'RECOVERING' }))).toBe('the link from b to a is RECOVERING');
    expect(missing(a, reporting('b', {}))).toBe('the link from b to a is not reported yet');
    expect(missing(a, reporting('b', { a: 'CONNECTED' }, 'earlier'))).toBe('b has not reported its links yet');
  });

  test('are unknown again once another node has joined', () => {
    const metadata = {
      annotations: { 'compute-domains/links': JSON.stringify({ members: membersDigest(domain), missing: '' }) },
    };
    expect(whyNotLinked({ ...domain, metadata })).toBeUndefined();
    expect(whyNotLinked({ metadata, status: { nodes: [...rows, { ...rows[0], name: 'e' }] } })).toContain(
      'not reported',
    );
  });
});
