/** Which pods, and which of the objects that create pods, a question is about. */
import type { ComputeDomain } from '@compute-domains/api/domain';
import { GANG_KINDS } from '@compute-domains/api/gangs';
import { OWNER_ANNOTATION } from '@compute-domains/api/names';
import { claimResolver, isChannel } from './channels.ts';
import { Family, type Selected } from './family.ts';
import type { Owned } from './metadata.ts';
import type { PodOwner } from './owner.ts';
import { hasEnded, type Pod } from './pod.ts';
import type { NamespaceObjects } from './state.ts';
import type { Subject } from './subject.ts';

export function select({ kind, name }: Subject, local: NamespaceObjects): Selected {
  const resolve = claimResolver(local);
  const podsThat = (fits: (pod: Pod) => boolean): Selected => ({ pods: local.pods?.filter(fits) ?? [], owners: [] });
  if (kind === 'pod') return podsThat((pod) => pod.name === name);
  if (kind === 'node')
    return podsThat((pod) => pod.nodeName === name && !hasEnded(pod) && resolve(pod).some(isChannel));
  // No domain has this UID any more, but pods may still name it.
  if (kind === 'uid') return podsThat((pod) => resolve(pod).some(({ domainUID }) => domainUID === name));
  if (kind !== 'domain') return partsOfWorkload(kind, name, local);
  const domain = local.domains?.find(({ metadata }) => metadata.name === name);
  return domain ? usersOfDomain(domain, local) : { pods: [], owners: [] };
}

/** A TrainJob runs as a JobSet of the same name, and Volcano's kind is also called Job. */
export function kindsMeantBy(kind: string): string[] {
  return [kind, ...(kind === 'trainjob' ? ['jobset'] : []), ...(kind === 'job' ? ['vcjob'] : [])];
}

/** The pod or the workload that is asked about, if it was read. */
export function subjectObject({ kind, name }: Subject, { pods, owners }: NamespaceObjects): Pod | PodOwner | undefined {
  if (kind === 'pod') return pods?.find((pod) => pod.name === name);
  return kindsMeantBy(kind).flatMap((meant) =>
    owners.filter((o) => o.kind.toLowerCase() === meant && o.name === name),
  )[0];
}

function usersOfDomain({ metadata }: ComputeDomain, local: NamespaceObjects): Selected {
  const resolve = claimResolver(local);
  const uses = (user: Pod | PodOwner): boolean =>
    resolve(user).some(({ domain }) => domain?.metadata.uid === metadata.uid);
  const pods = local.pods?.filter(uses) ?? [];
  // The webhook adds an automatic domain's claim to pods only, so their owners are found through them.
  const family = new Family(local);
  const ownerUIDs = new Set(pods.flatMap((pod) => family.above(pod).map(({ uid }) => uid)));
  const isOwner = (owner: PodOwner): boolean =>
    ownerUIDs.has(owner.uid) || metadata.annotations?.[OWNER_ANNOTATION] === `${owner.kind}/${owner.name}`;
  // A Job that failed last week says nothing about the domain today. Nor do the other replicas of a LeaderWorkerSet.
  const owners = local.owners.filter(
    (owner) => owner.failure === undefined && owner.gangs === 1 && (uses(owner) || isOwner(owner)),
  );
  return { pods, owners };
}

/** Everything below a workload, by owner references and by the labels of its project. `kind` is in lower case. */
function partsOfWorkload(kind: string, name: string, local: NamespaceObjects): Selected {
  const kinds = kindsMeantBy(kind);
  const isSubject = (object: { readonly kind: string; readonly name: string }): boolean =>
    object.name === name && kinds.includes(object.kind.toLowerCase());
  const labels = GANG_KINDS.filter((gang) => gang.labelIsName && kinds.includes(gang.kind.toLowerCase()));
  const objects: Owned[] = [...(local.pods ?? []), ...local.owners];
  const knownUIDs = new Set(objects.map(({ uid }) => uid));
  // Kubeflow's kinds share one label, so a pod that some other kind owns outright is not taken by its label.
  const isLabelled = (object: Owned): boolean =>
    labels.some(({ podLabel }) => object.labels[podLabel] === name) &&
    !object.owners.some(
      (owner) =>
        owner.name === name &&
        !knownUIDs.has(owner.uid) &&
        !isSubject(owner) &&
        owner.kind !== 'Job' &&
        owner.kind !== 'StatefulSet',
    );
  const itself = local.owners.filter(isSubject);
  // Where the workload itself could be read, its UID keeps out the pods of an earlier one of the same name.
  const roots = itself.length > 0 ? itself : objects.filter((o) => o.owners.some(isSubject) || isLabelled(o));
  return new Family(local).below(roots);
}

/** The domains that these pods use, or that these owners' pods will use. */
export function domainsUsedBy({ pods, owners }: Selected, local: NamespaceObjects): ComputeDomain[] {
  const resolve = claimResolver(local);
  return [...new Set([...pods, ...owners].flatMap((user) => resolve(user).flatMap(({ domain }) => domain ?? [])))];
}
