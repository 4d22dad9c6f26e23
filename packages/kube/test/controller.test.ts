import { describe, expect, onTestFinished, test } from 'vitest';
import { unlessAborted } from '../../service/src/clock.ts';
import { silentLogger } from '../../service/src/log.ts';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { ApiError } from '../src/client/api-error.ts';
import { PODS } from '../src/client/resource.ts';
import { BackgroundTasks } from '../src/runtime/background-tasks.ts';
import { Controller } from '../src/runtime/controller.ts';
import { EventRecorder } from '../src/runtime/event-recorder.ts';
import { Channel } from '../src/runtime/source.ts';

function run(createReconciler, client = undefined) {
  const [clock, term, counted] = [new PausedClock(), new AbortController(), []];
  const dependencies = { clock, random: Math.random, log: silentLogger };
  const reconciler = createReconciler(dependencies);
  const options = {
    ...dependencies,
    client,
    describeKey: () => ({ namespace: 'team', logFields: {} }),
    reconciles: { time: (name) => counted.push(`${name} timed`), countError: (name) => counted.push(`${name} failed`) },
  };
  const running = new Controller(reconciler, options, { signal: term.signal }).run();
  onTestFinished(() => term.abort());
  return { clock, term, reconciler, running, counted };
}

test('a controller reconciles what exists and what changes, in its own lane, until its term ends', async () => {
  const [source, calls] = [new Channel(() => ['old']), []];
  const reconcile = async ({ key, call }) => calls.push(`${key} ${call.lane}`) && {};
  const { clock, term, running } = run(() => ({ name: 'paint', workers: 1, watches: [source], reconcile }));
  source.send('new');
  await clock.advance(1);
  term.abort();
  await running;
  source.send('late');
  await clock.advance(1);
  expect(calls).toEqual(['old paint/team', 'new paint/team']);
});

test("each pass is timed, and each failure counted, under the reconciler's name", async () => {
  const faults = [new Error('down')];
  const reconcile = async () => (faults.length > 0 ? Promise.reject(faults.pop()) : {});
  const { clock, counted } = run(() => ({ name: 'paint', workers: 1, watches: [new Channel(() => ['a'])], reconcile }));
  await clock.advance(5000);
  expect(counted).toEqual(['paint timed', 'paint failed', 'paint timed']);
});

test('a routine write stops waiting for the rate limit once its key has turned urgent', async () => {
  const [turns, state] = [[], { isUrgent: false }];
  const reconcile = async ({ awaitTurn }) => turns.push(await awaitTurn()) && {};
  const reconciler = { workers: 1, watches: [new Channel(() => ['a'])], reconcile, isUrgent: () => state.isUrgent };
  const { clock } = run(() => reconciler, { awaitTurn: ({ signal }) => unlessAborted(new Promise(() => {}), signal) });
  await clock.advance(5000);
  expect(turns).toEqual([]);
  state.isUrgent = true;
  await clock.advance(100);
  expect([turns, clock.pendingTimers]).toEqual([[false], 0]);
});

test('a background task is run until it succeeds, is not doubled meanwhile, and then reports its key', async () => {
  const { clock, reconciler: tasks } = run(() => new BackgroundTasks('reads', 1));
  const [finished, tries] = [[], []];
  tasks.finished.subscribe((key) => finished.push(key));
  tasks.submit('a', async () => (tries.push('first') < 3 ? Promise.reject(new Error('down')) : undefined));
  tasks.submit('a', async () => void tries.push('second'));
  await clock.advance(5000);
  expect([tries, finished]).toEqual([['first', 'first', 'first'], ['a']]);
});

describe('the event recorder', () => {
  function start(answer) {
    const sent = [];
    const client = { write: async ({ body }) => answer(sent.push(body)) };
    const { clock, reconciler } = run((dependencies) => new EventRecorder({ ...dependencies, client }));
    const record = (uid, ...reasons) => {
      for (const reason of reasons) reconciler.record(PODS, { metadata: { name: 'a', uid } }, { reason });
    };
    return { clock, sent, record, reasons: () => sent.map(({ reason }) => reason) };
  }

  test('tries a lost event again under the same name, and keeps the order', async () => {
    const faults = [new Error('reset'), new ApiError(409, 'AlreadyExists', '')];
    const { clock, sent, record, reasons } = start((count) => faults[count - 1] && Promise.reject(faults[count - 1]));
    record('uid', 'First', 'Second');
    await clock.advance(60_000);
    expect(reasons()).toEqual(['First', 'First', 'Second']);
    expect(new Set(sent.map(({ metadata }) => metadata.name)).size).toBe(2);
  });

  test.each([
    [1, new ApiError(403, 'Forbidden', '')],
    [30, new ApiError(503, '', '')],
  ])('gives up after %d tries on %o', async (tries, error) => {
    const { clock, sent, record } = start(() => Promise.reject(error));
    record('uid', 'Doomed');
    await clock.advance(3_600_000);
    expect([sent.length, clock.pendingTimers]).toEqual([tries, 0]);
  });

  test('has only a few events under way while the server hangs', async () => {
    const { clock, sent, record } = start(() => new Promise(() => {}));
    for (let uid = 0; uid < 150; uid++) record(String(uid), 'Stuck');
    await clock.advance(1000);
    expect(sent).toHaveLength(4);
  });

  test("keeps only an object's newest events", async () => {
    const { clock, record, reasons } = start(() => {});
    record('uid', ...Array(100).keys());
    await clock.advance(1000);
    expect([reasons().length, reasons().at(-1)]).toEqual([16, 99]);
  });
});
