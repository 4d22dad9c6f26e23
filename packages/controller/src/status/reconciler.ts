import { claimsOf } from '@compute-domains/api/claim';
import type { ComputeDomain, DomainStatus } from '@compute-domains/api/domain';
import { keepWarmOf } from '@compute-domains/api/keep-warm';
import { isTerminating } from '@compute-domains/api/meta';
import { DOMAINS } from '@compute-domains/api/names';
import { isHolder } from '@compute-domains/api/resident';
import { type DomainRestart, mergeRestarts } from '@compute-domains/api/restarts';
import type { CallOptions } from '@compute-domains/kube/client/client';
import { BackgroundTasks } from '@compute-domains/kube/runtime/background-tasks';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import type { EventRecorder } from '@compute-domains/kube/runtime/event-recorder';
import { Channel, type Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { timestamp } from '@compute-domains/service/clock';
import { cooldownMsOf, type DomainView, daemonSetsOf } from '../cache/view.ts';
import type { ChildrenReconciler } from '../children/reconciler.ts';
import type { Context } from '../context.ts';
import type { DaemonsReconciler } from '../daemons/reconciler.ts';
import { Executor } from '../executor.ts';
import type { ControllerMetrics } from '../metrics.ts';
import { restartOf } from '../restarts/plan.ts';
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
  withdrawsReady,
} from './plan.ts';
import { withdrawalOnly } from './reduced.ts';
import { type DomainSummary, summarize } from './summary.ts';
import { TakeoverGuard } from './takeover-guard.ts';
import { TimeToReady } from './time-to-ready.ts';
import { StatusWriter } from './writer.ts';

export interface StatusCollaborators {
  readonly children: Pick<ChildrenReconciler, 'stateOf' | 'obstacleChanges'>;
  readonly daemons: Pick<DaemonsReconciler, 'obstacle' | 'obstacleChanges'>;
  readonly events: Pick<EventRecorder, 'record'>;
  readonly metrics: ControllerMetrics;
}

/** All that is remembered about one domain. */
interface DomainState {
  readonly guard: TakeoverGuard;
  readonly writer: StatusWriter;
  readonly timeToReady: TimeToReady;
  readonly claimTimer: ClaimTimer;
  /** A daemon's pod shows only its latest restart, and the next may replace it before the status has been written. */
  restarts: readonly DomainRestart[];
  keepWarmProblem?: string | undefined;
  /** The domain as it was last seen, unless its deletion has had a Warning. */
  unwarned: ComputeDomain | undefined;
  summary?: DomainSummary;
  ledger?: EventLedger;
  memory?: Memory;
  cliquesReadAt?: number;
  readonly hintWrites: Map<string, 'sent' | 'ended'>;
  /** Since when the count of pending pods has been all that is wrong with the status. */
  pendingDiffersSince?: number | undefined;
  childMissingSince?: number | undefined;
}

interface Plan {
  readonly assessment: Assessment;
  readonly now: number;
  readonly childMissingSince: number | undefined;
  /** While this is above 0, a child is missing but expected in moments, and the plan takes no notice of it. */
  readonly patienceMs: number;
}

/** The nodes of a large domain return one by one, and each read is of all of its cliques. */
const CLIQUE_READ_PAUSE_MS_PER_NODE = 1;

