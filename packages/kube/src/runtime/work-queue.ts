import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import { type Clock, untilAborted } from '@compute-domains/service/clock';
import { FairQueue } from '@compute-domains/service/fair-queue';
import type { Random } from '@compute-domains/service/random';
import { isStale, retryAfterOf } from '../client/api-error.ts';

export interface Result {
  /** Reconcile again after this long, even if nothing changes. */
  readonly requeueAfterMs?: number | undefined;
  /** Do not reconcile again sooner than this, whatever changes. */
  readonly cooldownMs?: number | undefined;
  /** A failure, handled as if it were thrown, except that `requeueAfterMs` still holds. */
  readonly error?: unknown;
}

export interface WorkQueueOptions {
  readonly clock: Clock;
  readonly random: Random;
  readonly workers: number;
  readonly reconcile: (key: string) => Promise<Result>;
  /** Namespaces take turns, so that a thousand keys in one do not make the others wait. */
  readonly namespaceOf: (key: string) => string;
  /** Asked about each key that finds all workers busy. An urgent key is reconciled without waiting for one. */
  readonly isUrgent: (key: string) => boolean;
  /** Hears of every failure but a stale write, which is expected and retried quietly. */
  readonly onError: (key: string, error: unknown) => void;
}

interface Item {
  readonly key: string;
  state: 'waiting' | 'running' | 'cooling' | 'idle';
  namespace: string;
  /** It was added since its last reconcile began. */
  dirty: boolean;
  failures: number;
  cancelTimer?: () => void;
}

const AFTER_ERROR: Backoff = { firstMs: 100, maxMs: 10_000 };
const AFTER_STALE: Backoff = { firstMs: 10, maxMs: 2000 };
/** A change may be a node that is no longer Ready, so it cuts a back-off short to this. A Retry-After stands. */
const LONGEST_COOLDOWN_AFTER_ERROR_MS = 1000;
/** Counted for each namespace, so that a webhook that holds the writes of one cannot take them all. */
const URGENT_WORKERS = 64;

/** Runs one reconcile at a time for each key, folds repeated requests into one, and owns all retrying. */
export class WorkQueue {
  readonly #options: WorkQueueOptions;
  readonly #items = new Map<string, Item>();
  readonly #routine = new FairQueue<Item>();
  readonly #urgent = new FairQueue<Item>();
  /** The routine items that have changed since they were last asked whether they are urgent. */
  readonly #untriaged = new Set<Item>();
  readonly #running = new Set<Promise<void>>();
  readonly #urgentRunning = new Map<string, number>();
  #routineRunning = 0;
  #isOpen = false;
  #isDispatchScheduled = false;

  constructor(options: WorkQueueOptions) {
    this.#options = options;
  }

  get depth(): number {
    return this.#routine.size + this.#urgent.size;
  }

  /** This is asked from timers, where an exception would end the program. The reconcile will meet the same one and log it. */
  isUrgent(key: string): boolean {
    try {
      return this.#options.isUrgent(key);
    } catch {
      return false;
    }
  }

  add(key: string): void {
    const item = this.#items.get(key) ?? { key, state: 'idle', namespace: '', dirty: false, failures: 0 };
    this.#items.set(key, item);
    item.dirty = true;
    if (item.state === 'idle') {
      item.cancelTimer?.();
      item.state = 'waiting';
      item.namespace = this.#options.namespaceOf(key);
      this.#routine.push(item.namespace, item);
    }
    if (item.state !== 'waiting') return;
    this.#untriaged.add(item);
    this.#scheduleDispatch();
  }

  /** Works until aborted, then waits for the reconciles under way. */
  async run(signal: AbortSignal): Promise<void> {
    this.#isOpen = !signal.aborted;
    this.#scheduleDispatch();
    await untilAborted(signal);
    this.#isOpen = false;
    await Promise.all(this.#running);
    for (const item of this.#items.values()) item.cancelTimer?.();
  }

  /** On a later turn of the event loop, so that a burst of events, or a whole list, is in the caches first. */
  #scheduleDispatch(): void {
    if (this.#isDispatchScheduled || !this.#isOpen) return;
    this.#isDispatchScheduled = true;
    this.#options.clock.after(0, () => {
      this.#isDispatchScheduled = false;
      if (this.#isOpen) this.#dispatch();
    });
  }

  #dispatch(): void {
    while (this.#routineRunning < this.#options.workers) {
      const item = this.#routine.shift();
      if (!item) break;
      this.#start(item, (change) => {
        this.#routineRunning += change;
      });
    }
    for (const item of this.#untriaged) {
      if (this.isUrgent(item.key) && this.#routine.delete(item.namespace, item))
        this.#urgent.push(item.namespace, item);
    }
    this.#untriaged.clear();
    const runningIn = (namespace: string): number => this.#urgentRunning.get(namespace) ?? 0;
    for (;;) {
      const item = this.#urgent.shift((namespace) => runningIn(namespace) < URGENT_WORKERS);
      if (!item) break;
      const { namespace } = item;
      this.#start(item, (change) => {
        if (runningIn(namespace) + change === 0) this.#urgentRunning.delete(namespace);
        else this.#urgentRunning.set(namespace, runningIn(namespace) + change);
      });
    }
  }

  #start(item: Item, count: (change: 1 | -1) => void): void {
    this.#untriaged.delete(item);
    count(1);
    const work = this.#reconcile(item).finally(() => {
      count(-1);
      this.#running.delete(work);
      if (this.depth > 0) this.#scheduleDispatch();
    });
    this.#running.add(work);
  }

  async #reconcile(item: Item): Promise<void> {
    const { clock, random, reconcile, onError } = this.#options;
    const { key } = item;
    item.state = 'running';
    item.dirty = false;
    const result = await reconcile(key).catch((error: unknown): Result => ({ error }));
    let { requeueAfterMs = Infinity, cooldownMs = 0, error } = result;
    item.failures = error === undefined ? 0 : item.failures + 1;
    if (error !== undefined) {
      if (!isStale(error) && this.#isOpen) onError(key, error);
      const delay = backoffDelay(isStale(error) ? AFTER_STALE : AFTER_ERROR, item.failures, random());
      cooldownMs = retryAfterOf(error) + Math.min(delay, LONGEST_COOLDOWN_AFTER_ERROR_MS);
      requeueAfterMs = Math.min(requeueAfterMs, retryAfterOf(error) + delay);
    }
    // Rounded up, because a wait that is only the rounding error of a subtraction would vanish in this sum.
    const requeueAt = clock.now() + Math.ceil(requeueAfterMs);
    const finish = (): void => {
      item.state = 'idle';
      if (item.dirty) this.add(key);
      else if (requeueAfterMs === Infinity) this.#items.delete(key);
      else item.cancelTimer = clock.after(Math.max(0, requeueAt - clock.now()), () => this.add(key));
    };
    item.state = 'cooling';
    if (cooldownMs >= 1) item.cancelTimer = clock.after(cooldownMs, finish);
    else finish();
  }
}
