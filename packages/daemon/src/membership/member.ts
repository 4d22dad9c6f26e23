import { type Clique, type EntryReport, parseClique } from '@compute-domains/api/clique';
import { isStale } from '@compute-domains/kube/client/api-error';
import type { KubeClient } from '@compute-domains/kube/client/client';
import { fieldEquals } from '@compute-domains/kube/client/resource';
import { Skimmer } from '@compute-domains/kube/informer/coalescer';
import { Informer } from '@compute-domains/kube/informer/informer';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import { type Clock, sleep } from '@compute-domains/service/clock';
import type { Logger } from '@compute-domains/service/log';
import { Wakeup } from '@compute-domains/service/wakeup';
import { Absentees } from './absentees.ts';
import { cliqueRef, type Identity, nodeEntry } from './identity.ts';
import { announcePod, type PodStanding } from './own-pod.ts';
import {
  afterChange,
  afterSilence,
  type Conditions,
  crowdedPace,
  firstPace,
  INITIAL_LATENCY_MS,
  learnLatency,
  type Pace,
  silenceEndsAt,
} from './pacing.ts';
import { type LocalState, type MembershipPlan, planLeave, planMembership, sameReport, writeFor } from './plan.ts';

export interface MemberOptions {
  readonly self: Identity;
  readonly client: KubeClient;
  readonly clock: Clock;
  readonly log: Logger;
  readonly local: () => LocalState;
  /** Called when the clique has changed, before anything is written about it. */
  readonly onChange: () => void;
  readonly onWrite?: (ms: number) => void;
}

/** Against something that keeps taking the entry away, such as a second daemon on the node. */
const RECLAIM: Backoff = { firstMs: 100, maxMs: 30_000 };
const FREE_RECLAIMS = 3;
const RECLAIM_MEMORY_MS = 10_000;
/** A forming clique sends every member every version, and parsing them all costs the cube of its size. */
const SKIM_MS = 500;
/** How long a leaving daemon allows each peer behind it in the list. */
const LEAVE_TURN_MS = 15;

/** Keeps one daemon's entry in its clique. It knows IMEX only through `local`. */
export class Member {
  readonly #options: MemberOptions;
  readonly #cache: Informer<Clique>;
  readonly #wakeup: Wakeup;
  readonly #skimmer: Skimmer;
  readonly #absentees: Absentees;
  #pruned: EntryReport | undefined;
  #latencyMs = INITIAL_LATENCY_MS;
  #labelMs = 0;
  #reclaims = 0;
  #joinedAt = Number.NEGATIVE_INFINITY;

