/** Which pods, and which of the objects that create pods, a question is about. */
import type { ComputeDomain } from '@compute-domains/api/domain';
import { GANG_KINDS } from '@compute-domains/api/gangs';
import { OWNER_ANNOTATION } from '@compute-domains/api/names';
import { claimResolver } from './channels.ts';
import { Family, type Selected } from './family.ts';
import type { NamespaceObjects, Owned, Pod, PodOwner } from './surroundings.ts';

export function usersOfDomain({ metadata }: ComputeDomain, local: NamespaceObjects): Selected {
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

/** The pods whose claims name a UID, whether or not a domain has it. */
export function usersOfUID(uid: string, local: NamespaceObjects): Selected {
  const resolve = claimResolver(local);
  return {
    pods: local.pods?.filter((pod) => resolve(pod).some(({ domainUID }) => domainUID === uid)) ?? [],
    owners: [],
  };
}

/** Everything below a workload, by owner references and by the labels of its project. `kind` is in lower case. */
export function partsOfWorkload(kind: string, name: string, local: NamespaceObjects): Selected {
  // A TrainJob runs as a JobSet of the same name, and Volcano's kind is also called Job.
  const kinds = [kind, ...(kind === 'trainjob' ? ['jobset'] : []), ...(kind === 'job' ? ['vcjob'] : [])];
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
