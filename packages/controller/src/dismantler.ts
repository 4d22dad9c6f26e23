import { isDeepStrictEqual } from 'node:util';
import type { Outcome } from '@compute-domains/kube/runtime/work-queue';
import { hasLeftovers } from './cache/view.ts';
import { claimTemplates } from './children/manifests/claim-template.ts';
import type { Step } from './children/steps.ts';
import { planTeardown } from './children/teardown.ts';
import type { DomainContext } from './context.ts';
import { executeAll, gravest } from './execute.ts';
import { describeRef } from './status/assessment.ts';

/** The watch of the domains is behind the watch that named this UID. */
const AWAIT_DOMAIN_MS = 2000;

/** Removes what belongs to one domain that is being deleted, or is gone. */
export class Dismantler {
  readonly #context: DomainContext;
  /** The domain was seen to go, or a live read showed it absent. A UID never returns. */
  #isDead = false;

  constructor(context: DomainContext) {
    this.#context = context;
  }

  async run(): Promise<Outcome> {
    const { cluster, uid, call } = this.#context;
    if (cluster.domain(uid)) this.#isDead = true;
    else if (!hasLeftovers(cluster.view(uid))) return {};
    // Absence from a cache proves nothing: the plugin may label a node before this watch has shown the domain.
    this.#isDead ||= !(await cluster.liveDomainUIDs(call)).has(uid);
    if (!this.#isDead) return { requeueAfterMs: AWAIT_DOMAIN_MS, restMs: AWAIT_DOMAIN_MS / 10 };
    await this.#runStages();
    return {};
  }

  async #runStages(): Promise<void> {
    const { cluster, uid, claimApiVersion } = this.#context;
    for (let done: readonly Step[] = []; ; ) {
      const steps = planTeardown(cluster.view(uid), claimTemplates(claimApiVersion));
      const [first] = steps;
      if (!first) return;
      if (isDeepStrictEqual(steps, done)) {
        const what = `${first.action} ${describeRef(first.subject)}`;
        throw new Error(`the request to ${what} had no effect; mutating admission may be undoing it`);
      }
      const failed = await executeAll(this.#context, steps);
      if (failed.length > 0) throw gravest(failed.map(({ error }) => error));
      done = steps;
    }
  }
}
