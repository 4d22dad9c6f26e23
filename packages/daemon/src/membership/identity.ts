import type { Clique, Entry } from '@compute-domains/api/clique';
import { CLIQUES, cliqueName } from '@compute-domains/api/names';
import type { PeerSettings } from '@compute-domains/api/peer-settings';
import { type ObjectRef, PODS } from '@compute-domains/kube/client/resource';

export interface PodIdentity {
  readonly podName: string;
  readonly podNamespace: string;
  readonly podUID: string;
  /** Empty on a node without a fabric. */
  readonly cliqueID: string;
}

export interface NodeIdentity extends PodIdentity {
  readonly nodeName: string;
  readonly podIP: string;
}

export interface DomainIdentity {
  readonly domainUID: string;
  /** `namespace/name`, for people; empty when unknown. */
  readonly domainLabel: string;
}

/** Who a daemon is within one domain. None of it changes while it serves that domain. */
export interface Identity extends NodeIdentity, DomainIdentity, PeerSettings {}

export function cliqueRef(self: Identity): ObjectRef {
  return { resource: CLIQUES, namespace: self.podNamespace, name: cliqueName(self.domainUID, self.cliqueID) };
}

/** The entry for this daemon's node, which an earlier pod may have written. */
export function nodeEntry(self: Identity, clique: Clique | undefined): Entry | undefined {
  return clique?.daemons.find(({ nodeName }) => nodeName === self.nodeName);
}

export function podRef({ podNamespace, podName }: PodIdentity): ObjectRef {
  return { resource: PODS, namespace: podNamespace, name: podName };
}
