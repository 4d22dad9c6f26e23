import { expect, onTestFinished, test, vi } from 'vitest';
import { sleep } from '../../service/src/clock.ts';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { ApiError } from '../src/client/api-error.ts';
import { WorkQueue } from '../src/runtime/work-queue.ts';

/** The nth pass does what the nth function says, and later ones nothing. */
function start(...script) {
  const [clock, stop, onError, passes] = [new PausedClock(), new AbortController(), vi.fn(), []];
  const urgent = new Set();
  const reconcile = async (key) => (await script[passes.push([key, clock.now()]) - 1]?.(clock)) ?? {};
  const queue = new WorkQueue({
    clock,
    random: Math.random,
    workers: 2,
    reconcile,
    onError,
    namespaceOf: (key) => key[0],
    isUrgent: (key) => urgent.has(key),
  });
  const running = queue.run(stop.signal);
  onTestFinished(() => stop.abort());
  queue.add('a');
  return { clock, queue, passes, onError, stop, running, urgent };
}
const slow = (clock) => sleep(clock, 100);
const failing = (error) => () => Promise.reject(error);
const timesOf = (passes) => passes.map(([, time]) => time);

test('requests during a pass fold into one more, after it', async () => {
  const { clock, queue, passes } = start(slow);
  await clock.advance(0);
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
  const { clock, passes } = start(() => ({ requeueAfterMs: 500, cooldownMs: 100 }));
  await clock.advance(1000);
  expect([timesOf(passes), clock.pendingTimers]).toEqual([[0, 500], 0]);
});

test('a wait too short to show on the clock still lets time pass', async () => {
  const { clock, passes } = start(
    () => ({ requeueAfterMs: 5000 }),
    () => ({ requeueAfterMs: 1e-13 }),
  );
  await clock.advance(6000);
  expect(timesOf(passes)).toEqual([0, 5000, 5001]);
});

test('news waits out a rest, and replaces the timer', async () => {
  const { clock, queue, passes } = start(() => ({ requeueAfterMs: 500, cooldownMs: 100 }));
  await clock.advance(0);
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
  await clock.advance(0);
  queue.add('a');
  await clock.advance(7000);
  expect(passes).toHaveLength(1);
  await clock.advance(1000);
  expect(passes).toHaveLength(2);
});

test('a shutdown waits for the pass under way, starts no other and leaves no timer', async () => {
  const { clock, queue, passes, stop, running } = start((clock) => slow(clock).then(() => ({ requeueAfterMs: 5000 })));
  const stoppedAt = running.then(() => clock.now());
  await clock.advance(0);
  stop.abort();
  queue.add('b');
  await clock.advance(100);
  expect([await stoppedAt, passes.length, clock.pendingTimers]).toEqual([100, 1, 0]);
});

test('namespaces take turns', async () => {
  const { clock, queue, passes } = start(...Array(9).fill(slow));
  for (const key of ['a2', 'a3', 'a4', 'a5', 'b1', 'c1', 'b2']) queue.add(key);
  await clock.advance(1000);
  expect(passes.map(([key]) => key)).toEqual(['a', 'b1', 'c1', 'a2', 'b2', 'a3', 'a4', 'a5']);
});

test('a key that turns urgent while it waits does not wait for a worker', async () => {
  const hang = () => new Promise(() => {});
  const { clock, queue, passes, urgent } = start(hang, hang);
  for (const key of ['a2', 'a3', 'a4']) queue.add(key);
  await clock.advance(100);
  urgent.add('a4');
  queue.add('a4');
  await clock.advance(0);
  expect(passes.map(String)).toEqual(['a,0', 'a2,0', 'a4,100']);
});

test("urgent keys that hang in one namespace are bounded, and do not hold up another's", async () => {
  const { clock, queue, passes, urgent } = start(...Array(300).fill(() => new Promise(() => {})));
  const add = (key) => urgent.add(key) && queue.add(key);
  for (let number = 0; number < 200; number++) add(`a${number}`);
  await clock.advance(0);
  add('b');
  await clock.advance(0);
  expect([passes.length, passes.at(-1)[0]]).toEqual([2 + 64 + 1, 'b']);
});

test('a failure does not put off the time that its pass asked for', async () => {
  const broken = () => ({ error: new Error('broken') });
  const { clock, passes } = start(...Array(8).fill(broken), () => ({ ...broken(), requeueAfterMs: 1500 }));
  await clock.advance(60_000);
  expect(passes[9][1] - passes[8][1]).toBeCloseTo(1500);
});
