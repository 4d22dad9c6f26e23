import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import { type Clock, untilAborted } from '@compute-domains/service/clock';
import { isStale, retryAfterOf } from '../client/api-error.ts';

export interface Outcome {
  /** Come back after this long, even if nothing changes. */
  readonly requeueAfterMs?: number | undefined;
  /** Do not come back sooner than this, whatever changes. */
  readonly restMs?: number | undefined;
}

export interface QueueOptions {
  readonly clock: Clock;
  readonly workers: number;
  readonly reconcile: (key: string) => Promise<Outcome>;
  /** Hears of every failure but a stale write, which is expected and retried quietly. */
  readonly onError: (key: string, error: unknown) => void;
}

interface Slot {
  state: 'waiting' | 'running' | 'resting' | 'idle';
  dirty: boolean;
  failures: number;
  cancel?: () => void;
}

const AFTER_ERROR: Backoff = { firstMs: 100, maxMs: 10_000 };
const AFTER_STALE: Backoff = { firstMs: 10, maxMs: 2000 };

/** Runs one reconcile at a time for each key, folds repeated requests into one, and owns all retrying. */
export class WorkQueue {
  readonly #options: QueueOptions;
  readonly #slots = new Map<string, Slot>();
  readonly #waiting = new Set<string>();
  readonly #running = new Set<Promise<void>>();
  #open = false;
  #drainScheduled = false;

  constructor(options: QueueOptions) {
    this.#options = options;
  }

  get depth(): number {
    return this.#waiting.size;
  }

  add(key: string): void {
    const slot = this.#slots.get(key) ?? { state: 'idle', dirty: false, failures: 0 };
    this.#slots.set(key, slot);
    slot.dirty = true;
    if (slot.state !== 'idle') return;
    slot.cancel?.();
    slot.state = 'waiting';
    this.#waiting.add(key);
    this.#scheduleDrain();
  }

  /** Works until aborted, then waits for the reconciles under way. */
  async run(signal: AbortSignal): Promise<void> {
    this.#open = !signal.aborted;
    this.#scheduleDrain();
    await untilAborted(signal);
    this.#open = false;
    await Promise.all(this.#running);
    for (const slot of this.#slots.values()) slot.cancel?.();
  }

  /** On a later turn of the event loop, so that a burst of events, or a relist, is in the caches first. */
  #scheduleDrain(): void {
    if (this.#drainScheduled || !this.#open) return;
    this.#drainScheduled = true;
    setImmediate(() => {
      this.#drainScheduled = false;
      for (const key of this.#waiting) {
        const slot = this.#slots.get(key);
        if (!slot || !this.#open || this.#running.size >= this.#options.workers) return;
        this.#waiting.delete(key);
        const work = this.#work(key, slot).finally(() => {
          this.#running.delete(work);
          this.#scheduleDrain();
        });
        this.#running.add(work);
      }
    });
  }

  async #work(key: string, slot: Slot): Promise<void> {
    const { clock, reconcile, onError } = this.#options;
    slot.state = 'running';
    slot.dirty = false;
    let outcome: Outcome;
    try {
      outcome = await reconcile(key);
      slot.failures = 0;
    } catch (error) {
      if (!isStale(error) && this.#open) onError(key, error);
      const delay = backoffDelay(isStale(error) ? AFTER_STALE : AFTER_ERROR, ++slot.failures);
      // News may cut a long back-off short, since it may be a node that is no longer Ready, but not a Retry-After.
      outcome = { requeueAfterMs: retryAfterOf(error) + delay, restMs: retryAfterOf(error) + Math.min(delay, 1000) };
    }
    const { requeueAfterMs, restMs = 0 } = outcome;
    const wake = (): void => {
      slot.state = 'idle';
      if (slot.dirty) this.add(key);
      else if (requeueAfterMs === undefined) this.#slots.delete(key);
      else slot.cancel = clock.after(Math.max(0, requeueAfterMs - restMs), () => this.add(key));
    };
    slot.state = 'resting';
    if (restMs >= 1) slot.cancel = clock.after(restMs, wake);
    else wake();
  }
}
