/** What a pass needs to know of the passes before it. It is plain data, so that a plan can be made without keeping it. */

import type { ComputeDomain } from '@compute-domains/api/domain';
import type { PodRefusal } from '@compute-domains/api/refusal';
import type { DomainView } from '../cache/view.ts';
import { type Departures, NO_DEPARTURES, nextDepartures } from './departures.ts';
import { firstWaits, type SeenRefusal, type Waits, waitDeadlines } from './waits.ts';

export interface Memory {
  readonly departures: Departures;
  readonly waits: Waits;
  readonly refusal: SeenRefusal;
}

/** Brings the memory up to a view, but for the waits, which follow from the roster. */
export function recall(
  earlier: Memory | undefined,
  view: DomainView,
  domain: ComputeDomain,
  refusal: PodRefusal | undefined,
  now: number,
): Memory {
  const version = refusal?.metadata.resourceVersion;
  const seen = earlier?.refusal ?? { version, seenAt: -Infinity };
  return {
    departures: nextDepartures(earlier?.departures ?? NO_DEPARTURES, view, now),
    waits: earlier?.waits ?? firstWaits(domain, view),
    refusal: seen.version === version ? seen : { version, seenAt: now },
  };
}

/** When the passing of time alone may next change the assessment. */
export function nextDeadline({ departures, waits }: Memory, now: number): number {
  const deadlines = [...waitDeadlines(waits), ...[...departures.departed.values()].map(({ endsAt }) => endsAt)];
  return deadlines.reduce((soonest, at) => (at > now ? Math.min(soonest, at) : soonest), Infinity);
}
