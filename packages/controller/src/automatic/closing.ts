/**
 * A claim names its domain by UID for good, and a deletion cannot be taken back. So a pod must not be stored between the
 * leader's last look at the pods and the end of the teardown. The leader marks the domain as closing before that look, and
 * the webhook holds the gang's pods back while it sees the mark.
 */
import { hasFinalizer } from '@compute-domains/api/children';
import { isTerminating } from '@compute-domains/api/meta';
import { CLOSING_ANNOTATION, DOMAINS } from '@compute-domains/api/names';
import { type Clock, sleep } from '@compute-domains/service/clock';
import { LRUCache } from 'lru-cache';
import { type CachedDomain, projectDomain } from '../cache/projections.ts';
import type { FairReader } from './fair-reader.ts';

/** From the mark until the last look: time for the API server to store the pods that were admitted before the mark. */
export const CLOSING_MS = 2000;
/** The API server gives the webhook 10 s. */
export const LONGEST_HOLD_MS = 7000;
/** The pods that come within this time share one read. */
const READ_INTERVAL_MS = 100;

export function isClosing({ metadata }: CachedDomain): boolean {
  return metadata.annotations?.[CLOSING_ANNOTATION] !== undefined;
}

/** Whether a new pod could get a claim on a domain that is on its way out. */
export function mustHoldBack(domain: CachedDomain | undefined, hasPeers: boolean): boolean {
  if (!domain?.isOurs) return false;
  // A deleted domain runs on under its pods, and a new pod belongs with them. Without our finalizer it has no template left.
  return isTerminating(domain) ? hasFinalizer(domain) && !hasPeers : isClosing(domain);
}

/** The webhook's side. It reads the domain live, because the cache of a replica can be behind by any time. */
export class ClosingGate {
  readonly #clock: Clock;
  readonly #hasPods: (namespace: string, name: string) => boolean;
  readonly #domains: LRUCache<string, { readonly domain?: CachedDomain }, { namespace: string; name: string }>;

  constructor(clock: Clock, reader: Pick<FairReader, 'get'>, hasPods: (namespace: string, name: string) => boolean) {
    this.#clock = clock;
    this.#hasPods = hasPods;
    this.#domains = new LRUCache({
      max: 1000,
      ttl: READ_INTERVAL_MS,
      ttlResolution: 0,
      perf: clock,
      ignoreFetchAbort: true,
      fetchMethod: async (_key, _stale, { context }) => {
        const raw = await reader.get({ resource: DOMAINS, ...context });
        return raw === undefined ? {} : { domain: projectDomain(raw) };
      },
    });
  }

  /** Waits until the domain is gone or stays. Returns false if it is still being torn down when the time is up. */
  async pass(namespace: string, name: string): Promise<boolean> {
    const endsAt = this.#clock.now() + LONGEST_HOLD_MS;
    for (;;) {
      const { domain } = await this.#domains.forceFetch(`${namespace}/${name}`, { context: { namespace, name } });
      if (!domain || !mustHoldBack(domain, this.#hasPods(namespace, name))) return true;
      // No leader has acted on the mark. The next one will find this pod, and keep the domain.
      if (this.#clock.now() >= endsAt) return !isTerminating(domain);
      await sleep(this.#clock, READ_INTERVAL_MS);
    }
  }
}
