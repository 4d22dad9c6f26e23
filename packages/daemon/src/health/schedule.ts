/** When a daemon checks what. Times are on the monotonic clock. */

export interface CheckIntervals {
  /** Between readings of nvidia-smi. */
  readonly healthCheckIntervalMs: number;
  /** Between self-tests; 0 for none. */
  readonly selfTestIntervalMs: number;
}

export interface CheckState {
  /** `check` is a rack check. `draining` is a cordoned node without a job. */
  readonly use: 'idle' | 'draining' | 'job' | 'check';
  readonly useSince: number;
  /** Undefined before this daemon's first. */
  readonly readAt: number | undefined;
  readonly testedAt: number | undefined;
  readonly hasClique: boolean;
  readonly isFabricFaulty: boolean;
  /** IMEX has failed, in a test or under a job, and no test has passed since. */
  readonly isImexSuspect: boolean;
}

export interface Check {
  readonly kind: 'read' | 'selfTest';
  readonly at: number;
}

/** Checks keep this far from a job's start, and from its end, since its next pod often follows at once. */
const SETTLE_MS = 30_000;
/** A new daemon may have been started for a job whose hint is still on its way. */
const FIRST_CHECK_MS = 3000;
/** A faulty node is read this many times as often, so that its repair shows soon. */
const FAULTY_SPEED_UP = 5;

export function nextCheck(state: CheckState, intervals: CheckIntervals): Check | undefined {
  const { use, useSince, readAt, testedAt, hasClique, isFabricFaulty, isImexSuspect } = state;
  const { healthCheckIntervalMs: readEveryMs, selfTestIntervalMs: testEveryMs } = intervals;
  // Both programs open the GPU driver, and the driver of a drained node may be about to be unloaded.
  if (use === 'draining') return undefined;
  if (use === 'check' && (readAt ?? -Infinity) < useSince) return { kind: 'read', at: useSince };

  const isFirst = use === 'idle' && (readAt === undefined || (readAt >= useSince && testedAt === undefined));
  const calmAt = useSince + Math.min(readEveryMs, isFirst ? FIRST_CHECK_MS : SETTLE_MS);
  const dueAfter = (last: number | undefined, ms: number): number => Math.max(calmAt, (last ?? -Infinity) + ms);
  // A job that has just ended may have been killed by a fault, and is about to be started again.
  const lastRead = use === 'idle' && (readAt ?? 0) < useSince ? undefined : readAt;
  const read: Check = { kind: 'read', at: dueAfter(lastRead, readEveryMs / (isFabricFaulty ? FAULTY_SPEED_UP : 1)) };
  if (use !== 'idle' || !hasClique || testEveryMs === 0) return read;
  const lastTest = isImexSuspect && (testedAt ?? 0) < useSince ? undefined : testedAt;
  const at = dueAfter(lastTest, isImexSuspect ? Math.min(readEveryMs, testEveryMs) : testEveryMs);
  return at < read.at ? { kind: 'selfTest', at } : read;
}
