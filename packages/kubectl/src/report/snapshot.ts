import type { ChannelClaim } from '@compute-domains/api/claim';
import type { Clique } from '@compute-domains/api/clique';
import type { DomainDaemonSet } from '@compute-domains/api/daemon-set';
import type { ComputeDomain } from '@compute-domains/api/domain';
import type { Meta } from '@compute-domains/api/meta';
import type { DaemonPod } from '@compute-domains/api/pod';
import type { ReadyReason } from '@compute-domains/api/reasons';
import type { DomainRestart } from '@compute-domains/api/restarts';
import type { Finding } from '@compute-domains/api/roster';
import type { ControllerReport } from './documents.ts';
import type { NamespaceObjects, Surroundings } from './workload/surroundings.ts';

/** An event of the controller about the Ready condition. On NVIDIA's CRD it is the only record of the reason. */
export interface ReadyEvent extends Finding<ReadyReason> {
  readonly domainUID: string;
  readonly resourceVersion: string;
}

/** What the cluster holds about one domain. A part is undefined when it was not read, which is not the same as empty. */
export interface Snapshot {
  readonly domain: ComputeDomain;
  readonly daemonSets: readonly DomainDaemonSet[] | undefined;
  readonly cliques: readonly Clique[] | undefined;
  readonly pods: readonly DaemonPod[] | undefined;
  readonly labelledNodes: readonly string[] | undefined;
  /** The nodes that have its hint and no other domain's label. */
  readonly hintedNodes?: readonly string[] | undefined;
  readonly claims?: readonly ChannelClaim[] | undefined;
  /** What its nodes remember. Older CRDs have no place for restarts in the status. */
  readonly nodeRestarts?: readonly DomainRestart[] | undefined;
  /** Why its DaemonSet could not create a pod, unless it has created one since. */
  readonly refusal?: string | undefined;
  /** The events of the driver's namespaces. They are read only when a daemon is missing or not ready. */
  readonly daemonEvents?: NamespaceObjects['events'];
  /** Whatever has the name of the domain's workload template. */
  readonly template: Meta | 'missing' | undefined;
  /** Oldest first. */
  readonly events: readonly ReadyEvent[] | undefined;
  /** Undefined for the commands that look at the daemons only. */
  readonly workload: Surroundings | undefined;
  /** In words, that its job is split over racks although it would fit in one. */
  readonly split?: string | undefined;
  readonly controller: ControllerReport;
}

export function statusOnly(domain: ComputeDomain): Snapshot {
  return {
    domain,
    daemonSets: undefined,
    cliques: undefined,
    pods: undefined,
    labelledNodes: undefined,
    template: undefined,
    events: undefined,
    workload: undefined,
    controller: { state: 'Unknown', message: 'not read' },
  };
}
