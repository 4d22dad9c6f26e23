import type { ComputeDomain, DomainStatus } from '@compute-domains/api/domain';
import { sameReadiness } from './plan.ts';

/**
 * Keeps a new leader from granting Ready out of stale caches. A status that another controller wrote may rest on newer
 * pods than these caches hold, as when a standby's watch was broken. So Ready is granted over it only after a live read.
 */
export class TakeoverGuard {
  /** The last status that this controller wrote, or has accounted for. */
  #known: DomainStatus | undefined;
  #hasWritten = false;
  #foreignWrites = 0;
  #foreignWritesCovered = 0;

  get mayBeBehind(): boolean {
    return this.#foreignWritesCovered < this.#foreignWrites;
  }

  /** The cached domain may be behind too, and hide a NotReady that a write without its version would undo. */
  get needsVersion(): boolean {
    return this.mayBeBehind || !this.#hasWritten;
  }

  /** Call it before each write. `wasListedSince` says that all caches were filled after the domain's status was written. */
  inspect({ status }: ComputeDomain, wasListedSince: boolean): void {
    if (status && !wasListedSince && !sameReadiness(status, this.#known)) this.#foreignWrites++;
    this.#known = status;
  }

  wrote(status: DomainStatus): void {
    this.#known = status;
    this.#hasWritten = true;
  }

  /** A read covers only the statuses that were seen before it began. */
  async catchUp(read: () => Promise<void>): Promise<void> {
    const seen = this.#foreignWrites;
    await read();
    this.#foreignWritesCovered = seen;
  }
}
