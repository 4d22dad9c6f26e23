import { isAbsent, isConflict, isReplaced } from '@compute-domains/kube/client/api-error';
import type { CallOptions, Client } from '@compute-domains/kube/client/client';
import { fieldEquals, PODS } from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { WriteBackoff } from '@compute-domains/kube/runtime/write-backoff';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { Wakeup } from '@compute-domains/service/wakeup';
import { type PodIdentity, podRef } from '../membership/identity.ts';
import type { PodStanding } from '../membership/own-pod.ts';
import { patchPod } from '../membership/writes.ts';
import type { OwnNode } from './own-node.ts';
import {
  isPodCurrent,
  type PodFacts,
  parseStoredPod,
  podMetadata,
  type ServedDomain,
  type StoredPod,
} from './pod-metadata.ts';

export interface ResidentPodOptions extends Dependencies {
  readonly self: PodIdentity;
  readonly client: Client;
  readonly node: () => OwnNode | undefined;
  readonly onChange: () => void;
}

/** A resident daemon's own pod, which says which domain it serves. */
export class ResidentPod {
  readonly informer: Informer<StoredPod>;
  /** Ring it when the Node has changed. */
  readonly wakeup: Wakeup;
  readonly #options: ResidentPodOptions;
  #served: ServedDomain | undefined;
  #writesUnderWay = 0;

  constructor(options: ResidentPodOptions) {
    const { podName, podNamespace } = options.self;
    this.#options = options;
    this.wakeup = new Wakeup(options.clock);
    const onChange = (): void => {
      this.wakeup.ring();
      options.onChange();
    };
    this.informer = new Informer({
      ...options,
      selection: { resource: PODS, namespace: podNamespace, fieldSelector: fieldEquals('metadata.name', podName) },
      parse: parseStoredPod,
      indexBy: () => podName,
      onChange,
      onSync: onChange,
    });
  }

  /** Undefined when it is gone, or another pod has its name. */
  get stored(): StoredPod | undefined {
    const { self } = this.#options;
    const pod = this.informer.get(podRef(self));
    return pod?.metadata.uid === self.podUID ? pod : undefined;
  }

  get standing(): PodStanding {
    const { stored } = this;
    if (!stored) return 'gone';
    return stored.terminating ? 'terminating' : 'live';
  }

  /** A service labels the pod itself before it joins, so only the end of one needs a write from here. */
  assign(served: ServedDomain | undefined): void {
    this.#served = served;
    if (!served) this.wakeup.ring();
  }

  /** Writes the pod's metadata, changed or not, because the reply is a fresh word on whether the pod is live. */
  async announce(call: CallOptions): Promise<PodStanding> {
    const { self, client } = this.#options;
    this.#writesUnderWay++;
    try {
      if (!this.stored) await this.informer.refresh(podRef(self), call);
      const facts = this.#facts();
      if (!facts) return 'gone';
      const { terminating } = this.informer.absorb(await client.write(patchPod(self, podMetadata(facts)), call));
      return terminating ? 'terminating' : 'live';
    } catch (error) {
      if (isAbsent(error) || isReplaced(error)) return 'gone';
      if (isConflict(error)) await this.informer.refresh(podRef(self), call);
      throw error;
    } finally {
      this.#writesUnderWay--;
      this.wakeup.ring();
    }
  }

  /** Keeps the metadata true, whoever else changes it. */
  async keepCurrent(signal: AbortSignal): Promise<void> {
    const { log } = this.#options;
    const backoff = new WriteBackoff(this.#options);
    const isDue = (): boolean => {
      const facts = this.#facts();
      return facts !== undefined && this.#writesUnderWay === 0 && !isPodCurrent(facts);
    };
    while (!signal.aborted) {
      const intent = { subject: 'label the pod', content: this.#served?.since ?? this.stored?.assignment?.since ?? '' };
      const waitMs = isDue() ? backoff.delayMs(intent, log) : Infinity;
      if (waitMs > 0) {
        await this.wakeup.wait(waitMs, signal);
        continue;
      }
      await retryUntilAborted({ ...this.#options, signal, task: 'label the pod' }, async () => {
        if (isDue()) await this.announce({ signal });
      });
      backoff.wrote(intent);
    }
  }

  /**
   * It names the pod's version. Should this container die, the next one may label the pod for a job before the deletion lands,
   * and the deletion must then fail.
   */
  async delete(signal: AbortSignal): Promise<void> {
    const { self, client } = this.#options;
    const pod = this.stored;
    if (!pod) return;
    const body = { preconditions: { uid: self.podUID, resourceVersion: pod.metadata.resourceVersion } };
    try {
      await client.write({ verb: 'delete', target: podRef(self), body }, { signal });
    } catch (error) {
      if (isConflict(error)) await this.informer.refresh(podRef(self), { signal });
      throw error;
    }
  }

  #facts(): PodFacts | undefined {
    const { self, node } = this.#options;
    const pod = this.stored;
    return pod && { pod, node: node(), cliqueID: self.cliqueID, served: this.#served };
  }
}
