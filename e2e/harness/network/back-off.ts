import { sinceBoot } from '../processes/proc.ts';
import { until } from '../wait.ts';

/** Longer than the two seconds for which a daemon's rate limit alone can hold a loop up. */
const PAUSE_MS = 2500;
/** A back-off that doubles from 100 ms reaches that pause within a dozen tries, and a try may take two requests. */
const MAX_TRIES = 24;

/** Waits until a repeated request has paused for a while. It throws if the tries keep coming at a steady pace. */
export async function untilBackedOff(tries: () => readonly { readonly at: number }[]): Promise<void> {
  await until('the tries to pause', () => {
    const [, ...repeats] = tries();
    return repeats.length >= MAX_TRIES || sinceBoot() - (repeats.at(-1)?.at ?? Infinity) > PAUSE_MS;
  });
  const times = tries().map(({ at }) => at);
  if (times.length > MAX_TRIES)
    throw new Error(`no back-off: ${times.length} tries in ${Math.round(Math.max(...times) - Math.min(...times))} ms`);
}
