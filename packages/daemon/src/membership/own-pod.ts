import { isStale } from '@compute-domains/kube/client/api-error';
import type { CallOptions } from '@compute-domains/kube/client/client';
import type { Clock } from '@compute-domains/service/clock';

export type PodStanding = 'live' | 'terminating' | 'gone';

/** Labels the daemon's pod, and learns from the reply whether the daemon should still be running. */
export type AnnouncePod = (call: CallOptions) => Promise<PodStanding>;

/** Long enough for a usual start, so that the label at the start also serves the first Ready. */
const CHECK_HOLDS_MS = 10_000;

/** What a member of a clique knows of its own pod. A watch could be behind, so it checks by labelling the pod again. */
export class OwnPod {
  readonly #clock: Clock;
  readonly #announce: AnnouncePod;
  readonly #onEnding: () => void;
  #standing: PodStanding = 'live';
  #mayGrantUntil = -Infinity;

  constructor(announce: AnnouncePod, clock: Clock, onEnding: () => void) {
    this.#clock = clock;
    this.#announce = announce;
    this.#onEnding = onEnding;
  }

  get standing(): PodStanding {
    return this.#standing;
  }

  /**
   * The controller withdraws the Ready of a terminating pod before the kubelet has told the daemon. If the daemon simply put
   * it back, a new workload could start on a dying IMEX. So each check of the pod is good for one Ready.
   */
  get mayGrantReady(): boolean {
    return this.#clock.now() < this.#mayGrantUntil;
  }

  /** Sends a write that carries a Ready. One that lost to a conflict has granted nothing, so the check still holds. */
  async grant<T>(write: () => Promise<T>): Promise<T> {
    const until = this.#mayGrantUntil;
    this.#mayGrantUntil = -Infinity;
    try {
      return await write();
    } catch (error) {
      if (isStale(error) && this.#standing === 'live') this.#mayGrantUntil = until;
      throw error;
    }
  }

  async check(call: CallOptions): Promise<void> {
    const standing = await this.#announce(call);
    if (this.#standing === 'live') this.#standing = standing;
    this.#mayGrantUntil = this.#standing === 'live' ? this.#clock.now() + CHECK_HOLDS_MS : -Infinity;
    if (this.#standing !== 'live') this.#onEnding();
  }
}
