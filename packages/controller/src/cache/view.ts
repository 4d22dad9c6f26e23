import type { Clique } from '@compute-domains/api/clique';
import type { DomainDaemonSet } from '@compute-domains/api/daemon-set';
import type { ComputeDomain } from '@compute-domains/api/domain';
import type { Meta } from '@compute-domains/api/meta';
import type { DaemonPod } from '@compute-domains/api/pod';
import type { KubeObject } from '@compute-domains/kube/client/resource';

export interface MetadataOnly {
  readonly metadata: Meta;
}

/** Everything that the caches hold about one domain UID. Any part may be behind the server, and any may be absent. */
export interface DomainView {
  readonly uid: string;
  readonly domain: ComputeDomain | undefined;
  readonly daemonSets: readonly DomainDaemonSet[];
  readonly templates: readonly MetadataOnly[];
  readonly cliques: readonly Clique[];
  readonly pods: readonly DaemonPod[];
  /** The nodes that carry the domain's label. */
  readonly nodes: readonly KubeObject[];
}

export function isTerminating({ metadata }: MetadataOnly): boolean {
  return metadata.deletionTimestamp !== undefined;
}

/** A pod whose DaemonSet was deleted without it, and that nothing else will ever end. */
export function isStranded({ ownerless, terminating }: DaemonPod): boolean {
  return ownerless && !terminating;
}

export function hasLeftovers({ daemonSets, templates, cliques, nodes, pods }: DomainView): boolean {
  return pods.some(isStranded) || [daemonSets, templates, cliques, nodes].some((objects) => objects.length > 0);
}
