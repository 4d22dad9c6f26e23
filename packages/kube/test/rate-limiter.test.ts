import { expect, onTestFinished, test, vi } from 'vitest';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { RateLimiter } from '../src/client/rate-limiter.ts';

/** Bottleneck sets timers of its own, so these tests fake the system's, at Node's real minimum of 1 ms. */
function start(limit) {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'Date', 'performance'] });
  const fake = globalThis.setTimeout;
  vi.stubGlobal('setTimeout', (callback, ms) => fake(callback, Math.max(1, ms)));
  onTestFinished(() => void [vi.unstubAllGlobals(), vi.useRealTimers()]);
  const clock = { now: () => performance.now(), after: (ms, callback) => setTimeout(callback, Math.ceil(ms)) };
  const limiter = new RateLimiter(limit, clock);
  const sent = [];
  const send = (count, options = {}) => {
    for (let n = 0; n < count; n++)
      void limiter.acquire(options).then(() => sent.push({ ...options, at: clock.now() }));
  };
  return { limiter, sent, send };
}

test('a burst goes at once, the rest evenly at the rate, and an idle limiter keeps no timer', async () => {
  const { sent, send } = start({ qps: 5, burst: 20 });
  send(45);
  await vi.advanceTimersByTimeAsync(50);
  expect(sent).toHaveLength(20);
  await vi.advanceTimersByTimeAsync(20_000);
  const gaps = sent.slice(20).map(({ at }, position) => at - sent[19 + position].at);
  expect([gaps.length, Math.min(...gaps) > 180, Math.max(...gaps) < 220]).toEqual([25, true, true]);
  expect(vi.getTimerCount()).toBe(0);
});

test('a rate of 5,000 a second is reached, and not passed', async () => {
  const { sent, send } = start({ qps: 5000, burst: 5000 });
  send(20_000);
  await vi.advanceTimersByTimeAsync(2000);
  expect(sent.length).toBeGreaterThan(14_500);
  expect(sent.length).toBeLessThanOrEqual(15_000);
});

test('a backward step of the wall clock delays nothing', async () => {
  const { sent, send } = start({ qps: 10, burst: 10 });
  send(1);
  await vi.advanceTimersByTimeAsync(50);
  vi.setSystemTime(Date.now() - 60_000);
  send(1);
  await vi.advanceTimersByTimeAsync(50);
  expect(sent).toHaveLength(2);
});

test('an urgent request gets the next token, and lanes take turns', async () => {
  const { sent, send } = start({ qps: 10, burst: 1 });
  send(50, { lane: 'flood' });
  await vi.advanceTimersByTimeAsync(50);
  send(2, { lane: 'quiet' });
  send(1, { lane: 'withdrawal', urgent: true });
  await vi.advanceTimersByTimeAsync(500);
  expect(sent.map(({ lane }) => lane)).toEqual(['flood', 'withdrawal', 'flood', 'quiet', 'flood', 'quiet']);
});

test('a request that is aborted stops waiting', async () => {
  const limiter = new RateLimiter({ qps: 1, burst: 1 }, new PausedClock());
  await limiter.acquire({});
  const stop = new AbortController();
  const waiting = limiter.acquire({ signal: stop.signal });
  stop.abort(new Error('shutdown'));
  await expect(waiting).rejects.toThrow('shutdown');
});
