import { expect, test } from 'vitest';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { runSelfTest } from '../src/health/self-test.ts';

/** An IMEX that gives one answer, and takes `stopMs` to end on SIGTERM. `steps` is all that was done to it and its files. */
function setUp({ answer = { kind: 'ready' }, stopMs = 0, isStuck = false, syncConfig = () => {} } = {}) {
  const [clock, steps, cancel] = [new PausedClock(), [], new AbortController()];
  const { promise: ended, resolve: end } = Promise.withResolvers();
  void ended.then(() => steps.push('ended'));
  const stop = (graceMs = 10_000) => isStuck || clock.after(Math.min(stopMs, graceMs), () => end('stopped'));
  const imex = { start: () => steps.push('start') && { ended, stop }, probe: async () => answer };
  const filesFor = ({ maxNodes }) => ({ syncNodes: () => steps.push(`${maxNodes} slot`), syncConfig, syncHosts() {} });
  const workspace = { wipe: () => steps.push('wipe'), filesFor };
  const outcome = { steps };
  void runSelfTest({ clock, imex, workspace, self: { maxNodes: 18 }, log: { debug() {} } }, cancel.signal).then(
    (verdict) => Object.assign(outcome, { verdict, at: clock.now() }),
  );
  return { clock, cancel, end, outcome };
}
const WHOLE = ['wipe', '1 slot', 'start', 'ended', 'wipe'];
const WAITING = { kind: 'notReady', message: 'IMEX answers INITIALIZING' };

test('IMEX runs alone, and its files go after it has ended', async () => {
  const { clock, outcome } = setUp({ stopMs: 500 });
  await clock.advance(1000);
  expect(outcome).toMatchObject({ verdict: { status: 'True' }, steps: WHOLE });
});

test('an exit fails the test in the words of IMEX', async () => {
  const { clock, end, outcome } = setUp({ answer: WAITING });
  end('nvidia-imex exited with 1: NV_ERR_IN_USE');
  await clock.advance(1);
  expect(outcome).toMatchObject({
    verdict: { status: 'False', message: 'nvidia-imex exited with 1: NV_ERR_IN_USE' },
    steps: WHOLE,
  });
});

test('so does an IMEX that never becomes ready', async () => {
  const { clock, outcome } = setUp({ answer: WAITING });
  await clock.advance(35_000);
  const message = 'IMEX was not ready after 30s: IMEX answers INITIALIZING';
  expect(outcome).toMatchObject({ verdict: { status: 'False', message }, steps: WHOLE });
});

test('and one that cannot be killed', async () => {
  const { clock, outcome } = setUp({ isStuck: true });
  await clock.advance(15_000);
  expect(outcome.verdict).toMatchObject({
    status: 'False',
    message: expect.stringContaining('stuck in the GPU driver'),
  });
});

test.each([
  ['starting', WAITING],
  ['stopping', { kind: 'ready' }],
])('it gives way within 50 ms while IMEX is %s, even one that ignores SIGTERM', async (_, answer) => {
  const { clock, cancel, outcome } = setUp({ answer, stopMs: Infinity });
  await clock.advance(1000);
  cancel.abort();
  await clock.advance(50);
  expect(outcome).toMatchObject({ at: 1050, steps: WHOLE });
  expect(outcome.verdict?.status).not.toBe('False');
});

test('a file that cannot be written makes it Unknown', async () => {
  const syncConfig = () => {
    throw new Error('cannot write imexd.cfg');
  };
  const { clock, outcome } = setUp({ syncConfig });
  await clock.advance(1);
  expect(outcome.verdict).toEqual({ status: 'Unknown', reason: 'IMEXNotChecked', message: 'cannot write imexd.cfg' });
});
