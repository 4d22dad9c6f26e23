import type { ComputeDomain } from '@compute-domains/api/domain';
import { DOMAINS } from '@compute-domains/api/names';
import { hasCode, isRefusal } from '@compute-domains/kube/client/api-error';
import { refTo } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { Request } from '@compute-domains/kube/runtime/controller';
import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import type { Context } from '../context.ts';
import type { Executor } from '../executor.ts';
import { afterWrite, holdMs, NO_WRITES } from './pacing.ts';
import { applyStatus, type DesiredStatus, isCurrent, updateStatus, withdrawsReady } from './plan.ts';
import { fallbacksFor } from './reduced.ts';
import type { TakeoverGuard } from './takeover-guard.ts';

type Status = DesiredStatus['status'];

export interface WriteOutcome {
  /** Whether the domain now has the status, or a fallback for it. */
  readonly isStored: boolean;
  /** When there is more to write. */
  readonly againInMs: number;
}

/** The API server has refused the status that is wanted now. */
interface Refusal {
  /** The position of the fallback that it took. */
  readonly fallback: number;
  readonly tries: number;
  readonly retryAt: number;
}

/** Nothing announces the end of a refusal, so the full status is offered again now and then. */
const AFTER_REFUSAL: Backoff = { firstMs: 2000, maxMs: 300_000 };

/** Writes one domain's status: at a pace, and with less in it if the API server refuses the whole. */
export class StatusWriter {
  readonly #guard: TakeoverGuard;
  readonly #context: Context;
  readonly #executor: Executor;
  #history = NO_WRITES;
  /** The status that was last wanted, and a number that changes with it. */
  #wanted: Status | undefined;
  #revision = 0;
  #refusal: Refusal | undefined;
  #underWay: Status | undefined;

  constructor(context: Context, executor: Executor, guard: TakeoverGuard) {
    this.#guard = guard;
    this.#context = context;
    this.#executor = executor;
  }

  /** The status that has been sent and not answered. */
  get underWay(): Status | undefined {
    return this.#underWay;
  }

  /** `mustUpdate` rules server-side apply out. */
  async write(
    domain: ComputeDomain,
    desired: DesiredStatus,
    mustUpdate: boolean,
    request: Request,
  ): Promise<WriteOutcome> {
    const { clock, random } = this.#context;
    const hold = holdMs(domain.status, desired, this.#history, clock.now());
    if (hold > 0) return { isStored: false, againInMs: hold };
    if (!isCurrent(this.#wanted, desired.status)) {
      this.#wanted = desired.status;
      this.#revision++;
      this.#refusal = undefined;
    }
    const urgent = { ...request, call: { ...request.call, urgent: withdrawsReady(domain.status, desired.status) } };
    const earlier = this.#refusal;
    if (earlier && clock.now() < earlier.retryAt) return this.#writeFallback(domain, desired, earlier, urgent);
    try {
      const heldMs = await this.#send(domain, desired, mustUpdate, urgent);
      this.#refusal = undefined;
      // Admission may have changed what was stored. If so the next pass finds out, and its write backs off.
      return { isStored: heldMs === 0, againInMs: heldMs };
    } catch (error) {
      if (!isRefusal(error)) throw error;
      if (!earlier) request.log.error('the status was refused; writing a minimal one', { error: error.message });
      const tries = (earlier?.tries ?? 0) + 1;
      const retryAt = clock.now() + backoffDelay(AFTER_REFUSAL, tries, random());
      return this.#writeFallback(domain, desired, { fallback: 0, tries, retryAt }, urgent);
    }
  }

  async #writeFallback(
    domain: ComputeDomain,
    desired: DesiredStatus,
    refusal: Refusal,
    request: Request,
  ): Promise<WriteOutcome> {
    const [status, ...later] = fallbacksFor(desired.status).slice(refusal.fallback);
    try {
      const heldMs =
        !status || isCurrent(domain.status, status)
          ? 0
          : await this.#send(domain, { ...desired, status }, true, request);
      this.#refusal = refusal;
      return { isStored: heldMs === 0, againInMs: heldMs || refusal.retryAt - this.#context.clock.now() };
    } catch (error) {
      if (!isRefusal(error) || later.length === 0) throw error;
      return this.#writeFallback(domain, desired, { ...refusal, fallback: refusal.fallback + 1 }, request);
    }
  }

  /** Returns 0, or how long the write is held back because it keeps being undone. */
  async #send(domain: ComputeDomain, desired: DesiredStatus, mustUpdate: boolean, request: Request): Promise<number> {
    const { cache, clock } = this.#context;
    const { status } = desired;
    const sentAt = clock.now();
    const run = (write: Write): Promise<number> => {
      const action = `${write.verb === 'apply' ? 'apply' : 'patch'} the status of`;
      const step = { action, subject: refTo(DOMAINS, domain), content: this.#revision, write };
      this.#underWay = status;
      return this.#executor.run(step, request).finally(() => {
        this.#underWay = undefined;
      });
    };

    // An apply fails in ways that a merge patch does not, as when the server has yet to take up a swapped CRD.
    const skip = (error: unknown): Promise<undefined> =>
      hasCode(error, 400, 500) ? Promise.resolve(undefined) : Promise.reject(error);
    const applied = mustUpdate
      ? undefined
      : await run(applyStatus(domain, status, this.#guard.needsVersion)).catch(skip);
    // An apply also leaves in place what another field manager has written, such as an earlier merge patch.
    const stored = applied === undefined ? domain : cache.domain(domain.metadata.uid);
    const heldMs =
      applied || (stored && !isCurrent(stored.status, status) ? await run(updateStatus(stored, status)) : 0);
    if (heldMs > 0) return heldMs;
    this.#guard.wrote(status);
    this.#history = afterWrite(this.#history, desired, sentAt, clock.now());
    return 0;
  }
}
