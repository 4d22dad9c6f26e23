import { type EntryReason, IMEX_STARTING } from '@compute-domains/api/reasons';
import type { Finding } from '@compute-domains/api/roster';
import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import type { ProbeAnswer } from './answer.ts';
import type { ProbeHistory } from './schedule.ts';

/** What a daemon says about its IMEX. Each change costs a write that the whole clique receives. */
export interface ProblemState {
  /** Undefined when IMEX is ready. */
  readonly problem: Finding<EntryReason> | undefined;
  /** How often the cause has changed since IMEX was last ready, and when it last did. */
  readonly changes: number;
  readonly changedAt: number;
}

export const STARTING: ProblemState = { problem: IMEX_STARTING, changes: 0, changedAt: 0 };

const FREE_CHANGES = 6;
const SPACING: Backoff = { firstMs: 5000, maxMs: 600_000 };

/**
 * A turn to or from Ready counts at once. A cause that keeps changing, as one with a time or a PID in its text does,
 * is taken up ever more seldom. Returns the same object when there is no news.
 */
export function nextProblemState(current: ProblemState, problem: ProblemState['problem'], now: number): ProblemState {
  if (problem?.reason === current.problem?.reason && problem?.message === current.problem?.message) return current;
  if (!problem || !current.problem) return { problem, changes: 0, changedAt: now };
  const changes = current.changes + 1;
  const spacingMs = changes > FREE_CHANGES ? backoffDelay(SPACING, changes - FREE_CHANGES, 1) : 0;
  return now - current.changedAt >= spacingMs ? { problem, changes, changedAt: now } : current;
}

/** A ctl tool that cannot connect yet is no news this soon after a start. */
const STARTUP_GRACE_MS = 10_000;

export function problemAfterProbe(
  current: ProblemState['problem'],
  answer: ProbeAnswer,
  { up, startedAt }: ProbeHistory,
  now: number,
): ProblemState['problem'] {
  if (answer.kind === 'ready') return undefined;
  const isNews =
    up || now - startedAt > STARTUP_GRACE_MS || (answer.kind === 'notReady' ? answer.up : answer.isMissing);
  // In a crash loop the cause of the last exit stays through each start, which saves two writes a lap.
  if (current && !isNews) return current;
  return { reason: answer.kind === 'notReady' ? 'IMEXNotReady' : 'ProbeFailed', message: answer.message };
}
