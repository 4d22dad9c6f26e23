import type { ComputeDomain, CrdFlavor } from '@compute-domains/api/domain';
import { DOMAINS, GROUP } from '@compute-domains/api/names';
import { hasCode } from '@compute-domains/kube/client/api-error';
import type { Client } from '@compute-domains/kube/client/client';
import { CRDS, fieldEquals } from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { type CrdSummary, projectCrd } from './projections.ts';

export interface CrdWatchOptions extends Dependencies {
  readonly client: Client;
  readonly onSync: () => void;
  readonly onFlavorChange: () => void;
}

const NAME = `${DOMAINS.plural}.${GROUP}`;
const FLAVOR_NOTES: Readonly<Record<CrdFlavor, string>> = {
  stock:
    "the cluster has NVIDIA's CRDs; applying this project's would add conditions, reasons, node counts and kubectl columns",
  extended: "the cluster has this project's CRDs",
};

/** Follows which ComputeDomain CRD the cluster has, since that decides what a status can hold. */
export class CrdWatch {
  readonly #informer: Informer<CrdSummary>;
  #isForbidden = false;
  #noted: CrdFlavor | undefined;

  constructor(options: CrdWatchOptions) {
    const noteFlavor = (): void => {
      if (!this.synced || this.#noted === this.flavorOf()) return;
      this.#noted = this.flavorOf();
      options.log.info(FLAVOR_NOTES[this.#noted]);
      options.onFlavorChange();
    };
    this.#informer = new Informer({
      ...options,
      selection: { resource: CRDS, fieldSelector: fieldEquals('metadata.name', NAME) },
      parse: projectCrd,
      indexBy: () => NAME,
      onChange: noteFlavor,
      onSync: (fault) => {
        this.#isForbidden ||= hasCode(fault, 403);
        noteFlavor();
        options.onSync();
      },
    });
  }

  /** The controller can work without the right to read the CRD. */
  get synced(): boolean {
    return this.#informer.synced || this.#isForbidden;
  }

  /**
   * A stock status suits either CRD, so it is the choice when the CRD cannot be read. But stored conditions prove that the
   * CRD is ours, and a stock status would leave their Ready standing.
   */
  flavorOf(domain?: ComputeDomain): CrdFlavor {
    if (this.#isForbidden && domain?.status?.conditions) return 'extended';
    return this.#informer.get({ name: NAME })?.flavor ?? 'stock';
  }

  run(signal: AbortSignal): Promise<void> {
    return this.#informer.run(signal);
  }
}
