import { type EntryReason, IMEX_STARTING } from '@compute-domains/api/reasons';
import type { Finding } from '@compute-domains/api/roster';
import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';

/** What a daemon says about its IMEX. Each change costs a write that the whole clique receives. */
export interface Diagnosis {
  /** Undefined when IMEX is ready. */
  readonly problem: Finding<EntryReason> | undefined;
  /** How often the cause has changed since IMEX was last ready, and when it last did. */
  readonly changes: number;
  readonly changedAt: number;
}

export const STARTING: Diagnosis = { problem: IMEX_STARTING, changes: 0, changedAt: 0 };

const FREE_CHANGES = 6;
const SPACING: Backoff = { firstMs: 5000, maxMs: 600_000 };

/**
 * A turn to or from Ready counts at once. A cause that keeps changing, as one with a time or a PID in its text does,
 * is taken up ever more seldom. Returns the same object when there is no news.
 */
export function rediagnose(current: Diagnosis, problem: Diagnosis['problem'], now: number): Diagnosis {
  if (problem?.reason === current.problem?.reason && problem?.message === current.problem?.message) return current;
  if (!problem || !current.problem) return { problem, changes: 0, changedAt: now };
  const changes = current.changes + 1;
  const spacingMs = changes > FREE_CHANGES ? backoffDelay(SPACING, changes - FREE_CHANGES, 1) : 0;
  return now - current.changedAt >= spacingMs ? { problem, changes, changedAt: now } : current;
}
