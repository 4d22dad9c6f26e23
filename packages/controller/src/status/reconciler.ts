import { claimsOf } from '@compute-domains/api/claim';
import type { ComputeDomain, StatusNode } from '@compute-domains/api/domain';
import { isTerminating } from '@compute-domains/api/meta';
import { DOMAINS } from '@compute-domains/api/names';
import type { CallOptions } from '@compute-domains/kube/client/client';
import { BackgroundTasks } from '@compute-domains/kube/runtime/background-tasks';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import type { EventRecorder } from '@compute-domains/kube/runtime/event-recorder';
import type { Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { timestamp } from '@compute-domains/service/clock';
import { cooldownMsOf, type DomainView, daemonSetsOf } from '../cache/view.ts';
import type { ChildrenReconciler } from '../children/reconciler.ts';
import type { Context } from '../context.ts';
import { Executor } from '../executor.ts';
import type { ControllerMetrics } from '../metrics.ts';
import { RestartReconciler } from '../restarts/reconciler.ts';
import { RestartTracker } from '../restarts/tracker.ts';
import { type Assessment, assessDomain } from './assessment.ts';
import { ClaimTimer } from './claim-timer.ts';
import { deletionWarning, type EventLedger, openLedger, planEvents } from './events.ts';
import { type Memory, nextDeadline } from './memory.ts';
import { PENDING_PODS_HOLD_MS, setUpPatienceMs } from './pacing.ts';
import {
  type DesiredStatus,
  desiredStatus,
  differsOnlyInPendingPods,
  grantsReady,
  isCurrent,
  sameRows,
  withdrawsReady,
} from './plan.ts';
import { withdrawalOnly } from './reduced.ts';
import { type DomainSummary, summarize } from './summary.ts';
import { TakeoverGuard } from './takeover-guard.ts';
import { TimeToReady } from './time-to-ready.ts';
import { StatusWriter } from './writer.ts';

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
  readonly claimTimer: ClaimTimer;
  readonly restarts: RestartTracker;
  /** The domain as it was last seen, unless its deletion has had a Warning. */
  unwarned: ComputeDomain | undefined;
  summary?: DomainSummary;
  ledger?: EventLedger;
  memory?: Memory;
  /** Since when the count of pending pods has been all that is wrong with the status. */
  pendingDiffersSince?: number | undefined;
  childMissingSince?: number | undefined;
  /** The version of the domain that was cached when the last live read began. */
  readAfter?: ComputeDomain | undefined;
  /** For daemons that predate cliques: the addresses of the rows that were seen with a Ready pod behind them. */
  backedRows?: ReadonlySet<string> | undefined;
}

interface Plan {
  readonly assessment: Assessment;
  readonly now: number;
  readonly childMissingSince: number | undefined;
  /** While this is above 0, a child is missing but expected in moments, and the plan takes no notice of it. */
  readonly patienceMs: number;
}

/** Folds a domain's cliques, pods, claims and children into its status, and records an event for each change of its state. */
export class StatusReconciler implements Reconciler {
  readonly name = 'status';
  readonly workers = 16;
  readonly watches: readonly Source[];
  readonly #reads = new BackgroundTasks('status-reads', 8);
  readonly #restarts: RestartReconciler;
  readonly helpers: readonly Reconciler[];
  readonly #context: Context;
  readonly #collaborators: StatusCollaborators;
  readonly #executor: Executor;
  readonly #states = new Map<string, DomainState>();

