import type { Clique, EntryReport } from '@compute-domains/api/clique';
import { isStale } from '@compute-domains/kube/client/api-error';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { type Intent, WriteBackoff } from '@compute-domains/kube/runtime/write-backoff';
import { Wakeup } from '@compute-domains/service/wakeup';
import type { MembershipContext } from './context.ts';
import { nodeEntry } from './identity.ts';
import { dueReport, sameReport } from './plan.ts';
import { reportStatus } from './writes.ts';

function intentOf(report: EntryReport): Intent {
  return { subject: 'update the entry', content: JSON.stringify(report) };
}

/** Keeps the status of this daemon's entry true. It runs beside the joiner, so a withdrawal never waits for a turn to join. */
export class Reporter {
  /** Ring it when the clique or IMEX has changed. */
  readonly wakeup: Wakeup;
  /** Ring it when there is something new to report, to cut the back-off of a failed write short. */
  readonly hurry: Wakeup;
  readonly #context: MembershipContext;
  readonly #backoff: WriteBackoff;
  #discarded: EntryReport | undefined;

  constructor(context: MembershipContext) {
    this.#context = context;
    this.wakeup = new Wakeup(context.clock);
    this.hurry = new Wakeup(context.clock);
    this.#backoff = new WriteBackoff(context);
  }

  /** The last report, if the server did not store all of it. */
  get discarded(): EntryReport | undefined {
    return this.#discarded;
  }

  /** Tells it of a report that was written as part of a claim. */
  noteStored(sent: EntryReport, stored: EntryReport | undefined): void {
    this.#discarded = stored && sameReport(stored, sent) ? undefined : sent;
  }

  async run(signal: AbortSignal): Promise<void> {
    const { log, watch } = this.#context;
    const retrying = { ...this.#context, signal, task: 'update the entry', hurry: this.hurry };
    while (!signal.aborted) {
      const report = this.#due();
      const waitMs = report ? this.#backoff.delayMs(intentOf(report), log) : Infinity;
      if (waitMs > 0) {
        await this.wakeup.wait(waitMs, signal);
        continue;
      }
      await retryUntilAborted(retrying, async (isRetry) => {
        // The write that failed may have landed, so the cache cannot show that there is nothing left to do.
        if (isRetry && !this.#due()) await watch.refresh(signal);
        await this.#write(signal).catch(async (error: unknown) => {
          if (isStale(error)) await watch.refresh(signal);
          throw error;
        });
      });
    }
  }

  #due(): EntryReport | undefined {
    const { self, watch } = this.#context;
    const plan = this.#context.plan();
    return plan && dueReport(plan, self, watch.clique);
  }

  async #write(signal: AbortSignal): Promise<void> {
    const { self, client, clock, watch, pod, onWrite } = this.#context;
    await client.awaitTurn({ signal, urgent: true });
    const report = this.#due();
    const { clique } = watch;
    const entry = nodeEntry(self, clique);
    if (!report || !clique || !entry) return;
    const isGrant = report.status === 'Ready' && entry.status !== 'Ready';
    if (isGrant && !pod.mayGrantReady) return pod.check({ signal, unthrottled: true });
    const send = (): Promise<Clique> =>
      watch.write(reportStatus(self, clique, entry, report), { signal, unthrottled: true });
    const sentAt = clock.now();
    try {
      const stored = await (report.status === 'Ready' ? pod.grant(send) : send());
      this.noteStored(report, nodeEntry(self, stored));
      this.#backoff.wrote(intentOf(report));
    } finally {
      onWrite(clock.now() - sentAt);
    }
  }
}
