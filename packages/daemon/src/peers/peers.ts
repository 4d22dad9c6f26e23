import type { PeerProblem } from '@compute-domains/api/roster';
import { oneLine } from '@compute-domains/api/text';
import { sleep } from '@compute-domains/service/clock';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { messageOf } from '@compute-domains/service/errors';
import { Wakeup } from '@compute-domains/service/wakeup';
import type { Imex } from '../imex/imex.ts';
import type { Supervisor } from '../imex/supervisor.ts';
import type { CliqueWatch } from '../membership/clique-watch.ts';
import type { Identity } from '../membership/identity.ts';
import { type AddressBook, EMPTY_BOOK, planAddressBook } from './address-book.ts';
import { LinkMonitor } from './link-monitor.ts';

export interface PeersOptions extends Dependencies {
  readonly self: Identity;
  readonly imex: Imex;
  readonly supervisor: Supervisor;
  readonly watch: CliqueWatch;
  /** Takes the address of each slot, and returns whether the file had to change. It may throw. */
  readonly syncHosts: (addresses: ReadonlyMap<number, string>) => boolean;
  readonly peerCheckIntervalMs: number;
  /** Called when `finding` has changed. */
  readonly onChange: () => void;
}

/** A forming clique changes many times a second, and IMEX ignores signals for 5 s after one. So changes are gathered. */
const GATHER_MS = 750;

/** Keeps the hosts file in step with the clique, tells IMEX when it has changed, and has the links checked. */
export class Peers {
  /** Ring it when the clique or IMEX has changed. */
  readonly wakeup: Wakeup;
  readonly #options: PeersOptions;
  readonly #links: LinkMonitor;
  #book: AddressBook = EMPTY_BOOK;
  #fileFault: string | undefined;

  constructor(options: PeersOptions) {
    this.#options = options;
    this.wakeup = new Wakeup(options.clock);
    this.#links = new LinkMonitor({ ...options, intervalMs: options.peerCheckIntervalMs });
  }

  /** While the hosts file cannot be written, IMEX may not know where its peers are. */
  get finding(): PeerProblem | undefined {
    return this.#fileFault ? { reason: 'PeerLinksUnknown', message: this.#fileFault } : this.#links.finding;
  }

  /** What was found out about one IMEX process says nothing about the next. */
  forgetLinks(): void {
    this.#links.reset();
  }

  async run(signal: AbortSignal): Promise<void> {
    const { clock, supervisor } = this.#options;
    while (!signal.aborted) {
      await this.wakeup.wait(this.#fileFault ? GATHER_MS : Infinity, signal);
      if (supervisor.index === undefined) continue;
      await sleep(clock, GATHER_MS, signal);
      this.wakeup.clear();
      if (!signal.aborted && supervisor.index !== undefined) this.#update();
    }
    this.#links.reset();
  }

  /** Throws if the file cannot be written. */
  writeHosts(): void {
    const { self, log, supervisor, watch, syncHosts } = this.#options;
    const previous = this.#book;
    const entries = watch.clique?.daemons ?? [];
    this.#book = planAddressBook({
      self,
      index: supervisor.index,
      entries,
      previous,
      reforming: !watch.clique || watch.absentees.length > 0,
    });
    for (const [peer, fault] of this.#book.faults) {
      if (previous.faults.get(peer) !== fault)
        log.warn('skipping an entry', { peer: oneLine(peer), detail: oneLine(fault) });
    }
    const addresses = new Map([...this.#book.holders].map(([index, { ipAddress }]) => [index, ipAddress]));
    if (syncHosts(addresses)) supervisor.namesChanged();
  }

  /** Stopping IMEX would end a running job, so a file error is only reported, and the write is tried again. */
  #update(): void {
    const { log, supervisor, onChange } = this.#options;
    const earlierFault = this.#fileFault;
    try {
      this.writeHosts();
      this.#fileFault = undefined;
    } catch (error) {
      this.#fileFault = oneLine(messageOf(error));
    }
    if (this.#fileFault !== earlierFault) {
      if (this.#fileFault) log.error('cannot update the addresses of the peers; retrying', { error: this.#fileFault });
      else log.info('the hosts file is up to date again');
      onChange();
    }
    const { index, problem, namesPending } = supervisor;
    const ready = [...this.#book.holders]
      .filter(([slot, { status }]) => slot !== index && status === 'Ready')
      .sort(([a], [b]) => a - b);
    const readyPeers = new Map(ready.map(([slot, { nodeName }]) => [slot, nodeName]));
    this.#links.watch(index === undefined || problem || namesPending ? undefined : { index, readyPeers });
  }
}
