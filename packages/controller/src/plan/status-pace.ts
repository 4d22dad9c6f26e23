import type { DomainStatus } from '@compute-domains/api/domain';
import type { DesiredStatus } from './status.ts';

/** The recent status writes of one domain. */
export interface WriteHistory {
  readonly lastAt: number;
  /** The spacing that a run of writes has built up. */
  readonly spacingMs: number;
}

export const NO_WRITES: WriteHistory = { lastAt: Number.NEGATIVE_INFINITY, spacingMs: 0 };

/** Every write goes to every GPU node, so a domain's status gets a byte rate. */
const BYTES_PER_MS = 100;
const LONGEST_HOLD_MS = 10_000;
const FIRST_SPACING_MS = 20;
const WIDEST_SPACING_MS = 2500;
/** A row that wrongly says Ready admits a workload that will fail. */
const LONGEST_WITHDRAWAL_HOLD_MS = 500;

/** How long a change of the status should wait for others to share its write. The first after a calm never waits. */
export function holdMs(
  current: DomainStatus | undefined,
  desired: DesiredStatus,
  history: WriteHistory,
  now: number,
): number {
  if (current?.status !== desired.status.status) return 0;
  const hold = (gapMs: number): number => Math.max(0, history.lastAt + gapMs - now);
  const gapMs = Math.min(LONGEST_HOLD_MS, Math.max(history.spacingMs, desired.nodeBytes / BYTES_PER_MS));
  if (hold(gapMs) === 0 || !withdrawsReady(current, desired)) return hold(gapMs);
  return hold(Math.min(gapMs, LONGEST_WITHDRAWAL_HOLD_MS));
}

function withdrawsReady(current: DomainStatus, desired: DesiredStatus): boolean {
  const stillReady = new Set(desired.status.nodes.filter(({ status }) => status === 'Ready').map(({ name }) => name));
  return current.nodes?.some(({ name, status }) => status === 'Ready' && !stillReady.has(name)) ?? false;
}

/** Writes that had to wait for each other double the spacing; one that came on its own resets it. */
export function afterWrite({ lastAt, spacingMs }: WriteHistory, sentAt: number, now: number): WriteHistory {
  const inRun = sentAt - lastAt < spacingMs + Math.max(100, spacingMs / 2);
  return { lastAt: now, spacingMs: inRun ? Math.min(WIDEST_SPACING_MS, spacingMs * 2) : FIRST_SPACING_MS };
}
