import { expect, test } from 'vitest';
import { play } from './schedule.ts';

/** The first pod is gone at 2 s, so its domain is closed at 4 s and deleted at 6 s. The second comes `afterMs` after 2 s. */
function twoPods(afterMs, moves = []) {
  const run = { gatedMs: 0, ending: 'deleted', takesName: false };
  const runs = [
    { ...run, afterMs: 0, lastsMs: 500 },
    { ...run, afterMs, lastsMs: 8000 },
  ];
  const gangs = [{ hasJob: false, runs, finishesAfterMs: 0, staysQueued: false, deletesDomainAtPercent: [] }];
  const shape = { flavor: 'extended', nodes: ['a', 'a'], numNodes: 0, held: false, leaderElection: true, gangs };
  return { shape, seed: afterMs, moves };
}

test("whenever a gang's next pod arrives around the end of the linger, its domain is not deleted under it", async () => {
  const held = [];
  for (const edgeMs of [2000, 4000]) {
    for (let afterMs = edgeMs - 40; afterMs < edgeMs + 400; afterMs += 20) {
      held.push((await play(twoPods(afterMs))).reached.has('pod held back by its closing domain'));
    }
  }
  // The sweep starts before the domain closes, and ends after it has gone.
  expect([held[0], held.includes(true), held.at(-1)]).toEqual([false, true, false]);
}, 60_000);

test("only the live read of a gang's pods spares a pod that a stalled watch hides", async () => {
  const stall = (target) => ({ fault: 'stallPodWatch', target, lastsMs: 6000, pauseMs: 0 });
  const schedule = twoPods(1500, [{ fault: 'nothing', target: 0, lastsMs: 0, pauseMs: 2500 }, stall(0), stall(1)]);
  await play(schedule);
  await expect(play(schedule, 'gang-read')).rejects.toThrow(/the domain of .* was deleted/);
});