/** Folds a domain's cliques, pods, claims and children into its status, and records an event for each change of its state. */
export class StatusReconciler implements Reconciler {
  readonly name = 'status';
  readonly workers = 16;
  readonly watches: readonly Source[];
  readonly #reads = new BackgroundTasks('status-reads', 8);
  readonly #cliqueReads = new BackgroundTasks('clique-reads', 8);
  readonly helpers = [this.#reads, this.#cliqueReads];
  readonly #hintWriteEnds = new Channel();
  readonly #context: Context;
  readonly #collaborators: StatusCollaborators;
  readonly #executor: Executor;
  readonly #states = new Map<string, DomainState>();

  constructor(context: Context, collaborators: StatusCollaborators) {
    const { kinds, claims, refusals, memberChanges, residentChanges, crdChanges } = context.cache;
    this.#context = context;
    this.#collaborators = collaborators;
    this.#executor = new Executor(context);
    this.watches = [
      ...kinds,
      claims,
      refusals.changes,
      memberChanges,
      residentChanges,
      crdChanges,
      collaborators.daemons.obstacleChanges,
      collaborators.children.obstacleChanges,
      this.#reads.finished,
      this.#cliqueReads.finished,
      this.#hintWriteEnds,
    ];
  }

  summaries(): DomainSummary[] {
    return [...this.#states.values()].flatMap(({ summary }) => summary ?? []);
  }

  statusUnderWay(uid: string): DomainStatus | undefined {
    return this.#states.get(uid)?.writer.underWay;
  }

  /** For a write that lets a node's daemon leave the domain. Meanwhile the node is not called Ready, and afterwards only on a fresh read. */
  async withoutGrant<T>(uid: string, nodeName: string, write: () => Promise<T>): Promise<T> {
    const hintWrites = this.#states.get(uid)?.hintWrites;
    hintWrites?.set(nodeName, 'sent');
    try {
      return await write();
    } finally {
      hintWrites?.set(nodeName, 'ended');
      this.#hintWriteEnds.send(uid);
    }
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
      this.#cliqueReads.cancel(uid);
      return {};
    }
    const plan = this.#plan(view, domain);
    const state = this.#states.get(uid) ?? this.#newState(domain);
    this.#states.set(uid, state);
    if (state.unwarned)
      state.unwarned = isTerminating(domain) && this.#warnOfDeletion(domain, request) ? undefined : domain;
    this.#warnOfKeepWarm(domain, state, request);
    const recheckAt = this.#remember(view, domain, plan, state);
    if (plan.assessment.awaitsCliqueRead) this.#readCliques(view, state);
    else this.#cliqueReads.cancel(uid);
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
    const { daemonSet: residentDaemonSet } = cache.residents;
    const daemonSets = view.isAdopted || !residentDaemonSet ? daemonSetsOf(view) : [residentDaemonSet];
    const circumstances = {
      ...setUp,
      obstacle: setUp.obstacle ?? (view.isAdopted ? undefined : this.#collaborators.daemons.obstacle),
      missing,
      refusal: cache.refusals.latestOf(daemonSets),
      residentDaemonSet,
      now,
      memory: state?.memory,
      cliquesReadAt: state?.cliquesReadAt,
      hintWrites: state?.hintWrites,
    };
    const assessment = assessDomain(view, domain, circumstances, settings);
    return { assessment, now, childMissingSince, patienceMs };
  }

  #desire(domain: ComputeDomain, { assessment }: Plan): DesiredStatus {
    const { cache, clock } = this.#context;
    return desiredStatus(domain, assessment, cache.flavorOf(domain), timestamp(clock.date()), {
      restarts: this.#states.get(domain.metadata.uid)?.restarts,
    });
  }

  /** Keeps what a pass has seen, and reports its times. Returns when time alone calls for the next pass. */
  #remember(view: DomainView, domain: ComputeDomain, plan: Plan, state: DomainState): number {
    const { assessment, now, childMissingSince, patienceMs } = plan;
    const { roster, memory } = assessment;
    Object.assign(state, { memory, childMissingSince });
    for (const [nodeName, stage] of state.hintWrites) if (stage === 'ended') state.hintWrites.delete(nodeName);
    state.restarts = mergeRestarts(state.restarts, this.#restartsOf(view));
    const { secondsToReady, stuckPods, recheckAt } = state.claimTimer.observe(view, roster, now);
    for (const seconds of secondsToReady) this.#collaborators.metrics.claimToReady(seconds);
    if (patienceMs === 0) {
      if (!isHolder(domain)) state.summary = summarize(domain, assessment, stuckPods);
      state.ledger ??= openLedger(domain, assessment, now);
    }
    return Math.min(recheckAt, nextDeadline(memory, now));
  }

  #readCliques({ uid, pods }: DomainView, state: DomainState): void {
    const { cache, clock } = this.#context;
    this.#cliqueReads.submit(uid, async (call: CallOptions) => {
      const startedAt = clock.now();
      await cache.cliques.refresh(uid, call);
      state.cliquesReadAt = startedAt;
      return { cooldownMs: pods.length * CLIQUE_READ_PAUSE_MS_PER_NODE };
    });
  }

  #restartsOf({ uid, pods }: DomainView): DomainRestart[] {
    const { cache } = this.#context;
    return [
      ...cache.residents.restarted.get(uid),
      ...pods.filter(({ resident, imexRestart }) => imexRestart && !resident),
    ]
      .flatMap((pod) => restartOf(pod, cache.nodeView(pod.nodeName).claim) ?? [])
      .map(({ time, node, cause }) => ({ time, node, cause }));
  }

  #warnOfKeepWarm(domain: ComputeDomain, state: DomainState, { log }: Request): void {
    const { problem } = keepWarmOf(domain, this.#context.settings);
    if (problem !== undefined && problem !== state.keepWarmProblem) {
      log.warn(problem);
      this.#collaborators.events.record(DOMAINS, domain, {
        type: 'Warning',
        reason: 'InvalidKeepWarm',
        message: problem,
      });
    }
    state.keepWarmProblem = problem;
  }

  #newState(domain: ComputeDomain): DomainState {
    const guard = new TakeoverGuard();
    return {
      guard,
      writer: new StatusWriter(this.#context, this.#executor, guard),
      timeToReady: new TimeToReady(this.#context.clock),
      claimTimer: new ClaimTimer(),
      restarts: [],
      hintWrites: new Map(),
      unwarned: domain,
    };
  }

  /** Returns true if it recorded a Warning. The event has a fixed name, because a new leader may find the teardown half done. */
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
    const mustWait = plan.patienceMs > 0 || this.#awaitsLiveRead(domain, desired, state);
    const wanted = mustWait ? withdrawalOnly(domain.status, desired, timestamp(clock.date())) : desired;
    if (!wanted) return Infinity;

    const mustUpdate = cache.flavorOf(domain) === 'stock' || assessment.keepsRows;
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
  #awaitsLiveRead(domain: ComputeDomain, desired: DesiredStatus, { guard }: DomainState): boolean {
    const { uid } = domain.metadata;
    if (!guard.mayBeBehind || !grantsReady(domain.status, desired.status)) return false;
    this.#reads.submit(uid, async (call: CallOptions) => {
      await guard.catchUp(() => this.#context.cache.refreshAll(uid, call));
      return undefined;
    });
    return true;
  }

  /** Returns when to come back for the events that had to be left out. */
  #announce(domain: ComputeDomain, assessment: Assessment, state: DomainState, { log }: Request): number {
    if (!state.ledger || isHolder(domain)) return Infinity;
    const { notices, ledger, requeueAfterMs } = planEvents(state.ledger, assessment, this.#context.clock.now());
    state.ledger = ledger;
    for (const notice of notices) {
      log[notice.type === 'Warning' ? 'warn' : 'info'](notice.message, { reason: notice.reason });
      this.#collaborators.events.record(DOMAINS, domain, notice);
    }
    return requeueAfterMs ?? Infinity;
  }
}
