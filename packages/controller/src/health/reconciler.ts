import { HealthDamper } from '@compute-domains/api/health-damper';
import { type HealthVerdict, healthMemoryOf } from '@compute-domains/api/health-report';
import { isQuarantined, isUnhealthy, QUARANTINE_TAINT } from '@compute-domains/api/node-health';
import { NODES } from '@compute-domains/kube/client/resource';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import type { EventContent, EventRecorder } from '@compute-domains/kube/runtime/event-recorder';
import type { Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { timestamp } from '@compute-domains/service/clock';
import type { CachedNode } from '../cache/all-nodes.ts';
import { nodeKey, nodeNameOf } from '../cache/node-keys.ts';
import type { Context } from '../context.ts';
import { Executor, type Step } from '../executor.ts';
import { comparableVersions, concernsRack, type Judgement, judgeNode } from './condition.ts';
import { checksHealth } from './flags.ts';
import { type Fleet, fleetOf, mostInQuarantine, planQuarantine } from './quarantine.ts';
import { writeCondition, writeMarks, writeTaint } from './writes.ts';

/** A daemon's pod is replaced in an upgrade and after a drain. Its node keeps its condition for this long meanwhile. */
export const REPORT_GRACE_MS = 120_000;
/** A spared node's turn depends on all the others. Looking again now and then is cheaper than following each of them. */
const SPARED_RECHECK_MS = 5000;

const UNCHECKED: Judgement = { verdict: undefined, lacksReport: false, memory: {} };

/** What this leader has seen of a node. A new leader starts these waits again, which can only put a write off. */
interface Timers {
  readonly damper: HealthDamper;
  checkedFor?: string | undefined;
  lacksReportSince?: number | undefined;
  standing?: { readonly isFault: boolean; readonly since: number };
}

/** Publishes each node's health as a condition and a label, and keeps its quarantine. Each pass sends one write. */
export class HealthReconciler implements Reconciler {
  readonly name = 'health';
  readonly workers = 4;
  readonly watches: readonly Source[];
  readonly #context: Context;
  readonly #events: Pick<EventRecorder, 'record'>;
  readonly #executor: Executor;
  readonly #timers = new Map<string, Timers>();
  /** Counted when it is needed, and kept until a Node changes. */
  #fleet: Fleet | undefined;

  constructor(context: Context, events: Pick<EventRecorder, 'record'>) {
    const { allNodes, residents } = context.cache;
    this.#context = context;
    this.#events = events;
    this.#executor = new Executor(context, () => allNodes.informer);
    const nodes: Source = {
      subscribe: (enqueue) => {
        const onChange = (before?: CachedNode, after?: CachedNode): void => {
          const changed = after ?? before;
          this.#fleet = undefined;
          for (const { name } of changed ? [changed] : allNodes.all) enqueue(nodeKey(name));
          if (!concernsRack(before, after)) return;
          const clique = residents.podOn(changed?.name ?? '')?.health?.cliqueID ?? '';
          for (const { nodeName } of residents.byClique.get(clique)) enqueue(nodeKey(nodeName));
        };
        onChange();
        return allNodes.onChange(onChange);
      },
    };
    this.watches = [nodes, residents.healthChanges];
  }

  async reconcile(request: Request): Promise<Result> {
    const { cache, clock, settings } = this.#context;
    const name = nodeNameOf(request.key) ?? '';
    const node = cache.allNodes.synced ? cache.allNodes.get(name) : undefined;
    if (!node) {
      this.#timers.delete(name);
      return {};
    }
    const timers = this.#timers.get(name) ?? { damper: new HealthDamper() };
    this.#timers.set(name, timers);
    const judgement = checksHealth(settings) ? this.#judge(node) : UNCHECKED;
    const conditionInMs = this.#conditionDueInMs(node, judgement, timers);
    if (conditionInMs === 0) {
      const step = writeCondition(node, judgement.verdict, timestamp(clock.date()));
      return this.#send(step, request, () => {
        timers.damper.noteChange();
        this.#announce(node, conditionEvent(node, judgement.verdict), request);
      });
    }

    const isFault = isUnhealthy(node.health);
    if (timers.standing?.isFault !== isFault) timers.standing = { isFault, since: clock.now() };
    const fleet = (): Fleet => (this.#fleet ??= fleetOf(cache.allNodes.all));
    const standingMs = clock.now() - timers.standing.since;
    const { state, changesInMs = Infinity } = planQuarantine({ node, standingMs, settings, fleet });
    const isSpared = state === 'spared' || undefined;
    const marks = writeMarks(node, { ...judgement.memory, isSpared });
    if (marks) {
      const isNews = isSpared && !healthMemoryOf(node.annotations).isSpared;
      const event = isNews ? sparedEvent(fleet(), mostInQuarantine(fleet(), settings)) : undefined;
      return this.#send(marks, request, () => this.#announce(node, event, request));
    }
    const isTainted = state === 'tainted';
    if (isTainted !== isQuarantined(node)) {
      return this.#send(writeTaint(node, isTainted), request, () =>
        this.#announce(node, taintEvent(isTainted), request),
      );
    }
    return { requeueAfterMs: Math.min(conditionInMs, changesInMs, isSpared ? SPARED_RECHECK_MS : Infinity) };
  }

  #judge(node: CachedNode): Judgement {
    const { cache, settings } = this.#context;
    const pod = cache.residents.podOn(node.name);
    const rack = cache.residents.byClique.get(pod?.health?.cliqueID ?? '').filter(({ terminating }) => !terminating);
    const peers = rack.flatMap((peer) => {
      const peerNode = cache.allNodes.get(peer.nodeName);
      return peerNode ? { node: peerNode, pod: peer } : [];
    });
    const rackVersions = comparableVersions(node, peers);
    const installedAt = cache.residents.daemonSet?.metadata.creationTimestamp;
    return judgeNode({ node, pod, rackVersions, installedAt, hasSelfTests: settings.selfTestIntervalMs > 0 });
  }

  #conditionDueInMs(node: CachedNode, { verdict, lacksReport }: Judgement, timers: Timers): number {
    const { cache, clock } = this.#context;
    const now = clock.now();
    const checkedFor = cache.residents.podOn(node.name)?.health?.checkedFor;
    if (checkedFor !== undefined && checkedFor !== timers.checkedFor) {
      timers.checkedFor = checkedFor;
      timers.damper.reset();
    }
    timers.lacksReportSince = lacksReport ? (timers.lacksReportSince ?? now) : undefined;
    const dampedMs = timers.damper.waitMs(node.health, verdict, now);
    const isNewFault = verdict?.status === 'False' && !isUnhealthy(node.health);
    const graceMs = isNewFault ? 0 : (timers.lacksReportSince ?? -Infinity) + REPORT_GRACE_MS - now;
    return Math.max(dampedMs, graceMs);
  }

  async #send(step: Step, request: Request, onDone: () => void): Promise<Result> {
    const heldForMs = await this.#executor.run(step, request);
    if (heldForMs === 0) onDone();
    return { requeueAfterMs: heldForMs };
  }

  #announce(node: CachedNode, event: EventContent | undefined, { log }: Request): void {
    if (!event) return;
    log[event.type === 'Warning' ? 'warn' : 'info'](event.message, { reason: event.reason });
    this.#events.record(NODES, node, event);
  }
}

function conditionEvent({ health }: CachedNode, verdict: HealthVerdict | undefined): EventContent | undefined {
  if (verdict?.status === 'False') {
    const isNews = !isUnhealthy(health) || health?.reason !== verdict.reason;
    return isNews
      ? { type: 'Warning', reason: 'NVLinkUnhealthy', message: `${verdict.reason}: ${verdict.message}` }
      : undefined;
  }
  if (verdict?.status !== 'True' || !isUnhealthy(health)) return undefined;
  return { type: 'Normal', reason: 'NVLinkRecovered', message: `the fault ${health?.reason} is over` };
}

function taintEvent(isTainted: boolean): EventContent {
  return isTainted
    ? { type: 'Warning', reason: 'Quarantined', message: `the taint ${QUARANTINE_TAINT} keeps new pods off the node` }
    : { type: 'Normal', reason: 'QuarantineLifted', message: `the taint ${QUARANTINE_TAINT} has been removed` };
}

function sparedEvent({ out, size }: Fleet, most: number): EventContent {
  const message = `the node is not tainted, because ${out} of ${size} nodes would be in quarantine and the limit is ${most}`;
  return { type: 'Warning', reason: 'QuarantinePaused', message };
}
