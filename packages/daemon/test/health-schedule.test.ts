import { describe, expect, test } from 'vitest';
import { nextCheck } from '../src/health/schedule.ts';
import { whyRenew } from '../src/resident/plan.ts';

const MINUTE = 60_000;
const INTERVALS = { healthCheckIntervalMs: 5 * MINUTE, selfTestIntervalMs: 60 * MINUTE };
const SOUND = { use: 'idle', useSince: 0, hasClique: true, isFabricFaulty: false, isImexSuspect: false };
const next = (changes, intervals = {}) => nextCheck({ ...SOUND, ...changes }, { ...INTERVALS, ...intervals });
const HOUR_ON = { readAt: 59 * MINUTE, testedAt: MINUTE };

test.each([
  ['a new daemon reads first', {}, 'read', 3000],
  ['and tests right after', { readAt: 3100 }, 'selfTest', 3000],
  ['a sound node is read at the interval', { readAt: MINUTE, testedAt: MINUTE }, 'read', 6 * MINUTE],
  ['and tested at its own', HOUR_ON, 'selfTest', 61 * MINUTE],
  ['a faulty one is read sooner', { readAt: MINUTE, testedAt: MINUTE, isFabricFaulty: true }, 'read', 2 * MINUTE],
  [
    'a failed test is repeated sooner',
    { readAt: 2 * MINUTE, testedAt: MINUTE, isImexSuspect: true },
    'selfTest',
    6 * MINUTE,
  ],
  ["a job's start is left alone", { use: 'job', useSince: 70 * MINUTE, ...HOUR_ON }, 'read', 70.5 * MINUTE],
  ['a job never sees a self-test', { use: 'job', ...HOUR_ON, isImexSuspect: true }, 'read', 64 * MINUTE],
  ['nor does a node without a clique', { ...HOUR_ON, hasClique: false }, 'read', 64 * MINUTE],
  ["a job's end brings a reading", { useSince: 60 * MINUTE, ...HOUR_ON }, 'read', 60.5 * MINUTE],
  ['a rack check reads at once', { use: 'check', useSince: 60 * MINUTE, ...HOUR_ON }, 'read', 60 * MINUTE],
])('%s', (_, changes, kind, at) => {
  expect(next(changes)).toEqual({ kind, at });
});

test('a drained node is not touched, and self-tests can be turned off', () => {
  expect(next({ use: 'draining', isImexSuspect: true })).toBeUndefined();
  expect(next(HOUR_ON, { selfTestIntervalMs: 0 }).kind).toBe('read');
});

describe('when nvidia-smi shows another clique, the pod', () => {
  const renews = (first, latest, node = {}, ageMs = 10 * MINUTE) =>
    whyRenew({
      node,
      cliqueID: 'a',
      gpuCliques: { first, latest },
      wasDrained: false,
      pod: { owners: [{ kind: 'DaemonSet' }] },
      runsForMs: ageMs,
    }) !== undefined;

  test('is renewed if the clique has moved under it', () => {
    expect([renews('a', 'b'), renews(undefined, 'b'), renews('a', 'a'), renews('a', undefined)]).toEqual([
      true,
      true,
      false,
      false,
    ]);
  });

  test('stays if it was so from its start, until a job comes to a pod that is no longer new', () => {
    const job = { labelledFor: 'uid' };
    expect([renews('b', 'b'), renews('b', 'b', job, 5000), renews('b', 'b', job)]).toEqual([false, false, true]);
  });
});
