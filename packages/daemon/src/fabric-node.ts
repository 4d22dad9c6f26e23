import type { EntryReport } from '@compute-domains/api/clique';
import type { PeerSettings } from '@compute-domains/api/peer-settings';
import type { CallOptions, Client } from '@compute-domains/kube/client/client';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { withDeadline } from '@compute-domains/service/clock';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { UsageError } from '@compute-domains/service/errors';
import { restartOnError } from '@compute-domains/service/restart';
import { Wakeup } from '@compute-domains/service/wakeup';
import type { ImexFiles } from './files.ts';
import { Advice } from './imex/advice.ts';
import type { Imex } from './imex/imex.ts';
import { Supervisor } from './imex/supervisor.ts';
import type { Identity } from './membership/identity.ts';
import { Membership } from './membership/membership.ts';
import type { AnnouncePod, PodStanding } from './membership/own-pod.ts';
import { imexIndexFor, type LeaveStage, leavingReport, WAIT_MESSAGES } from './membership/plan.ts';
import type { DaemonMetrics } from './metrics.ts';
import { Peers } from './peers/peers.ts';
import type { Service } from './service.ts';

export interface FabricNodeOptions extends Dependencies {
  readonly self: Identity;
  readonly client: Client;
  readonly imex: Imex;
  readonly files: ImexFiles;
  readonly metrics: DaemonMetrics;
  readonly peerCheckIntervalMs: number;
  readonly announcePod: AnnouncePod;
  /** The pod gets the domain's label only from `announcePod`. */
  readonly lacksLabel?: boolean;
  /** Called when an IMEX that had been ready has died or lost its index. */
  readonly onImexEnd: (cause: string) => void;
  /** Called when `mayHaveExports` may have changed. */
  readonly onImexChange?: () => void;
}

/** With the wait for IMEX between them, a shutdown stays inside the default grace period of 30 s. */
const LEAVE_TIMEOUTS_MS: Readonly<Record<LeaveStage, number>> = { withdraw: 4000, remove: 10_000 };

/** Connects the parts of a daemon: the clique decides IMEX's index and peers, and IMEX decides the entry's status. */
export class FabricNode implements Service {
  readonly membership: Membership;
  readonly #options: FabricNodeOptions;
  readonly #supervisor: Supervisor;
  readonly #peers: Peers;
  readonly #advice: Advice;
  readonly #cliqueChanged: Wakeup;
  readonly #entryChanged: Wakeup;
  readonly #working = new AbortController();
  #withdrawal: EntryReport | undefined;
  /** The API server has confirmed it. */
  #isSurelyWithdrawn = false;
  #peersSettings: PeerSettings | undefined;
  #lacksLabel: boolean;
  #hasStartedImex = false;
  #startupFailure: unknown;

