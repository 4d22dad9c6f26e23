import { setTimeout as pause } from 'node:timers/promises';
import { messageOf } from '@compute-domains/service/errors';

export interface WaitOptions {
  readonly timeoutMs?: number;
  readonly intervalMs?: number;
}

/** Polls until the check returns something truthy. A check that throws is tried again; a time-out quotes its error. */
export async function until<T>(
  what: string,
  check: () => T | Promise<T>,
  { timeoutMs = 60_000, intervalMs = 25 }: WaitOptions = {},
): Promise<NonNullable<Exclude<T, false>>> {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    let lastError = '';
    try {
      const value = await check();
      if (value) return value as NonNullable<Exclude<T, false>>;
    } catch (error) {
      lastError = `: ${messageOf(error)}`;
    }
    if (performance.now() > deadline) throw new Error(`timed out waiting for ${what}${lastError}`);
    await pause(intervalMs);
  }
}
