import { isTerminating, metaSchema } from '@compute-domains/api/meta';
import { podRestartsOf } from '@compute-domains/api/restarts';
import { isAbsent, isReplaced, isStale } from '@compute-domains/kube/client/api-error';
import type { CallOptions, Client } from '@compute-domains/kube/client/client';
import type { Clock } from '@compute-domains/service/clock';
import * as v from 'valibot';
import type { PodIdentity } from './identity.ts';
import { labelPod } from './writes.ts';

export type PodStanding = 'live' | 'terminating' | 'gone';

export interface PodReply {
  readonly standing: PodStanding;
  /** The restarts of IMEX that the pod records. */
  readonly restarts: number;
}

const replySchema = v.object({ metadata: metaSchema });

/** Labels the daemon's pod with its clique, and learns from the reply whether the daemon should still be running. */
export async function announcePod(client: Client, pod: PodIdentity, call: CallOptions): Promise<PodReply> {
  try {
    const reply = v.parse(replySchema, await client.write(labelPod(pod), call));
    const restarts = Math.max(0, podRestartsOf(reply.metadata.annotations)?.count ?? 0);
    return { standing: isTerminating(reply) ? 'terminating' : 'live', restarts };
  } catch (error) {
    if (isAbsent(error) || isReplaced(error)) return { standing: 'gone', restarts: 0 };
    throw error;
  }
}

/** Long enough for a usual start, so that the label at the start also serves the first Ready. */
const CHECK_HOLDS_MS = 10_000;

/** The daemon's own pod. The daemon may not read or watch pods, so it checks on its own by labelling it again. */
export class OwnPod {
  readonly #clock: Clock;
  readonly #client: Client;
  readonly #identity: PodIdentity;
  readonly #onEnding: () => void;
  #standing: PodStanding = 'live';
  #mayGrantUntil = -Infinity;
  #earlierRestarts: number | undefined;

  constructor(client: Client, clock: Clock, identity: PodIdentity, onEnding: () => void) {
    this.#clock = clock;
    this.#client = client;
    this.#identity = identity;
    this.#onEnding = onEnding;
  }

  get standing(): PodStanding {
    return this.#standing;
  }

  /** The restarts of IMEX that the pod's earlier containers have recorded. Undefined until the first check. */
  get earlierRestarts(): number | undefined {
    return this.#earlierRestarts;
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
    const { standing, restarts } = await announcePod(this.#client, this.#identity, call);
    this.#earlierRestarts ??= restarts;
    if (this.#standing === 'live') this.#standing = standing;
    this.#mayGrantUntil = this.#standing === 'live' ? this.#clock.now() + CHECK_HOLDS_MS : -Infinity;
    if (this.#standing !== 'live') this.#onEnding();
  }
}
