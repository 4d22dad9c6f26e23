import { oneLine } from '@compute-domains/api/text';
import { severityOf } from '@compute-domains/kube/client/api-error';
import type { Term } from '@compute-domains/kube/leader/election';
import { type Outcome, WorkQueue } from '@compute-domains/kube/runtime/work-queue';
import { messageOf } from '@compute-domains/service/errors';
import type { Fields, Logger } from '@compute-domains/service/log';
import type { DomainContext } from './context.ts';
import { DomainKeeper } from './domain-keeper.ts';
import type { ControllerMetrics, LeaderState } from './metrics.ts';
import type { DomainSummary } from './status/reconciler.ts';

const READINESS_WORKERS = 16;
/** Admission can hold a child's write for many seconds. So few, with all their steps, leave the client room for a status. */
const CHILDREN_WORKERS = 6;

type Pass = (keeper: DomainKeeper) => Promise<Outcome>;

export type LeadershipParts = Omit<DomainContext, 'uid' | 'call'> & { readonly metrics: ControllerMetrics };

/**
 * The work of one term: a keeper for each domain UID, and two queues, so that no trouble with children delays the
 * withdrawal of a Ready. Nothing is carried into the next term.
 */
export class Leadership implements LeaderState {
  readonly #parts: LeadershipParts;
  readonly #term: Term;
  readonly #readiness: WorkQueue;
  readonly #children: WorkQueue;
  readonly #keepers = new Map<string, DomainKeeper>();

  constructor(parts: LeadershipParts, term: Term) {
    this.#parts = parts;
    this.#term = term;
    this.#readiness = this.#queueOf(READINESS_WORKERS, (keeper) => keeper.keepReadiness());
    this.#children = this.#queueOf(CHILDREN_WORKERS, (keeper) => keeper.keepChildren());
  }

  get queueDepth(): number {
    return this.#readiness.depth + this.#children.depth;
  }

  summaries(): DomainSummary[] {
    return [...this.#keepers.values()].flatMap((keeper) => keeper.summary ?? []);
  }

  enqueue(uid: string): void {
    this.#readiness.add(uid);
    this.#children.add(uid);
  }

  enqueueAll(): void {
    for (const uid of this.#parts.cluster.domainUIDs()) this.enqueue(uid);
  }

  async run(): Promise<void> {
    this.enqueueAll();
    await Promise.all([this.#readiness, this.#children].map((queue) => queue.run(this.#term.signal)));
  }

  #queueOf(workers: number, pass: Pass): WorkQueue {
    return new WorkQueue({
      clock: this.#parts.clock,
      workers,
      reconcile: (uid) => this.#reconcile(uid, pass),
      onError: (uid, error) =>
        this.#keepers
          .get(uid)
          ?.context.log[severityOf(error)]('cannot reconcile; retrying', { error: messageOf(error) }),
    });
  }

  async #reconcile(uid: string, pass: Pass): Promise<Outcome> {
    const { clock, metrics } = this.#parts;
    const keeper =
      this.#keepers.get(uid) ??
      new DomainKeeper(
        { ...this.#parts, uid, log: this.#logFor(uid), call: this.#term },
        { onReady: metrics.timeToReady, onObstacle: () => this.#readiness.add(uid) },
      );
    this.#keepers.set(uid, keeper);
    const startedAt = clock.now();
    try {
      const outcome = await pass(keeper);
      if (keeper.isDone) this.#keepers.delete(uid);
      return outcome;
    } finally {
      metrics.timeReconcile(clock.now() - startedAt);
    }
  }

  /** Names the domain as soon as, and for as long as, its name is known. */
  #logFor(uid: string): Logger {
    const { log, cluster } = this.#parts;
    let domain = oneLine(uid);
    const named = (fields?: Fields): Fields => {
      const metadata = cluster.domain(uid)?.metadata;
      if (metadata) domain = `${metadata.namespace}/${metadata.name}`;
      return { domain, ...fields };
    };
    named();
    return {
      debug: (message, fields) => log.debug(message, named(fields)),
      info: (message, fields) => log.info(message, named(fields)),
      warn: (message, fields) => log.warn(message, named(fields)),
      error: (message, fields) => log.error(message, named(fields)),
      child: (fields) => log.child(named(fields)),
    };
  }
}
