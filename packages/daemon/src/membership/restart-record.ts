import { oneLine } from '@compute-domains/api/text';
import { isAbsent, isRefusal, isReplaced } from '@compute-domains/kube/client/api-error';
import type { Client } from '@compute-domains/kube/client/client';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import { sleep, timestamp } from '@compute-domains/service/clock';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { Wakeup } from '@compute-domains/service/wakeup';
import type { PodIdentity } from './identity.ts';
import type { OwnPod } from './own-pod.ts';
import { recordRestarts } from './writes.ts';

export interface RestartRecordOptions extends Dependencies {
  readonly self: PodIdentity;
  readonly client: Client;
  readonly pod: OwnPod;
}

const SPACING: Backoff = { firstMs: 1000, maxMs: 60_000 };
/** After this long without a write, the next restart is not part of a loop. */
const CALM_MS = 300_000;

/**
 * Keeps the count of IMEX's restarts, and the latest of them, on the daemon's pod. It runs beside the other loops and
 * holds none of them up. The count is absolute, so a write whose reply was lost can be sent again.
 */
export class RestartRecord {
  readonly #options: RestartRecordOptions;
  readonly #wakeup: Wakeup;
  /** The restarts in this container. */
  #latest: { readonly count: number; readonly time: string; readonly cause: string } | undefined;
  #writtenCount = 0;
  #writes = 0;
  #writtenAt = -Infinity;

  constructor(options: RestartRecordOptions) {
    this.#options = options;
    this.#wakeup = new Wakeup(options.clock);
  }

  noteEnd(cause: string): void {
    const time = timestamp(this.#options.clock.date());
    this.#latest = { count: (this.#latest?.count ?? 0) + 1, time, cause: oneLine(cause) };
    this.#wakeup.ring();
  }

  async run(signal: AbortSignal): Promise<void> {
    const { clock, random } = this.#options;
    for (; !signal.aborted; await this.#wakeup.wait(Infinity, signal)) {
      if (this.#isWritten()) continue;
      if (clock.now() - this.#writtenAt > CALM_MS) this.#writes = 0;
      const waitMs = this.#writtenAt + backoffDelay(SPACING, this.#writes, random()) - clock.now();
      if (waitMs > 0) await sleep(clock, waitMs, signal);
      await this.flush(signal);
      this.#writes++;
      this.#writtenAt = clock.now();
    }
  }

  /** Writes what is not written yet, through any outage, until aborted. */
  async flush(signal: AbortSignal): Promise<void> {
    if (this.#isWritten()) return;
    await retryUntilAborted({ ...this.#options, signal, task: 'record the restart of IMEX' }, () =>
      this.#write(signal),
    );
  }

  #isWritten(): boolean {
    return (this.#latest?.count ?? 0) === this.#writtenCount;
  }

  async #write(signal: AbortSignal): Promise<void> {
    const { self, client, log, pod } = this.#options;
    if (pod.earlierRestarts === undefined) await pod.check({ signal });
    await client.awaitTurn({ signal });
    const latest = this.#latest;
    if (!latest) return;
    const record = { ...latest, count: (pod.earlierRestarts ?? 0) + latest.count };
    try {
      await client.write(recordRestarts(self, record), { signal, unthrottled: true });
    } catch (error) {
      // The admission policy of an earlier chart refuses the annotation. The next restart tries again.
      if (isRefusal(error)) log.warn('may not record the restart of IMEX on the pod', { error: error.message });
      else if (!isAbsent(error) && !isReplaced(error)) throw error;
    }
    this.#writtenCount = latest.count;
  }
}
