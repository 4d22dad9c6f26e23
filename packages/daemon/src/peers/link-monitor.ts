import type { PeerReason } from '@compute-domains/api/reasons';
import type { Finding } from '@compute-domains/api/roster';
import { type Clock, sleep } from '@compute-domains/service/clock';
import type { Logger } from '@compute-domains/service/log';
import { queryLinks } from '../imex/ctl.ts';
import { judgeLinks } from './links.ts';

export interface LinkMonitorOptions {
  readonly clock: Clock;
  readonly log: Logger;
  readonly configPath: string;
  readonly intervalMs: number;
  readonly onChange: () => void;
}

export interface LinkSubject {
  readonly index: number;
  /** Node names by index. */
  readonly readyPeers: ReadonlyMap<number, string>;
}

/** Checks the links to the peers whenever the clique has been unchanged for an interval. */
export class LinkMonitor {
  readonly #options: LinkMonitorOptions;
  #finding: Finding<PeerReason> | undefined;
  #subjectKey: string | undefined;
  #checks: AbortController | undefined;

  constructor(options: LinkMonitorOptions) {
    this.#options = options;
  }

  get finding(): Finding<PeerReason> | undefined {
    return this.#finding;
  }

  /** Undefined pauses the checks and keeps the finding, as while IMEX has yet to look new addresses up. */
  watch(subject: LinkSubject | undefined): void {
    const key = subject && `${subject.index} ${[...subject.readyPeers].join(' ')}`;
    if (key === this.#subjectKey) return;
    this.#subjectKey = key;
    this.#checks?.abort(null);
    this.#checks = subject && new AbortController();
    if (subject && this.#checks) void this.#check(subject, this.#checks.signal);
  }

  /** What was true of one IMEX process says nothing about the next. */
  reset(): void {
    this.watch(undefined);
    this.#finding = undefined;
  }

  async #check({ index, readyPeers }: LinkSubject, signal: AbortSignal): Promise<void> {
    const { clock, log, configPath, intervalMs, onChange } = this.#options;
    for (;;) {
      // Each check queries every peer, so the members of a clique should not all ask at once.
      await sleep(clock, intervalMs * (1 + Math.random() / 2), signal);
      const result = signal.aborted || readyPeers.size === 0 ? undefined : await queryLinks(configPath, clock, signal);
      if (signal.aborted) return;
      const finding = result && judgeLinks(result, index, readyPeers);
      if (finding?.message === this.#finding?.message) continue;
      this.#finding = finding;
      if (finding) log.warn('peer links are degraded', { reason: finding.reason, detail: finding.message });
      else log.info('peer links are sound again');
      onChange();
    }
  }
}
