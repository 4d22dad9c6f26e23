import { claimedNodesOf } from '@compute-domains/api/claim';
import type { Clique, Entry } from '@compute-domains/api/clique';
import type { ComputeDomain } from '@compute-domains/api/domain';
import { isDnsSubdomain } from '@compute-domains/api/names';
import { podsByNode } from '@compute-domains/api/roster';
import { oneLine } from '@compute-domains/api/text';
import type { CallOptions } from '@compute-domains/kube/client/client';
import { BackgroundTasks } from '@compute-domains/kube/runtime/background-tasks';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import type { Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import type { Fields } from '@compute-domains/service/log';
import { cooldownMsOf, type DomainView, namesOf } from '../cache/view.ts';
import type { Context } from '../context.ts';
import { Executor, gravest, type Step } from '../executor.ts';
import { afterWithdrawals, type CliquePlan, type PodsByNode, planClique, type UnreadyRecords } from './plan.ts';
import { annotateClique, repairClique } from './writes.ts';

/** A finished read of a domain's pods. */
interface LiveRead {
  /** The cliques as they were cached before the read began. It says nothing about a daemon that has joined since. */
  readonly cliques: ReadonlySet<Clique>;
  /** Undefined when it covered all nodes. */
  readonly nodeName: string | undefined;
  /** It covered the domain's labelled Nodes too. */
  readonly hasNodes: boolean;
}

interface DomainState {
  pods: PodsByNode;
  records: UnreadyRecords;
  suspects: readonly string[];
  liveRead?: LiveRead | undefined;
}

/** Annotations are cosmetic, so a pass sends only as many as go out side by side. A withdrawal waits for one round at most. */
const ANNOTATIONS_PER_PASS = 8;
/** A clique that changes during every read would otherwise be read as fast as the server answers. */
const PAUSE_BETWEEN_READS_MS = 50;

/**
 * Takes out of a domain's cliques what no live daemon stands behind. It leaves an unsupported domain's alone, because
 * their daemons need not be pods that it can see.
 */
export class CliqueReconciler implements Reconciler {
  readonly name = 'cliques';
  readonly workers = 8;
  readonly watches: readonly Source[];
  readonly #reads = new BackgroundTasks('pod-reads', 8);
  readonly helpers = [this.#reads];
  readonly #context: Context;
  readonly #executor: Executor;
  readonly #states = new Map<string, DomainState>();

  constructor(context: Context) {
    const { domains, cliques, pods, nodes, hints, claims, crdChanges } = context.cache;
    this.#context = context;
    this.#executor = new Executor(context);
    this.watches = [domains, cliques, pods, nodes, hints, claims, crdChanges, this.#reads.finished];
  }

  isUrgent(uid: string): boolean {
    const view = this.#context.cache.view(uid);
    if (view.domain?.unsupported) return false;
    return this.#plan(view, podsByNode(view.pods)).some(({ withdraw }) => withdraw.length > 0);
  }

  async reconcile(request: Request): Promise<Result> {
    const { cache, clock } = this.#context;
    const { key: uid, log } = request;
    const view = cache.view(uid);
    if (view.cliques.length === 0 || view.domain?.unsupported) {
      this.#states.delete(uid);
      this.#reads.cancel(uid);
      return {};
    }
    const pods = podsByNode(view.pods);
    const plans = this.#plan(view, pods);
    const state = Object.assign(this.#states.get(uid) ?? {}, {
      pods,
      records: new Map(plans.flatMap(({ records }) => [...records])) as UnreadyRecords,
      suspects: plans.flatMap(({ suspects }) => suspects),
    });
    this.#remember(uid, state);

    const domainName = this.#columnName(view.domain);
    const repairs = new Map<Step, CliquePlan>();
    for (const plan of plans) {
      const step = repairClique(plan, domainName);
      if (step) repairs.set(step, plan);
    }
    // An annotation changes a clique's version, which would void the read that a suspect is waiting for.
    const mayAnnotate = domainName !== undefined && repairs.size + state.suspects.length === 0;
    const annotations = mayAnnotate ? view.cliques.flatMap((clique) => annotateClique(clique, domainName) ?? []) : [];
    const call = { ...request.call, urgent: plans.some(({ withdraw }) => withdraw.length > 0) };
    const steps = [...repairs.keys(), ...annotations.slice(0, ANNOTATIONS_PER_PASS)];
    const { done, failed, heldForMs } = await this.#executor.runAll(steps, { ...request, call });

    for (const plan of done.flatMap((step) => repairs.get(step) ?? [])) {
      state.records = afterWithdrawals(state.records, plan);
      for (const entry of plan.prune)
        log.info('pruned an entry that no daemon of the domain stands behind', about(entry));
      for (const { entry, record } of plan.withdraw) {
        const whose = record.cause === 'terminating' ? 'a pod that is terminating' : 'a daemon that is down';
        log.info(`turned NotReady the entry of ${whose}`, about(entry));
      }
    }
    const recheckAt = plans.reduce((soonest, plan) => Math.min(soonest, plan.recheckAt), Infinity);
    return {
      requeueAfterMs: done.length > 0 ? 0 : Math.min(recheckAt - clock.now(), heldForMs),
      cooldownMs: cooldownMsOf(view),
      error: gravest(failed.map(({ error }) => error)),
    };
  }

  #plan({ uid, cliques, nodes, hintedNodes, claims }: DomainView, pods: PodsByNode): CliquePlan[] {
    const own = new Set([...namesOf(nodes), ...namesOf(hintedNodes), ...claimedNodesOf(claims)]);
    const belongs = (nodeName: string): boolean => own.has(nodeName);
    const now = this.#context.clock.now();
    const { pods: earlierPods = pods, records = new Map(), liveRead } = this.#states.get(uid) ?? {};
    return cliques.map((clique) => {
      const wasRead = (nodeName: string): boolean =>
        liveRead?.cliques.has(clique) === true && (liveRead.nodeName ?? nodeName) === nodeName;
      const wereNodesRead = liveRead?.cliques.has(clique) === true && liveRead.hasNodes;
      return planClique({ clique, pods, earlierPods, records, wasRead, belongs, wereNodesRead, now });
    });
  }

  #remember(uid: string, state: DomainState): void {
    this.#states.set(uid, state);
    if (state.records.size === 0) state.liveRead = undefined;
    if (state.suspects.length > 0) this.#reads.submit(uid, (call) => this.#readPods(uid, state, call));
    else this.#reads.cancel(uid);
  }

  async #readPods(uid: string, state: DomainState, call: CallOptions): Promise<Result> {
    const { cache } = this.#context;
    const cliques = new Set(cache.cliques.of(uid));
    const [first, ...others] = state.suspects;
    // An entry's node name is free text, and one that is too long for a URL would make the read fail for good.
    const nodeName = others.length === 0 && first !== undefined && isDnsSubdomain(first) ? first : undefined;
    await (nodeName === undefined ? cache.pods.refresh(uid, call) : cache.refreshPodsOn(uid, nodeName, call));
    const hasNodes = [...state.records.values()].some(({ cause }) => cause === 'stray');
    if (hasNodes) await cache.nodes.refresh(uid, call);
    state.liveRead = { cliques, nodeName, hasNodes };
    return { cooldownMs: PAUSE_BETWEEN_READS_MS };
  }

  /** NVIDIA's CRD has no columns to fill. */
  #columnName(domain: ComputeDomain | undefined): string | undefined {
    if (!domain || domain.metadata.deletionTimestamp || this.#context.cache.flavorOf() === 'stock') return undefined;
    return `${domain.metadata.namespace}/${domain.metadata.name}`;
  }
}

function about({ nodeName, cliqueID }: Entry): Fields {
  return { clique: oneLine(cliqueID), node: oneLine(nodeName) };
}
