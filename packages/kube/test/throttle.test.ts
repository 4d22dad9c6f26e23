import { expect, test } from 'vitest';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { createThrottle } from '../src/client/rate-limiter.ts';

test('a burst goes at once, the rest at the rate, and an idle throttle keeps no timer', async () => {
  const clock = new PausedClock();
  const throttle = createThrottle({ qps: 2, burst: 2 }, clock);
  const sent = Array.from({ length: 5 }, () => throttle(async () => clock.now()));
  await sent[1];
  await clock.advance(1000);
  await sent[3];
  await clock.advance(1000);
  expect(await Promise.all(sent)).toEqual([0, 0, 1000, 1000, 2000]);
  await clock.advance(1000);
  expect(clock.pendingTimers).toBe(0);
});

test('a request that fails gives its turn back like any other', async () => {
  const clock = new PausedClock();
  const throttle = createThrottle({ qps: 1, burst: 1 }, clock);
  await expect(throttle(() => Promise.reject(new Error('broken')))).rejects.toThrow('broken');
  await clock.advance(1000);
  expect(await throttle(async () => 'sent')).toBe('sent');
});
