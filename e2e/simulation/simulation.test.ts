import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { play, schedules } from './schedule.ts';
import { search } from './search.ts';

test('1,000 schedules stay safe at each step, withdraw in time, and converge once the faults stop', async () => {
  const { totals, rareMilestones } = await search({ seed: 1, schedules: 1000 });
  console.info(totals);
  expect(rareMilestones).toEqual([]);
}, 600_000);

test('a schedule plays the same way each time', async () => {
  for (const schedule of await fc.sample(schedules, { seed: 1, numRuns: 10 }))
    expect(await play(schedule)).toEqual(await play(schedule));
});

test('a child that a restore brings back half deleted is released and made again', async () => {
  const shape = { flavor: 'extended', nodes: ['a', 'a'], numNodes: 0, held: false, leaderElection: true };
  const move = (fault, pauseMs) => ({ fault, target: 0, lastsMs: 0, pauseMs });
  const moves = [move('nothing', 63), move('deleteChild', 7), move('restoreBackup', 0)];
  expect((await play({ shape, seed: 0, moves })).reached).toContain('etcd restored');
});

test('an API server that forbids claims for a moment does not end the hold on a deleted domain', async () => {
  const job = { keepWarmSeconds: 0, protect: true };
  const shape = { flavor: 'extended', nodes: ['a', 'a'], numNodes: 0, held: false, leaderElection: true, job };
  const move = (fault, lastsMs) => ({ fault, target: 0, lastsMs, pauseMs: 3000 });
  const moves = [move('nothing', 0), move('deleteDomain', 0), move('forbidClaims', 12_000)];
  expect((await play({ shape, seed: 0, moves })).reached).toContain('teardown held');
});

describe('the simulation finds the bug', () => {
  test.each([
    ['the resourceVersion of a claim', 'claim-guard', /changed the entry of/],
    ['the resourceVersion of a repair', 'repair-guard', /was pruned|the controller (wrote|made)/],
    ['the live read before pruning', 'live-read', /the entry of the live daemon on .* was pruned/],
    ["the tests of a daemon's patch", 'entry-guard', /changed the entry of|Ready without a ready IMEX/],
    ['the test of a node label', 'unlabel-guard', /another domain's node label/],
    ["a new leader's live read", 'takeover-read', /Ready again from a stale cache/],
    ['the live read of claims before a teardown', 'claim-read', /while a pod holds the protected domain/],
    ["the live read of a gang's pods", 'gang-read', /the domain of .* was deleted/],
    ["the test of a pod's phase", 'wake-guard', /a running pod was changed/],
    ["the affinity's term about another domain's label", 'yielding-affinity', /the DaemonSet runs on/],
    ['the list after a broken watch', 'relist', /was not withdrawn within/],
    ['a monotonic clock', 'monotonic-clock', /was not withdrawn within/],
  ])('without %s', async (_, sabotage, violation) => {
    let found: number | undefined;
    const isRelevant = ({ shape }) => sabotage !== 'gang-read' || shape.gangs !== undefined;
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

function violationIn(schedule, sabotage) {
  return play(schedule, sabotage).then(
    () => '',
    (error) => error.message,
  );
}
