import type { Clique, Entry } from '@compute-domains/api/clique';
import type { Clock } from '@compute-domains/service/clock';

/** Counted from the last return and not from the deletion: members return one at a time, and 144 can take a minute. */
export const RETURN_GRACE_MS = 10_000;

/** The peers that were in a clique when it was deleted, and have yet to come back. Their IMEXes are still running. */
export function absenteesAfter(
  absent: readonly Entry[],
  ownNode: string,
  before: Clique | undefined,
  after: Clique | undefined,
): Entry[] {
  const lost = before?.metadata.uid === after?.metadata.uid ? [] : (before?.daemons ?? []);
  if (absent.length + lost.length === 0) return [];
  const present = new Set([ownNode, ...(after?.daemons.map(({ nodeName }) => nodeName) ?? [])]);
  return [...absent, ...lost].filter(({ nodeName }) => !present.has(nodeName));
}

/** Remembers the absentees of one clique, and gives them up when none has returned for a while. */
export class Absentees {
  readonly #ownNode: string;
  readonly #clock: Clock;
  readonly #onGivenUp: () => void;
  #entries: readonly Entry[] = [];
  #isCliqueMissing = false;
  /** The grace has run out while there was no clique to return to. It begins again when there is one. */
  #isSuspended = false;
  #cancelTimer: (() => void) | undefined;

  constructor(ownNode: string, clock: Clock, onGivenUp: () => void) {
    this.#ownNode = ownNode;
    this.#clock = clock;
    this.#onGivenUp = onGivenUp;
  }

  get entries(): readonly Entry[] {
    return this.#isSuspended ? [] : this.#entries;
  }

  follow(before: Clique | undefined, after: Clique | undefined): void {
    const next = absenteesAfter(this.#entries, this.#ownNode, before, after);
    const isSame = next.length === this.#entries.length && next.every((entry, at) => entry === this.#entries[at]);
    this.#isCliqueMissing = after === undefined;
    if (isSame && !this.#isSuspended) return;
    this.#isSuspended = false;
    this.#entries = next;
    this.#cancelTimer?.();
    if (next.length === 0) return;
    this.#cancelTimer = this.#clock.after(RETURN_GRACE_MS, () => {
      if (this.#isCliqueMissing) this.#isSuspended = true;
      else this.#entries = [];
      this.#onGivenUp();
    });
  }
}
