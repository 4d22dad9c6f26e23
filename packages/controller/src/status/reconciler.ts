import type { ComputeDomain, StatusNode } from '@compute-domains/api/domain';
import { DOMAINS } from '@compute-domains/api/names';
import type { NodeCounts, Verdict } from '@compute-domains/api/verdict';
import type { CallOptions } from '@compute-domains/kube/client/client';
import { BackgroundTasks } from '@compute-domains/kube/runtime/background-tasks';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import type { EventRecorder } from '@compute-domains/kube/runtime/event-recorder';
import type { Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { timestamp } from '@compute-domains/service/clock';
import { cooldownMsOf, type DomainView } from '../cache/view.ts';
import type { ChildrenReconciler } from '../children/reconciler.ts';
import type { Context } from '../context.ts';
import { Executor } from '../executor.ts';
import type { ControllerMetrics } from '../metrics.ts';
import { type Assessment, assessDomain } from './assessment.ts';
import { type EventLedger, openLedger, planEvents } from './events.ts';
import { setUpPatienceMs } from './pacing.ts';
import { type DesiredStatus, desiredStatus, grantsReady, isCurrent, sameRows, withdrawsReady } from './plan.ts';
import { firstDeadlines, nextDeadline, nextDeadlines, overdueNodes, type PodDeadlines } from './podless.ts';
import { withdrawalOnly } from './reduced.ts';
import { TakeoverGuard } from './takeover-guard.ts';
import { TimeToReady } from './time-to-ready.ts';
import { StatusWriter } from './writer.ts';

export interface DomainSummary {
  readonly verdict: Verdict;
  readonly counts: NodeCounts;
  /** Nodes that have asked to join and have no entry yet. */
  readonly joining: number;
}

export interface StatusCollaborators {
  readonly children: Pick<ChildrenReconciler, 'stateOf' | 'obstacleChanges'>;
  readonly events: Pick<EventRecorder, 'record'>;
  readonly metrics: ControllerMetrics;
}

/** All that is remembered about one domain. */
interface DomainState {
  readonly guard: TakeoverGuard;
  readonly writer: StatusWriter;
  readonly timeToReady: TimeToReady;
  summary?: DomainSummary;
  ledger?: EventLedger;
  podDeadlines?: PodDeadlines;
  childMissingSince?: number | undefined;
  /** The version of the domain that was cached when the last live read began. */
  readAfter?: ComputeDomain | undefined;
  /** For daemons that predate cliques: the addresses of the rows that were seen with a Ready pod behind them. */
  backedRows?: ReadonlySet<string> | undefined;
}

interface Plan {
  readonly assessment: Assessment;
  readonly desired: DesiredStatus;
  readonly podDeadlines: PodDeadlines;
  readonly childMissingSince: number | undefined;
  /** While this is above 0, a child is missing but expected in moments, and the plan takes no notice of it. */
  readonly patienceMs: number;
}

/** Folds a domain's cliques, pods and children into its status, and records an event for each change of its state. */
export class StatusReconciler implements Reconciler {
  readonly name = 'status';
  readonly workers = 16;
  readonly watches: readonly Source[];
  readonly #reads = new BackgroundTasks('status-reads', 8);
  readonly helpers = [this.#reads];
  readonly #context: Context;
  readonly #collaborators: StatusCollaborators;
  readonly #executor: Executor;
  readonly #states = new Map<string, DomainState>();

  constructor(context: Context, collaborators: StatusCollaborators) {
    const { kinds, crdChanges } = context.cache;
    this.#context = context;
    this.#collaborators = collaborators;
    this.#executor = new Executor(context);
    this.watches = [...kinds, crdChanges, collaborators.children.obstacleChanges, this.#reads.finished];
  }

  summaries(): DomainSummary[] {
    return [...this.#states.values()].flatMap(({ summary }) => summary ?? []);
  }

  isUrgent(uid: string): boolean {
    const { cache } = this.#context;
    const domain = cache.domain(uid);
    if (!domain?.status) return false;
    return withdrawsReady(domain.status, this.#plan(cache.view(uid), domain).desired.status);
  }

  async reconcile(request: Request): Promise<Result> {
    const { cache, clock } = this.#context;
    const view = cache.view(request.key);
    const { uid, domain } = view;
    if (!domain) {
      this.#states.delete(uid);
      this.#reads.cancel(uid);
      return {};
    }
    const plan = this.#plan(view, domain);
    const state = this.#remember(uid, domain, plan);
    const againInMs = await this.#write(domain, plan, state, request);
    const podDeadlineInMs = nextDeadline(plan.podDeadlines, clock.now()) - clock.now();
    return {
      requeueAfterMs: Math.min(againInMs, podDeadlineInMs, plan.patienceMs || Infinity),
      cooldownMs: cooldownMsOf(view),
    };
  }

  /** It changes nothing, so the work queue may ask for it too. */
  #plan(view: DomainView, domain: ComputeDomain): Plan {
    const { cache, clock, settings } = this.#context;
    const state = this.#states.get(view.uid);
    const now = clock.now();
    const setUp = this.#collaborators.children.stateOf(view);
    const childMissingSince = setUp.missing.length > 0 ? (state?.childMissingSince ?? now) : undefined;
    const patienceEndsAt = (childMissingSince ?? -Infinity) + setUpPatienceMs(domain.status);
    const patienceMs = setUp.obstacle ? 0 : Math.max(0, patienceEndsAt - now);

    const deadlines = state?.podDeadlines ?? firstDeadlines(domain, view);
    const missing = patienceMs > 0 ? [] : setUp.missing;
    const assessment = assessDomain(
      view,
      domain,
      { ...setUp, missing, podless: overdueNodes(deadlines, now) },
      settings,
    );
    const desired = desiredStatus(domain, assessment, cache.flavorOf(domain), timestamp(clock.date()));
    return {
      assessment,
      desired,
      podDeadlines: nextDeadlines(deadlines, assessment.roster, now),
      childMissingSince,
      patienceMs,
    };
  }

  #remember(
    uid: string,
    domain: ComputeDomain,
    { assessment, desired, podDeadlines, childMissingSince, patienceMs }: Plan,
  ): DomainState {
    const { clock } = this.#context;
    const { verdict, counts, roster, preClique } = assessment;
    const state = this.#states.get(uid) ?? this.#newState();
    this.#states.set(uid, Object.assign(state, { podDeadlines, childMissingSince }));
    if (patienceMs === 0) {
      state.summary = { verdict, counts, joining: roster.length - counts.joinedNodes };
      state.ledger ??= openLedger(domain, assessment, clock.now());
    }
    if (preClique) {
      const stillListed = domain.status?.nodes?.filter(({ ipAddress }) => state.backedRows?.has(ipAddress)) ?? [];
      const backed = desired.status.nodes.filter(({ status }) => status === 'Ready');
      state.backedRows = new Set([...stillListed, ...backed].map(({ ipAddress }) => ipAddress));
    }
    return state;
  }

  #newState(): DomainState {
    const guard = new TakeoverGuard();
    const writer = new StatusWriter(this.#context, this.#executor, guard);
    return { guard, writer, timeToReady: new TimeToReady(this.#context.clock) };
  }

  /** Returns when to come back. */
  async #write(domain: ComputeDomain, plan: Plan, state: DomainState, request: Request): Promise<number> {
    const { cache, clock } = this.#context;
    const { assessment, desired } = plan;
    if (plan.patienceMs === 0 && isCurrent(domain.status, desired.status)) {
      this.#reads.cancel(request.key);
      return this.#announce(domain, assessment, state, request);
    }
    state.guard.inspect(domain, cache.hasListedSince(domain));
    // When the whole status has to wait for a child or a live read, its withdrawals are written at once, on their own.
    const mustWait = plan.patienceMs > 0 || this.#awaitsLiveRead(domain, plan, state);
    const isCertain = ({ ipAddress }: StatusNode): boolean =>
      !assessment.preClique || state.backedRows?.has(ipAddress) === true;
    const wanted = mustWait ? withdrawalOnly(domain.status, desired, timestamp(clock.date()), isCertain) : desired;
    if (!wanted) return Infinity;

    const mustUpdate = cache.flavorOf(domain) === 'stock' || assessment.preClique;
    const { isStored, againInMs } = await state.writer.write(domain, wanted, mustUpdate, request);
    if (!isStored) return againInMs;
    const seconds = state.timeToReady.afterWrite(domain, wanted.status.status === 'Ready');
    if (seconds !== undefined) this.#collaborators.metrics.timeToReady(seconds);
    return mustWait && assessment.verdict.ready
      ? againInMs
      : Math.min(againInMs, this.#announce(domain, assessment, state, request));
  }

  /** Starts the live read too, if one is needed. */
  #awaitsLiveRead(domain: ComputeDomain, { assessment, desired }: Plan, state: DomainState): boolean {
    const { cache } = this.#context;
    const { uid } = domain.metadata;
    const { guard } = state;
    // A daemon that predates cliques has no other record than its row, so a lagging cache must not cost it that.
    const changesOwnRows =
      assessment.preClique && state.readAfter !== domain && !sameRows(domain.status?.nodes ?? [], desired.status.nodes);
    if (!changesOwnRows && !(guard.mayBeBehind && grantsReady(domain.status, desired.status))) return false;
    this.#reads.submit(uid, async (call: CallOptions) => {
      const before = cache.domain(uid);
      await guard.catchUp(() => (guard.mayBeBehind ? cache.refreshAll(uid, call) : cache.pods.refresh(uid, call)));
      state.readAfter = assessment.preClique ? before : undefined;
      return undefined;
    });
    return true;
  }

  /** Returns when to come back for the events that had to be left out. */
  #announce(domain: ComputeDomain, assessment: Assessment, state: DomainState, { log }: Request): number {
    if (!state.ledger) return Infinity;
    const { notices, ledger, requeueAfterMs } = planEvents(state.ledger, assessment, this.#context.clock.now());
    state.ledger = ledger;
    for (const notice of notices) {
      log[notice.type === 'Warning' ? 'warn' : 'info'](notice.message, { reason: notice.reason });
      this.#collaborators.events.record(DOMAINS, domain, notice);
    }
    return requeueAfterMs ?? Infinity;
  }
}
