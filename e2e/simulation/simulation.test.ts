import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { MILESTONES } from './fixtures.ts';
import { play, schedules } from './schedule.ts';

// A failure prints its seed and the shrunk schedule. SIMULATION_SEED and SIMULATION_RUNS repeat or widen a search.
const seed = Number(process.env.SIMULATION_SEED ?? 1);
const numRuns = Number(process.env.SIMULATION_RUNS ?? 2000);

test(`${numRuns} schedules stay safe at each step and converge once faults stop`, { timeout: 0 }, async () => {
  const reached = new Map(MILESTONES.map((milestone) => [milestone, 0]));
  const totals = { faults: 0, steps: 0, writes: 0 };
  await fc.assert(
    fc.property(schedules, (schedule) => {
      const outcome = play(schedule);
      for (const milestone of outcome.reached) reached.set(milestone, reached.get(milestone) + 1);
      totals.faults += schedule.moves.filter(
        ({ fault }) => !['nothing', 'passTime', 'resumeAll'].includes(fault),
      ).length;
      totals.steps += outcome.steps;
      totals.writes += outcome.writes;
    }),
    { seed, numRuns },
  );
  console.info({ seed, schedules: numRuns, ...totals, ...Object.fromEntries(reached) });
  expect([...reached].filter(([, count]) => count < numRuns / 100)).toEqual([]);
});

test('a schedule plays the same way each time', async () => {
  for (const schedule of await fc.sample(schedules, { seed, numRuns: 20 }))
    expect(play(schedule)).toEqual(play(schedule));
});

describe('the simulation finds the bug', () => {
  test.each([
    ['the resourceVersion of a claim', 'claim-guard', /changed the entry of/],
    ['the resourceVersion of a repair', 'repair-guard', /was pruned|the controller (wrote|made)/],
    ['the live read before pruning', 'live-read', /the entry of the live daemon on .* was pruned/],
    ["the tests of a daemon's patch", 'entry-guard', /changed the entry of|Ready without a ready IMEX/],
    ['the test of a node label', 'unlabel-guard', /another domain's node label/],
  ])('without %s', async (_, sabotage, violation) => {
    const sample = await fc.sample(schedules, { seed: 1, numRuns: 2000 });
    const position = sample.findIndex((schedule) => violation.test(violationIn(schedule, sabotage)));
    expect(position).not.toBe(-1);
    expect(violationIn(sample[position])).toBe('');
    console.info(`${sabotage}: found in schedule ${position + 1}`);
  });
});

function violationIn(schedule, sabotage) {
  try {
    play(schedule, sabotage);
    return '';
  } catch (error) {
    return error.message;
  }
}
