import type { PodRestarts } from '@compute-domains/api/restarts';
import { oneLine } from '@compute-domains/api/text';
import { isAbsent, isRefusal, isReplaced } from '@compute-domains/kube/client/api-error';
import type { Client } from '@compute-domains/kube/client/client';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import { sleep, timestamp, withDeadline } from '@compute-domains/service/clock';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { restartOnError } from '@compute-domains/service/restart';
import { Wakeup } from '@compute-domains/service/wakeup';
import type { PodIdentity } from './membership/identity.ts';
import { recordRestarts } from './membership/writes.ts';

export interface RestartRecordOptions extends Dependencies {
  readonly self: PodIdentity;
  readonly client: Client;
  /** How many restarts the pod's earlier containers have recorded. */
  readonly earlierCount: () => number;
}

const SPACING: Backoff = { firstMs: 1000, maxMs: 60_000 };
/** After this long without a write, the next restart is not part of a loop. */
const CALM_MS = 300_000;
const LAST_WRITE_TIMEOUT_MS = 4000;

/**
 * Keeps the count of IMEX's restarts, and the latest of them, on the daemon's pod. It runs beside the other loops and
 * holds none of them up. The count is absolute, so a write whose reply was lost can be sent again.
 */
export class RestartRecord {
  readonly #options: RestartRecordOptions;
  readonly #wakeup: Wakeup;
  /** The restarts in this container. */
  #latest: PodRestarts | undefined;
  #earlierCount: number | undefined;
  #writtenCount = 0;
  #writes = 0;
  #writtenAt = -Infinity;

  constructor(options: RestartRecordOptions) {
    this.#options = options;
    this.#wakeup = new Wakeup(options.clock);
  }

  noteEnd(cause: string, details: Partial<Pick<PodRestarts, 'time' | 'domainUID' | 'domain'>> = {}): void {
    const time = details.time ?? timestamp(this.#options.clock.date());
    this.#latest = { count: (this.#latest?.count ?? 0) + 1, ...details, time, cause: oneLine(cause) };
    this.#wakeup.ring();
  }

  /** Keeps the record while some work runs. The last write goes beside the shutdown, so that it adds nothing to its time. */
  async during<T>(shutdown: AbortSignal, work: () => Promise<T>): Promise<T> {
    const working = new AbortController();
    const { signal } = working;
    if (shutdown.aborted) working.abort();
    shutdown.addEventListener('abort', () => working.abort());
    const recording = restartOnError(this.#options, 'restart record', signal, () => this.run(signal)).then(() =>
      withDeadline(this.#options.clock, LAST_WRITE_TIMEOUT_MS, (deadline) => this.flush(deadline)),
    );
    try {
      return await work();
    } finally {
      working.abort();
      await recording;
    }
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
    const { self, client, log, earlierCount } = this.#options;
    this.#earlierCount ??= Math.max(0, earlierCount());
    await client.awaitTurn({ signal });
    const latest = this.#latest;
    if (!latest) return;
    const record = { ...latest, count: this.#earlierCount + latest.count };
    try {
      await client.write(recordRestarts(self, record), { signal, unthrottled: true });
    } catch (error) {
      // An admission policy may refuse the annotation. The next restart tries again.
      if (isRefusal(error)) log.warn('may not record the restart of IMEX on the pod', { error: error.message });
      else if (!isAbsent(error) && !isReplaced(error)) throw error;
    }
    this.#writtenCount = latest.count;
  }
}
