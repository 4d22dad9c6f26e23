import { retryAfterOf } from '@compute-domains/kube/client/api-error';
import type { Outcome } from '@compute-domains/kube/runtime/work-queue';
import { hasLeftovers, isTerminating } from './cache/view.ts';
import { Provisioner } from './children/reconciler.ts';
import { Repairer } from './cliques/reconciler.ts';
import type { DomainContext } from './context.ts';
import { Dismantler } from './dismantler.ts';
import { gravest } from './execute.ts';
import { type DomainSummary, Reporter } from './status/reconciler.ts';

/** A pass over a domain takes time in proportion to its nodes. Resting likewise keeps its share of the CPU fixed. */
const REST_MS_PER_NODE = 0.01;

export interface KeeperHooks {
  readonly onReady: (seconds: number) => void;
  /** The status is due for a reason that no watch shows. */
  readonly onObstacle: () => void;
}

/** Reconciles one domain UID, alive or dead, during one term of leadership. Its two passes may overlap. */
export class DomainKeeper {
  readonly context: DomainContext;
  readonly #provisioner: Provisioner;
  readonly #dismantler: Dismantler;
  readonly #reporter: Reporter;
  readonly #repairer: Repairer;

  constructor(context: DomainContext, { onReady, onObstacle }: KeeperHooks) {
    this.context = context;
    this.#provisioner = new Provisioner(context, onObstacle);
    this.#dismantler = new Dismantler(context);
    this.#reporter = new Reporter(context, (view) => this.#provisioner.stateOf(view), onReady);
    this.#repairer = new Repairer(context);
  }

  get summary(): DomainSummary | undefined {
    return this.context.cluster.domain(this.context.uid) && this.#reporter.summary;
  }

  /** Nothing names the UID any more. */
  get isDone(): boolean {
    if (this.context.cluster.domain(this.context.uid)) return false;
    const view = this.context.cluster.view(this.context.uid);
    return !hasLeftovers(view) && view.pods.length === 0;
  }

  /** Makes the children of a live domain, and removes all that a dying or dead one leaves. */
  async keepChildren(): Promise<Outcome> {
    return this.#isLive() ? this.#outcome(await this.#provisioner.run()) : this.#dismantler.run();
  }

  /** Keeps Ready true, in the status and then in the cliques: the status already shows what a repair will remove. */
  async keepReadiness(): Promise<Outcome> {
    const errors: unknown[] = [];
    const note = (error: unknown): undefined => void errors.push(error);
    const reportAt = await this.#reporter.run().catch(note);
    const mayRepair = this.#isLive() && retryAfterOf(errors[0]) === 0;
    const repairAt = mayRepair ? await this.#repairer.run().catch(note) : undefined;
    if (errors.length > 0) throw gravest(errors);
    return this.#outcome(Math.min(reportAt ?? Infinity, repairAt ?? Infinity));
  }

  #isLive(): boolean {
    const domain = this.context.cluster.domain(this.context.uid);
    return domain !== undefined && !isTerminating(domain);
  }

  #outcome(againAt = Infinity): Outcome {
    const requeueAfterMs = Number.isFinite(againAt) ? againAt - this.context.clock.now() : undefined;
    return { requeueAfterMs, restMs: (this.summary?.counts.joinedNodes ?? 0) * REST_MS_PER_NODE };
  }
}
