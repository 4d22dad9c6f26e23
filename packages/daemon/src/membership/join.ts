import { type Clique, isOwnedBy } from '@compute-domains/api/clique';
import { metaSchema } from '@compute-domains/api/meta';
import { CLIQUE_LABEL, DOMAIN_LABEL } from '@compute-domains/api/names';
import { isStale } from '@compute-domains/kube/client/api-error';
import { PODS } from '@compute-domains/kube/client/resource';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { WriteBackoff } from '@compute-domains/kube/runtime/write-backoff';
import { messageOf } from '@compute-domains/service/errors';
import { Wakeup } from '@compute-domains/service/wakeup';
import * as v from 'valibot';
import type { MembershipContext } from './context.ts';
import type { EntryWriter } from './entry-writer.ts';
import { nodeEntry } from './identity.ts';
import {
  afterChange,
  afterSilence,
  crowdedPace,
  firstPace,
  INITIAL_LATENCY_MS,
  learnLatency,
  type Pace,
  type PacingInputs,
  silenceEndsAt,
} from './pacing.ts';
import { WAIT_MESSAGES } from './plan.ts';
import { afterTaking, type Rival } from './rival.ts';
import { claimIndex } from './writes.ts';

const CLAIM = { subject: 'join the clique' };
const podSchema = v.object({ metadata: metaSchema });

/** Wins this daemon an entry and an index, and wins them back whenever they are lost. */
export class Joiner {
  /** Ring it when the clique or IMEX has changed. */
  readonly wakeup: Wakeup;
  readonly #context: MembershipContext;
  readonly #writer: EntryWriter;
  readonly #backoff: WriteBackoff;
  #latencyMs = INITIAL_LATENCY_MS;
  #labelMs = 0;
  /** The UIDs of the clique's other daemon pods, if this join has listed them. */
  #peerPods: readonly string[] | undefined;
  #rival: Rival | undefined;
  /** The other pod's address that the node's entry had during this join, and whether IMEX was running then. */
  #takingFrom: { readonly address: string; readonly imexRuns: boolean } | undefined;

  constructor(context: MembershipContext, writer: EntryWriter) {
    this.#writer = writer;
    this.#context = context;
    this.wakeup = new Wakeup(context.clock);
    this.#backoff = new WriteBackoff(context);
  }

  get rival(): Rival | undefined {
    return this.#rival;
  }

