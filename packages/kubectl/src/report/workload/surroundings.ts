/** What the cluster holds around a job. A list is undefined when it was not read, which is not the same as empty. */
import type { ChannelClaim } from '@compute-domains/api/claim';
import type { ComputeDomain } from '@compute-domains/api/domain';
import type { NodeRestart } from '@compute-domains/api/restarts';

export type Labels = Readonly<Record<string, string>>;

export interface OwnerReference {
  readonly kind: string;
  readonly name: string;
  readonly uid: string;
}

/** A namespaced object that may have been made by a workload. */
export interface Owned {
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
  readonly labels: Labels;
  readonly owners: readonly (OwnerReference & { readonly apiVersion: string })[];
  /** It has the key of automatic domains among its own labels or annotations. Only a pod's label has any effect. */
  readonly mentionsGroup: boolean;
  readonly terminating: boolean;
}

/** An entry of a pod's `spec.resourceClaims`. */
export interface ClaimUse {
  readonly name: string;
  readonly templateName: string | undefined;
  /** The claim that the spec names, or the one that has been made from the template. */
  readonly claimName: string | undefined;
  /** Whether a container lists it. Only such a container gets the device. */
  readonly inContainer: boolean;
}

export interface Requirement {
  readonly key: string;
  readonly operator: string;
  readonly values: readonly string[];
}

export interface Taint {
  readonly key: string;
  readonly value: string;
  readonly effect: string;
}

/** The parts of a pod's spec that rule nodes out whatever runs on them. */
export interface Placement {
  readonly nodeSelector: Labels;
  /** Of the required node affinity; empty when there is none. */
  readonly terms: readonly {
    readonly matchExpressions: readonly Requirement[];
    readonly matchFields: readonly Requirement[];
  }[];
  readonly tolerations: readonly (Taint & { readonly operator: string })[];
}

export interface ContainerExit {
  readonly exitCode: number;
  readonly finishedAt: string;
  readonly reason: string;
  readonly message: string;
}

export interface Container {
  readonly name: string;
  readonly running: boolean;
  readonly waiting: { readonly reason: string; readonly message: string } | undefined;
  readonly exit: ContainerExit | undefined;
  readonly previousExit: ContainerExit | undefined;
}

export interface Pod extends Owned {
  /** In milliseconds since 1970, by the API server's clock. */
  readonly createdAt: number;
  /** When the first of the containers that run now was started; Infinity if none runs. */
  readonly startedAt: number;
  readonly nodeName: string | undefined;
  readonly phase: string;
  /** Why the kubelet refused or evicted it. */
  readonly failure: string | undefined;
  readonly gates: readonly string[];
  readonly schedulerName: string;
  /** The scheduler's words, when its last attempt failed. */
  readonly unschedulable: string | undefined;
  /** Its sandbox exists, so its claims have been prepared. */
  readonly hasSandbox: boolean;
  /** Init containers first. */
  readonly containers: readonly Container[];
  readonly claims: readonly ClaimUse[];
  readonly placement: Placement;
  /** Selects the pods whose rack it must share, by its required pod affinity. */
  readonly rackMates: readonly Requirement[] | undefined;
  /** How many it asks for as an extended resource. */
  readonly gpus: number;
}

/** A workload: a Job, a JobSet, or any other kind that has pods below it. */
export interface PodOwner extends Owned {
  readonly kind: string;
  readonly claims: readonly ClaimUse[];
  /** It is one of Kubernetes' own kinds that create pods themselves. */
  readonly createsPods: boolean;
  readonly gangs: number;
  /** How many live pods it should have now; undefined when that is unknown. */
  readonly wantedPods: number | undefined;
  /** How many it has by its own status. */
  readonly currentPods: number;
  /** The stages that must complete before its other pods are created. */
  readonly waitsFor: readonly string[];
  readonly hasSucceeded: boolean;
  readonly suspended: boolean;
  /** Why a Job has failed for good. */
  readonly failure: string | undefined;
}

export interface Claim extends ChannelClaim {
  readonly terminating: boolean;
  readonly allocated: boolean;
  readonly deviceClasses: readonly string[];
  /** The devices of NVIDIA's ComputeDomain plugin that it holds. */
  readonly devices: readonly DeviceType[];
}

export type DeviceType = 'channel' | 'daemon';

export interface Template {
  readonly name: string;
  /** Undefined when it asks for no channel. */
  readonly domainUID: string | undefined;
}

export interface ObjectEvent {
  readonly object: OwnerReference;
  readonly warning: boolean;
  readonly reason: string;
  readonly message: string;
  /** When it last happened, in milliseconds since 1970. */
  readonly at: number;
  readonly resourceVersion: string;
}

export interface Node {
  readonly name: string;
  readonly labels: Labels;
  readonly taints: readonly Taint[];
  readonly cordoned: boolean;
  /** Allocatable, as an extended resource. */
  readonly gpus: number;
  /** The message of its Ready condition, when that is not True. */
  readonly notReady: string | undefined;
  readonly restarts: readonly NodeRestart[];
}

/** One namespace: all that a tenant may be able to read. */
export interface NamespaceObjects {
  readonly namespace: string;
  readonly domains: readonly ComputeDomain[] | undefined;
  readonly pods: readonly Pod[] | undefined;
  readonly owners: readonly PodOwner[];
  /** The kinds of owner that could be listed. */
  readonly ownerKinds: ReadonlySet<string>;
  readonly claims: readonly Claim[] | undefined;
  readonly templates: readonly Template[] | undefined;
  /** By the UID of their object, oldest first. */
  readonly events: ReadonlyMap<string, readonly ObjectEvent[]> | undefined;
}

/** The whole cluster. It is read only when something has not started. */
export interface ClusterObjects {
  readonly nodes: ReadonlyMap<string, Node> | undefined;
  /** What NVIDIA's ComputeDomain plugin publishes, by node. */
  readonly devices: ReadonlyMap<string, readonly DeviceType[]> | undefined;
  readonly deviceClasses: readonly string[] | undefined;
  readonly domains: readonly ComputeDomain[] | undefined;
  readonly claims: readonly Claim[] | undefined;
  /** The placed pods that ask for GPUs as an extended resource. They are read only when the scheduler finds too few. */
  readonly gpuPods: readonly Pod[] | undefined;
}

export interface Surroundings {
  readonly local: NamespaceObjects;
  /** Undefined when there was no need to read it. */
  readonly cluster: ClusterObjects | undefined;
}

export const GPU_RESOURCE = 'nvidia.com/gpu';

export function hasEnded({ phase }: Pod): boolean {
  return phase === 'Succeeded' || phase === 'Failed';
}

export function lacksGpus({ unschedulable }: Pod): boolean {
  return unschedulable?.includes(`Insufficient ${GPU_RESOURCE}`) ?? false;
}