  constructor(options: FabricNodeOptions) {
    const { clock, files, metrics } = options;
    this.#options = options;
    this.#lacksLabel = options.lacksLabel ?? false;
    this.#cliqueChanged = new Wakeup(clock);
    this.#entryChanged = new Wakeup(clock);
    this.#working.signal.addEventListener('abort', this.#entryChanged.ring);
    this.#supervisor = new Supervisor({
      ...options,
      onChange: () => this.#imexChanged(),
      beforeStart: () => this.#writeFiles(),
      restoreConfig: () => files.syncConfig(),
      onStart: (restartCause) => {
        this.#hasStartedImex = true;
        if (restartCause) metrics.countRestart(restartCause);
      },
      onEnd: (cause) => {
        options.onImexEnd(cause);
        this.#advice.reset();
      },
      onReadyLine: (line) => this.#advice.hear(line),
      onSignal: metrics.countSignal,
    });
    this.membership = new Membership({
      ...options,
      announcePod: (call) => this.#announcePod(call),
      local: () => ({ index: this.#supervisor.index, report: this.#report() }),
      onChange: () => {
        this.#cliqueChanged.ring();
        this.#entryChanged.ring();
      },
      onPodEnding: () => this.#working.abort(),
      onWrite: (ms) => {
        metrics.timeReconcile(ms);
        this.#entryChanged.ring();
      },
    });
    this.#peers = new Peers({
      ...options,
      supervisor: this.#supervisor,
      watch: this.membership.watch,
      syncHosts: (addresses) => files.syncHosts(addresses),
      onChange: () => this.membership.localChanged(),
    });
    this.#advice = new Advice({
      clock,
      isSlotReady: (slot) =>
        this.membership.watch.clique?.daemons.some(({ index, status }) => index === slot && status === 'Ready') ??
        false,
      onChange: () => this.membership.localChanged(),
    });
  }

  get mayHaveExports(): boolean {
    return this.#supervisor.mayHaveExports;
  }

  /** Set when `run` has returned without joining, because the clique's members have these settings. */
  get peersSettings(): PeerSettings | undefined {
    return this.#peersSettings;
  }

  /** It rests on IMEX alone, so that an outage of the API server does not turn a working node NotReady. */
  whyNotReady(): string | undefined {
    if (this.#working.signal.aborted) return 'shutting down';
    const kind = this.membership.plan()?.kind;
    if (kind === 'yield') return WAIT_MESSAGES.yield;
    if (this.#supervisor.index !== undefined) return this.#supervisor.problem?.message;
    return kind === 'full'
      ? `${WAIT_MESSAGES.full}: all ${this.#options.self.maxNodes} slots are taken`
      : 'joining the clique';
  }

  /** Works until shutdown, then goes NotReady, stops IMEX and removes the entry, in that order. */
  async run(shutdown: AbortSignal): Promise<PodStanding> {
    const { log } = this.#options;
    const { signal } = this.#working;
    if (shutdown.aborted) this.#working.abort();
    const stopWorking = (): void => this.#working.abort();
    shutdown.addEventListener('abort', stopWorking);
    const watching = new AbortController();
    const watch = restartOnError(this.#options, 'watch', watching.signal, () =>
      this.membership.watch.run(watching.signal),
    );
    // A mount that is missing or read-only should show before the daemon takes a slot in the clique.
    try {
      this.#writeFiles();
    } catch {
      // The failure is thrown at the end, once an entry that an earlier container left has been removed.
    }
    await Promise.all([
      this.membership.keepEntry(signal),
      restartOnError(this.#options, 'index', signal, () => this.#followIndex(signal)),
      restartOnError(this.#options, 'supervisor', signal, () => this.#supervisor.run(signal)),
      restartOnError(this.#options, 'peers', signal, () => this.#peers.run(signal)),
    ]);
    shutdown.removeEventListener('abort', stopWorking);

    // A daemon that starts again with its peers' settings inherits any entry that its node has, and with it the index.
    const isLeaving = !this.#peersSettings || shutdown.aborted;
    if (isLeaving) log.info('leaving the domain');
    // After a withdrawal the Node has been read last. A pod could be released during any request between that and the stop.
    if (isLeaving && !this.#isSurelyWithdrawn) await this.#leave('withdraw');
    const hasImexEnded = await this.#supervisor.stop();
    this.#advice.reset();
    if (isLeaving && !(await this.#leave('remove'))) log.warn('could not remove the entry; the controller will');
    watching.abort();
    await watch;
    if (this.#startupFailure) throw this.#startupFailure;
    if (!hasImexEnded)
      throw new UsageError('IMEX is stuck, probably in the GPU driver, and no other can start beside it');
    return this.membership.pod.standing;
  }

  async withdrawReady(signal: AbortSignal): Promise<void> {
    const { membership } = this;
    this.#withdrawal = leavingReport(this.#options.clock.date());
    membership.localChanged();
    while (!signal.aborted && !this.#working.signal.aborted) {
      if (membership.mayBeReady) {
        await this.#entryChanged.wait(Infinity, signal);
        continue;
      }
      // A Ready whose reply was lost may have landed, and the watch may not show it yet.
      await retryUntilAborted({ ...this.#options, signal, task: 'read the clique' }, () =>
        membership.watch.refresh(signal),
      );
      this.#isSurelyWithdrawn = !signal.aborted && !membership.mayBeReady;
      if (this.#isSurelyWithdrawn) return;
    }
  }

  restoreReady(): void {
    this.#withdrawal = undefined;
    this.#isSurelyWithdrawn = false;
    this.membership.localChanged();
  }

  async #announcePod(call: CallOptions): Promise<PodStanding> {
    const standing = await this.#options.announcePod(call);
    if (this.#lacksLabel && standing === 'live') {
      this.#lacksLabel = false;
      this.#cliqueChanged.ring();
    }
    return standing;
  }

  async #leave(stage: LeaveStage): Promise<boolean> {
    // With the pod gone, its address may be a successor's by now. The entry is then the controller's to judge.
    if (this.membership.pod.standing === 'gone') return true;
    return withDeadline(this.#options.clock, LEAVE_TIMEOUTS_MS[stage], (signal) =>
      this.membership.leave(stage, signal),
    );
  }

  async #followIndex(signal: AbortSignal): Promise<void> {
    for (; !signal.aborted; await this.#cliqueChanged.wait(Infinity, signal)) {
      this.#peers.wakeup.ring();
      const plan = this.membership.plan();
      if (plan?.kind === 'resettle') {
        this.#peersSettings = plan.settings;
        this.#working.abort();
      }
      const running = this.#supervisor.index;
      // IMEX waits for the pod's label, which protects the pod from deletion. A leftover entry can give an index before that.
      const index = plan && !this.#lacksLabel ? imexIndexFor(plan) : running;
      if (index === running) continue;
      this.#supervisor.setIndex(index);
      this.#imexChanged();
      // A daemon that has lost its index must now take its peers' settings, and no change of the clique need follow to say so.
      if (this.membership.plan()?.kind === 'resettle') this.#cliqueChanged.ring();
    }
  }

  #imexChanged(): void {
    this.membership.localChanged();
    if (this.#supervisor.problem) this.#peers.forgetLinks();
    this.#peers.wakeup.ring();
    this.#options.onImexChange?.();
  }

  #report(): EntryReport {
    const { problem } = this.#supervisor;
    if (this.#withdrawal) return this.#withdrawal;
    if (problem) return { status: 'NotReady', ...problem };
    const { reason: peerReason, message: peerMessage, details: peerDetails } = this.#peers.finding ?? {};
    return { status: 'Ready', peerReason, peerMessage, peerDetails, advice: this.#advice.text };
  }

  /** Until IMEX has first run, a file that cannot be written ends the daemon, so that its pod shows the cause. */
  #writeFiles(): void {
    const { files } = this.#options;
    try {
      files.syncNodes();
      files.syncConfig();
      this.#peers.writeHosts();
    } catch (error) {
      if (!this.#hasStartedImex) {
        this.#startupFailure = error;
        this.#working.abort();
      }
      throw error;
    }
  }
}
