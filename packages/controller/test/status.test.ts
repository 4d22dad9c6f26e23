import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { clique, entry, frozen, pod, resident } from '../../api/test/fixtures.ts';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { holds } from '../../service/test/property.ts';
import { assessDomain } from '../src/status/assessment.ts';
import { openLedger, planEvents } from '../src/status/events.ts';
import { afterWrite, holdMs, NO_WRITES } from '../src/status/pacing.ts';
import {
  applyStatus,
  desiredStatus,
  fitRows,
  grantsReady,
  isCurrent,
  MAX_STATUS_BYTES,
  updateStatus,
} from '../src/status/plan.ts';
import { fallbacksFor, withdrawalOnly } from '../src/status/reduced.ts';
import { TakeoverGuard } from '../src/status/takeover-guard.ts';
import { TimeToReady } from '../src/status/time-to-ready.ts';
import { DELETED, daemonSet, domain, HOST_MANAGED, settings, view } from './fixtures.ts';
import { claim } from './passes.ts';

const SET_UP = frozen({ missing: [], now: 0 });
const FOREIGN = { type: 'Audited', status: 'True', reason: 'Done', message: '', lastTransitionTime: 'once' };

function assess(changes, setUp = SET_UP, env = {}) {
  const seen = view(changes);
  return frozen(assessDomain(seen, seen.domain, setUp, settings(env)));
}
const withNodes = (...ready) =>
  assess({ cliques: [clique(ready.map((_, n) => entry(n)))], pods: ready.map((is, n) => pod(n, { ready: is })) });
const statusOf = (assessment, current, now = 'first', flavor = 'extended') =>
  desiredStatus(frozen({ ...domain(), status: current }), assessment, flavor, now).status;

describe('a domain is NotReady, whatever its nodes do,', () => {
  const missing = [{ resource: { kind: 'DaemonSet' }, namespace: 'driver', name: 'set' }];
  const obstacle = { reason: 'ChildRefused', message: 'over\nquota' };
  test.each([
    ['Deleting', { domain: domain({ ...DELETED, finalizers: ['other'] }) }, SET_UP, 'held by other'],
    [
      'Deleting',
      { domain: domain({ ...DELETED, annotations: { 'compute-domains/protect': 'true' } }), claims: [claim(0)] },
      SET_UP,
      'while pod worker-0 uses it',
    ],
    ['InvalidSpec', { domain: { metadata: domain().metadata, specProblem: 'spec: missing' } }, SET_UP, 'spec: missing'],
    ['Provisioning', {}, { ...SET_UP, missing }, 'DaemonSet driver/set'],
    ['ChildRefused', {}, { ...SET_UP, missing, obstacle }, 'over quota'],
  ])('when %s', (reason, changes, setUp, message) => {
    expect(assess(changes, setUp).verdict).toEqual({ ready: false, reason, message: expect.stringContaining(message) });
  });
});

test('a domain whose hosts run IMEX is Ready without daemons', () => {
  const wanting = { ...domain(), spec: { ...domain().spec, numNodes: 4 } };
  expect(assess({ domain: wanting }, SET_UP, HOST_MANAGED).verdict).toMatchObject({
    ready: true,
    reason: 'HostManaged',
  });
});

test('an adopted domain is judged by the slots of its own DaemonSet', () => {
  const nodes = { cliques: [clique([entry(20)])], pods: [pod(20)] };
  expect(assess(nodes).verdict.ready).toBe(false);
  expect(assess({ ...nodes, daemonSets: [{ ...daemonSet(), maxNodes: 72 }] }).verdict.ready).toBe(true);
});

test('daemons from before cliques are refused by name, and keep the rows that they write', () => {
  const rows = [{ name: 'node-0', ipAddress: '10.0.0.1', cliqueID: 'c', status: 'Ready' }];
  const old = { ...daemonSet(), usesCliques: false, hasPods: true };
  const assessment = assess({ daemonSets: [old], pods: [pod(0, { cliqueID: undefined })] });
  expect(assessment.verdict).toMatchObject({
    reason: 'UnsupportedDaemons',
    message: expect.stringContaining(old.metadata.name),
  });
  expect(statusOf(assessment, { status: 'Ready', nodes: rows }).nodes).toEqual(rows);
  expect(assess({ daemonSets: [{ ...old, hasPods: false }] }).verdict.ready).toBe(true);
});

test.each([
  ['old', 1],
  ['current', 0],
])('a resident daemon from the %s template is reported, or not', (templateHash, count) => {
  const residentDaemonSet = { metadata: {}, templateHash: 'current' };
  expect(assess({ pods: [resident(0, { templateHash })] }, { ...SET_UP, residentDaemonSet }).outdated).toHaveLength(
    count,
  );
});

