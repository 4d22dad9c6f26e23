import { Election, type Succession, type Term } from '../leader/election.ts';
import type { LeaseSettings } from '../leader/lease.ts';
import { Controller, type ControllerOptions, type Reconciler } from './controller.ts';

/** The informers that the reconcilers share. */
export interface Cache {
  run(signal: AbortSignal): Promise<void>;
  /** Resolves when every informer has had its first list, or on abort. */
  waitForSync(signal: AbortSignal): Promise<void>;
}

export interface ManagerOptions extends ControllerOptions {
  readonly cache: Cache;
  /** Undefined turns leader election off. */
  readonly lease: LeaseSettings | undefined;
  /** Called at the start of each term. */
  readonly createReconcilers: (succession?: Succession) => readonly Reconciler[];
}

/** Keeps the cache warm, leader or not, so that a takeover costs no list. It runs the controllers while it leads. */
export class Manager {
  readonly #options: ManagerOptions;
  #controllers: readonly Controller[] | undefined;

  constructor(options: ManagerOptions) {
    this.#options = options;
  }

  get isLeader(): boolean {
    return this.#controllers !== undefined;
  }

  get queueDepths(): Controller['queueDepth'][] {
    return this.#controllers?.map(({ queueDepth }) => queueDepth) ?? [];
  }

  /** On abort the reconciles end first, and only then is the lease given up. */
  async run(signal: AbortSignal): Promise<void> {
    const { cache, lease } = this.#options;
    const watching = cache.run(signal);
    // A replica that cannot read must not take the lease, because it would keep one that can from working.
    await cache.waitForSync(signal);
    if (lease)
      await new Election({ ...this.#options, settings: lease }).run(
        (term, succession) => this.#lead(term, succession),
        signal,
      );
    else await this.#lead({ signal, beforeSend: () => signal.throwIfAborted() });
    await watching;
  }

  async #lead(term: Term, succession?: Succession): Promise<void> {
    const reconcilers = this.#options.createReconcilers(succession).flatMap((each) => [each, ...(each.helpers ?? [])]);
    this.#controllers = reconcilers.map((reconciler) => new Controller(reconciler, this.#options, term));
    await Promise.all(this.#controllers.map((controller) => controller.run()));
    this.#controllers = undefined;
  }
}
