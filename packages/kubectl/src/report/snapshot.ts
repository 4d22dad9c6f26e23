import type { Clique } from '@compute-domains/api/clique';
import type { DomainDaemonSet } from '@compute-domains/api/daemon-set';
import type { ComputeDomain } from '@compute-domains/api/domain';
import type { Meta } from '@compute-domains/api/meta';
import type { DaemonPod } from '@compute-domains/api/pod';
import type { ReadyReason } from '@compute-domains/api/reasons';
import type { Finding } from '@compute-domains/api/roster';
import type { ControllerReport } from './documents.ts';

/** An event of the controller about the Ready condition. On NVIDIA's CRD it is the only record of the reason. */
export interface ReadyEvent extends Finding<ReadyReason> {
  readonly domainUID: string;
  readonly resourceVersion: string;
}

/** A pod that claims the domain's channel. */
export interface WorkloadPod {
  readonly name: string;
  readonly nodeName: string | undefined;
  readonly schedulerSays: string | undefined;
}

/** What the cluster holds about one domain. A part is undefined when it was not read, which is not the same as empty. */
export interface Snapshot {
  readonly domain: ComputeDomain;
  readonly daemonSets: readonly DomainDaemonSet[] | undefined;
  readonly cliques: readonly Clique[] | undefined;
  readonly pods: readonly DaemonPod[] | undefined;
  readonly labelledNodes: readonly string[] | undefined;
  /** Whatever has the name of the domain's workload template. */
  readonly template: Meta | 'missing' | undefined;
  /** Oldest first. */
  readonly events: readonly ReadyEvent[] | undefined;
  readonly workload: readonly WorkloadPod[] | undefined;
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
