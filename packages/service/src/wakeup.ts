import type { Clock } from './clock.ts';

/** Lets one loop sleep until something changes. A ring that comes while the loop is busy is not lost. */
export class Wakeup {
  readonly #clock: Clock;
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

  async wait(ms: number, signal?: AbortSignal): Promise<void> {
    if (!this.#rung && !signal?.aborted) {
      const cancel = Number.isFinite(ms) ? this.#clock.after(ms, this.ring) : undefined;
      signal?.addEventListener('abort', this.ring);
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
      cancel?.();
      signal?.removeEventListener('abort', this.ring);
    }
    this.#wake = undefined;
    this.#rung = false;
  }
}
