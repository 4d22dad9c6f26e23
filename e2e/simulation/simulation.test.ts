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

test('a job that returns to a node without discovery labels, just as its daemon leaves, finds IMEX running', async () => {
  const job = { keepWarmSeconds: 0, protect: false, statusLagMs: 890 };
  const moves = [move('nothing', 3000), move('loseDiscoveryLabels', 100, 0, 50), move('returnToLeavingDaemon', 3000)];
  for (let seed = 0; seed < 16; seed++) {
    const { reached } = await play({ shape: { ...shape, nodes: ['a'], job }, seed, moves });
    expect(reached).toContain('job came back');
  }
});

test("a restart of IMEX is recorded once if it hit a job, and never on a warm node, whatever the node's clock says", async () => {
  const job = { keepWarmSeconds: 3600, protect: false };
  const restartsIn = async (moves) => {
    const lines = [];
    const start = [move('nothing', 3000), move('stepClock', 0, 0, 5)];
    await play({ shape: { ...shape, job }, seed: 4, moves: [...start, ...moves] }, undefined, (line) =>
      lines.push(line),
    );
    return lines.filter((line) => line.includes('IMEX on node-0 restarted')).length;
  };
  expect(await restartsIn([move('crashImex', 0)])).toBe(1);
  expect(await restartsIn([move('endJob', 4000), move('crashImex', 1000), move('restartJob', 0)])).toBe(0);
});

test('a deletion that a daemon sent for its own pod, just before it died, does not take that pod from the next job', async () => {
  const job = { keepWarmSeconds: 0, protect: false };
  // The cordon ends 4 s after it began, and the daemon sends its deletion a few milliseconds later.
  const moves = [move('nothing', 3000), move('cordon', 4007, 0, 1), move('killDaemon', 0), move('restartJob', 0)];
  for (let seed = 0; seed < 12; seed++) {
    const { reached } = await play({ shape: { ...shape, nodes: ['a'], job }, seed, moves });
    expect(reached).toContain('daemon renewed its pod');
  }
});
