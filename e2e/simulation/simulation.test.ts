import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { play, schedules } from './schedule.ts';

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
