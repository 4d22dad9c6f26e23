/**
 * Two live daemon pods on one node, as after a forced deletion, both want the node's one entry. Neither can see the other's
 * pod, so each judges by whether the entry is taken back from it.
 */
export interface Rival {
  /** The address that this daemon last took the entry from. */
  readonly address: string;
  readonly forgetAt: number;
  /** How much more often it may take the entry from that address. */
  readonly takesLeft: number;
}

/** A daemon whose IMEX runs may be serving a job, so it holds out for longer than a newcomer, which tries once. */
const TAKES_WITH_IMEX = 3;
/** A rival that has stayed away this long is gone, and its address may be another pod's by now. */
const MEMORY_MS = 60_000;

export function afterTaking(earlier: Rival | undefined, address: string, imexRuns: boolean, now: number): Rival {
  const takes = earlier?.address === address ? earlier.takesLeft : imexRuns ? TAKES_WITH_IMEX : 1;
  return { address, forgetAt: now + MEMORY_MS, takesLeft: takes - 1 };
}

/** The address whose entry this daemon must leave alone. */
export function yieldsTo(rival: Rival | undefined): string | undefined {
  return rival && rival.takesLeft <= 0 ? rival.address : undefined;
}
