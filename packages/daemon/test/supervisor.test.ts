import { silentLogger } from '@compute-domains/service/log';
import { restartOnError } from '@compute-domains/service/restart';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { Supervisor } from '../src/imex/supervisor.ts';

const READY = { kind: 'ready' };
const INITIALIZING = { kind: 'notReady', up: false, message: 'IMEX answers INITIALIZING' };
const IMEX_DEAF_MS = 5000;

/** A supervisor under index 0, over processes that end only when the test says so. */
async function start(answer = READY) {
  const rig = { clock: new PausedClock(), answer, processes: [], signals: [], restarts: [], ends: [], probes: 0 };
  const probe = async () => {
    rig.probes++;
    return rig.answer;
  };
  const startImex = (onLine) => {
    rig.say = onLine;
    const process = { stop: vi.fn(), refreshPeers: () => rig.signals.push(rig.clock.now()), at: rig.clock.now() };
    process.ended = new Promise((resolve) => {
      process.end = resolve;
    });
    rig.processes.push(process);
    return process;
  };
  const hooks = {
    onChange: () => rig.onChange?.(),
    onSignal() {},
    onEnd: (cause) => rig.ends.push(cause),
    onReadyLine: (line) => rig.onReadyLine?.(line),
    beforeStart: () => rig.beforeStart?.(),
    restoreConfig: () => rig.configIsOverwritten,
    onStart: (cause) => cause && rig.restarts.push(cause),
  };
  const dependencies = { clock: rig.clock, random: Math.random, log: silentLogger };
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  rig.imex = new Supervisor({ ...dependencies, imex: { start: startImex, probe }, ...hooks });
  void restartOnError(dependencies, 'supervisor', stop.signal, () => rig.imex.run(stop.signal));
  rig.imex.setIndex(0);
  await rig.clock.advance(2000);
  return rig;
}

