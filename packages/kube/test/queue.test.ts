import { expect, onTestFinished, test, vi } from 'vitest';
import { sleep } from '../../service/src/clock.ts';
import { PausedClock, settle } from '../../service/test/paused-clock.ts';
import { ApiError } from '../src/client/api-error.ts';
import { WorkQueue } from '../src/runtime/work-queue.ts';

/** The nth pass does what the nth function says, and later ones nothing. */
function start(...script) {
  const [clock, stop, onError, passes] = [new PausedClock(), new AbortController(), vi.fn(), []];
  const reconcile = async (key) => (await script[passes.push([key, clock.now()]) - 1]?.(clock)) ?? {};
  const queue = new WorkQueue({ clock, workers: 2, reconcile, onError });
  const running = queue.run(stop.signal);
  onTestFinished(() => stop.abort());
  queue.add('a');
  return { clock, queue, passes, onError, stop, running };
}
const slow = (clock) => sleep(clock, 100);
const failing = (error) => () => Promise.reject(error);
const timesOf = (passes) => passes.map(([, time]) => time);

test('requests during a pass fold into one more, after it', async () => {
  const { clock, queue, passes } = start(slow);
  await settle();
  queue.add('a');
  queue.add('a');
  await clock.advance(1000);
  expect(timesOf(passes)).toEqual([0, 100]);
});

test('keys beyond the workers wait their turn', async () => {
  const { clock, queue, passes } = start(slow, slow);
  queue.add('b');
  queue.add('c');
  await clock.advance(50);
  expect(queue.depth).toBe(1);
  await clock.advance(50);
  expect(passes.map(String)).toEqual(['a,0', 'b,0', 'c,100']);
});

test('a pass comes back when it asks to, and then leaves no timer', async () => {
  const { clock, passes } = start(() => ({ requeueAfterMs: 500, restMs: 100 }));
  await clock.advance(1000);
  expect([timesOf(passes), clock.pendingTimers]).toEqual([[0, 500], 0]);
});

test('news waits out a rest, and replaces the timer', async () => {
  const { clock, queue, passes } = start(() => ({ requeueAfterMs: 500, restMs: 100 }));
  await settle();
  queue.add('a');
  await clock.advance(1000);
  expect(timesOf(passes)).toEqual([0, 100]);
});

test('a conflict is retried quietly, and any other fault is retried and reported', async () => {
  const broken = new Error('broken');
  const { clock, passes, onError } = start(failing(new ApiError(409, 'Conflict', '')), failing(broken));
  await clock.advance(60_000);
  expect([passes.length, onError.mock.calls]).toEqual([3, [['a', broken]]]);
});

test('news does not cut a Retry-After short', async () => {
  const { clock, queue, passes } = start(failing(new ApiError(429, '', '', 7000)));
  await settle();
  queue.add('a');
  await clock.advance(7000);
  expect(passes).toHaveLength(1);
  await clock.advance(1000);
  expect(passes).toHaveLength(2);
});

test('a shutdown waits for the pass under way, starts no other and leaves no timer', async () => {
  const { clock, queue, passes, stop, running } = start((clock) => slow(clock).then(() => ({ requeueAfterMs: 5000 })));
  const stoppedAt = running.then(() => clock.now());
  await settle();
  stop.abort();
  queue.add('b');
  await clock.advance(100);
  expect([await stoppedAt, passes.length, clock.pendingTimers]).toEqual([100, 1, 0]);
});
