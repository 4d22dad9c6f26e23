import { oneLine } from '@compute-domains/api/text';
import { retryAfterOf } from '@compute-domains/kube/client/api-error';
import type { DomainContext } from '../context.ts';
import { execute, executeAll, gravest } from '../execute.ts';
import { type ConfirmedRepair, planRepairPass } from '../plan/repair-pass.ts';
import { afterDemotions, type Doubts } from './plan.ts';

/** Takes out of one domain's cliques what no live daemon stands behind. */
export class Repairer {
  readonly #context: DomainContext;
  #doubts: Doubts = new Map();

  constructor(context: DomainContext) {
    this.#context = context;
  }

  /** Returns when to look again. */
  async run(): Promise<number | undefined> {
    const { cluster, uid, clock, call } = this.#context;
    const view = cluster.view(uid);
    const { domain } = view;
    const domainName =
      domain && cluster.flavor === 'extended' ? `${domain.metadata.namespace}/${domain.metadata.name}` : undefined;
    const { doubts, recheckAt, inquiry, annotations } = planRepairPass(view, this.#doubts, clock.now(), domainName);
    this.#doubts = doubts;

    const errors = (await executeAll(this.#context, annotations)).map(({ error }) => error);
    for (const repair of inquiry?.confirm(await cluster.livePods(uid, inquiry.nodeName, call)) ?? []) {
      await this.#apply(repair).catch((error: unknown) => errors.push(error));
      if (retryAfterOf(errors.at(-1)) > 0) break;
    }
    if (errors.length > 0) throw gravest(errors);
    return recheckAt;
  }

  async #apply({ step, repairs }: ConfirmedRepair): Promise<void> {
    const { clock, log } = this.#context;
    await execute(this.#context, step);
    this.#doubts = afterDemotions(this.#doubts, repairs, clock.now());
    for (const entry of repairs.prune) log.info('pruned the entry of a pod that is gone', about(entry));
    for (const { entry } of repairs.demote) {
      log.info('turned NotReady the entry of a daemon that is down', about(entry));
    }
  }
}

function about({ nodeName, cliqueID }: { nodeName: string; cliqueID: string }): Record<string, string> {
  return { clique: oneLine(cliqueID), node: oneLine(nodeName) };
}
