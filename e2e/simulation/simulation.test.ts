import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { play, schedules } from './schedule.ts';

const shape = { flavor: 'extended', nodes: ['a', 'a'], numNodes: 0, held: false, leaderElection: true };
const move = (fault, pauseMs, lastsMs = 0, target = 0) => ({ fault, target, lastsMs, pauseMs });

test('a schedule plays the same way each time', async () => {
  for (const schedule of await fc.sample(schedules, { seed: 1, numRuns: 10 }))
    expect(await play(schedule)).toEqual(await play(schedule));
});

test('a child that a restore brings back half deleted is released and made again', async () => {
  const moves = [move('nothing', 63), move('deleteChild', 7), move('restoreBackup', 0)];
  expect((await play({ shape, seed: 0, moves })).reached).toContain('etcd restored');
});

test.each([12_000, 60_000])(
  'claims that are forbidden for %i ms do not end the hold on a deleted domain',
  async (ms) => {
    const job = { keepWarmSeconds: 0, protect: true };
    const moves = [move('nothing', 3000), move('deleteDomain', 3000), move('forbidClaims', ms, ms)];
    expect((await play({ shape: { ...shape, job }, seed: 0, moves })).reached).toContain('teardown held');
  },
);

test("a warm daemon's restart that a fast clock dates under the next job is recorded by one leader only", async () => {
  const job = { keepWarmSeconds: 0, protect: false };
  const moves = [
    move('slowChildren', 790, 870),
    move('secondPod', 0, 46),
    move('upgrade', 628),
    move('stepClock', 935, 0, 53),
    move('restartJob', 1297),
    move('crashImex', 0),
  ];
  const lines = [];
  await play({ shape: { ...shape, job }, seed: 4, moves }, undefined, (line) => lines.push(line));
  expect(lines.filter((line) => line.includes('IMEX on node-0 restarted'))[0]).toContain('controller-4');
  expect(lines.filter((line) => /controller-5: (apply|merge|patch) /.test(line))).toEqual([]);
  expect(lines).toContainEqual(expect.stringContaining('controller-5: leading'));
});
