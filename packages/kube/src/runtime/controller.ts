import type { Dependencies } from '@compute-domains/service/dependencies';
import { messageOf } from '@compute-domains/service/errors';
import type { Fields, Logger } from '@compute-domains/service/log';
import type { ReconcileMetrics } from '@compute-domains/service/metrics';
import { severityOf } from '../client/api-error.ts';
import type { CallOptions, Client } from '../client/client.ts';
import type { Term } from '../leader/election.ts';
import type { Source } from './source.ts';
import { type Result, WorkQueue } from './work-queue.ts';

/** One call of a reconciler. */
export interface Request {
  readonly key: string;
  /** It names the key's object in each line. */
  readonly log: Logger;
  /** For every call of the client. It puts the call into this controller's lane, and ends it with the leader's term. */
  readonly call: CallOptions;
  /**
   * Waits for a turn under the rate limit, for a request that is then sent `unthrottled`. It gives up and returns false if
   * the key turns urgent meanwhile, so that the urgent work does not wait behind a routine write that has not even left.
   */
  awaitTurn(): Promise<boolean>;
}

/** One control loop. It is made anew for each term of leadership, so it never acts on what an earlier term knew. */
export interface Reconciler {
  readonly name: string;
  readonly workers: number;
  readonly watches: readonly Source[];
  /** Reconcilers that work for this one, each with a queue of its own. */
  readonly helpers?: readonly Reconciler[];
  /** Never runs twice at once for one key. If it throws, the key is retried with a back-off. */
  reconcile(request: Request): Promise<Result>;
  /** Whether a key must not wait for a worker. It may read caches, and must change nothing. */
  isUrgent?(key: string): boolean;
}

export interface KeyDescription {
  readonly namespace: string;
  readonly logFields: Fields;
}

export interface ControllerOptions extends Dependencies {
  readonly client: Client;
  readonly describeKey: (key: string) => KeyDescription;
  readonly reconciles: ReconcileMetrics;
}

const URGENCY_CHECK_MS = 100;

/** Runs one reconciler from a queue of its own, and in a lane of its own to the API server. */
export class Controller {
  readonly #reconciler: Reconciler;
  readonly #options: ControllerOptions;
  readonly #term: Term;
  readonly #queue: WorkQueue;

  constructor(reconciler: Reconciler, options: ControllerOptions, term: Term) {
    const { clock, random, log, describeKey } = options;
    this.#reconciler = reconciler;
    this.#options = options;
    this.#term = term;
    this.#queue = new WorkQueue({
      clock,
      random,
      workers: reconciler.workers,
      reconcile: (key) => this.#reconcile(key),
      namespaceOf: (key) => describeKey(key).namespace,
      isUrgent: (key) => reconciler.isUrgent?.(key) ?? false,
      onError: (key, error) => {
        options.reconciles.countError(reconciler.name);
        const fields = { ...describeKey(key).logFields, controller: reconciler.name, error: messageOf(error) };
        log[severityOf(error)]('cannot reconcile; retrying', fields);
      },
    });
  }

  get queueDepth(): readonly [reconciler: string, depth: number] {
    return [this.#reconciler.name, this.#queue.depth];
  }

  /** Returns once the term is over and the reconciles under way have ended. */
  async run(): Promise<void> {
    const subscriptions = this.#reconciler.watches.map((source) => source.subscribe((key) => this.#queue.add(key)));
    await this.#queue.run(this.#term.signal);
    for (const unsubscribe of subscriptions) unsubscribe();
  }

  async #reconcile(key: string): Promise<Result> {
    const { clock, log, describeKey, reconciles } = this.#options;
    const { namespace, logFields } = describeKey(key);
    const call = { ...this.#term, lane: `${this.#reconciler.name}/${namespace}` };
    const startedAt = clock.now();
    try {
      return await this.#reconciler.reconcile({
        key,
        log: log.child(logFields),
        call,
        awaitTurn: () => this.#awaitTurn(key, call),
      });
    } finally {
      reconciles.time(this.#reconciler.name, clock.now() - startedAt);
    }
  }

  async #awaitTurn(key: string, call: CallOptions): Promise<boolean> {
    const { client, clock } = this.#options;
    const waiting = new AbortController();
    const check = (): void => {
      if (this.#term.signal.aborted || this.#queue.isUrgent(key)) waiting.abort();
      else cancelCheck = clock.after(URGENCY_CHECK_MS, check);
    };
    let cancelCheck = clock.after(URGENCY_CHECK_MS, check);
    const hasTurn = await client.awaitTurn({ ...call, signal: waiting.signal }).then(
      () => true,
      () => false,
    );
    cancelCheck();
    return hasTurn;
  }
}
