import type { Clique, Entry } from '@compute-domains/api/clique';
import { CLIQUES, cliqueName } from '@compute-domains/api/names';
import type { ObjectRef } from '@compute-domains/kube/client/resource';

export interface PodIdentity {
  readonly podName: string;
  readonly podNamespace: string;
  readonly podUID: string;
  /** Empty on a node without a fabric. */
  readonly cliqueID: string;
}

/** Who a daemon is. None of it changes while it runs. */
export interface Identity extends PodIdentity {
  readonly domainUID: string;
  /** `namespace/name`, for people; empty when unknown. */
  readonly domainLabel: string;
  readonly nodeName: string;
  readonly podIP: string;
  readonly maxNodes: number;
}

export function cliqueRef(self: Identity): ObjectRef {
  return { resource: CLIQUES, namespace: self.podNamespace, name: cliqueName(self.domainUID, self.cliqueID) };
}

/** The entry for this daemon's node, which an earlier pod may have written. */
export function nodeEntry(self: Identity, clique: Clique | undefined): Entry | undefined {
  return clique?.daemons.find(({ nodeName }) => nodeName === self.nodeName);
}
