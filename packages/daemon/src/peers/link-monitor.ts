import type { PeerProblem } from '@compute-domains/api/roster';
import { sleep } from '@compute-domains/service/clock';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { restartOnError } from '@compute-domains/service/restart';
import { type CtlResult, outputOf } from '../imex/answer.ts';
import type { Imex } from '../imex/imex.ts';
import { judgeLinks } from './links.ts';

export interface LinkMonitorOptions extends Dependencies {
  readonly imex: Imex;
  readonly intervalMs: number;
  readonly onChange: () => void;
}

export interface LinkSubject {
  readonly index: number;
  /** Node names by index. */
  readonly readyPeers: ReadonlyMap<number, string>;
}

function printedBy(result: CtlResult | undefined): string | undefined {
  return result?.kind === 'exited' ? outputOf(result) : result?.output;
}

/** Checks the links to the peers whenever the clique has been unchanged for an interval. */
export class LinkMonitor {
  readonly #options: LinkMonitorOptions;
  #finding: PeerProblem | undefined;
  #subjectKey: string | undefined;
  #checks: AbortController | undefined;

  constructor(options: LinkMonitorOptions) {
    this.#options = options;
  }

  get finding(): PeerProblem | undefined {
    return this.#finding;
  }

  /** Undefined pauses the checks and keeps the finding, as while IMEX has yet to look new addresses up. */
  watch(subject: LinkSubject | undefined): void {
    const key = subject && `${subject.index} ${[...subject.readyPeers].join(' ')}`;
    if (key === this.#subjectKey) return;
    this.#subjectKey = key;
    this.#checks?.abort(null);
    this.#checks = subject && new AbortController();
    if (!subject || !this.#checks) return;
    const { signal } = this.#checks;
    void restartOnError(this.#options, 'link checks', signal, () => this.#check(subject, signal));
  }

  reset(): void {
    this.watch(undefined);
    this.#finding = undefined;
  }

  async #check({ index, readyPeers }: LinkSubject, signal: AbortSignal): Promise<void> {
    const { imex, clock, random, log, intervalMs, onChange } = this.#options;
    for (;;) {
      // Each check queries every peer, so the members of a clique should not all ask at once.
      await sleep(clock, intervalMs * (1 + random() / 2), signal);
      const result = signal.aborted || readyPeers.size === 0 ? undefined : await imex.queryLinks(signal);
      if (signal.aborted) return;
      const finding = result && judgeLinks(result, index, readyPeers);
      if (finding?.message === this.#finding?.message) continue;
      this.#finding = finding;
      const output = finding?.reason === 'PeerLinksUnknown' ? printedBy(result) : undefined;
      if (finding) log.warn('peer links are degraded', { reason: finding.reason, detail: finding.message, output });
      else log.info('peer links are sound again');
      onChange();
    }
  }
}
