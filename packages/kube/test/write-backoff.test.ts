import { expect, test, vi } from 'vitest';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { WriteBackoff } from '../src/runtime/write-backoff.ts';

function start() {
  const [clock, log] = [new PausedClock(), { warn: vi.fn() }];
  const backoff = new WriteBackoff({ clock, random: () => 1 });
  /** Waits for its turn, writes, and returns how long it waited. */
  const write = (content, changedNothing) => {
    const intent = { subject: 'paint it', content };
    const delayMs = backoff.delayMs(intent, log);
    clock.jump(delayMs);
    expect(backoff.delayMs(intent, log)).toBe(0);
    backoff.wrote(intent, changedNothing);
    return delayMs;
  };
  return { clock, log, write };
}

test('a write that keeps being undone is repeated a few times at once, and then ever more slowly', () => {
  const { write, log } = start();
  const delays = Array.from({ length: 16 }, () => write('red'));
  expect(delays.slice(0, 7)).toEqual([0, 0, 0, 0, 100, 200, 400]);
  expect(delays.slice(-2)).toEqual([30_000, 30_000]);
  expect(log.warn).toHaveBeenCalledTimes(12);
});

test('a write that changed nothing backs off at once', () => {
  const { write } = start();
  expect([write('red', true), write('red', true)]).toEqual([0, 100]);
});

test('other content is never held, however bad the fight over the last', () => {
  const { write } = start();
  for (let round = 0; round < 10; round++) write('red');
  expect([write('blue'), write('red')]).toEqual([0, 0]);
});

test('a write that has stood for a while starts afresh', () => {
  const { write, clock } = start();
  for (let round = 0; round < 10; round++) write('red');
  clock.jump(10_001);
  expect([write('red'), write('red')]).toEqual([0, 0]);
});