  async run(signal: AbortSignal): Promise<void> {
    const { clock, log, plan } = this.#context;
    for (let hasJoined = false; !signal.aborted; hasJoined = true) {
      // The pod is labelled first, or the controller would take the entry for one from the node's former clique. The
      // reply also keeps a daemon that has outlived its pod from putting back the entry that the controller prunes.
      await retryUntilAborted({ ...this.#context, signal, task: 'label the pod' }, () => this.#labelPod(signal));
      // At the end of every job the clique goes before the kubelet's signal comes. The reply has then stopped the daemon.
      if (hasJoined && !signal.aborted) log.warn('the entry was erased or changed; claiming it again');
      await retryUntilAborted({ ...this.#context, signal, task: 'join the clique' }, (isRetry) =>
        this.#join(isRetry, signal),
      );
      const taken = this.#takingFrom;
      if (taken) this.#rival = afterTaking(this.#rival, taken.address, taken.imexRuns, clock.now());
      this.#takingFrom = undefined;

      while (!signal.aborted && plan()?.kind === 'member') {
        if (this.#rival && clock.now() >= this.#rival.forgetAt) this.#rival = undefined;
        await this.wakeup.wait((this.#rival?.forgetAt ?? Infinity) - clock.now(), signal);
      }
    }
  }

  /** The label is also the first sample of the server's speed. It is timed from the send, to leave connecting out. */
  async #labelPod(signal: AbortSignal): Promise<void> {
    const { clock, pod } = this.#context;
    let sentAt = clock.now();
    const beforeSend = (): void => {
      sentAt = clock.now();
    };
    await pod.check({ signal, beforeSend });
    this.#labelMs = clock.now() - sentAt;
    this.#latencyMs = learnLatency(this.#latencyMs, this.#labelMs);
  }

  async #join(isRetry: boolean, signal: AbortSignal): Promise<void> {
    const { self, log, watch, plan: currentPlan } = this.#context;
    if (isRetry) await watch.refresh(signal);
    let pace: Pace | undefined;
    let seen = watch.clique;
    /** The version that the last claim was made from, if that claim lost. */
    let lost: { from: Clique | undefined } | undefined;
    let waitingAs: string | undefined;
    let hasListedPeers = false;
    this.#peerPods = undefined;
    while (!signal.aborted) {
      const plan = currentPlan();
      if (plan?.kind === 'member') return log.info('joined the clique', { index: plan.index });
      if (plan?.kind !== 'claim') {
        if (plan && plan.kind !== 'resettle' && plan.kind !== waitingAs) {
          log.warn(`${WAIT_MESSAGES[plan.kind]}; waiting`, { slots: self.maxNodes });
        }
        [waitingAs, pace] = [plan?.kind, undefined];
        await this.wakeup.wait(Infinity, signal);
        continue;
      }
      const heldMs = this.#backoff.delayMs(CLAIM, log);
      const inputs = this.#inputs();
      if (!pace) pace = firstPace(watch.clique, inputs, this.#labelMs);
      else pace = watch.clique === seen ? afterSilence(pace, inputs) : afterChange(pace, inputs);
      seen = watch.clique;
      if (heldMs > 0) {
        pace = undefined;
        await this.wakeup.wait(heldMs, signal);
      } else if (pace.crowded && !hasListedPeers && inputs.now < pace.at) {
        this.#peerPods = await this.#listPeerPods(signal);
        [hasListedPeers, pace] = [true, crowdedPace(this.#inputs())];
      } else if (inputs.now < pace.at) {
        await this.wakeup.wait(Math.min(pace.at, silenceEndsAt(pace, inputs)) - inputs.now, signal);
      } else if (lost && lost.from === seen) {
        // The watch has yet to deliver the write that won.
        await watch.refresh(signal);
        if (lost.from === watch.clique) throw new Error('a claim made from the current clique was turned down');
      } else {
        lost = (await this.#claim(signal)) === 'lost' ? { from: seen } : undefined;
        // The winner may have arrived since the list, and others with it.
        if (lost) [hasListedPeers, this.#peerPods] = [false, undefined];
        pace = lost ? crowdedPace(this.#inputs()) : pace;
      }
    }
  }

  /** Plans after the rate limiter's wait and not before it, so that the claim is made from the newest version. */
  async #claim(signal: AbortSignal): Promise<'lost' | undefined> {
    const { self, client, clock, watch, pod } = this.#context;
    await client.awaitTurn({ signal });
    const plan = this.#context.plan();
    if (plan?.kind !== 'claim') return undefined;
    const holder = nodeEntry(self, watch.clique)?.ipAddress ?? self.podIP;
    if (holder !== self.podIP && holder !== this.#takingFrom?.address) {
      // The entry may be a successor's. If so this daemon's pod is gone, which a check made from now on will show.
      await pod.check({ signal, unthrottled: true });
      this.#takingFrom = { address: holder, imexRuns: plan.keepsImex };
      return undefined;
    }
    const { index, report } = plan;
    const write = claimIndex(self, watch.clique, index, report, clock.date());
    const onTimed = (ms: number): void => {
      this.#latencyMs = learnLatency(this.#latencyMs, ms);
    };
    try {
      const isGrant = report.status === 'Ready';
      if (await this.#writer.send({ write, report, isGrant, onTimed }, signal)) this.#backoff.wrote(CLAIM);
      return undefined;
    } catch (error) {
      if (isStale(error)) return 'lost';
      throw error;
    }
  }

  /**
   * Every daemon labels its pod before it claims an index, so the pods show how large a crowd is. Without that, a job of two
   * nodes would wait as if it filled the rack. The answer only sets the pace, so a failure is not worth a retry.
   */
  async #listPeerPods(signal: AbortSignal): Promise<string[] | undefined> {
    const { self, client, log } = this.#context;
    const labelSelector = `${DOMAIN_LABEL}=${self.domainUID},${CLIQUE_LABEL}=${self.cliqueID}`;
    const selection = { resource: PODS, namespace: self.podNamespace, labelSelector, metadataOnly: true };
    try {
      const { items } = await client.list(selection, (raw) => v.parse(podSchema, raw).metadata.uid, { signal });
      return items.filter((uid) => uid !== self.podUID);
    } catch (error) {
      log.debug("cannot list the clique's pods; assuming a rival for each free slot", { error: messageOf(error) });
      return undefined;
    }
  }

  #inputs(): PacingInputs {
    const { clock, random, self, watch } = this.#context;
    const { clique } = watch;
    const freeSlots = Math.max(1, self.maxNodes - (clique?.daemons.length ?? 0));
    // A claim makes its pod an owner of the clique.
    const rivals = this.#peerPods?.filter((uid) => !clique || !isOwnedBy(clique, uid)).length ?? Infinity;
    const contenders = Math.min(freeSlots, rivals + 1);
    return { now: clock.now(), contenders, latencyMs: this.#latencyMs, random: random() };
  }
}
