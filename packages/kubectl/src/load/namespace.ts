/** Reads a job's namespace. */

import type { Meta } from '@compute-domains/api/meta';
import { DOMAINS } from '@compute-domains/api/names';
import type { Selection } from '@compute-domains/kube/client/client';
import { EVENTS, fieldEquals, isNewer, PODS, type Resource } from '@compute-domains/kube/client/resource';
import { groupBy } from '../group.ts';
import { parseClaim, parseTemplate } from '../state/claim.ts';
import { parseJobDomain } from '../state/domain.ts';
import { type EventsByUID, parseEvent } from '../state/event.ts';
import { kindOf, type Owned } from '../state/metadata.ts';
import { namespacedResource, POD_OWNERS, type PodOwner, parsePodOwner } from '../state/owner.ts';
import { type Pod, parsePod } from '../state/pod.ts';
import { kindsMeantBy } from '../state/selection.ts';
import type { NamespaceObjects } from '../state/state.ts';
import { listAll, listDra, listIfAllowed, type Reader } from './access.ts';

/**
 * Pods are read before what they refer to, and claims before domains. In the other order, an object that was created
 * between the two reads would look missing. `kind` is that of the subject, which may have no pods to find it by.
 */
export async function readNamespace(reader: Reader, namespace: string, kind: string): Promise<NamespaceObjects> {
  const pods = await listIfAllowed(reader, { resource: PODS, namespace }, parsePod);
  const [owners, claims, templates, events] = await Promise.all([
    readOwners(reader, namespace, pods ?? [], kind),
    listDra(reader, 'ResourceClaim', { namespace }, parseClaim),
    listDra(reader, 'ResourceClaimTemplate', { namespace }, parseTemplate),
    readEvents(reader, [{ namespace }]),
  ]);
  const domains = await listIfAllowed(reader, { resource: DOMAINS, namespace }, parseJobDomain);
  return { namespace, domains, pods, ...owners, claims, templates, events };
}

/** Kubernetes' own kinds, the subject's kind, and every known kind that owns any of those or a pod. */
async function readOwners(
  reader: Reader,
  namespace: string,
  pods: readonly Pod[],
  subjectKind: string,
): Promise<Pick<NamespaceObjects, 'owners' | 'ownerKinds'>> {
  // The owner's reference has the version that this cluster serves: two operators have an MPIJob, in two versions.
  const kindsAbove = (objects: readonly Owned[]): Resource[] =>
    objects
      .flatMap(({ owners }) => owners)
      .flatMap(({ kind, apiVersion }) => {
        const known = namespacedResource(kind.toLowerCase());
        return known && known.apiVersion.split('/')[0] === apiVersion.split('/')[0] ? { ...known, apiVersion } : [];
      });
  const lists = new Map<string, PodOwner[] | undefined>([['pod', undefined]]);
  let wanted = [
    ...kindsMeantBy(subjectKind).flatMap((kind) => namespacedResource(kind) ?? []),
    ...kindsAbove(pods),
    ...POD_OWNERS,
  ];
  while (wanted.length > 0) {
    const round = [...new Map(wanted.map((resource) => [kindOf(resource).toLowerCase(), resource]))].filter(
      ([kind]) => !lists.has(kind),
    );
    const read = async ([kind, resource]: [string, Resource]): Promise<unknown> =>
      lists.set(kind, await listIfAllowed(reader, { resource, namespace }, (raw) => parsePodOwner(raw, resource)));
    await Promise.all(round.map(read));
    wanted = kindsAbove(round.flatMap(([kind]) => lists.get(kind) ?? []));
  }
  const listed = [...lists.keys()].filter((kind) => lists.get(kind)).sort();
  return { owners: listed.flatMap((kind) => lists.get(kind) ?? []), ownerKinds: new Set(listed) };
}

/** Events are ordered by their last write, because timestamps have whole seconds and come from several clocks. */
export async function readEvents(
  reader: Reader,
  scopes: readonly Partial<Selection>[],
): Promise<EventsByUID | undefined> {
  const events = await listAll(
    reader,
    scopes.map((scope) => ({ ...scope, resource: EVENTS })),
    parseEvent,
  );
  events?.sort((a, b) => (isNewer(a.resourceVersion, b.resourceVersion) ? 1 : -1));
  return events && groupBy(events, ({ object }) => object.uid);
}

export function eventsAbout({ namespace, uid }: Pick<Meta, 'namespace' | 'uid'>): Partial<Selection> {
  return { namespace, fieldSelector: fieldEquals('involvedObject.uid', uid) };
}
