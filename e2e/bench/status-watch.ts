import type { DomainStatus } from '@compute-domains/api/domain';
import { DOMAINS } from '@compute-domains/api/names';
import type { KubeObject } from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import { systemClock } from '@compute-domains/service/clock';
import { silentLogger } from '@compute-domains/service/log';
import type { Api } from '../harness/control-plane/api.ts';
import { until } from '../harness/wait.ts';
import type { SyntheticDomain, SyntheticNode } from './synthetic-domain.ts';

interface Seen extends KubeObject {
  readonly status?: DomainStatus;
}

/** The domains as a kubelet plugin sees them: through a watch. It keeps only the latest version of each. */
export class StatusWatch {
  /** Called with each version as it arrives. */
  onVersion: ((domain: Seen) => void) | undefined;
  readonly #cache: Informer<Seen>;
  readonly #life = new AbortController();

  constructor(api: Api, fieldSelector?: string) {
    this.#cache = new Informer<Seen>({
      client: api.client,
      clock: systemClock,
      random: Math.random,
      log: silentLogger,
      selection: { resource: DOMAINS, fieldSelector },
      // Unvalidated, since validating 5,000 rows here would be counted as lag.
      parse: (raw) => raw as Seen,
      indexBy: ({ metadata }) => metadata.uid,
      onChange: (_uid, _before, after) => after && this.onVersion?.(after),
    });
    void this.#cache.run(this.#life.signal);
  }

  latest({ ref }: SyntheticDomain): Seen | undefined {
    return this.#cache.get(ref);
  }

  /** By the counts where the node list may be truncated, else by the list. */
  readyCount(domain: SyntheticDomain): number {
    const status = this.latest(domain)?.status;
    return status?.readyNodes ?? status?.nodes?.filter((row) => row.status === 'Ready').length ?? 0;
  }

  async untilReadyCount(domain: SyntheticDomain, count: number): Promise<void> {
    await until(`${count} ready nodes`, () => this.readyCount(domain) === count, { timeoutMs: 300_000 });
  }

  /** Milliseconds from the reply to a change of an entry until the status shows it. */
  async timeChange(domain: SyntheticDomain, node: SyntheticNode, status: 'Ready' | 'NotReady'): Promise<number> {
    const wanted = this.readyCount(domain) + (status === 'Ready' ? 1 : -1);
    const shown = new Promise<number>((resolve) => {
      this.onVersion = ({ metadata }): void => {
        const at = performance.now();
        if (metadata.uid === domain.uid && this.readyCount(domain) === wanted) resolve(at);
      };
    });
    await domain.setStatus(node, status);
    const changedAt = performance.now();
    return Math.max(0, (await shown) - changedAt);
  }

  stop(): void {
    this.#life.abort();
  }
}
