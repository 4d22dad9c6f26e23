import type { HealthVerdict } from './health-report.ts';

/** Enough for a first verdict, and for two faults with their repairs. */
const FREE_CHANGES = 5;
const FIRST_HOLD_MS = 60_000;
const LONGEST_HOLD_MS = 3_600_000;
/** A verdict that has stood this long, undisputed, is no part of a flap. */
const CALM_MS = 2 * LONGEST_HOLD_MS;

type Judged = Readonly<Record<keyof HealthVerdict, string>>;

export function isSameVerdict(a: Judged | undefined, b: Judged | undefined): boolean {
  return a?.status === b?.status && a?.reason === b?.reason && a?.message === b?.message;
}

/**
 * Keeps evidence that flaps from becoming a stream of writes. A turn to False always counts at once. After a few changes,
 * any other must first last for a time that doubles with each change, so a node that keeps failing stays marked.
 */
export class HealthDamper {
  #changes = 0;
  #disputedAt = -Infinity;
  #pending: { readonly isFault: boolean; readonly since: number } | undefined;

  /** How long `found` must still last before it may replace `shown`. It is infinite when they are the same. */
  waitMs(shown: Judged | undefined, found: Judged | undefined, now: number): number {
    if (isSameVerdict(shown, found)) {
      this.#pending = undefined;
      return Infinity;
    }
    if (now - this.#disputedAt > CALM_MS) this.#changes = 0;
    this.#disputedAt = now;
    const isFault = found?.status === 'False';
    if (this.#changes < FREE_CHANGES || (isFault && shown?.status !== 'False')) return 0;
    if (this.#pending?.isFault !== isFault) this.#pending = { isFault, since: now };
    const holdMs = Math.min(LONGEST_HOLD_MS, FIRST_HOLD_MS * 2 ** (this.#changes - FREE_CHANGES));
    return Math.max(0, this.#pending.since + holdMs - now);
  }

  noteChange(): void {
    this.#changes++;
    this.#pending = undefined;
  }

  /** For an operator who has repaired the node, and asks for a fresh verdict. */
  reset(): void {
    this.#changes = 0;
  }
}