describe('the status', () => {
  test("under NVIDIA's CRD has only NVIDIA's fields", () => {
    expect(statusOf(withNodes(), undefined, 'now', 'stock')).toStrictEqual({ status: 'Ready', nodes: [] });
  });

  test('of an unsupported domain is patched without its rows, and is then current', () => {
    const rows = [{ name: 'node-0', ipAddress: '10.0.0.1', cliqueID: 'c', status: 'Ready' }];
    const stored = {
      metadata: domain().metadata,
      unsupported: 'spec.channels',
      status: { status: 'Ready', nodes: rows },
    };
    const { status } = desiredStatus(stored, assess({ domain: stored }), 'extended', 'now');
    const patch = JSON.parse(JSON.stringify(updateStatus(stored, status).body.status));
    expect(patch).toEqual({
      status: 'NotReady',
      observedGeneration: 1,
      conditions: [expect.objectContaining({ reason: 'UnsupportedSpec' })],
    });
    expect(isCurrent({ ...stored.status, ...patch }, status)).toBe(true);
  });

  test("moves lastTransitionTime only with the condition's status", () => {
    const first = statusOf(withNodes(true));
    expect(statusOf(withNodes(true, true), first, 'later').conditions[0].lastTransitionTime).toBe('first');
    expect(statusOf(withNodes(false), first, 'later').conditions[0].lastTransitionTime).toBe('later');
  });

  test('is current whatever conditions others add, but not with a row or a condition of ours that is wrong', () => {
    const desired = statusOf(withNodes(true));
    const plus = (condition) => ({ ...desired, conditions: [condition, ...desired.conditions] });
    expect(isCurrent(plus(FOREIGN), desired)).toBe(true);
    expect(isCurrent(plus({ ...FOREIGN, type: 'PeerLinksDegraded' }), desired)).toBe(false);
    expect(isCurrent({ ...desired, nodes: [{ ...desired.nodes[0], index: 5 }] }, desired)).toBe(false);
  });

  test('is applied by UID without the conditions of others, and updated by version with them', () => {
    const stored = frozen({ ...domain(), status: { status: 'Ready', conditions: [FOREIGN] } });
    const status = statusOf(withNodes(), stored.status);
    expect(applyStatus(stored, status).body).toMatchObject({
      metadata: { uid: 'domain-uid' },
      status: { conditions: [{ type: 'Ready' }] },
    });
    expect(updateStatus(stored, status).body).toMatchObject({
      metadata: { resourceVersion: '5' },
      status: { conditions: [{ type: 'Ready' }, FOREIGN] },
    });
  });

  test('of a domain too large to list stays under the limit, says so, and keeps exact counts', () => {
    const nodes = Array.from({ length: 12_000 }, (_, n) => n);
    const roster = nodes.map((n) => ({
      row: {
        name: `gpu-node-${n}`,
        ipAddress: '10.100.100.100',
        cliqueID: 'c'.repeat(38),
        index: 1,
        status: n ? 'Ready' : 'NotReady',
      },
    }));
    const status = statusOf({ ...withNodes(false), roster, counts: { joinedNodes: nodes.length } });
    expect(JSON.stringify(status).length).toBeLessThan(MAX_STATUS_BYTES);
    expect(status).toMatchObject({
      joinedNodes: 12_000,
      nodes: [{ name: 'gpu-node-0' }],
      conditions: [{ type: 'Ready' }, { type: 'NodeListTruncated' }],
    });
  });

  test('fits any budget in order, and keeps nodes without a fabric while there is room for them', () => {
    const row = fc.record({ cliqueID: fc.constantFrom('', 'c'), status: fc.constantFrom('Ready', 'NotReady') });
    const bytesOf = (rows) => rows.reduce((sum, each) => sum + JSON.stringify(each).length + 1, 0);
    return holds(fc.tuple(fc.array(row), fc.nat(900)), ([kinds, budget]) => {
      const rows = frozen(kinds.map((kind, index) => ({ name: `n${index}`, ipAddress: '10.0.0.1', index, ...kind })));
      const fitted = fitRows(rows, budget);
      expect(bytesOf(fitted)).toBeLessThanOrEqual(budget);
      expect(fitted).toEqual(rows.filter((each) => fitted.includes(each)));
      const fabricless = rows.filter(({ cliqueID }) => cliqueID === '');
      if (bytesOf(fabricless) <= budget) expect(fitted).toEqual(expect.arrayContaining(fabricless));
    });
  });
});

describe('the pace of status writes', () => {
  const desired = (...ready) => desiredStatus(domain(), withNodes(...ready), 'stock', 'now');
  const [some, fewer, more, all] = [
    [false, true, false],
    [false, false, false],
    [true, true, false],
    [true, true, true],
  ].map((ready) => desired(...ready));
  const recently = fc
    .tuple(fc.array(fc.nat(3000), { minLength: 1 }), fc.nat(MAX_STATUS_BYTES))
    .map(([gaps, nodeBytes]) => {
      let [history, now] = [NO_WRITES, 0];
      for (const gap of gaps) {
        now += gap;
        history = afterWrite(history, { ...some, nodeBytes }, now, now);
      }
      return { hold: (from, to, later = 0) => holdMs(from.status, { ...to, nodeBytes }, history, now + later) };
    });

  test('never holds the first write', () => expect(holdMs(some.status, more, NO_WRITES, 0)).toBe(0));

  test('never holds a domain that stops being Ready', () =>
    holds(recently, ({ hold }) => expect(hold(all, more)).toBe(0)));

  test('holds a node that stops being Ready only briefly, however large the domain', () =>
    holds(recently, ({ hold }) => expect(hold(some, fewer)).toBeLessThan(2000)));

  test('lets a write go once its hold is over', () =>
    holds(recently, ({ hold }) => expect(hold(some, more, hold(some, more) + 1)).toBe(0)));
});