  constructor(context: Context, collaborators: StatusCollaborators) {
    const { kinds, claims, refusals, crdChanges } = context.cache;
    this.#context = context;
    this.#collaborators = collaborators;
    this.#executor = new Executor(context);
    this.#restarts = new RestartReconciler(context, collaborators);
    this.helpers = [this.#reads, this.#restarts];
    this.watches = [
      ...kinds,
      claims,
      refusals.changes,
      crdChanges,
      collaborators.children.obstacleChanges,
      this.#reads.finished,
    ];
  }

  summaries(): DomainSummary[] {
    return [...this.#states.values()].flatMap(({ summary }) => summary ?? []);
  }

  isUrgent(uid: string): boolean {
    const { cache } = this.#context;
    const domain = cache.domain(uid);
    if (!domain?.status) return false;
    return withdrawsReady(domain.status, this.#desire(domain, this.#plan(cache.view(uid), domain)).status);
  }

  async reconcile(request: Request): Promise<Result> {
    const { cache, clock } = this.#context;
    const view = cache.view(request.key);
    const { uid, domain } = view;
    if (!domain) {
      // A teardown can be over before this reconciler has seen it begin.
      const gone = this.#states.get(uid)?.unwarned;
      if (gone) this.#warnOfDeletion(gone, request);
      this.#states.delete(uid);
      this.#reads.cancel(uid);
      return {};
    }
    const plan = this.#plan(view, domain);
    const state = this.#states.get(uid) ?? this.#newState(domain);
    this.#states.set(uid, state);
    if (state.unwarned)
      state.unwarned = isTerminating(domain) && this.#warnOfDeletion(domain, request) ? undefined : domain;
    const recheckAt = this.#remember(view, domain, plan, state);
    const againInMs = await this.#write(domain, plan, state, request);
    return {
      requeueAfterMs: Math.min(againInMs, recheckAt - clock.now(), plan.patienceMs || Infinity),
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

    const missing = patienceMs > 0 ? [] : setUp.missing;
    const refusal = cache.refusals.latestOf(daemonSetsOf(view));
    const assessment = assessDomain(view, domain, { ...setUp, missing, refusal, now, memory: state?.memory }, settings);
    return { assessment, now, childMissingSince, patienceMs };
  }

  #desire(domain: ComputeDomain, { assessment }: Plan): DesiredStatus {
    const { cache, clock } = this.#context;
    return desiredStatus(domain, assessment, cache.flavorOf(domain), timestamp(clock.date()), {
      restarts: this.#states.get(domain.metadata.uid)?.restarts.recent,
    });
  }

  /** Keeps what a pass has seen, and reports its restarts and its times. Returns when time alone calls for the next pass. */
  #remember(view: DomainView, domain: ComputeDomain, plan: Plan, state: DomainState): number {
    const { assessment, now, childMissingSince, patienceMs } = plan;
    const { roster, memory } = assessment;
    Object.assign(state, { memory, childMissingSince });
    this.#restarts.add(domain, state.restarts.observe(view, domain, roster, timestamp(this.#context.clock.date())));
    const { secondsToReady, stuckPods, recheckAt } = state.claimTimer.observe(view, roster, now);
    for (const seconds of secondsToReady) this.#collaborators.metrics.claimToReady(seconds);
    if (patienceMs === 0) {
      state.summary = summarize(domain, assessment, stuckPods);
      state.ledger ??= openLedger(domain, assessment, now);
    }
    return Math.min(recheckAt, nextDeadline(memory, now));
  }

  #newState(domain: ComputeDomain): DomainState {
    const guard = new TakeoverGuard();
    return {
      guard,
      writer: new StatusWriter(this.#context, this.#executor, guard),
      timeToReady: new TimeToReady(this.#context.clock),
      claimTimer: new ClaimTimer(),
      restarts: new RestartTracker(),
      unwarned: domain,
    };
  }

  /** Returns whether there was cause to. The event has a fixed name, because a new leader may find the teardown half done. */
  #warnOfDeletion(domain: ComputeDomain, { log }: Request): boolean {
    const { cache, settings } = this.#context;
    if (settings.imexMode === 'hostManaged' || !domain.spec) return false;
    const claims = claimsOf(domain, cache.claims.of(domain.metadata.uid));
    const warning = deletionWarning(domain, claims, settings.protectDomains);
    if (!warning) return false;
    log.warn(warning.message, { reason: warning.reason });
    this.#collaborators.events.record(DOMAINS, domain, warning, { id: warning.reason });
    return true;
  }

  /** Returns when to come back. */
  async #write(domain: ComputeDomain, plan: Plan, state: DomainState, request: Request): Promise<number> {
    const { cache, clock } = this.#context;
    const { assessment } = plan;
    const desired = this.#desire(domain, plan);
    if (assessment.preClique) state.backedRows = backedRowsOf(domain, desired, state.backedRows);
    const isMinor = differsOnlyInPendingPods(domain.status, desired.status);
    state.pendingDiffersSince = isMinor ? (state.pendingDiffersSince ?? clock.now()) : undefined;
    const holdMs = (state.pendingDiffersSince ?? -Infinity) + PENDING_PODS_HOLD_MS - clock.now();
    if (holdMs > 0) return Math.min(holdMs, this.#announce(domain, assessment, state, request));
    if (plan.patienceMs === 0 && isCurrent(domain.status, desired.status)) {
      this.#reads.cancel(request.key);
      return this.#announce(domain, assessment, state, request);
    }
    state.guard.inspect(domain, cache.hasListedSince(domain));
    // When the whole status has to wait for a child or a live read, its withdrawals are written at once, on their own.
    const mustWait = plan.patienceMs > 0 || this.#awaitsLiveRead(domain, assessment, desired, state);
    const isCertain = ({ ipAddress }: StatusNode): boolean =>
      !assessment.preClique || state.backedRows?.has(ipAddress) === true;
    const wanted = mustWait ? withdrawalOnly(domain.status, desired, timestamp(clock.date()), isCertain) : desired;
    if (!wanted) return Infinity;

    const mustUpdate = cache.flavorOf(domain) === 'stock' || assessment.preClique || domain.unsupported !== undefined;
    const { isStored, againInMs } = await state.writer.write(domain, wanted, mustUpdate, request);
    if (!isStored) return againInMs;
    state.pendingDiffersSince = undefined;
    const seconds = state.timeToReady.afterWrite(domain, wanted.status.status === 'Ready');
    if (seconds !== undefined) this.#collaborators.metrics.timeToReady(seconds);
    return mustWait && assessment.verdict.ready
      ? againInMs
      : Math.min(againInMs, this.#announce(domain, assessment, state, request));
  }

  /** Starts the live read too, if one is needed. */
  #awaitsLiveRead(domain: ComputeDomain, assessment: Assessment, desired: DesiredStatus, state: DomainState): boolean {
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

function backedRowsOf(domain: ComputeDomain, desired: DesiredStatus, earlier?: ReadonlySet<string>): Set<string> {
  const stillListed = domain.status?.nodes?.filter(({ ipAddress }) => earlier?.has(ipAddress)) ?? [];
  const backed = desired.status.nodes.filter(({ status }) => status === 'Ready');
  return new Set([...stillListed, ...backed].map(({ ipAddress }) => ipAddress));
}
