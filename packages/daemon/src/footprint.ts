/** A daemon runs on every GPU node and mostly waits. It starts with V8's defaults, and is then tuned for little memory. */
import { getHeapSpaceStatistics, setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { type Clock, sleep } from '@compute-domains/service/clock';

const LOOK_EVERY_MS = 10_000;
/** A daemon that has been unready for this long, or whose clique has kept changing, has nothing to hurry for. */
const LONGEST_WAIT_MS = 60_000;
/** V8 would let garbage pile up until this small heap had doubled. */
const MAX_GROWTH_BYTES = 768 * 1024;

let hasLargeGarbage = false;

/**
 * Has the next look collect garbage. Buffers and large young strings do not count as the heap's growth, and an idle daemon
 * allocates too little for V8 to free them by itself.
 */
export function noteLargeGarbage(): void {
  hasLargeGarbage = true;
}

export interface Activity {
  isReady(): boolean;
  /** The version of the daemon's clique, if it has one. */
  cliqueVersion(): string | undefined;
}

type Collect = (options: { readonly flavor: 'last-resort' }) => void;

/**
 * Turns V8's compilers off, which cost memory and save no CPU for each event, and collects garbage when the heap has
 * grown. `--optimize-for-size` would save as much, but its many collections slow the forming of a large clique by two thirds.
 *
 * These flags cannot be on the command line. Under them Node rejects the compiled code that it carries for its own modules.
 */
export async function keepSmall(clock: Clock, activity: Activity, signal: AbortSignal): Promise<void> {
  for (const flag of ['--no-sparkplug', '--no-maglev', '--no-turbofan', '--expose-gc']) setFlagsFromString(flag);
  await untilCalm(clock, activity, signal);
  if (signal.aborted) return;

  const collect: Collect = runInNewContext('gc');
  // The code cache holds every function compiled. This drops them all once, and those in use are compiled again.
  setFlagsFromString('--stress-flush-code');
  collect({ flavor: 'last-resort' });
  setFlagsFromString('--no-stress-flush-code');
  for (let keptBytes = heapBytes(); !signal.aborted; await untilCalm(clock, activity, signal)) {
    if (heapBytes() - keptBytes < MAX_GROWTH_BYTES && !hasLargeGarbage) continue;
    hasLargeGarbage = false;
    collect({ flavor: 'last-resort' });
    keptBytes = heapBytes();
  }
}

/** A collection stops the daemon for some tens of milliseconds, so it waits while a job's clique is forming. */
async function untilCalm(clock: Clock, { isReady, cliqueVersion }: Activity, signal: AbortSignal): Promise<void> {
  const deadline = clock.now() + LONGEST_WAIT_MS;
  for (let isCalm = false; !isCalm && !signal.aborted && clock.now() < deadline; ) {
    const [wasReady, version] = [isReady(), cliqueVersion()];
    await sleep(clock, LOOK_EVERY_MS, signal);
    isCalm = wasReady && isReady() && cliqueVersion() === version;
  }
}

/** Without the young generation, which fills and empties by itself. */
function heapBytes(): number {
  return getHeapSpaceStatistics()
    .filter(({ space_name }) => !space_name.startsWith('new_'))
    .reduce((sum, { physical_space_size }) => sum + physical_space_size, 0);
}
