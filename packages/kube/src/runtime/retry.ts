import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import { sleep } from '@compute-domains/service/clock';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { messageOf } from '@compute-domains/service/errors';
import type { Wakeup } from '@compute-domains/service/wakeup';
import { isStale, retryAfterOf, severityOf } from '../client/api-error.ts';

const AFTER_ERROR: Backoff = { firstMs: 200, maxMs: 5000 };
const AFTER_STALE: Backoff = { firstMs: 10, maxMs: 1000 };

export interface RetryOptions extends Dependencies {
  readonly signal: AbortSignal;
  /** What is being tried, for the log: "cannot <task>". */
  readonly task: string;
  /** Ringing it cuts a back-off short, but never a Retry-After. */
  readonly hurry?: Wakeup;
}

/** Repeats an attempt until it returns, or gives undefined on abort. Each different fault is logged once. */
export async function retryUntilAborted<T>(
  { clock, random, log, signal, task, hurry }: RetryOptions,
  attempt: (isRetry: boolean) => Promise<T>,
): Promise<T | undefined> {
  let loggedFault: string | undefined;
  for (let failures = 0; !signal.aborted; failures++) {
    try {
      return await attempt(failures > 0);
    } catch (error) {
      if (signal.aborted) break;
      if (!isStale(error) && loggedFault !== messageOf(error)) {
        loggedFault = messageOf(error);
        log[severityOf(error)](`cannot ${task}; retrying`, { error: loggedFault });
      }
      const delay = backoffDelay(isStale(error) ? AFTER_STALE : AFTER_ERROR, failures + 1, random());
      if (retryAfterOf(error) > 0) await sleep(clock, retryAfterOf(error), signal);
      await (hurry ? hurry.wait(delay, signal) : sleep(clock, delay, signal));
    }
  }
  return undefined;
}
