import { MAX_ENTRY_MESSAGE_LENGTH } from '@compute-domains/api/reasons';
import { expect, test } from 'vitest';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { Advice } from '../src/imex/advice.ts';

const HOUR = 3_600_000;

/** Slots 0 and 1 are Ready, and the others are empty. */
function start() {
  const rig = { clock: new PausedClock(), readySlots: [0, 1], shown: [] };
  rig.advice = new Advice({
    clock: rig.clock,
    isSlotReady: (slot) => rig.readySlots.includes(slot),
    onChange: () => rig.shown.push(rig.advice.text),
  });
  rig.log = (text, level = 'ERROR') =>
    rig.advice.hear(`[${rig.clock.date().toUTCString()}] [${level}] [tid 7] ${text}`);
  return rig;
}

test.each(['cannot import memory', 'no response from node 1', 'no route to 127.0.0.25'])(
  'an error is shown without its prefix: %s',
  async (error) => {
    const { clock, log, shown } = start();
    log(error);
    await clock.advance(1000);
    expect(shown).toEqual([error]);
  },
);

test.each([
  ['INFO', 'Attempting connection for target node 1 - compute-domain-daemon-0001:50000, attempt #7 failed'],
  ['INFO', 'the last [ERROR] was harmless'],
  [
    'ERROR',
    'Node disconnect event detected for node 1 with address compute-domain-daemon-0001, attempting to reconnect',
  ],
  ['ERROR', 'cannot reach node 13'],
  ['ERROR', 'cannot resolve compute-domain-daemon-7555db58d7-0013'],
  ['ERROR', 'connection refused by 127.0.0.2:50000'],
  ['ERROR', ''],
])('this is no advice: [%s] %s', async (level, text) => {
  const { clock, log, shown } = start();
  log(text, level);
  await clock.advance(HOUR);
  expect(shown).toEqual([]);
});

test('an error about a peer that is leaving is dropped', async () => {
  const rig = start();
  rig.log('no response from node 1');
  rig.readySlots = [0];
  await rig.clock.advance(HOUR);
  expect(rig.shown).toEqual([]);
});

test('last words are not written before the withdrawal, and do not outlive their IMEX', async () => {
  const { clock, log, shown, advice } = start();
  log('giving up');
  await clock.advance(100);
  advice.reset();
  await clock.advance(HOUR);
  expect([shown, clock.pendingTimers]).toEqual([[], 0]);
});

test('errors that repeat, with new numbers or by turns, are written once each', async () => {
  const { clock, log, shown } = start();
  for (let minute = 0; minute < 200; minute++) {
    log(minute % 2 ? `import ${minute} of 0x${(minute * 4099).toString(16)} failed` : `event id ${minute} timed out`);
    await clock.advance(60_000);
  }
  expect(shown).toEqual(['event id 0 timed out', 'import 1 of 0x1003 failed']);
});

test('errors that are always new are written ever more seldom', async () => {
  const { clock, log, shown } = start();
  for (let count = 1; count <= 200; count++) {
    log(`fault ${'z'.repeat(count)}`);
    await clock.advance(5000);
  }
  expect(shown).toHaveLength(8);
});

test('advice goes an hour after its error was last logged, and can come again', async () => {
  const { clock, log, shown } = start();
  log('stalled');
  await clock.advance(HOUR / 2);
  log('stalled');
  await clock.advance(HOUR - 1);
  expect(shown).toEqual(['stalled']);
  await clock.advance(1);
  log('stalled');
  await clock.advance(1000);
  expect(shown).toEqual(['stalled', undefined, 'stalled']);
});

test('any line fits an entry', async () => {
  const { clock, log, advice } = start();
  log(`\u001b[31m\uffff\r${'long '.repeat(10_000)}`);
  await clock.advance(1000);
  expect(advice.text).toMatch(/^(long )+…$/);
  expect(advice.text).toHaveLength(MAX_ENTRY_MESSAGE_LENGTH);
});
