import type { Clock } from './clock.ts';

/** Lets one loop sleep until something changes. A ring that comes while the loop is busy is not lost. */
export class Wakeup {
  readonly #clock: Clock;
  /** Adding and removing an abort listener costs more than the rest of a wait, so the listener stays between waits. */
  #signal: AbortSignal | undefined;
  #rung = false;
  #wake: (() => void) | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get pending(): boolean {
    return this.#rung;
  }

  readonly ring = (): void => {
    this.#rung = true;
    this.#wake?.();
  };

  /** Forgets the rings so far. Call it just before reading the state that they were about. */
  clear(): void {
    this.#rung = false;
  }

  async wait(ms: number, signal?: AbortSignal): Promise<void> {
    if (!this.#rung && !signal?.aborted) {
      const cancel = Number.isFinite(ms) ? this.#clock.after(ms, this.ring) : undefined;
      if (signal !== this.#signal) {
        this.#signal?.removeEventListener('abort', this.ring);
        signal?.addEventListener('abort', this.ring);
        this.#signal = signal;
      }
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
      cancel?.();
    }
    this.#wake = undefined;
    this.#rung = false;
  }
}
