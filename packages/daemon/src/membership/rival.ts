/**
 * Two live daemon pods on one node, as after a forced deletion, both want the node's one entry. Neither can see the other's
 * pod, so each judges by whether the entry is taken back from it.
 */
export interface Rival {
  /** The address that this daemon last took the entry from. */
  readonly address: string;
  /** Whether this daemon's IMEX was running before it first took the entry from that address. */
  readonly imexRan: boolean;
  readonly forgetAt: number;
  /** How much more often it may take the entry from that address. */
  readonly takesLeft: number;
}

/** A daemon whose IMEX runs may be serving a job, so it holds out for longer than a newcomer, which tries once. */
const TAKES_WITH_IMEX = 3;
/** A rival that has stayed away this long is gone, and its address may be another pod's by now. */
const MEMORY_MS = 60_000;

export function afterTaking(earlier: Rival | undefined, address: string, imexRuns: boolean, now: number): Rival {
  const { takesLeft, imexRan } =
    earlier?.address === address ? earlier : { takesLeft: imexRuns ? TAKES_WITH_IMEX : 1, imexRan: imexRuns };
  return { address, imexRan, forgetAt: now + MEMORY_MS, takesLeft: takesLeft - 1 };
}
