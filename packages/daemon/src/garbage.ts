import type { Clock } from '@compute-domains/service/clock';

const CHECK_INTERVAL_MS = 30_000;
/** Just over the young generation, which collects itself. */
const MOST_GARBAGE_BYTES = 1.25 * 1024 * 1024;

/**
 * V8 lets a heap this small double before its first full collection, and a daemon's memory counts once for each GPU
 * node. Loading alone leaves over a MiB of garbage, and each lost connection a little more.
 */
export function keepGarbageDown(clock: Clock): void {
  globalThis.gc?.({ flavor: 'last-resort' });
  let liveBytes = process.memoryUsage().heapUsed;
  const check = (): void => {
    if (process.memoryUsage().heapUsed > liveBytes + MOST_GARBAGE_BYTES) {
      globalThis.gc?.();
      liveBytes = process.memoryUsage().heapUsed;
    }
    clock.after(CHECK_INTERVAL_MS, check);
  };
  clock.after(CHECK_INTERVAL_MS, check);
}
