import type { Clique, EntryReport } from '@compute-domains/api/clique';
import { isRefusal, isStale } from '@compute-domains/kube/client/api-error';
import type { Write } from '@compute-domains/kube/client/write';
import type { MembershipContext } from './context.ts';
import { nodeEntry } from './identity.ts';
import { sameReport } from './plan.ts';

export interface EntryWrite {
  readonly write: Write;
  /** The report that it carries. */
  readonly report: EntryReport;
  /** It may turn the entry Ready, so the daemon's pod must be known to be live. */
  readonly isGrant: boolean;
  /** Hears how long the write took, whatever came of it. */
  readonly onTimed?: (ms: number) => void;
}

/** Sends the writes that carry this daemon's report, and remembers a report that the server did not store whole. */
export class EntryWriter {
  readonly #context: MembershipContext;
  #discarded: EntryReport | undefined;
  #writesUnderWay = 0;
  #hasUnansweredReady = false;

  constructor(context: MembershipContext) {
    this.#context = context;
  }

  /** The last report, if the server did not store all of it. */
  get discarded(): EntryReport | undefined {
    return this.#discarded;
  }

  get isSending(): boolean {
    return this.#writesUnderWay > 0;
  }

  /** A Ready has failed in a way that lets it land yet, and no NotReady has been stored since. */
  get hasUnansweredReady(): boolean {
    return this.#hasUnansweredReady;
  }

  /**
   * The caller must hold a turn under the rate limit. False means that the turn went to a check of the pod instead, after
   * which the write has to be planned again.
   */
  async send({ write, report, isGrant, onTimed }: EntryWrite, signal: AbortSignal): Promise<boolean> {
    const { self, clock, watch, pod, onWrite } = this.#context;
    const call = { signal, unthrottled: true };
    if (isGrant && !pod.mayGrantReady) return pod.check(call).then(() => false);
    // The watch can show a claimed entry before the reply does. Until then, details that it lacks must not be sent again.
    if (write.verb !== 'patch') this.#discarded = report;
    const send = (): Promise<Clique> => watch.write(write, call);
    const sentAt = clock.now();
    this.#writesUnderWay++;
    try {
      const stored = nodeEntry(self, await (report.status === 'Ready' ? pod.grant(send) : send()));
      this.#discarded = stored && sameReport(stored, report) ? undefined : report;
      if (report.status !== 'Ready') this.#hasUnansweredReady = false;
      return true;
    } catch (error) {
      if (report.status === 'Ready' && !isStale(error) && !isRefusal(error)) this.#hasUnansweredReady = true;
      throw error;
    } finally {
      this.#writesUnderWay--;
      onTimed?.(clock.now() - sentAt);
      onWrite(clock.now() - sentAt);
    }
  }
}
