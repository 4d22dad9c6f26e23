import { retryAfterOf } from '@compute-domains/kube/api-error';
import type { Outcome } from '@compute-domains/kube/queue';
import type { DomainContext } from './context.ts';
import { executeAll, gravest } from './execute.ts';
import { claimTemplates } from './manifests/claim-template.ts';
import { planTeardown } from './plan/teardown.ts';
import { hasLeftovers, isTerminating } from './plan/view.ts';
import { Provisioner } from './provisioner.ts';
import { Repairer } from './repairer.ts';
import { type DomainSummary, Reporter } from './reporter.ts';

/** A pass over a domain takes time in proportion to its nodes. Resting likewise keeps its share of the CPU fixed. */
const REST_MS_PER_NODE = 0.01;
/** The watch of the domains is behind the watch that named this UID. */
const AWAIT_DOMAIN_MS = 2000;

/** Reconciles one domain UID, alive or dead, during one term of leadership. */
export class DomainKeeper {
  readonly context: DomainContext;
  readonly #provisioner: Provisioner;
  readonly #reporter: Reporter;
  readonly #repairer: Repairer;
  /** The domain was seen to go, or a live read showed it absent. A UID never returns. */
  #diesIfAbsent = false;

  constructor(context: DomainContext, onReady: (seconds: number) => void) {
    this.context = context;
    this.#provisioner = new Provisioner(context);
    this.#reporter = new Reporter(context, onReady);
    this.#repairer = new Repairer(context);
  }

  get summary(): DomainSummary | undefined {
    return this.context.cluster.domain(this.context.uid) && this.#reporter.summary;
  }

  /** Nothing names the UID any more. */
  get isDone(): boolean {
    const view = this.context.cluster.view(this.context.uid);
    return !view.domain && !hasLeftovers(view) && view.pods.length === 0;
  }

  async reconcile(): Promise<Outcome> {
    const { cluster, uid, call } = this.context;
    const domain = cluster.domain(uid);
    if (domain && !isTerminating(domain)) return this.#maintain();
    if (domain) this.#diesIfAbsent = true;
    else if (!hasLeftovers(cluster.view(uid))) return {};
    // Absence from a cache proves nothing: the plugin may label a node before this watch has shown the domain.
    this.#diesIfAbsent ||= !(await cluster.liveDomainUIDs(call)).has(uid);
    if (!this.#diesIfAbsent) return { againInMs: AWAIT_DOMAIN_MS, restMs: AWAIT_DOMAIN_MS / 10 };
    return this.#inTurn([() => this.#reporter.run({ missing: [], outdated: [] }), () => this.#tearDown()]);
  }

  async #maintain(): Promise<Outcome> {
    const { state, errors, retryAt } = await this.#provisioner.run();
    // The status comes before the repairs: it already shows what they will remove as NotReady.
    const stages = [async () => retryAt, () => this.#reporter.run(state), () => this.#repairer.run()];
    return this.#inTurn(stages, [...errors]);
  }

  /** Each stage returns when it wants another pass. One that fails does not keep the next from running. */
  async #inTurn(stages: readonly (() => Promise<number | undefined>)[], errors: unknown[] = []): Promise<Outcome> {
    let againAt = Infinity;
    for (const stage of stages) {
      if (errors.some((error) => retryAfterOf(error) > 0)) break;
      againAt = Math.min(againAt, (await stage().catch((error: unknown) => void errors.push(error))) ?? Infinity);
    }
    if (errors.length > 0) throw gravest(errors);
    const againInMs = Number.isFinite(againAt) ? againAt - this.context.clock.now() : undefined;
    return { againInMs, restMs: (this.summary?.counts.joinedNodes ?? 0) * REST_MS_PER_NODE };
  }

  async #tearDown(): Promise<undefined> {
    const { cluster, uid, claimApiVersion } = this.context;
    for (;;) {
      const steps = planTeardown(cluster.view(uid), claimTemplates(claimApiVersion));
      if (steps.length === 0) return undefined;
      const failed = await executeAll(this.context, steps);
      if (failed.length > 0) throw gravest(failed.map(({ error }) => error));
    }
  }
}
