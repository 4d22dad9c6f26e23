import { getEventListeners } from 'node:events';
import * as fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { backoffDelay } from '../src/backoff.ts';
import { sleep, untilAborted, withDeadline } from '../src/clock.ts';
import { Wakeup } from '../src/wakeup.ts';
import { PausedClock } from './paused-clock.ts';
import { holds } from './property.ts';

test('a back-off doubles up to its cap, and jitter takes off at most half', () => {
  const backoff = { firstMs: 100, maxMs: 1000 };
  expect([1, 2, 3, 4, 5].map((failures) => backoffDelay(backoff, failures, 1))).toEqual([100, 200, 400, 800, 1000]);
  return holds(fc.tuple(fc.nat(), fc.double({ min: 0, max: 1, noNaN: true })), ([failures, random]) => {
    const ceiling = backoffDelay(backoff, failures, 1);
    expect(ceiling).toBeLessThanOrEqual(1000);
    expect(backoffDelay(backoff, failures, random)).toBeGreaterThanOrEqual(ceiling / 2);
  });
});

test('a sleep leaves neither a timer nor a listener, however it ends', async () => {
  const [clock, stop] = [new PausedClock(), new AbortController()];
  await Promise.all([sleep(clock, 10, stop.signal), clock.advance(10)]);
  expect(getEventListeners(stop.signal, 'abort')).toEqual([]);
  await Promise.all([sleep(clock, 10, stop.signal), stop.abort()]);
  expect(clock.pendingTimers).toBe(0);
});

test('a deadline aborts its work, says why, and lets go of its parent', async () => {
  const [clock, parent] = [new PausedClock(), new AbortController()];
  const reason = withDeadline(clock, 1500, (signal) => untilAborted(signal).then(() => signal.reason), parent.signal);
  await clock.advance(1500);
  expect((await reason).message).toBe('no answer within 1.5s');
  expect(getEventListeners(parent.signal, 'abort')).toEqual([]);
});

test('a deadline under an aborted parent is over at once', async () => {
  expect(await withDeadline(new PausedClock(), 1, async ({ reason }) => reason, AbortSignal.abort('why'))).toBe('why');
});

test('rings that come while the loop is busy end the next wait, and only that one', async () => {
  const clock = new PausedClock();
  const wakeup = new Wakeup(clock);
  wakeup.ring();
  wakeup.ring();
  await wakeup.wait(Infinity);
  const woke = vi.fn();
  void wakeup.wait(100).then(woke);
  await clock.advance(99);
  expect(woke).not.toHaveBeenCalled();
  await clock.advance(1);
  expect(woke).toHaveBeenCalled();
});
