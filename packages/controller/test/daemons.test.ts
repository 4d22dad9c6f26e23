import { DOMAIN_LABEL, HINT_LABEL, RACK_LABEL } from '@compute-domains/api/names';
import { describe, expect, test } from 'vitest';
import { pod, resident } from '../../api/test/fixtures.ts';
import { staysAdopted } from '../src/daemons/adoption.ts';
import { placementTerms } from '../src/daemons/placement.ts';
import { lockedOutPods, planRollout } from '../src/daemons/rollout.ts';
import { planDaemonWakes } from '../src/daemons/stranded.ts';
import { adopted, affinity, DELETED, daemonSet, settings, view } from './fixtures.ts';
import { claim, node } from './passes.ts';

describe('a daemon', () => {
  const holds = ({ key, operator, values }, labels) =>
    ({
      In: values?.includes(labels[key]),
      NotIn: !values?.includes(labels[key]),
      Exists: key in labels,
      DoesNotExist: !(key in labels),
    })[operator];
  const isPlaced = (labels, env) =>
    placementTerms(settings(env), ['adopted']).some((term) =>
      term.matchExpressions.every((each) => holds(each, labels)),
    );
  const gpu = { 'nvidia.com/gpu.present': 'true' };
  const client = (value) => ({ 'nvidia.com/gpu.deploy.client': value });
  const pool = { CD_DAEMON_NODE_SELECTOR: '{"pool":"a"}' };
  const zone = affinity([{ matchExpressions: [{ key: 'zone', operator: 'In', values: [1] }] }]);

  test.each([
    ['a GPU node', gpu, {}],
    ['a node with a rack', { [RACK_LABEL]: 'r' }, {}],
    ['a node whose driver is in service', { ...gpu, ...client('true') }, {}],
    ['a selected node, whatever its GPU labels', { pool: 'a' }, pool],
    ['a node that both the selector and the affinity choose', { pool: 'a', zone: '1' }, { ...pool, ...zone }],
    ['any node with a hint', { [HINT_LABEL]: 'a' }, pool],
    ['any node with a job', { [DOMAIN_LABEL]: 'a', ...client('paused') }, pool],
  ])('runs on %s', (_, labels, env) => expect(isPlaced(labels, env)).toBe(true));

  test.each([
    ['a node without GPUs', {}, {}],
    ['a GPU node that is not selected', gpu, pool],
    ['a node that only the selector chooses', { pool: 'a' }, { ...pool, ...zone }],
    ['a node that only the affinity chooses', { zone: '1' }, { ...pool, ...zone }],
    ['a warm node whose driver is being replaced', { ...gpu, [HINT_LABEL]: 'a', ...client('paused') }, {}],
    ['a node of an adopted domain', { ...gpu, [HINT_LABEL]: 'a', [DOMAIN_LABEL]: 'adopted' }, {}],
  ])('does not run on %s', (_, labels, env) => expect(isPlaced(labels, env)).toBe(false));
});

