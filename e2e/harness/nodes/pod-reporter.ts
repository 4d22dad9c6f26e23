import { hasCode } from '@compute-domains/kube/client/api-error';
import type { ObjectRef } from '@compute-domains/kube/client/resource';
import type { Api } from '../control-plane/api.ts';
import { keepTrying } from './keep-trying.ts';
import type { SimNode } from './sim-node.ts';

export interface ReportedPod {
  readonly ref: ObjectRef;
  readonly uid: string;
  status(): object;
}

/** A kubelet's writes to one pod. They go one at a time, so an old status never lands after a newer one. */
export class PodReporter {
  readonly #pod: ReportedPod;
  readonly #node: SimNode;
  readonly #api: Api;
  readonly #signal: AbortSignal;
  #isDue = false;
  #writing: Promise<unknown> | undefined;

  constructor(pod: ReportedPod, node: SimNode, api: Api, signal: AbortSignal) {
    this.#pod = pod;
    this.#node = node;
    this.#api = api;
    this.#signal = signal;
  }

  /** Resolves once the current status, or a later one, is stored. */
  report(): Promise<unknown> {
    this.#isDue = true;
    this.#writing ??= this.#writeWhileDue();
    return this.#writing;
  }

  /** The last step of a pod's termination. */
  async remove(): Promise<void> {
    const { ref, uid } = this.#pod;
    await keepTrying(this.#signal, () => this.#api.delete(ref, { gracePeriodSeconds: 0, preconditions: { uid } }));
  }

  async #writeWhileDue(): Promise<void> {
    const { ref, uid } = this.#pod;
    const write = async (): Promise<void> => {
      if (!(await this.#node.untilKubeletIsUp(this.#signal))) return;
      this.#isDue = false;
      const body = { metadata: { uid }, status: this.#pod.status() };
      await this.#api.merge({ ...ref, subresource: 'status' }, body).catch((error: unknown) => {
        // The pod is gone, or another has taken its name.
        if (!hasCode(error, 404, 409, 422)) throw error;
      });
    };
    do await keepTrying(this.#signal, write);
    while (this.#isDue && !this.#signal.aborted);
    this.#writing = undefined;
  }
}
