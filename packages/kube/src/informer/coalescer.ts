import type { Clock } from '@compute-domains/service/clock';

/**
 * Thins out the watch of a single object, whose reader needs only the newest version. The first change after a calm is
 * read at once; of a burst, only the last version in each interval is ever parsed.
 */
export class Skimmer {
  readonly #clock: Clock;
  readonly #intervalMs: number;
  #unread: (() => void) | undefined;
  #resting = false;

  constructor(clock: Clock, intervalMs: number) {
    this.#clock = clock;
    this.#intervalMs = intervalMs;
  }

  /** Takes the reading of one version, in place of any that still waits. */
  offer(read: () => void): void {
    this.#unread = read;
    if (!this.#resting) this.#readAndRest();
  }

  /** Reads the version that waits, if any. */
  catchUp(): void {
    const read = this.#unread;
    this.#unread = undefined;
    read?.();
  }

  #readAndRest(): void {
    this.#resting = this.#unread !== undefined;
    if (this.#resting) this.#clock.after(this.#intervalMs, () => this.#readAndRest());
    this.catchUp();
  }
}