describe('a rollout of two at a time', () => {
  const old = (n, changes) => resident(n, { domainUID: undefined, templateHash: 'old', ...changes });
  const updated = (n, changes) => old(n, { templateHash: 'new', ...changes });
  const rest = [old(1), old(2), old(3)];
  const [starting, serving] = [{ ready: false, container: 'unready' }, { domainUID: 'a' }];
  const blocked = { ready: false, container: 'down', blocked: { reason: 'DaemonImagePullFailed' } };
  const now = new Date('2026-01-01T01:00:00Z');
  const stuck = (n) => updated(n, { ...blocked, createdAt: '2026-01-01T00:50:00Z' });

  test.each([
    ['takes two idle nodes', [old(0), ...rest], [0, 1]],
    ['leaves a node that serves a domain', [old(0, serving), ...rest], [1, 2]],
    ['leaves a node whose IMEX is starting', [old(0, { ...serving, ...starting }), ...rest], [1, 2]],
    [
      'leaves a daemon that is being restarted',
      [old(0, { ...serving, ...blocked, hasJustExited: true }), ...rest],
      [1, 2],
    ],
    ['leaves a node that a job is about to have', [old(9), ...rest], [1, 2]],
    ['counts a pod that is terminating', [old(0, { terminating: true }), ...rest], [1]],
    ['counts a pod that is missing', rest, [1]],
    ['stops while its new pods are not ready', [updated(0, blocked), updated(4, starting), old(1), old(2)], []],
    ['is not held by a silent node', [updated(0, { ready: false }), ...rest], [1, 2]],
    ["is not held by a job's trouble", [updated(0, { ...serving, ...starting }), ...rest], [1, 2]],
    [
      'replaces pods that cannot start at once, when the template has run',
      [old(0, blocked), old(4, { ...serving, ...blocked }), old(1), updated(2)],
      [0, 4, 1],
    ],
    ['tries the template on sound nodes first', [old(0, blocked), ...rest], [1, 2]],
    ['mends a fleet in which nothing runs', [0, 1, 2, 3].map((n) => old(n, blocked)), [0, 1, 2, 3]],
    ['passes nodes that can run no daemon', [stuck(0), stuck(4), updated(2), old(1)], [1]],
    ['stays stopped when no new pod has ever run', [stuck(0), stuck(4), old(2), old(1)], []],
    ['is not held by a pod that ends on a dead node', [old(0, { terminating: true, ready: false }), ...rest], [1, 2]],
    ['ends', [0, 1, 2, 3].map((n) => updated(n)), []],
  ])('%s', (_, pods, nodes) => {
    const isIdle = (name) => name !== 'node-9';
    const { replace } = planRollout({ pods, templateHash: 'new', desiredPods: 4, maxUnavailable: 2, isIdle, now });
    expect(replace.map(({ nodeName }) => nodeName)).toEqual(nodes.map((n) => `node-${n}`));
  });
});

test.each([
  ['is woken when a job waits for it', {}, 1, Infinity],
  ['is left alone on an idle node', { nodeName: 'idle' }, 0, Infinity],
  ['is woken once for a domain', { wokenFor: 'a' }, 0, Infinity],
  ['is woken again for the next', { wokenFor: 'earlier' }, 1, Infinity],
  ['gets time for its first attempt', { createdAt: '2026-01-01T00:00:58Z' }, 0, 3000],
  ['is not woken once it has one', { awaitsSandbox: undefined }, 0, Infinity],
])('a daemon pod without a sandbox %s', (_, changes, wakes, recheckInMs) => {
  const pods = [resident(0, { awaitsSandbox: true, createdAt: '2026-01-01T00:00:00Z', ...changes })];
  const plan = planDaemonWakes(pods, (name) => (name === 'idle' ? undefined : 'a'), new Date('2026-01-01T00:01:00Z'));
  expect([plan.steps.length, plan.recheckInMs]).toEqual([wakes, recheckInMs]);
});

test('a daemon that is older than its service account goes once its job has, and no other', () => {
  const [before, install] = [{ createdAt: '2026-01-01T00:00:00Z' }, '2026-01-02T00:00:00Z'];
  const pods = [
    resident(0, before),
    resident(1, before),
    resident(2, { createdAt: install }),
    resident(3, { ...before, terminating: true }),
  ];
  expect(lockedOutPods(pods, install, ({ nodeName }) => nodeName === 'node-1')).toEqual([pods[0]]);
});

test.each([
  ['counts pods', { daemonSets: [{ ...daemonSet(), hasPods: true }] }, true],
  ['has a pod', { pods: [pod(1)] }, true],
  ['has a labelled node', { nodes: [node(1)] }, true],
  ['has a claimed node', { claims: [claim(1)] }, true],
  ['has only a pod that is not placed', { claims: [claim(undefined)] }, false],
  ['is empty', {}, false],
  ['is being deleted', { daemonSets: [daemonSet(DELETED)], nodes: [node(1)] }, false],
  ['has been given up before', { isAdopted: false, nodes: [node(1)] }, false],
  ['shares the domain with a resident, after a rollback', { pods: [pod(1), resident(2)] }, false],
])("the residents give way, or not, to a domain's DaemonSet that %s", (_, changes, expected) => {
  expect(staysAdopted(view(adopted(changes)))).toBe(expected);
});
