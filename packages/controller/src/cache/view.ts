import type { Clique } from '@compute-domains/api/clique';
import type { DomainDaemonSet } from '@compute-domains/api/daemon-set';
import type { ComputeDomain } from '@compute-domains/api/domain';
import type { Meta } from '@compute-domains/api/meta';
import type { DaemonPod } from '@compute-domains/api/pod';
import { DAEMON_SETS, type KubeObject, type Resource } from '@compute-domains/kube/client/resource';

export interface MetadataOnly {
  readonly metadata: Meta;
}

/** An object that a controller has created for a domain. */
export interface Child extends MetadataOnly {
  readonly resource: Resource;
}

/** Everything that the caches hold about one domain UID. Any part may be behind the server, and any may be absent. */
export interface DomainView {
  readonly uid: string;
  readonly domain: ComputeDomain | undefined;
  readonly children: readonly Child[];
  readonly cliques: readonly Clique[];
  readonly pods: readonly DaemonPod[];
  /** The nodes that carry the domain's label. */
  readonly nodes: readonly KubeObject[];
}

export function daemonSetsOf({ children }: DomainView): DomainDaemonSet[] {
  return children.filter((child): child is Child & DomainDaemonSet => child.resource.kind === DAEMON_SETS.kind);
}

/** Resting this long for each node after a pass keeps a large domain from taking the CPU from small ones. */
const COOLDOWN_MS_PER_NODE = 0.01;

export function cooldownMsOf({ pods }: DomainView): number {
  return pods.length * COOLDOWN_MS_PER_NODE;
}
