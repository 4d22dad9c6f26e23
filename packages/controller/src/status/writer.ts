import type { ComputeDomain, DomainStatus } from '@compute-domains/api/domain';
import { DOMAINS } from '@compute-domains/api/names';
import { hasCode } from '@compute-domains/kube/client/api-error';
import { refTo } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { DomainContext } from '../context.ts';
import { execute } from '../execute.ts';
import { afterWrite, holdMs, NO_WRITES } from './pacing.ts';
import { applyStatus, type DesiredStatus, grantsReady, isCurrent, sameReadiness, updateStatus } from './plan.ts';

/**
 * Writes one domain's status, at a pace, and never backwards. A status that another controller wrote may rest on newer
 * pods than these caches hold, as when a standby's watch was broken; so Ready is granted over it only after a live read.
 */
export class StatusWriter {
  readonly #context: DomainContext;
  #history = NO_WRITES;
  /** The last status that these caches are known to be as new as. */
  #known: DomainStatus | undefined;
  #mayBeBehind = false;

  constructor(context: DomainContext) {
    this.#context = context;
  }

  /** How long the change should wait for others to share its write. */
  holdMs({ status }: ComputeDomain, desired: DesiredStatus): number {
    return holdMs(status, desired, this.#history, this.#context.clock.now());
  }

  /** Returns false when it has brought the caches up to date instead, and the status must be planned again. */
  async write(domain: ComputeDomain, desired: DesiredStatus, mustUpdate: boolean): Promise<boolean> {
    const { cluster, uid, clock, call } = this.#context;
    const isForeign = domain.status !== undefined && !sameReadiness(domain.status, this.#known);
    this.#mayBeBehind ||= isForeign && !cluster.hasListedSince(domain);
    if (this.#mayBeBehind && grantsReady(domain.status, desired.status)) {
      await cluster.catchUp(uid, call);
      this.#known = domain.status;
      this.#mayBeBehind = false;
      return false;
    }
    const sentAt = clock.now();
    if (mustUpdate) await this.#send(domain, updateStatus(domain, desired.status));
    else await this.#apply(domain, desired.status);
    this.#known = desired.status;
    this.#history = afterWrite(this.#history, desired, sentAt, clock.now());
    return true;
  }

  async #apply(domain: ComputeDomain, status: DesiredStatus['status']): Promise<void> {
    const { cluster, uid } = this.#context;
    // The cached domain may be behind too, and hide a NotReady that this write would undo.
    const guarded = this.#mayBeBehind || !this.#known;
    // Just after the CRD is swapped, the server may still hold the other schema than the watch has shown.
    const isSchemaLag = (error: unknown): boolean =>
      hasCode(error, 400, 500) && /not declared in schema/.test(error.message);
    await this.#send(domain, applyStatus(domain, status, guarded)).catch((error: unknown) =>
      isSchemaLag(error) ? undefined : Promise.reject(error),
    );
    // What another field manager has written, such as a condition from a pre-clique spell, survives an apply.
    const applied = cluster.domain(uid);
    if (applied && !isCurrent(applied.status, status)) await this.#send(applied, updateStatus(applied, status));
  }

  #send(domain: ComputeDomain, write: Write): Promise<void> {
    return execute(this.#context, { action: 'report on', subject: refTo(DOMAINS, domain), write });
  }
}
