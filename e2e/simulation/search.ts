import { setImmediate as nextTurn } from 'node:timers/promises';
import * as fc from 'fast-check';
import { MILESTONES, type Milestone } from './fixtures.ts';
import { play, schedules } from './schedule.ts';

export interface SearchReport {
  readonly totals: Readonly<Record<'schedules' | 'faults' | 'steps' | 'writes' | 'virtualSeconds', number>>;
  /** The states that fewer than one schedule in a hundred has reached. */
  readonly rareMilestones: readonly Milestone[];
}

/** Plays many schedules. It throws the first violation, with the smallest schedule that still shows it. */
export async function search({ seed, schedules: numRuns }: { seed: number; schedules: number }): Promise<SearchReport> {
  const reached = new Map<Milestone, number>();
  const totals = { schedules: 0, faults: 0, steps: 0, writes: 0, virtualSeconds: 0 };
  const property = fc.asyncProperty(schedules, async (schedule) => {
    const outcome = await play(schedule);
    for (const milestone of outcome.reached) reached.set(milestone, (reached.get(milestone) ?? 0) + 1);
    totals.schedules++;
    totals.faults += schedule.moves.filter(({ fault }) => fault !== 'nothing').length;
    totals.steps += outcome.steps;
    totals.writes += outcome.writes;
    totals.virtualSeconds += Math.round(outcome.virtualMs / 1000);
    // A schedule never leaves the queue of promises, so without this not even a signal would be handled.
    await nextTurn();
  });
  await fc.assert(property, { seed, numRuns });
  return { totals, rareMilestones: MILESTONES.filter((milestone) => (reached.get(milestone) ?? 0) < numRuns / 100) };
}
