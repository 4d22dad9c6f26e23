import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { holds } from '../../service/test/property.ts';
import {
  afterChange,
  afterSilence,
  crowdedPace,
  firstPace,
  learnLatency,
  silenceEndsAt,
} from '../src/membership/pacing.ts';

const random = fc.nat(999).map((n) => n / 1000);
const conditions = fc.record({
  now: fc.nat(1e6),
  contenders: fc.integer({ min: 2, max: 1024 }),
  latencyMs: fc.integer({ min: 1, max: 1000 }),
  random,
});

test('a lone joiner waits less than it would in a large crowd', () => {
  const large = { now: 0, contenders: 144, latencyMs: 20, random: 0.9 };
  expect(firstPace(undefined, large).at).toBeLessThan(crowdedPace(large).at / 10);
});

test('a daemon whose last rival has joined does not wait for its turn', () =>
  holds(conditions, (given) => {
    expect(afterChange(crowdedPace(given), { ...given, contenders: 1 }).at).toBe(given.now);
  }));

test('silence never lengthens a wait, and keeps rivals in their order', () =>
  holds(fc.tuple(conditions, random), ([given, other]) => {
    const [a, b] = [given.random, other].sort().map((drawn) => crowdedPace({ ...given, random: drawn }));
    const quiet = { ...given, now: silenceEndsAt(a, given) };
    expect(afterSilence(a, quiet).at).toBeLessThanOrEqual(Math.max(a.at, quiet.now));
    expect(afterSilence(a, quiet).at).toBeLessThanOrEqual(afterSilence(b, quiet).at);
  }));

test('no run of stalls stretches the latency without bound, and no fast write takes it to zero', () => {
  expect(Array(50).fill(30_000).reduce(learnLatency, 10)).toBeLessThan(30_000);
  expect(Array(50).fill(0).reduce(learnLatency, 10)).toBeGreaterThan(0);
});