describe('events', () => {
  const ready = withNodes(true);
  const broken = assess({
    cliques: [clique([entry(0, { status: 'NotReady', reason: 'IMEXExited' })])],
    pods: [pod(0)],
  });

  test('are not repeated by a new leader', () => {
    const stored = { ...domain(), status: statusOf(broken) };
    expect(planEvents(openLedger(stored, broken, 0), broken, 0).notices).toEqual([]);
    expect(planEvents(openLedger(domain(), broken, 0), broken, 0).notices).toMatchObject([
      { type: 'Warning', reason: 'NodesNotReady' },
    ]);
  });

  test('of a domain that flaps are few, and the last one is true', () => {
    let plan = { ledger: openLedger(domain(), ready, 0) };
    const said = [];
    const pass = (assessment, now) => {
      plan = planEvents(plan.ledger, assessment, now);
      said.push(...plan.notices.map(({ reason }) => reason));
    };
    for (let second = 0; second <= 50; second++) pass(second % 2 ? broken : ready, second * 1000);
    expect(said.length).toBeLessThanOrEqual(18);
    expect(said.at(-1)).toBe('NodesNotReady');
    pass(ready, 50_000 + Math.ceil(plan.requeueAfterMs) + 1);
    expect([said.at(-1), plan.requeueAfterMs]).toEqual(['AllNodesReady', undefined]);
  });
});

describe('a status that only withdraws', () => {
  const desired = (current, ready) =>
    desiredStatus({ ...domain(), status: current }, withNodes(...ready), 'extended', 'now');

  test('grants nothing, withdraws all that the whole status would, and never contradicts itself', () =>
    holds(fc.tuple(fc.array(fc.boolean(), { maxLength: 4 }), fc.array(fc.boolean(), { maxLength: 4 })), ([was, is]) => {
      const current = statusOf(withNodes(...was));
      const partial = withdrawalOnly(current, desired(current, is), 'now')?.status ?? current;
      expect(grantsReady(current, partial)).toBe(false);
      expect(partial.nodes.map(({ status }) => status === 'Ready')).toEqual(
        was.map((ready, n) => ready && is[n] === true),
      );
      expect(partial.conditions[0].status).toBe(partial.status === 'Ready' ? 'True' : 'False');
      if (is.includes(false)) expect(partial.status).toBe('NotReady');
    }));
});

test('the fallbacks of a refused status keep its verdict, and drop first the text of others and then the rows', () => {
  const odd = entry(1, { nodeName: 'not\na name' });
  const full = statusOf(
    assess({ cliques: [clique([entry(0), odd])], pods: [pod(0)], nodes: [{ metadata: { name: odd.nodeName } }] }),
  );
  const [minimal, bare] = fallbacksFor(full);
  expect(JSON.stringify(minimal)).not.toContain('a name');
  const verdict = { status: 'NotReady', conditions: [{ type: 'Ready', status: 'False', reason: 'NodesNotReady' }] };
  expect([minimal, bare]).toMatchObject([
    { ...verdict, nodes: [{ name: 'node-0' }] },
    { ...verdict, nodes: [] },
  ]);
});

describe('the takeover guard', () => {
  const stored = (...ready) => ({ ...domain(), status: statusOf(withNodes(...ready)) });

  test('trusts its own statuses, and those that its caches were filled after', () => {
    const guard = new TakeoverGuard();
    guard.inspect(stored(false), true);
    guard.wrote(stored(true).status);
    guard.inspect(stored(true), false);
    expect([guard.mayBeBehind, guard.needsVersion]).toEqual([false, false]);
  });

  test("is behind another controller's status until a read that began after it", async () => {
    const guard = new TakeoverGuard();
    guard.inspect(stored(false), false);
    await guard.catchUp(async () => guard.inspect(stored(false, false), false));
    expect(guard.mayBeBehind).toBe(true);
    await guard.catchUp(async () => {});
    expect(guard.mayBeBehind).toBe(false);
  });
});

test('the time to Ready does not follow a step of the wall clock', () => {
  const clock = new PausedClock();
  const timer = new TimeToReady(clock);
  timer.afterWrite({ ...domain(), status: { status: 'Ready' } }, false);
  clock.jump(3000);
  clock.date = () => new Date(0);
  expect(timer.afterWrite({ ...domain(), status: { status: 'NotReady' } }, true)).toBe(3);
});
