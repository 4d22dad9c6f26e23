import type { ComputeDomain } from '@compute-domains/api/domain';
import type { NodeReport } from '../documents.ts';
import { groupBy } from '../group.ts';
import { type ClaimResolver, claimResolver } from './channels.ts';
import { Family } from './family.ts';
import type { Claim, ClusterObjects, ObjectEvent, Surroundings } from './surroundings.ts';

/** A domain's nodes, as far as the user can see them. */
export interface Members {
  /** False when the domain has no daemons of ours, as when the hosts run IMEX. */
  readonly hasDaemons: boolean;
  /** When false, a node that is not listed may still be Ready. */
  readonly complete: boolean;
  readonly nodes: ReadonlyMap<string, NodeReport>;
}

/** The surroundings, indexed for the questions that are asked about each of thousands of pods. */
export interface Scene extends Surroundings {
  readonly cluster: ClusterObjects;
  /** Whether the cluster's objects were asked for. If so, a list that is missing was refused. */
  readonly askedCluster: boolean;
  readonly resolve: ClaimResolver;
  /** By the domain's UID. */
  readonly members: ReadonlyMap<string, Members>;
  /** Every domain that the user may read, by UID. */
  readonly domains: ReadonlyMap<string, ComputeDomain>;
  /** Every allocated claim that the user may read, by node. */
  readonly claimsByNode: ReadonlyMap<string | undefined, readonly Claim[]>;
  readonly family: Family;
}

const NOT_READ: ClusterObjects = {
  nodes: undefined,
  devices: undefined,
  deviceClasses: undefined,
  domains: undefined,
  claims: undefined,
  gpuPods: undefined,
};

export function sceneOf({ local, cluster = NOT_READ }: Surroundings, members: Scene['members']): Scene {
  const domains = [...(cluster.domains ?? []), ...(local.domains ?? [])];
  const allocated = (cluster.claims ?? local.claims ?? []).filter(({ nodeName }) => nodeName !== undefined);
  return {
    local,
    cluster,
    askedCluster: cluster !== NOT_READ,
    members,
    resolve: claimResolver(local),
    domains: new Map(domains.map((domain) => [domain.metadata.uid, domain])),
    claimsByNode: groupBy(allocated, ({ nodeName }) => nodeName),
    family: new Family(local),
  };
}

export function eventsOf({ local }: Scene, { uid }: { readonly uid: string }): readonly ObjectEvent[] {
  return local.events?.get(uid) ?? [];
}