describe('IMEX', () => {
  test('is never restarted for failing its probes, however long', async () => {
    const rig = await start();
    rig.answer = { kind: 'failed', message: 'hangs' };
    await rig.clock.advance(120_000);
    expect(rig.imex.problem).toEqual({ reason: 'ProbeFailed', message: 'hangs' });
    rig.answer = READY;
    rig.imex.setIndex(0);
    await rig.clock.advance(2000);
    expect([rig.imex.problem, rig.processes.length, rig.processes[0].stop.mock.calls]).toEqual([undefined, 1, []]);
  });

  test('runs on through an exception in the supervisor, which goes on probing it', async () => {
    const rig = await start();
    rig.onChange = vi.fn().mockImplementationOnce(() => null.bug);
    await rig.clock.advance(15_000);
    rig.answer = INITIALIZING;
    await rig.clock.advance(15_000);
    expect(rig.onChange.mock.results[0].type).toBe('throw');
    expect([rig.imex.problem?.reason, rig.processes.length, rig.processes[0].stop.mock.calls]).toEqual([
      'IMEXNotReady',
      1,
      [],
    ]);
  });

  test('whose files cannot be written is started once they can, and says why meanwhile', async () => {
    const rig = await start();
    rig.beforeStart = () => {
      throw new Error('cannot write /imexd/nodes.cfg');
    };
    rig.processes[0].end('killed');
    await rig.clock.advance(5000);
    expect([rig.imex.problem.message, rig.processes.length]).toEqual(['cannot write /imexd/nodes.cfg', 1]);
    rig.beforeStart = undefined;
    await rig.clock.advance(30_000);
    expect([rig.imex.problem, rig.restarts]).toEqual([undefined, ['exited']]);
  });

  test('that does not end even on SIGKILL holds a shutdown up for a bounded time', async () => {
    const { clock, imex } = await start();
    const stoppedAt = imex.stop().then(() => clock.now());
    await clock.advance(20_000);
    expect(await stoppedAt).toBe(14_000);
  });

  test('is NotReady as soon as it ends, and is started again', async () => {
    const { clock, imex, processes, restarts } = await start();
    processes[0].end('exited with 1');
    await clock.advance(0);
    expect(imex.problem).toEqual({ reason: 'IMEXExited', message: 'exited with 1' });
    await clock.advance(10_000);
    expect([imex.problem, restarts]).toEqual([undefined, ['exited']]);
  });

  test('that keeps exiting is started ever more slowly, and keeps its error text', async () => {
    const { clock, imex, processes } = await start(INITIALIZING);
    for (let second = 0; second < 120; second++) {
      processes.at(-1).end('NV_ERR_IN_USE');
      await clock.advance(1000);
      expect(imex.problem.message).toBe('NV_ERR_IN_USE');
    }
    expect(processes.length).toBeGreaterThan(5);
    expect(processes.at(-1).at - processes.at(-2).at).toBeGreaterThan(10_000);
  });

  test('that runs long and hangs before each death is not taken for a crash loop', async () => {
    const rig = await start();
    for (let death = 0; death < 8; death++) {
      rig.answer = { kind: 'failed', message: 'hangs' };
      await rig.clock.advance(60_000);
      rig.answer = READY;
      rig.processes.at(-1).end('killed');
      await rig.clock.advance(1000);
      expect(rig.imex.problem).toBeUndefined();
    }
  });

  test('whose tool says something new each time is reported ever more seldom, and Ready at once', async () => {
    const rig = await start();
    const reported = new Set();
    for (let second = 0; second < 600; second++) {
      rig.answer = { kind: 'failed', message: `it is ${second}` };
      await rig.clock.advance(1000);
      reported.add(rig.imex.problem?.message);
    }
    expect(reported.size).toBeGreaterThan(8);
    expect(reported.size).toBeLessThan(16);
    rig.answer = READY;
    await rig.clock.advance(1000);
    expect(rig.imex.problem).toBeUndefined();
  });

  test("is not Ready on an answer that may have come from another pod's IMEX", async () => {
    const rig = await start(INITIALIZING);
    Object.assign(rig, { answer: READY, configIsOverwritten: true });
    await rig.clock.advance(5000);
    expect(rig.imex.problem).toBeDefined();
    rig.configIsOverwritten = false;
    await rig.clock.advance(1000);
    expect(rig.imex.problem).toBeUndefined();
  });

  test('under a new index starts only when the old one has gone', async () => {
    const { clock, imex, processes, restarts } = await start();
    imex.setIndex(1);
    await clock.advance(8000);
    expect([imex.problem?.reason, processes.length, processes[0].stop.mock.calls.length]).toEqual([
      'IMEXStarting',
      1,
      1,
    ]);
    processes[0].end('stopped');
    await clock.advance(2000);
    expect([imex.problem, restarts]).toEqual([undefined, ['index_changed']]);
  });

  test('has each end noted, unless it is a shutdown', async () => {
    const { clock, imex, processes, ends } = await start();
    processes[0].end('killed');
    await clock.advance(2000);
    imex.setIndex(undefined);
    imex.setIndex(1);
    processes[1].end('stopped');
    await clock.advance(2000);
    void imex.stop();
    processes[2].end('stopped');
    await clock.advance(2000);
    expect(ends).toEqual(['killed', 'IMEX was stopped because the node lost index 0']);
  });

  test('that was never ready has no end noted, since it served no job', async () => {
    const { clock, imex, processes, ends } = await start(INITIALIZING);
    processes[0].end('NV_ERR_IN_USE');
    await clock.advance(2000);
    imex.setIndex(1);
    processes[1].end('stopped');
    await clock.advance(2000);
    expect([processes.length, ends]).toEqual([3, []]);
  });

  test('has its lines passed on for advice only while it is ready', async () => {
    const rig = await start(INITIALIZING);
    rig.onReadyLine = vi.fn();
    rig.say('before');
    rig.answer = READY;
    await rig.clock.advance(2000);
    rig.say('after');
    expect(rig.onReadyLine.mock.calls).toEqual([['after']]);
  });

  test('is not made Ready by a late answer about its predecessor', async () => {
    const rig = await start();
    const late = Promise.withResolvers();
    rig.answer = late.promise;
    await rig.clock.advance(10_000);
    rig.answer = new Promise(() => {});
    rig.processes[0].end('killed');
    await rig.clock.advance(10_000);
    late.resolve(READY);
    await rig.clock.advance(0);
    expect([rig.processes.length, rig.imex.problem?.reason]).toEqual([2, 'IMEXExited']);
  });
});

describe('a signal', () => {
  test('is not sent while the names stay the same, and a ready IMEX is probed sparingly', async () => {
    const rig = await start();
    await rig.clock.advance(60_000);
    expect(rig.signals).toEqual([]);
    expect(rig.probes).toBeLessThan(20);
  });

  test('waits until IMEX is up', async () => {
    const rig = await start(INITIALIZING);
    rig.imex.namesChanged();
    await rig.clock.advance(30_000);
    expect(rig.signals).toEqual([]);
    rig.answer = READY;
    await rig.clock.advance(10_000);
    expect(rig.signals).toHaveLength(1);
  });

  test.each([100, 1000, 4900, 5400])(
    'follows the last of changes %d ms apart, outside the deaf window',
    async (gap) => {
      const { clock, imex, signals } = await start();
      for (let change = 0; change < 8; change++) {
        await clock.advance(gap);
        imex.namesChanged();
      }
      const lastChange = clock.now();
      await clock.advance(20_000);
      expect(signals.at(-1)).toBeGreaterThan(lastChange);
      expect(signals.slice(1).filter((at, before) => at - signals[before] <= IMEX_DEAF_MS)).toEqual([]);
    },
  );

  test('counts the window from when a stalled IMEX answers again', async () => {
    const rig = await start();
    rig.imex.namesChanged();
    await rig.clock.advance(1000);
    rig.answer = { kind: 'failed', message: 'hangs' };
    rig.imex.namesChanged();
    await rig.clock.advance(30_000);
    rig.answer = READY;
    await rig.clock.advance(IMEX_DEAF_MS);
    expect(rig.signals).toHaveLength(1);
    await rig.clock.advance(IMEX_DEAF_MS);
    expect(rig.signals).toHaveLength(2);
  });
});
