import type { Clock } from './clock.ts';
import type { Logger } from './log.ts';
import type { Random } from './random.ts';

/** What every control loop is given instead of reaching for globals, so that the simulation can run it unchanged. */
export interface Dependencies {
  readonly clock: Clock;
  readonly random: Random;
  readonly log: Logger;
}
