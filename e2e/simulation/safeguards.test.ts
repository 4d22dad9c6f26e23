import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { play, schedules } from './schedule.ts';

/** Skips the schedules that cannot show a bug, to save time. */
const has =
  (pattern) =>
  ({ moves }) =>
    moves.some(({ fault }) => pattern.test(fault));
const hasJobAnd = (pattern) => (schedule) => schedule.shape.job !== undefined && has(pattern)(schedule);
const IS_RELEVANT = {
  'monotonic-clock': has(/clock/i),
  'unlabel-guard': has(/deleteDomain/),
  'takeover-read': has(/staleTakeover/),
  'claim-read': hasJobAnd(/deleteUnderNewPod/),
  'wake-guard': ({ shape }) => shape.job !== undefined,
  'yielding-affinity': ({ shape }) => shape.adoptedAfterMs !== undefined,
  'node-read': hasJobAnd(/returnToLeavingDaemon/),
  'status-wait': hasJobAnd(/slowStatus/),
  'deletion-guard': hasJobAnd(/upgradeBeforeJob/),
  'node-owner': has(/deleteDaemonSet/),
  'peer-settings': has(/changePeerSettings/),
};

describe('the simulation finds the bug', () => {
  test.each([
    ['the resourceVersion of a claim', 'claim-guard', /changed the entry of/],
    ['the resourceVersion of a repair', 'repair-guard', /was pruned|the controller (wrote|made)/],
    ['the live read before pruning', 'live-read', /the entry of the live daemon on .* was pruned/],
    ["the tests of a daemon's patch", 'entry-guard', /changed the entry of|Ready without a ready IMEX/],
    ['the test of a node label', 'unlabel-guard', /another domain's node label/],
    ["a new leader's live read", 'takeover-read', /Ready again from a stale cache/],
    ['the live read of claims before a teardown', 'claim-read', /while a pod holds the protected domain/],
    ["the test of a pod's phase", 'wake-guard', /a running pod was changed/],
    ["the affinity's term about adopted domains", 'yielding-affinity', /the DaemonSet runs on/],
    ['the live read of the Node before IMEX stops', 'node-read', /stopped the IMEX on which a pod had been released/],
    ["the hint's wait for the status", 'status-wait', /could still find the node Ready|its daemon had stopped/],
    ['the wipe between domains', 'wipe', /has another domain's \w+ file/],
    ["the pod's version in a rollout's deletion", 'deletion-guard', /was taken from its job/],
    ['the Node as an owner of a busy pod', 'node-owner', /was taken from its job/],
    ["the clique's record of its members' settings", 'peer-settings', /have different settings/],
    ['the list after a broken watch', 'relist', /was not withdrawn within/],
    ['a monotonic clock', 'monotonic-clock', /was not withdrawn within/],
  ])('without %s', async (_, sabotage, violation) => {
    let found: number | undefined;
    const isRelevant = IS_RELEVANT[sabotage] ?? (() => true);
    const sample = (await fc.sample(schedules, { seed: 1, numRuns: 1000 })).filter(isRelevant);
    for (const [position, schedule] of sample.entries()) {
      if (!violation.test(await violationIn(schedule, sabotage))) continue;
      found = position;
      break;
    }
    expect(found).toBeDefined();
    expect(await violationIn(sample[found])).toBe('');
    console.info(`${sabotage}: found in schedule ${found + 1}`);
  });
});

test("without the policy on evictions, a pod is released on an IMEX that an adopted domain's label is ending", async () => {
  const job = { keepWarmSeconds: 0, protect: true, statusLagMs: 483, othersNodes: [2, 4] };
  const nodes = ['a', 'a', 'b', 'b'];
  const shape = { flavor: 'extended', nodes, numNodes: 3, held: true, leaderElection: true, adoptedAfterMs: 904, job };
  const moves = [
    ['nothing', 72, 0, 0],
    ['slowCliques', 14, 5782, 46],
    ['cordon', 26, 864, 30],
    ['deleteUnderNewPod', 822, 244, 30],
    ['relabelNode', 13, 2351, 38],
  ].map(([fault, pauseMs, lastsMs, target]) => ({ fault, pauseMs, lastsMs, target }));
  const schedule = { shape, seed: 1146920935, moves };
  expect(await violationIn(schedule, 'eviction-policy')).toMatch(/stopped the IMEX on which a pod had been released/);
  expect(await violationIn(schedule)).toBe('');
});

test('without the tests that fail a late patch, a removal takes the entry from the next job', async () => {
  const job = { keepWarmSeconds: 0, protect: false };
  const shape = { flavor: 'extended', nodes: ['a'], numNodes: 0, held: false, leaderElection: true, job };
  const moves = [
    { fault: 'nothing', pauseMs: 3000, lastsMs: 0, target: 0 },
    { fault: 'repeatEntryWrites', pauseMs: 0, lastsMs: 1300, target: 0 },
  ];
  const violationsWithout = async (sabotage) => {
    let violations = '';
    for (let seed = 0; seed < 8; seed++) violations += await violationIn({ shape, seed, moves }, sabotage);
    return violations;
  };
  expect(await violationsWithout('report-guard')).toMatch(/removed its entry/);
  expect(await violationsWithout(undefined)).toBe('');
});

function violationIn(schedule, sabotage) {
  return play(schedule, sabotage).then(
    () => '',
    (error) => error.message,
  );
}
