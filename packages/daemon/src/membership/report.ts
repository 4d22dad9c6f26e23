import type { EntryReport } from '@compute-domains/api/clique';
import { isStale } from '@compute-domains/kube/client/api-error';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { type Intent, WriteBackoff } from '@compute-domains/kube/runtime/write-backoff';
import { Wakeup } from '@compute-domains/service/wakeup';
import type { MembershipContext } from './context.ts';
import type { EntryWriter } from './entry-writer.ts';
import { nodeEntry } from './identity.ts';
import { dueReport } from './plan.ts';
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
  readonly #writer: EntryWriter;

  constructor(context: MembershipContext, writer: EntryWriter) {
    this.#writer = writer;
    this.#context = context;
    this.wakeup = new Wakeup(context.clock);
    this.hurry = new Wakeup(context.clock);
    this.#backoff = new WriteBackoff(context);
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
    const { self, client, watch } = this.#context;
    await client.awaitTurn({ signal, urgent: true });
    const report = this.#due();
    const { clique } = watch;
    const entry = nodeEntry(self, clique);
    if (!report || !clique || !entry) return;
    const isGrant = report.status === 'Ready' && entry.status !== 'Ready';
    const write = reportStatus(self, clique, entry, report);
    if (await this.#writer.send({ write, report, isGrant }, signal)) this.#backoff.wrote(intentOf(report));
  }
}
