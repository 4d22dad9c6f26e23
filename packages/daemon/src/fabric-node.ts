import type { EntryReport } from '@compute-domains/api/clique';
import { oneLine } from '@compute-domains/api/text';
import type { KubeClient } from '@compute-domains/kube/client/client';
import { type Clock, withDeadline } from '@compute-domains/service/clock';
import type { Logger } from '@compute-domains/service/log';
import { syncHostsFile } from './imex/files.ts';
import { Supervisor, type SupervisorOptions } from './imex/supervisor.ts';
import type { Identity } from './membership/identity.ts';
import { Member } from './membership/member.ts';
import type { PodStanding } from './membership/own-pod.ts';
import { imexIndexFor, type LocalState } from './membership/plan.ts';
import type { DaemonMetrics } from './metrics.ts';
import { type AddressBook, EMPTY_BOOK, planAddressBook } from './peers/address-book.ts';
import { LinkMonitor } from './peers/link-monitor.ts';

export interface FabricNodeOptions {
  readonly self: Identity;
  readonly client: KubeClient;
  readonly clock: Clock;
  readonly log: Logger;
  readonly metrics: DaemonMetrics;
  readonly configPath: string;
  readonly hostsFile: string;
  /** The DNS name of each slot. */
  readonly names: readonly string[];
  /** Writes IMEX's config and nodes file. */
  readonly writeConfig: () => void;
  readonly restoreConfig: SupervisorOptions['restoreConfig'];
  readonly peerCheckIntervalMs: number;
}

const WITHDRAW_TIMEOUT_MS = 4000;
const REMOVE_TIMEOUT_MS = 10_000;
/** A forming clique changes many times a second, and a signal shuts IMEX's window; so changes share a write and a signal. */
const HOSTS_GATHER_MS = 750;

/** Joins the two halves of a daemon: the clique decides IMEX's index and peers, and IMEX decides the entry's status. */
export class FabricNode {
  readonly member: Member;
  readonly #options: FabricNodeOptions;
  readonly #imex: Supervisor;
  readonly #links: LinkMonitor;
  /** Aborted by a shutdown, or by a file that cannot be written. */
  readonly #working = new AbortController();
  #failure: unknown;
  #book: AddressBook = EMPTY_BOOK;
  #peersDue = false;

  constructor(options: FabricNodeOptions) {
    const { self, client, clock, log, metrics, configPath } = options;
    this.#options = options;
    const onLocalChange = (): void => {
      this.#reconcile();
      this.member.localChanged();
    };
    this.#imex = new Supervisor({
      clock,
      log,
      configPath,
      onChange: onLocalChange,
      beforeStart: () => this.#writeFiles(options.writeConfig),
      restoreConfig: options.restoreConfig,
      onRestart: metrics.countRestart,
      onSignal: metrics.countSignal,
    });
    const intervalMs = options.peerCheckIntervalMs;
    this.#links = new LinkMonitor({ clock, log, configPath, intervalMs, onChange: onLocalChange });
    const local = (): LocalState => ({ index: this.#imex.index, report: this.#report() });
    const onChange = (): void => this.#reconcile();
    this.member = new Member({ self, client, clock, log, local, onChange, onWrite: metrics.timeReconcile });
  }

  /** It rests on IMEX alone, so that an outage of the API server does not turn a working node NotReady. */
  whyNotReady(): string | undefined {
    if (this.#working.signal.aborted) return 'shutting down';
    if (this.#imex.index !== undefined) return this.#imex.problem?.message;
    const { maxNodes } = this.#options.self;
    return this.member.plan()?.kind === 'full'
      ? `the clique is full: all ${maxNodes} slots are taken`
      : 'joining the clique';
  }

  /** Works until shutdown, then goes NotReady, stops IMEX and removes the entry, in that order. */
  async run(shutdown: AbortSignal): Promise<PodStanding> {
    const { clock, log } = this.#options;
    const stop = (): void => this.#working.abort();
    if (shutdown.aborted) stop();
    shutdown.addEventListener('abort', stop);
    this.#writeFiles(this.#options.writeConfig);
    const watching = new AbortController();
    const watch = this.member.watch(watching.signal);
    const standing = await this.member.keepEntry(this.#working.signal);
    stop();

    log.info('shutting down');
    this.#links.reset();
    // With the pod gone, its address may be a successor's by now. The entry is then the controller's to judge.
    const leave = async (stage: 'withdraw' | 'remove', timeoutMs: number): Promise<boolean> =>
      standing === 'gone' || withDeadline(clock, timeoutMs, (signal) => this.member.leave(stage, signal));
    await leave('withdraw', WITHDRAW_TIMEOUT_MS);
    await this.#imex.stop();
    if (!(await leave('remove', REMOVE_TIMEOUT_MS))) log.warn('could not remove the entry; the controller will');
    watching.abort();
    await watch;
    if (this.#failure) throw this.#failure;
    return standing;
  }

  #report(): EntryReport {
    const { problem } = this.#imex;
    if (problem) return { status: 'NotReady', ...problem };
    return { status: 'Ready', peerReason: this.#links.finding?.reason, peerMessage: this.#links.finding?.message };
  }

  #reconcile(): void {
    const { clock } = this.#options;
    const plan = this.member.plan();
    if (!plan || this.#working.signal.aborted) return;
    this.#imex.setIndex(imexIndexFor(plan, this.#imex.index));
    if (this.#imex.problem) this.#links.reset();

    if (this.#peersDue || this.#imex.index === undefined) return;
    this.#peersDue = true;
    clock.after(HOSTS_GATHER_MS, () => {
      this.#peersDue = false;
      if (this.#writeFiles()) this.#watchLinks();
    });
  }

  /** Writes the hosts file, after whatever else is given. A file that cannot be written ends the daemon. */
  #writeFiles(writeOthers?: () => void): boolean {
    const { self, log, hostsFile, names } = this.#options;
    if (this.#working.signal.aborted) return false;
    const { clique } = this.member;
    const previous = this.#book;
    const reforming = this.member.isReforming;
    this.#book = planAddressBook({
      self,
      index: this.#imex.index,
      entries: clique?.daemons ?? [],
      previous,
      reforming,
    });
    for (const [peer, fault] of this.#book.faults) {
      if (previous.faults.get(peer) !== fault)
        log.warn('skipping an entry', { peer: oneLine(peer), detail: oneLine(fault) });
    }
    const addresses = new Map([...this.#book.holders].map(([index, { ipAddress }]) => [index, ipAddress]));
    try {
      writeOthers?.();
      if (syncHostsFile(hostsFile, names, addresses)) this.#imex.namesChanged();
      return true;
    } catch (error) {
      this.#failure = error;
      this.#working.abort();
      return false;
    }
  }

  #watchLinks(): void {
    const { index, problem, namesPending } = this.#imex;
    const ready = [...this.#book.holders]
      .filter(([slot, { status }]) => slot !== index && status === 'Ready')
      .sort(([a], [b]) => a - b);
    const readyPeers = new Map(ready.map(([slot, { nodeName }]) => [slot, nodeName]));
    this.#links.watch(index === undefined || problem || namesPending ? undefined : { index, readyPeers });
  }
}
