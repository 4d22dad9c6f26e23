import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import { type Clock, sleep } from '@compute-domains/service/clock';
import { messageOf } from '@compute-domains/service/errors';
import type { Logger } from '@compute-domains/service/log';
import { isStale, retryAfterOf, severityOf } from '../client/api-error.ts';

const AFTER_ERROR: Backoff = { firstMs: 200, maxMs: 5000 };
const AFTER_STALE: Backoff = { firstMs: 10, maxMs: 1000 };

export interface RetryOptions {
  readonly clock: Clock;
  readonly log: Logger;
  readonly signal: AbortSignal;
  /** What is being tried, for the log: "cannot <task>". */
  readonly task: string;
}

/** Repeats an attempt until it returns, or gives undefined on abort. Each different fault is logged once. */
export async function retryUntilAborted<T>(
  options: RetryOptions,
  attempt: (isRetry: boolean) => Promise<T>,
): Promise<T | undefined> {
  const { clock, log, signal, task } = options;
  let complaint: string | undefined;
  for (let failures = 0; !signal.aborted; failures++) {
    try {
      return await attempt(failures > 0);
    } catch (error) {
      if (signal.aborted) break;
      if (!isStale(error) && complaint !== messageOf(error)) {
        complaint = messageOf(error);
        log[severityOf(error)](`cannot ${task}; retrying`, { error: complaint });
      }
      const delay = backoffDelay(isStale(error) ? AFTER_STALE : AFTER_ERROR, failures + 1);
      await sleep(clock, retryAfterOf(error) + delay, signal);
    }
  }
  return undefined;
}
