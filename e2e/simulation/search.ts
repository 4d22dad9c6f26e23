import { setImmediate as nextTurn } from 'node:timers/promises';
import { messageOf } from '@compute-domains/service/errors';
import * as fc from 'fast-check';
import { MILESTONES, type Milestone } from './fixtures.ts';
import { play, schedules } from './schedule.ts';

export interface SearchReport {
  readonly totals: Readonly<Record<'schedules' | 'faults' | 'steps' | 'writes' | 'virtualSeconds', number>>;
  /** The states that fewer than one schedule in a hundred has reached. */
  readonly rareMilestones: readonly Milestone[];
}

export interface SearchOptions {
  readonly seed: number;
  readonly schedules: number;
  /** Whether to look for the smallest schedule that shows a violation, which can take many minutes. */
  readonly shrinks?: boolean;
  /** Hears of each thousand schedules that have passed, and of the first that has not. */
  readonly onProgress?: (line: string) => void;
}

/** Plays many schedules. It throws the first violation, with a schedule that shows it. */
export async function search({ seed, schedules: numRuns, shrinks, onProgress }: SearchOptions): Promise<SearchReport> {
  /** While fast-check shrinks a schedule, each failure is of a smaller one than the last. */
  let failure: string | undefined;
  const reached = new Map<Milestone, number>();
  const totals = { schedules: 0, faults: 0, steps: 0, writes: 0, virtualSeconds: 0 };
  const property = fc.asyncProperty(schedules, async (schedule) => {
    const outcome = await play(schedule).catch((error: unknown) => {
      const isFirst = !failure;
      const replay = `REPLAY='${JSON.stringify(schedule)}' make simulate`;
      failure = `${messageOf(error)}\n\nTo see its faults, writes and logs:\n${replay}`;
      if (isFirst)
        onProgress?.(`Schedule ${totals.schedules + 1} has failed: ${failure}\n\nLooking for a smaller one.`);
      throw error;
    });
    for (const milestone of outcome.reached) reached.set(milestone, (reached.get(milestone) ?? 0) + 1);
    if (++totals.schedules % 1000 === 0 && !failure) onProgress?.(`${totals.schedules} of ${numRuns} have passed`);
    totals.faults += schedule.moves.filter(({ fault }) => fault !== 'nothing').length;
    totals.steps += outcome.steps;
    totals.writes += outcome.writes;
    totals.virtualSeconds += Math.round(outcome.virtualMs / 1000);
    // A schedule never leaves the queue of promises, so without this not even a signal would be handled.
    await nextTurn();
  });
  await fc
    .assert(property, { seed, numRuns, endOnFailure: !shrinks })
    .catch((error: unknown) => Promise.reject(failure ? new Error(failure) : error));
  return { totals, rareMilestones: MILESTONES.filter((milestone) => (reached.get(milestone) ?? 0) < numRuns / 100) };
}
