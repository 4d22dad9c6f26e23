import type { Clock } from '@compute-domains/service/clock';
import { FairQueue } from '@compute-domains/service/fair-queue';
import Bottleneck from 'bottleneck';
import type { CallOptions } from './client.ts';

export interface RateLimit {
  readonly qps: number;
  readonly burst: number;
}

/** At high rates tokens return several at a time, because each return costs a few timers. */
const SHORTEST_REFILL_MS = 4;

/** A token bucket. Urgent requests get the next token, and otherwise the lanes take turns. */
export class RateLimiter {
  readonly #limit: RateLimit;
  readonly #clock: Clock;
  readonly #bucket: Bottleneck;
  readonly #urgent = new FairQueue<() => void>();
  readonly #routine = new FairQueue<() => void>();
  /** The tokens that are out of the bucket. */
  #spent = 0;
  #isDraining = false;

  constructor(limit: RateLimit, clock: Clock) {
    this.#limit = limit;
    this.#clock = clock;
    // Bottleneck holds each job until Date.now() has passed the previous job's start plus minTime, so a backward step
    // of the wall clock would stall it. This minTime turns that rule off, from the empty job on.
    this.#bucket = new Bottleneck({ reservoir: limit.burst, minTime: Number.NEGATIVE_INFINITY });
    void this.#bucket.schedule({ weight: 0 }, async () => {});
  }

  /** Resolves when the request may be sent, and rejects if it is aborted first. */
  acquire({ lane = '', urgent, signal }: CallOptions): Promise<void> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const queue = urgent ? this.#urgent : this.#routine;
      const abort = (): void => {
        queue.delete(lane, grant);
        reject(signal?.reason);
      };
      const grant = (): void => {
        signal?.removeEventListener('abort', abort);
        resolve();
      };
      signal?.addEventListener('abort', abort);
      queue.push(lane, grant);
      if (!this.#isDraining) void this.#drain();
    });
  }

  /**
   * Bottleneck spends several timers on each job, which allows about 200 jobs a second. So one job takes the tokens for
   * all requests that can go now. Who gets them is decided only then, so that an urgent request can still overtake.
   */
  async #drain(): Promise<void> {
    this.#isDraining = true;
    while (this.#urgent.size + this.#routine.size > 0) {
      const weight = Math.max(1, Math.min(this.#urgent.size + this.#routine.size, this.#limit.burst - this.#spent));
      await this.#bucket.schedule({ weight }, async () => {});
      if (this.#spent === 0) this.#refillFrom(this.#clock.now());
      this.#spent += weight;
      for (let token = 0; token < weight; token++) (this.#urgent.shift() ?? this.#routine.shift())?.();
    }
    this.#isDraining = false;
  }

  /** Bottleneck's own refill reads the wall clock, and would wake an idle daemon four times a second. */
  #refillFrom(since: number): void {
    const tokenMs = 1000 / this.#limit.qps;
    this.#clock.after(Math.max(SHORTEST_REFILL_MS, since + tokenMs - this.#clock.now()), () => {
      const tokens = Math.min(this.#spent, Math.floor((this.#clock.now() - since) / tokenMs));
      this.#spent -= tokens;
      void this.#bucket.incrementReservoir(tokens);
      if (this.#spent > 0) this.#refillFrom(since + tokens * tokenMs);
    });
  }
}