  constructor(options: MemberOptions) {
    const { self, client, clock, log, onChange } = options;
    const { resource, namespace, name } = cliqueRef(self);
    this.#options = options;
    this.#wakeup = new Wakeup(clock);
    this.#skimmer = new Skimmer(clock, SKIM_MS);
    const changed = (): void => {
      if (this.#cache.synced) onChange();
      this.#wakeup.ring();
    };
    this.#absentees = new Absentees(self.nodeName, clock, changed);
    this.#cache = new Informer({
      client,
      clock,
      log,
      selection: { resource, namespace, fieldSelector: fieldEquals('metadata.name', name) },
      parse: parseClique,
      skimmer: this.#skimmer,
      indexBy: () => name,
      onChange: (_name, before, after) => {
        this.#absentees.follow(before, after);
        changed();
      },
      onSync: changed,
    });
  }

  get clique(): Clique | undefined {
    return this.#cache.get(cliqueRef(this.#options.self));
  }

  /** The clique was just deleted under its members, so a missing peer is more likely on its way back than gone. */
  get isReforming(): boolean {
    return this.#absentees.entries.length > 0;
  }

  get hasWorkWaiting(): boolean {
    return this.#wakeup.pending;
  }

  /** Undefined until the clique has been read. */
  plan(): MembershipPlan | undefined {
    const { self, local } = this.#options;
    if (!this.#cache.synced) return undefined;
    const absentees = this.#absentees.entries;
    return planMembership({ self, clique: this.clique, local: local(), pruned: this.#pruned, absentees });
  }

  /** Call when `local` has changed. */
  localChanged(): void {
    this.#wakeup.ring();
  }

  watch(signal: AbortSignal): Promise<void> {
    return this.#cache.run(signal);
  }

  /** Joins and keeps the entry current until aborted, or until the pod turns out to be terminating or gone. */
  async keepEntry(signal: AbortSignal): Promise<PodStanding> {
    const { clock, log } = this.#options;
    const retrying = { clock, log, signal };
    while (!signal.aborted) {
      // The label comes first, or the controller would take the entry for one from the node's former clique. And a
      // daemon that has outlived its pod must not put back the entry that the controller prunes.
      const standing = await retryUntilAborted({ ...retrying, task: 'label the pod' }, () => this.#announce(signal));
      if (standing !== 'live') return standing ?? 'live';
      await retryUntilAborted({ ...retrying, task: 'join the clique' }, (isRetry) => this.#join(isRetry, signal));
      this.#joinedAt = clock.now();
      await this.#keepReporting(signal);
      if (signal.aborted) break;
      log.warn('the entry was erased or changed; claiming it again');
      this.#reclaims = clock.now() - this.#joinedAt < RECLAIM_MEMORY_MS ? this.#reclaims + 1 : 0;
      if (this.#reclaims > FREE_RECLAIMS)
        await sleep(clock, backoffDelay(RECLAIM, this.#reclaims - FREE_RECLAIMS), signal);
    }
    return 'live';
  }

  /** Turns the entry NotReady, or removes it. It returns whether that is known to be done. */
  async leave(stage: 'withdraw' | 'remove', signal: AbortSignal): Promise<boolean> {
    const { self, client, clock, log } = this.#options;
    const done = await retryUntilAborted({ clock, log, signal, task: 'leave the clique' }, async (isRetry) => {
      if (stage === 'remove') await sleep(clock, this.#peersLeavingBehind() * LEAVE_TURN_MS, signal);
      this.#skimmer.catchUp();
      // The cache cannot show that there is nothing to do: a write that the shutdown cut off may have landed.
      if (isRetry || !planLeave(self, this.clique, stage)) await this.#refresh(signal);
      const write = planLeave(self, this.clique, stage);
      if (write) this.#cache.absorb(await client.write(write, { signal }));
      return true;
    });
    return done ?? false;
  }

  /** A removal shifts the entries after it and fails their guards, so a clique that leaves together goes last first. */
  #peersLeavingBehind(): number {
    this.#skimmer.catchUp();
    const entries = this.clique?.daemons ?? [];
    const position = entries.findIndex(({ nodeName }) => nodeName === this.#options.self.nodeName);
    return entries.slice(position + 1).filter(({ status }) => status !== 'Ready').length;
  }

  /** The label is also the first sample of the server's speed, timed from the send so as to leave connecting out. */
  async #announce(signal: AbortSignal): Promise<PodStanding> {
    const { self, client, clock } = this.#options;
    let sentAt = clock.now();
    const beforeSend = (): void => {
      sentAt = clock.now();
    };
    const standing = await announcePod(client, self, { signal, beforeSend });
    this.#labelMs = clock.now() - sentAt;
    this.#latencyMs = learnLatency(this.#latencyMs, this.#labelMs);
    return standing;
  }

  async #join(isRetry: boolean, signal: AbortSignal): Promise<void> {
    const { clock, log, self } = this.#options;
    if (isRetry) await this.#refresh(signal);
    let pace: Pace | undefined;
    let seen = this.clique;
    let lost: { from: Clique | undefined } | undefined;
    let wasFull = false;
    while (!signal.aborted) {
      this.#skimmer.catchUp();
      const plan = this.plan();
      if (plan?.kind === 'member') return log.info('joined the clique', { index: plan.index });
      if (plan?.kind !== 'claim') {
        if (plan && !wasFull) log.warn('the clique is full; waiting for a free slot', { slots: self.maxNodes });
        wasFull = plan !== undefined;
        pace = undefined;
        if (plan && writeFor(plan, self, this.clique)) await this.#write(signal);
        else await this.#wakeup.wait(Infinity, signal);
        continue;
      }
      const conditions = this.#conditions();
      if (!pace) pace = firstPace(this.clique, conditions, this.#labelMs);
      else pace = this.clique === seen ? afterSilence(pace, conditions) : afterChange(pace, conditions);
      seen = this.clique;
      if (conditions.now < pace.at) {
        await this.#wakeup.wait(Math.min(pace.at, silenceEndsAt(pace, conditions)) - conditions.now, signal);
      } else if (lost && lost.from === this.clique) {
        // The watch has not delivered the write that won.
        await this.#refresh(signal);
        if (lost.from === this.clique) throw new Error('a claim made from the current clique was turned down');
      } else {
        lost = { from: this.clique };
        await this.#write(signal).catch((error: unknown) => (isStale(error) ? undefined : Promise.reject(error)));
        pace = crowdedPace({ ...this.#conditions(), now: clock.now() });
      }
    }
  }

  #conditions(): Conditions {
    const { clock, self } = this.#options;
    const freeSlots = Math.max(1, self.maxNodes - (this.clique?.daemons.length ?? 0));
    return { now: clock.now(), freeSlots, latencyMs: this.#latencyMs, random: Math.random() };
  }

  /** Returns when the entry is no longer this daemon's. */
  async #keepReporting(signal: AbortSignal): Promise<void> {
    const { clock, log } = this.#options;
    for (let plan = this.plan(); plan?.kind === 'member' && !signal.aborted; plan = this.plan()) {
      if (!plan.outdated) {
        await this.#wakeup.wait(Infinity, signal);
        continue;
      }
      await retryUntilAborted({ clock, log, signal, task: 'update the entry' }, async (isRetry) => {
        if (isRetry) await this.#refresh(signal);
        await this.#write(signal, 'member');
      });
    }
  }

  /** Plans after the rate limiter's wait and not before it, so that the write is made from the newest version. */
  #write(signal: AbortSignal, onlyAs?: MembershipPlan['kind']): Promise<void> {
    const { self, client, clock, onWrite } = this.#options;
    return client.inTurn(async () => {
      this.#skimmer.catchUp();
      const plan = this.plan();
      const write = plan && (onlyAs ?? plan.kind) === plan.kind && writeFor(plan, self, this.clique);
      if (!write) return;
      const sentAt = clock.now();
      try {
        const stored = nodeEntry(self, this.#cache.absorb(await client.write(write, { signal, unthrottled: true })));
        if (plan.kind !== 'full') this.#pruned = stored && sameReport(stored, plan.report) ? undefined : plan.report;
      } finally {
        this.#latencyMs = learnLatency(this.#latencyMs, clock.now() - sentAt);
        onWrite?.(clock.now() - sentAt);
      }
    });
  }

  async #refresh(signal: AbortSignal): Promise<void> {
    await this.#cache.refresh(cliqueRef(this.#options.self), { signal });
  }
}
