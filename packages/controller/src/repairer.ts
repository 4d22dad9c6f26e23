import { podsByNode } from '@compute-domains/api/roster';
import { oneLine } from '@compute-domains/api/text';
import type { DomainContext } from './context.ts';
import { execute, executeAll, gravest } from './execute.ts';
import { type Doubt, type Doubts, findRepairs, repairClique, settleDoubts, suspectNodes } from './plan/repair.ts';

/** Annotations are cosmetic, so a pass mends only a few and the status never waits long behind them. */
const ANNOTATIONS_PER_PASS = 16;

/** Takes out of one domain's cliques what no live daemon stands behind. */
export class Repairer {
  readonly #context: DomainContext;
  #doubts: Doubts = new Map();

  constructor(context: DomainContext) {
    this.#context = context;
  }

  /** Returns when to look again. */
  async run(): Promise<number | undefined> {
    const { cluster, uid, clock, log, call } = this.#context;
    const { domain, cliques, pods: cachedPods } = cluster.view(uid);
    const pods = podsByNode(cachedPods);
    const now = clock.now();
    const found = cliques.map((clique) => ({
      clique,
      repairs: findRepairs({ clique, pods, doubts: this.#doubts, now }),
    }));
    const doubts = new Map<string, Doubt>(found.flatMap(({ repairs }) => [...repairs.doubts]));
    this.#doubts = doubts;
    const domainName =
      domain && cluster.flavor === 'extended' ? `${domain.metadata.namespace}/${domain.metadata.name}` : undefined;
    const recheckAt = Math.min(...found.map(({ repairs }) => repairs.recheckAt ?? Infinity));

    const errors: unknown[] = [];
    const suspected = found.filter(({ repairs }) => suspectNodes(repairs).length > 0);
    if (suspected.length > 0) {
      const nodes = suspected.flatMap(({ repairs }) => suspectNodes(repairs));
      // Read after the cliques were: a daemon that joins later changes the clique's version and fails the write.
      const live = podsByNode(await cluster.livePods(uid, nodes.length === 1 ? nodes[0] : undefined, call));
      for (const { clique, repairs: suspicion } of suspected) {
        const daemons = clique.daemons.filter(({ nodeName }) => suspectNodes(suspicion).includes(nodeName));
        const repairs = findRepairs({ clique: { ...clique, daemons }, pods: live, doubts, now });
        const step = suspectNodes(repairs).length > 0 && repairClique(clique, repairs, domainName);
        if (!step) continue;
        try {
          await execute(this.#context, step);
        } catch (error) {
          errors.push(error);
          continue;
        }
        for (const [pod, doubt] of settleDoubts(repairs, now)) doubts.set(pod, doubt);
        for (const entry of repairs.prune) log.info('pruned the entry of a pod that is gone', about(entry));
        for (const { entry } of repairs.demote)
          log.info('turned NotReady the entry of a daemon that is down', about(entry));
      }
    } else {
      const steps = cliques.flatMap((clique) => repairClique(clique, { prune: [], demote: [] }, domainName) ?? []);
      errors.push(...(await executeAll(this.#context, steps.slice(0, ANNOTATIONS_PER_PASS))).map(({ error }) => error));
    }
    if (errors.length > 0) throw gravest(errors);
    return Number.isFinite(recheckAt) ? recheckAt : undefined;
  }
}

function about({ nodeName, cliqueID }: { nodeName: string; cliqueID: string }): Record<string, string> {
  return { clique: oneLine(cliqueID), node: oneLine(nodeName) };
}
