import { HEALTH_ANNOTATION, type HealthReport } from '@compute-domains/api/health-report';
import { isAbsent, isRefusal, isReplaced } from '@compute-domains/kube/client/api-error';
import type { Client } from '@compute-domains/kube/client/client';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { WriteBackoff } from '@compute-domains/kube/runtime/write-backoff';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { Wakeup } from '@compute-domains/service/wakeup';
import type { PodIdentity } from '../membership/identity.ts';
import { patchPod } from '../membership/writes.ts';
import type { ResidentPod } from '../resident/resident-pod.ts';

export interface ReportWriterOptions extends Dependencies {
  readonly self: PodIdentity;
  readonly client: Client;
  readonly pod: Pick<ResidentPod, 'stored' | 'informer'>;
  /** Undefined while there is nothing to say. */
  readonly report: () => HealthReport | undefined;
}

/** Keeps the report on the daemon's pod. It writes only when the stored one differs. */
export class ReportWriter {
  /** Ring it when the report or the pod has changed. */
  readonly wakeup: Wakeup;
  readonly #options: ReportWriterOptions;
  /** A report that admission has refused is not sent again. */
  #refused: string | undefined;

  constructor(options: ReportWriterOptions) {
    this.#options = options;
    this.wakeup = new Wakeup(options.clock);
  }

  async run(signal: AbortSignal): Promise<void> {
    const backoff = new WriteBackoff(this.#options);
    while (!signal.aborted) {
      const content = this.#due();
      const intent = { subject: "report the node's health", content: content ?? '' };
      const waitMs = content === undefined ? Infinity : backoff.delayMs(intent, this.#options.log);
      if (waitMs > 0) {
        await this.wakeup.wait(waitMs, signal);
        continue;
      }
      await retryUntilAborted({ ...this.#options, signal, task: intent.subject }, () => this.#write(signal));
      backoff.wrote(intent);
    }
  }

  /** The text to write, which is empty to remove the report. */
  #due(): string | undefined {
    const { pod, report } = this.#options;
    const { stored } = pod;
    const wanted = textOf(report());
    return !stored || stored.terminating || wanted === textOf(stored.health) || wanted === this.#refused
      ? undefined
      : wanted;
  }

  async #write(signal: AbortSignal): Promise<void> {
    const { self, client, pod, log } = this.#options;
    const text = this.#due();
    if (text === undefined) return;
    try {
      const write = patchPod(self, { annotations: { [HEALTH_ANNOTATION]: text || null } });
      // The write that starts a job names the pod's version, so the cache must have the new one at once.
      pod.informer.absorb(await client.write(write, { signal }));
    } catch (error) {
      if (isRefusal(error)) log.warn("may not report the node's health on the pod", { error: error.message });
      else if (!isAbsent(error) && !isReplaced(error)) throw error;
      this.#refused = text;
    }
  }
}

/** Equal reports give equal text, in whichever order their fields were set. */
function textOf(report: HealthReport | undefined): string {
  const sorted = (_: string, value: unknown): unknown =>
    typeof value === 'object' && value !== null
      ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
      : value;
  return report ? JSON.stringify(report, sorted) : '';
}
