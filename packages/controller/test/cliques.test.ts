import { podsByNode } from '@compute-domains/api/roster';
import { describe, expect, test } from 'vitest';
import { clique, entry, pod, resident } from '../../api/test/fixtures.ts';
import {
  afterWithdrawals,
  planClique,
  READINESS_GRACE_MS,
  STRAY_GRACE_MS,
  SUCCESSION_GRACE_MS,
} from '../src/cliques/plan.ts';
import { repairClique } from '../src/cliques/writes.ts';

const ONE = clique([entry(1)]);
function plan(
  pods,
  { records = new Map(), now = 0, isRead = false, earlier = pods, stored = ONE, belongs = true } = {},
) {
  return planClique({
    clique: stored,
    pods: podsByNode(pods),
    earlierPods: podsByNode(earlier),
    records,
    wasRead: () => isRead,
    belongs: () => belongs,
    wereNodesRead: isRead,
    now,
  });
}
const fate = ({ prune, withdraw, suspects }) =>
  [...prune.map(() => 'pruned'), ...withdraw.map(() => 'withdrawn'), ...suspects.map(() => 'read')].join() || 'kept';
const unready = { ready: false, container: 'unready' };
const successor = pod(1, { ...unready, ip: '10.9.9.9' }, 'next');

describe('a Ready entry', () => {
  test.each([
    ['is not in the cache', [], 'read', 'pruned'],
    ['has finished', [pod(1, { finished: true })], 'read', 'pruned'],
    ['has a successor in another clique', [pod(1, { cliqueID: 'cluster.2' }, 'next')], 'read', 'pruned'],
    ['has a successor in its clique', [successor], 'read', 'withdrawn'],
    ['has a container that is down', [pod(1, { ready: false, container: 'down' })], 'withdrawn', 'withdrawn'],
    ['is terminating', [pod(1, { terminating: true })], 'withdrawn', 'withdrawn'],
    ['has yet to report its address', [pod(1, { ip: undefined, ready: false, container: 'unknown' })], 'kept', 'kept'],
    ['is on a node that has gone silent', [pod(1, { ready: false })], 'kept', 'kept'],
  ])('whose pod %s', (_, pods, fromCache, afterRead) => {
    expect([fate(plan(pods)), fate(plan(pods, { isRead: true }))]).toEqual([fromCache, afterRead]);
  });

  test('whose pod was seen to go is withdrawn without waiting for a read, even if the first write fails', () => {
    const first = plan([], { earlier: [pod(1)] });
    expect([fate(first), fate(plan([], { records: first.records }))]).toEqual(['withdrawn', 'withdrawn']);
  });

  test('is given time for its kubelet to catch up, is read shortly before that is up, and waits for no answer', () => {
    const { records } = plan([pod(1, unready)]);
    const times = [READINESS_GRACE_MS - 1001, READINESS_GRACE_MS - 1, READINESS_GRACE_MS];
    const plans = times.map((now) => plan([pod(1, unready)], { records, now }));
    expect(plans.map(fate)).toEqual(['kept', 'read', 'withdrawn']);
    expect(plans.map(({ recheckAt }) => recheckAt)).toEqual([READINESS_GRACE_MS - 1000, READINESS_GRACE_MS, Infinity]);
  });

  test('that keeps coming back is withdrawn twice, and then not until the kubelet has news', () => {
    const down = [pod(1, { ready: false, container: 'down' })];
    const once = afterWithdrawals(new Map(), plan(down));
    const twice = afterWithdrawals(once, plan(down, { records: once }));
    expect([once, twice].map((records) => fate(plan(down, { records, now: 60_000 })))).toEqual(['withdrawn', 'kept']);
    expect(fate(plan([{ ...down[0], lastChange: '1/' }], { records: twice }))).toBe('withdrawn');
  });
});

test.each([
  ['a successor', ['pod-of-node-1']],
  ['a daemon that has yielded it, and so owns the clique too,', ['next']],
])('an entry that %s does not take over is pruned after a while', (_, owners) => {
  const waiting = { stored: clique([entry(1, { status: 'NotReady' })], owners), isRead: true };
  const first = plan([successor], waiting);
  const later = plan([successor], { ...waiting, records: first.records, now: SUCCESSION_GRACE_MS });
  expect([fate(first), first.recheckAt, fate(later)]).toEqual(['kept', SUCCESSION_GRACE_MS, 'pruned']);
});

describe("a resident daemon's entry on a node that does not belong to the domain", () => {
  const stray = (options) => plan([resident(1)], { belongs: false, ...options });
  const late = { records: stray().records, now: STRAY_GRACE_MS };

  test('is pruned once the daemon has had time to leave, and the Nodes have been read', () => {
    const plans = [
      stray({ ...late, now: STRAY_GRACE_MS - 1, isRead: true }),
      stray(late),
      stray({ ...late, isRead: true }),
    ];
    expect([stray().recheckAt, ...plans.map(fate)]).toEqual([STRAY_GRACE_MS, 'kept', 'read', 'pruned']);
  });

  test('is forgiven when the node comes back', () => {
    const back = stray({ ...late, belongs: true, isRead: true });
    expect([fate(back), back.records.size]).toEqual(['kept', 0]);
  });

  test('loses its Ready at once if the daemon is down', () => {
    expect(fate(plan([resident(1, { ready: false, container: 'down' })], { belongs: false }))).toBe('withdrawn');
  });

  test("is not confused with an adopted daemon's, whose pod follows the label", () => {
    expect(fate(plan([pod(1)], { ...late, belongs: false, isRead: true }))).toBe('kept');
  });
});

test('a repair carries the version that it judged, and keeps the other entries whole', () => {
  const stored = clique([entry(1), entry(2, { novel: true })]);
  const { body } = repairClique(plan([pod(2)], { stored, isRead: true })).write;
  expect([body.metadata.resourceVersion, body.daemons]).toEqual(['7', [entry(2, { novel: true })]]);
});
