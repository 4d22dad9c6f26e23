import { hasCode } from '@compute-domains/kube/client/api-error';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { systemClock } from '@compute-domains/service/clock';
import { silentLogger } from '@compute-domains/service/log';

/** Repeats a simulated node's request through any outage, until the signal is aborted. */
export function keepTrying<T>(signal: AbortSignal, attempt: () => Promise<T>): Promise<T | undefined> {
  return retryUntilAborted({ clock: systemClock, random: Math.random, log: silentLogger, signal, task: '' }, attempt);
}

export function ignoreAbsent(error: unknown): void {
  if (!hasCode(error, 404)) throw error;
}
