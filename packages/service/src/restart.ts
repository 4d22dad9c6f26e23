import { type Backoff, backoffDelay } from './backoff.ts';
import { sleep } from './clock.ts';
import type { Dependencies } from './dependencies.ts';
import { stackOf } from './errors.ts';

const RESTART: Backoff = { firstMs: 100, maxMs: 10_000 };

/** Runs one part of a program until it returns. When it throws, the error is logged and only that part starts again. */
export async function restartOnError(
  { clock, random, log }: Dependencies,
  part: string,
  signal: AbortSignal,
  run: () => Promise<void>,
): Promise<void> {
  for (let failures = 1; !signal.aborted; failures++) {
    const startedAt = clock.now();
    try {
      return await run();
    } catch (error) {
      log.error('unexpected error; restarting the part that failed', { part, error: stackOf(error) });
      if (clock.now() - startedAt > RESTART.maxMs) failures = 1;
      await sleep(clock, backoffDelay(RESTART, failures, random()), signal);
    }
  }
}
