import { type ComputeDomain, findCondition } from '@compute-domains/api/domain';
import type { Clock } from '@compute-domains/service/clock';

/** Measures how long one domain is NotReady. */
export class TimeToReady {
  readonly #clock: Clock;
  /** On the monotonic clock. */
  #notReadySince: number | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Takes the domain as it was before a write of its status. Returns the seconds if that write made it Ready. */
  afterWrite({ status, metadata }: ComputeDomain, isReady: boolean): number | undefined {
    const now = this.#clock.now();
    // Another controller may have seen the domain turn NotReady, and only a stored timestamp tells when.
    const stored = findCondition(status, 'Ready')?.lastTransitionTime ?? (status ? '' : metadata.creationTimestamp);
    const storedAgeMs = this.#clock.date().getTime() - Date.parse(stored ?? '');
    const since = this.#notReadySince ?? (Number.isFinite(storedAgeMs) ? now - Math.max(0, storedAgeMs) : undefined);
    if (isReady) this.#notReadySince = undefined;
    else this.#notReadySince = status?.status === 'Ready' ? now : since;
    return isReady && status?.status === 'NotReady' && since !== undefined ? (now - since) / 1000 : undefined;
  }
}
