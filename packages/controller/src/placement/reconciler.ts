import { isDeepStrictEqual } from 'node:util';
import { type RackChoice, rackChoicesOf } from '@compute-domains/api/rack-choice';
import { firstFew, oneLine } from '@compute-domains/api/text';
import { isRefusal, isStale } from '@compute-domains/kube/client/api-error';
import { NODES, PODS } from '@compute-domains/kube/client/resource';
import type { Informer } from '@compute-domains/kube/informer/informer';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import type { EventRecorder } from '@compute-domains/kube/runtime/event-recorder';
import { Channel, type Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { messageOf } from '@compute-domains/service/errors';
import type { Lookups } from '../automatic/lookups.ts';
import type { MemberPod } from '../automatic/member-pod.ts';
import type { CachedDomain } from '../cache/projections.ts';
import type { Context } from '../context.ts';
import { type Execution, Executor, gravest, type Step } from '../executor.ts';
import { podsInAll } from './blocks.ts';
import type { Fleet, Need } from './fleet.ts';
import { GangReader, type StoredGang } from './gang-reader.ts';
import { pinnedSpec } from './pin.ts';
import { type Decision, isUnderWay, planPlacement } from './plan.ts';
import { Scouts } from './scouts.ts';
import type { Release } from './stages.ts';
import { UsageWatch } from './usage-watch.ts';
import { release, storeChoices } from './writes.ts';

export interface PlacementInputs {
  readonly claimApiVersion: string;
  readonly pods: Informer<MemberPod>;
  readonly podChanges: Source;
  /** The labelled pods that wait for a rack, or for a node in their rack. */
  readonly unplaced: ReadonlyMap<string, MemberPod>;
  readonly lookups: Pick<Lookups, 'gang'>;
  readonly events: EventRecorder;
}

/** Gangs compete for the same nodes, so all are planned under one key. */
const KEY = '';
/** Jobs come in bursts, and each start of the watch lists every pod. */
const KEEP_WATCHING_MS = 600_000;
/** The scheduler tries a pod again within 10 s of a node becoming free. One that has not taken a node by then cannot use it. */
const RIVAL_MS = 15_000;
/** The number of free nodes changes all the time, and every gang that waits would hear of it. */
const BETWEEN_REPORTS_MS = 10_000;
const AFTER_FAILURE_MS = 2000;
/** Every pod of the cluster can cause a pass, so after one that did nothing the next waits this many times as long as it took. */
const REST_FACTOR = 4;

/** Gives each gang that waits behind our scheduling gate its racks, and then lifts the gate. */
export class PlacementReconciler implements Reconciler {
  readonly name = 'placement';
  readonly workers = 1;
  readonly watches: readonly Source[];
  readonly #context: Context;
  readonly #inputs: PlacementInputs;
  readonly #executor: Executor;
  readonly #gangs: GangReader;
  readonly #scouts: Scouts;
  readonly #changes = new Channel(() => [KEY]);
  #usage: UsageWatch | undefined;
  #neededAt = 0;
  /** By a pod's UID, since when it has had a free node to go to. */
  #rivalSince = new Map<string, number>();
  /** By a domain's UID, when its gangs were last told why they wait, and when its writes may be tried again. */
  readonly #reportedAt = new Map<string, number>();
  readonly #retryAt = new Map<string, number>();

  constructor(context: Context, inputs: PlacementInputs) {
    const { cache } = context;
    this.#context = context;
    this.#inputs = inputs;
    this.#executor = new Executor(context, (subject) => {
      if (subject.resource === NODES) return cache.allNodes.informer;
      return subject.resource === PODS ? (this.#usage?.pods ?? inputs.pods) : cache.informerOf(subject);
    });
    this.#scouts = new Scouts(context);
    this.#gangs = new GangReader(context, inputs.lookups, () => this.#changes.send(KEY));
    const underOneKey = (subscribe: (notify: () => void) => () => void): Source => ({
      subscribe: (enqueue) =>
        subscribe(() => (this.#usage || inputs.unplaced.size > 0 || this.#scouts.hasLabels) && enqueue(KEY)),
    });
    this.watches = [
      this.#changes,
      underOneKey((notify) => inputs.podChanges.subscribe(notify)),
      underOneKey((notify) => cache.domains.subscribe(notify)),
      underOneKey((notify) => cache.allNodes.onChange(notify)),
    ];
  }

  async reconcile(request: Request): Promise<Result> {
    const { pods, unplaced } = this.#inputs;
    const { rackPlacement } = this.#context.settings;
    const result = rackPlacement ? await this.#place(request) : {};
    // Pods that were gated before placement was turned off go on, to wherever the scheduler puts them.
    const mayGo = ({ awaits }: MemberPod): boolean => awaits === 'release' || (awaits === 'rack' && !rackPlacement);
    const releases = [...unplaced.values()].filter(mayGo).map((pod) => release(pod));
    const labelledPods = (): MemberPod[] => pods.indexKeys().flatMap((key) => pods.byIndex(key));
    const tidying = pods.isWatching ? this.#scouts.tidy(labelledPods, this.#usage?.members ?? new Map()) : [];
    const { failed, heldForMs } = await this.#executor.runAll([...releases, ...tidying], request);
    const requeueAfterMs = Math.min(
      result.requeueAfterMs ?? Infinity,
      heldForMs,
      failed.length > 0 || !pods.isWatching ? AFTER_FAILURE_MS : Infinity,
    );
    if (failed.length > 0)
      this.#warn('cannot lift gates or remove the labels of placed pods; retrying', failed, request);
    return { ...result, requeueAfterMs };
  }

  async #place(request: Request): Promise<Result> {
    const { clock } = this.#context;
    const { unplaced } = this.#inputs;
    const startedAt = clock.now();
    if (unplaced.size > 0) this.#neededAt = startedAt;
    const usage = unplaced.size > 0 ? this.#watchUsage(request) : this.#usage;
    const stopInMs = this.#neededAt + KEEP_WATCHING_MS - startedAt;
    if (!usage || stopInMs <= 0) {
      usage?.stop();
      this.#usage = undefined;
      return {};
    }
    if (!usage.isCurrent) return { requeueAfterMs: AFTER_FAILURE_MS };

    // A gang whose pods cannot be released, as under an admission policy, must not keep a rack from the others.
    const isBackingOff = ({ domain }: StoredGang): boolean => (this.#retryAt.get(domain.metadata.uid) ?? 0) > startedAt;
    const all = this.#gangs.gangs(usage);
    const gangs = all.filter((gang) => isUnderWay(gang) || !isBackingOff(gang));
    const fleet = gangs.length > 0 ? usage.fleet() : undefined;
    const decisions = fleet ? planPlacement(fleet, this.#scouts.review(gangs, fleet), this.#rivals(usage, fleet)) : [];
    if (decisions.some(({ hasPromises }) => hasPromises)) this.#neededAt = startedAt;
    const restMs = (clock.now() - startedAt) * REST_FACTOR;
    const byDomain = new Map<CachedDomain, Decision<StoredGang>[]>();
    for (const decision of decisions) {
      const { domain } = decision.gang;
      if (!byDomain.get(domain)?.push(decision)) byDomain.set(domain, [decision]);
    }
    for (const times of [this.#reportedAt, this.#retryAt]) {
      for (const [uid, at] of times) if (startedAt - at >= BETWEEN_REPORTS_MS) times.delete(uid);
    }
    // A scout must have lost a rack before another gang is let into it.
    const moveAgainMs = await this.#moveScouts(decisions, request);
    const waits = await Promise.all([...byDomain].map(([domain, its]) => this.#carryOut(domain, its, request)));
    const dueInMs = Math.max(1, Math.min(this.#gangs.dueAt, fleet ? this.#scouts.dueAt : Infinity) - clock.now());
    return {
      requeueAfterMs: waits.reduce(
        (least, ms) => Math.min(least, ms),
        Math.min(stopInMs, moveAgainMs, dueInMs, gangs.length < all.length ? AFTER_FAILURE_MS : Infinity),
      ),
      cooldownMs: decisions.some(({ releases }) => releases.length > 0) ? 0 : restMs,
    };
  }

  /** Returns when to try again. */
  async #moveScouts(decisions: readonly Decision[], request: Request): Promise<number> {
    for (const steps of this.#scouts.moves(decisions)) {
      const { done, failed, heldForMs } = await this.#executor.runAll(steps, request);
      if (failed.length > 0) this.#warn('cannot send a pod to another rack; retrying', failed, request);
      if (done.length < steps.length) return Math.min(heldForMs, AFTER_FAILURE_MS);
    }
    return Infinity;
  }

  #warn(message: string, failed: Execution['failed'], { call, log }: Request): void {
    const error = gravest(failed.map((each) => each.error));
    if (!isStale(error) && !call.signal?.aborted) log.warn(message, { error: messageOf(error) });
  }

  #watchUsage({ call }: Request): UsageWatch {
    if (!this.#usage) {
      this.#usage = new UsageWatch(this.#context, this.#inputs.claimApiVersion, () => this.#changes.send(KEY));
      this.#usage.start(call.signal);
    }
    return this.#usage;
  }

  /** The scheduler sees a node become free when we do, and would give it to a pod that has been Pending. */
  #rivals(usage: UsageWatch, fleet: Fleet): Need[] {
    const [earlier, now] = [this.#rivalSince, this.#context.clock.now()];
    this.#rivalSince = new Map();
    return usage.unheld.flatMap(({ metadata: { uid }, shape }) => {
      if (!shape || fleet.hostsByRack(shape, '').size === 0) return [];
      const since = earlier.get(uid) ?? now;
      this.#rivalSince.set(uid, since);
      return now - since < RIVAL_MS ? shape : [];
    });
  }

  /** Returns when to look again. One domain's failure must not slow the others down, so it is not passed on to the queue. */
  async #carryOut(domain: CachedDomain, decisions: readonly Decision<StoredGang>[], request: Request): Promise<number> {
    const { clock } = this.#context;
    const { uid, namespace, name } = domain.metadata;
    const backOffMs = (this.#retryAt.get(uid) ?? 0) - clock.now();
    if (backOffMs > 0) return backOffMs;
    try {
      const heldMs = await this.#store(domain, decisions, request);
      if (heldMs > 0) return heldMs;
      const steps = decisions.flatMap(({ releases }) => releases.map(stepOf));
      const { failed, heldForMs } = await this.#executor.runAll(steps, request);
      if (failed.length > 0) throw gravest(failed.map(({ error }) => error));
      return heldForMs;
    } catch (error) {
      if (isStale(error)) return 1;
      const fields = { domain: `${namespace}/${name}`, error: messageOf(error) };
      if (!request.call.signal?.aborted) request.log.warn('cannot release pods to their rack; retrying', fields);
      this.#retryAt.set(uid, clock.now() + AFTER_FAILURE_MS);
      const [pod] = decisions.flatMap(({ releases }) => releases.map((each) => each.pod));
      if (pod && isRefusal(error)) {
        const message = `its scheduling gate cannot be lifted: ${oneLine(error.message)}`;
        this.#inputs.events.record(
          PODS,
          pod,
          { type: 'Warning', reason: 'WaitingForRack', message },
          { id: 'refused' },
        );
      }
      // The next pass offers its rack to the other gangs.
      return 1;
    }
  }

  /** The choice is stored before any pod is released, so that a new leader makes the same one. */
  async #store(domain: CachedDomain, decisions: readonly Decision<StoredGang>[], request: Request): Promise<number> {
    const { uid } = domain.metadata;
    const stored = rackChoicesOf(domain.metadata);
    const changed = decisions.flatMap(({ gang, racks, releases, scouts, hasPromises, obstacle }) => {
      const before = stored.get(gang.part);
      // While a job's pods end one by one, and while it waits to start again, its former racks must not be forgotten.
      const isGoing = releases.length > 0 || scouts.some(({ rack }) => rack);
      const isNew = isGoing && Object.entries(racks).some(([rack, pods]) => pods > (before?.racks[rack] ?? 0));
      const size = isGoing ? podsInAll(gang) : (before?.size ?? 0);
      const said = obstacle && this.#reportedAt.has(uid) && before?.obstacle ? before.obstacle : obstacle;
      const choice: RackChoice = {
        racks: isNew ? racks : (before?.racks ?? {}),
        size,
        // A pod that has just ended may be promised a successor for a moment, which is not worth a write.
        ...(hasPromises && (isGoing || obstacle || before?.kept) && { kept: racks }),
        ...(said && { obstacle: said }),
      };
      return isDeepStrictEqual(choice, before ?? { racks: {}, size: 0 }) ? [] : { gang, choice, before, isNew };
    });
    if (changed.length === 0 || !domain.isOurs) return 0;
    const choices = new Map([...stored, ...changed.map(({ gang, choice }) => [gang.part, choice] as const)]);
    const heldMs = await this.#executor.run(storeChoices(domain, choices), request);
    if (heldMs > 0) return heldMs;
    for (const { gang, choice, before, isNew } of changed) {
      const [{ obstacle }, racks] = [choice, Object.keys(choice.racks)];
      const pod = gang.pods.find(({ state }) => state !== 'bound');
      if (pod && isNew) {
        const message = `its gang of ${choice.size} goes to ${racks.length > 1 ? 'racks' : 'rack'} ${firstFew(racks)}`;
        this.#inputs.events.record(PODS, pod, { type: 'Normal', reason: 'RackChosen', message });
      }
      if (pod && obstacle && !isDeepStrictEqual(obstacle, before?.obstacle)) {
        this.#reportedAt.set(uid, this.#context.clock.now());
        const { reason, message } = obstacle;
        this.#inputs.events.record(PODS, pod, { type: 'Warning', reason, message: `its gang waits: ${message}` });
      }
    }
    return 0;
  }
}

function stepOf({ pod, pin }: Release): Step {
  const own = { terms: pod.need.placement.terms, preferences: pod.preferences ?? [] };
  return release(pod, pin && pinnedSpec(pin, pod.metadata.uid, own));
}
