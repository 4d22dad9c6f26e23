import type { Clock } from '@compute-domains/service/clock';

interface Timer {
  readonly at: number;
  callback: (() => void) | undefined;
}

/** A timer that always sets itself again for the same moment would keep time from passing, and the run from ending. */
const MOST_STEPS_IN_ONE_MOMENT = 100_000;

/** The simulation's one queue of timers. Time jumps from each to the next, so a minute passes in milliseconds. */
export class VirtualTime {
  now = 0;
  /** How many timers have run. */
  steps = 0;
  /** A program has run since promises were last left to settle. The models themselves wait on none. */
  hasPromises = false;
  /** Latest first. Of two timers for the same moment, the one that was set first runs first. */
  readonly #timers: Timer[] = [];

  after(ms: number, callback: () => void): () => void {
    const timer: Timer = { at: this.now + Math.max(0, ms), callback };
    let position = this.#timers.length;
    while (position > 0 && (this.#timers[position - 1]?.at ?? Infinity) <= timer.at) position--;
    this.#timers.splice(position, 0, timer);
    return () => {
      timer.callback = undefined;
    };
  }

  /** Runs each timer that falls due, and after each lets every promise settle that can. */
  async advance(ms: number, afterEachStep: () => void): Promise<void> {
    const end = this.now + ms;
    let stepsInOneMoment = 0;
    await settlePromises();
    for (let next = this.#timers.at(-1); next && next.at <= end; next = this.#timers.at(-1)) {
      this.#timers.pop();
      if (!next.callback) continue;
      stepsInOneMoment = next.at === this.now ? stepsInOneMoment + 1 : 0;
      if (stepsInOneMoment > MOST_STEPS_IN_ONE_MOMENT)
        throw new Error(`at ${Math.round(this.now)} ms: a loop never waits`);
      this.now = next.at;
      this.steps++;
      next.callback();
      if (this.hasPromises) await settlePromises();
      this.hasPromises = false;
      afterEachStep();
    }
    this.now = end;
  }
}

/** Node runs a tick that is queued from a promise's continuation only when no such continuation is left. */
function settlePromises(): Promise<void> {
  return new Promise((resolve) => process.nextTick(resolve));
}

export const EPOCH = Date.UTC(2030, 0, 1);

/** The clock of one process, which can be frozen or killed, and whose wall clock can be stepped. */
export class ProcessClock implements Clock {
  frozenUntil = 0;
  isKilled = false;
  wallOffsetMs = 0;
  /** Called whenever the process runs, since all that it does begins with a timer. */
  onTimer: (() => void) | undefined;
  readonly #time: VirtualTime;
  readonly #followsWallClock: boolean;

  constructor(time: VirtualTime, followsWallClock: boolean) {
    this.#time = time;
    this.#followsWallClock = followsWallClock;
    time.hasPromises = true;
  }

  now(): number {
    return this.#time.now + (this.#followsWallClock ? this.wallOffsetMs : 0);
  }

  date(): Date {
    return new Date(EPOCH + this.#time.now + this.wallOffsetMs);
  }

  after(ms: number, callback: () => void): () => void {
    const fire = (): void => {
      if (this.isKilled) return;
      if (this.#time.now < this.frozenUntil) cancel = this.#time.after(this.frozenUntil - this.#time.now, fire);
      else {
        this.#time.hasPromises = true;
        this.onTimer?.();
        callback();
      }
    };
    // Like the system's timers, which round up to whole milliseconds.
    let cancel = this.#time.after(Math.ceil(ms), fire);
    return () => cancel();
  }
}
