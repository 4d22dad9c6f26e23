import type { ChannelClaim } from '@compute-domains/api/claim';
import type { Clique } from '@compute-domains/api/clique';
import type { DomainDaemonSet } from '@compute-domains/api/daemon-set';
import type { ComputeDomain } from '@compute-domains/api/domain';
import type { Hint } from '@compute-domains/api/hint';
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

export interface LabelledNode extends KubeObject {
  /** The domain in the label that NVIDIA's plugin sets. */
  readonly domainUID: string | undefined;
  /** The domain in our hint. */
  readonly hintUID: string | undefined;
  /** Undefined without a hint, and for one that release 0.1.0 wrote. */
  readonly hint?: Hint | undefined;
}

/** Everything that the caches hold about one domain UID. Any part may be behind the server, and any may be absent. */
export interface DomainView {
  readonly uid: string;
  readonly domain: ComputeDomain | undefined;
  readonly children: readonly Child[];
  readonly cliques: readonly Clique[];
  readonly pods: readonly DaemonPod[];
  /** The nodes that carry the domain's label. */
  readonly nodes: readonly LabelledNode[];
  /** The nodes that carry its hint, whichever domain's label they have. */
  readonly hintedNodes: readonly LabelledNode[];
  /** The claims of its channel, allocated or not. Empty when the domain is absent. */
  readonly claims: readonly ChannelClaim[];
  /** For a domain that is being deleted: the labelled pods that wait for it and have no node. Undefined until pods have been listed. */
  readonly unplacedPods: readonly string[] | undefined;
  /** Its own DaemonSet runs its daemons, and the resident ones leave their nodes to that. */
  readonly isAdopted: boolean;
  /** A node's resident daemon, whichever domain it serves, unless its pod is ending. */
  readonly residentOn: (nodeName: string) => DaemonPod | undefined;
}

/** Everything that the caches hold about one node. */
export interface NodeView {
  readonly name: string;
  /** Undefined when it has neither a domain's label nor a hint. */
  readonly node: LabelledNode | undefined;
  /** The claim that has its channel. */
  readonly claim: ChannelClaim | undefined;
  /** Its resident daemon, and any of an adopted domain. */
  readonly pods: readonly DaemonPod[];
  /** The temporary domain that wants the node for a rack check, if no job does. */
  readonly rackCheckUID?: string | undefined;
}

export function daemonSetsOf({ children }: DomainView): DomainDaemonSet[] {
  return children.filter((child): child is Child & DomainDaemonSet => child.resource.kind === DAEMON_SETS.kind);
}

export function namesOf(objects: readonly KubeObject[]): string[] {
  return objects.map(({ metadata }) => metadata.name);
}

/** By node, the hints that have an effect: another domain's label overrules one. */
export function usableHintsOf({ uid, hintedNodes }: DomainView): Map<string, Hint | undefined> {
  const usable = hintedNodes.filter(({ domainUID = uid }) => domainUID === uid);
  return new Map(usable.map(({ metadata, hint }) => [metadata.name, hint]));
}

/** Resting this long for each node after a pass keeps a large domain from taking the CPU from small ones. */
const COOLDOWN_MS_PER_NODE = 0.01;
const COOLDOWN_MS_PER_CLAIM = 0.002;

export function cooldownMsOf({ pods, claims }: DomainView): number {
  return pods.length * COOLDOWN_MS_PER_NODE + claims.length * COOLDOWN_MS_PER_CLAIM;
}
