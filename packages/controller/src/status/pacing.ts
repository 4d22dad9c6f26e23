import type { DomainStatus } from '@compute-domains/api/domain';
import { type DesiredStatus, withdrawsReady } from './plan.ts';

/** The recent status writes of one domain. */
export interface WriteHistory {
  readonly lastAt: number;
  /** The spacing that a run of writes has built up. */
  readonly spacingMs: number;
  /** When the bytes written so far would all have been sent, at the domain's byte rate. */
  readonly paidAt: number;
}

export const NO_WRITES: WriteHistory = { lastAt: -Infinity, spacingMs: 0, paidAt: -Infinity };

/** Every write is sent to every GPU node, so each domain's status has a byte rate. A few writes may run ahead of it. */
const BYTES_PER_MS = 100;
const WRITES_ON_CREDIT = 4;
const LONGEST_HOLD_MS = 3000;
const FIRST_SPACING_MS = 30;
const SPACING_GROWTH = 4;
/** A row that wrongly says Ready admits a workload that will fail. */
const LONGEST_WITHDRAWAL_HOLD_MS = 1000;
const FIRST_STATUS_PATIENCE_MS = 5000;
/** A new count of pending pods is worth a write of its own only when it has lasted this long. */
export const PENDING_PODS_HOLD_MS = 1000;

/** How long a change of the status should wait for others to share its write. The first after a calm never waits. */
export function holdMs(
  current: DomainStatus | undefined,
  desired: DesiredStatus,
  history: WriteHistory,
  now: number,
): number {
  if (current?.status !== desired.status.status) return 0;
  const { lastAt, spacingMs, paidAt } = history;
  const costMs = costOf(desired);
  const dueAt = Math.min(lastAt + LONGEST_HOLD_MS, Math.max(lastAt + spacingMs, paidAt - WRITES_ON_CREDIT * costMs));
  if (dueAt <= now) return 0;
  const withdrawalAt = lastAt + Math.min(costMs, LONGEST_WITHDRAWAL_HOLD_MS);
  return Math.max(0, (withdrawsReady(current, desired.status) ? Math.min(dueAt, withdrawalAt) : dueAt) - now);
}

/** A missing child is usually created within moments, so the status waits this long before it says that one is missing. */
export function setUpPatienceMs(current: DomainStatus | undefined): number {
  return current ? LONGEST_WITHDRAWAL_HOLD_MS : FIRST_STATUS_PATIENCE_MS;
}

function costOf({ nodeBytes }: DesiredStatus): number {
  return Math.min(LONGEST_HOLD_MS, nodeBytes / BYTES_PER_MS);
}

/** Writes that had to wait for each other widen the spacing; one that came on its own resets it. */
export function afterWrite(history: WriteHistory, written: DesiredStatus, sentAt: number, now: number): WriteHistory {
  const inRun = sentAt - history.lastAt < history.spacingMs + Math.max(150, history.spacingMs / 2);
  const spacingMs = inRun ? Math.min(LONGEST_HOLD_MS, history.spacingMs * SPACING_GROWTH) : FIRST_SPACING_MS;
  // Urgent writes ignore the byte rate. The cap keeps a storm of them from holding later writes back for long.
  const paidAt = Math.min(
    Math.max(history.paidAt, now) + costOf(written),
    now + (WRITES_ON_CREDIT + 1) * costOf(written),
  );
  return { lastAt: now, spacingMs, paidAt };
}
