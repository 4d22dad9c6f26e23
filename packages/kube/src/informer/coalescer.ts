import type { Clock } from '@compute-domains/service/clock';

/** Runs the first task after a calm at once. Of a burst of tasks, it runs only the last one of each interval. */
export class Coalescer {
  readonly #clock: Clock;
  readonly #intervalMs: number;
  #pending: (() => void) | undefined;
  #isResting = false;

  constructor(clock: Clock, intervalMs: number) {
    this.#clock = clock;
    this.#intervalMs = intervalMs;
  }

  /** Takes a task in place of any that still waits. */
  offer(task: () => void): void {
    this.#pending = task;
    if (!this.#isResting) this.#runAndRest();
  }

  /** Runs the task that waits, if any. */
  flush(): void {
    const task = this.#pending;
    this.#pending = undefined;
    task?.();
  }

  #runAndRest(): void {
    this.#isResting = this.#pending !== undefined;
    if (this.#isResting) this.#clock.after(this.#intervalMs, () => this.#runAndRest());
    this.flush();
  }
}
