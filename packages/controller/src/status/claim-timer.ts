import { podUIDsByNode } from '@compute-domains/api/claim';
import type { RosterNode } from '@compute-domains/api/roster';
import { type DomainView, namesOf } from '../cache/view.ts';
import { WAIT_GRACE_MS } from './waits.ts';

/** One allocation of a node's channel. */
interface Allocation {
  readonly pods: readonly string[];
  readonly seenAt: number;
  /** False once it is in the histogram, and for one from before this term, whose start is not known. */
  isTimed: boolean;
  /** The node has been Ready with the kubelet plugin's label on it, which is all that the kubelet plugin waits for. */
  isServed: boolean;
}

export interface ClaimTimes {
  /** For each node that has just turned Ready, the seconds since its claim was allocated. */
  readonly secondsToReady: readonly number[];
  readonly stuckPods: number;
  /** When the next pod will count as stuck. */
  readonly recheckAt: number;
}

/** Measures how long the pods of one domain wait for their channel. */
export class ClaimTimer {
  /** By node. Undefined until the first pass. */
  #allocations: Map<string, Allocation> | undefined;

  observe(view: DomainView, roster: readonly RosterNode[], now: number): ClaimTimes {
    const earlier = this.#allocations;
    const allocations = new Map<string, Allocation>();
    for (const [name, pods] of podUIDsByNode(view.claims)) {
      const known = earlier?.get(name);
      const isSame = known !== undefined && (known.pods.length === 0 || known.pods.some((uid) => pods.includes(uid)));
      allocations.set(name, isSame ? { ...known, pods } : { pods, seenAt: now, isTimed: !!earlier, isServed: false });
    }
    this.#allocations = allocations;

    const labelled = new Set(namesOf(view.nodes));
    const secondsToReady: number[] = [];
    let [stuckPods, recheckAt] = [0, Infinity];
    for (const { name, claimed, problem } of roster) {
      const allocation = claimed ? allocations.get(name) : undefined;
      if (!allocation || allocation.isServed) continue;
      if (!problem) {
        if (allocation.isTimed) secondsToReady.push((now - allocation.seenAt) / 1000);
        Object.assign(allocation, { isTimed: false, isServed: labelled.has(name) });
        if (allocation.isServed) continue;
      }
      const stuckAt = allocation.seenAt + WAIT_GRACE_MS;
      if (stuckAt <= now) stuckPods += allocation.pods.length;
      else recheckAt = Math.min(recheckAt, stuckAt);
    }
    return { secondsToReady, stuckPods, recheckAt };
  }
}
