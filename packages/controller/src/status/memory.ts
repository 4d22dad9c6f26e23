/** What a pass needs to know of the passes before it. It is plain data, so that a plan can be made without keeping it. */

import type { ComputeDomain } from '@compute-domains/api/domain';
import type { PodRefusal } from '@compute-domains/api/refusal';
import type { DomainView } from '../cache/view.ts';
import { type HintWrites, nextReadsDue, type ReadsDue } from './grants.ts';
import { firstWaits, type SeenRefusal, type Waits, waitDeadlines } from './waits.ts';

export interface Memory {
  readonly waits: Waits;
  readonly refusal: SeenRefusal;
  readonly readsDue: ReadsDue;
}

/** Brings the memory up to a view, but for the waits, which follow from the roster. */
export function recall(
  earlier: Memory | undefined,
  view: DomainView,
  domain: ComputeDomain,
  refusal: PodRefusal | undefined,
  now: number,
  hintWrites: HintWrites | undefined,
): Memory {
  const version = refusal?.metadata.resourceVersion;
  const seen = earlier?.refusal ?? { version, seenAt: -Infinity };
  return {
    waits: earlier?.waits ?? firstWaits(domain, view),
    refusal: seen.version === version ? seen : { version, seenAt: now },
    readsDue: nextReadsDue(earlier?.readsDue, view, hintWrites, now),
  };
}

/** When the passing of time alone may next change the assessment. */
export function nextDeadline({ waits }: Memory, now: number): number {
  return waitDeadlines(waits).reduce((soonest, at) => (at > now ? Math.min(soonest, at) : soonest), Infinity);
}
