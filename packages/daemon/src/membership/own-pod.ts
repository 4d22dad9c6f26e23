import { isTerminating, metaSchema } from '@compute-domains/api/meta';
import { isAbsent, isReplaced } from '@compute-domains/kube/client/api-error';
import type { CallOptions, Client } from '@compute-domains/kube/client/client';
import * as v from 'valibot';
import type { PodIdentity } from './identity.ts';
import { labelPod } from './writes.ts';

export type PodStanding = 'live' | 'terminating' | 'gone';

const replySchema = v.object({ metadata: metaSchema });

/** Labels the daemon's pod with its clique, and learns from the reply whether the daemon should still be running. */
export async function announcePod(client: Client, pod: PodIdentity, call: CallOptions): Promise<PodStanding> {
  try {
    return isTerminating(v.parse(replySchema, await client.write(labelPod(pod), call))) ? 'terminating' : 'live';
  } catch (error) {
    if (isAbsent(error) || isReplaced(error)) return 'gone';
    throw error;
  }
}

/** The daemon's own pod. The daemon may not read or watch pods, so it checks on its own by labelling it again. */
export class OwnPod {
  readonly #client: Client;
  readonly #identity: PodIdentity;
  readonly #onEnding: () => void;
  #standing: PodStanding = 'live';
  #mayGrantReady = false;

  constructor(client: Client, identity: PodIdentity, onEnding: () => void) {
    this.#client = client;
    this.#identity = identity;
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
    return this.#mayGrantReady;
  }

  noteReadySent(): void {
    this.#mayGrantReady = false;
  }

  async check(call: CallOptions): Promise<void> {
    const standing = await announcePod(this.#client, this.#identity, call);
    if (this.#standing === 'live') this.#standing = standing;
    this.#mayGrantReady = this.#standing === 'live';
    if (this.#standing !== 'live') this.#onEnding();
  }
}
