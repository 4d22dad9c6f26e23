/** All that was read for one question. A list is undefined when it was not read, which is not the same as empty. */

import type { Device } from '@compute-domains/api/devices';
import type { ComputeDomain } from '@compute-domains/api/domain';
import type { DeviceClass } from '@compute-domains/api/gpus';
import type { JobRecord } from '@compute-domains/api/job-record';
import type { DaemonPod } from '@compute-domains/api/pod';
import type { Node } from '@compute-domains/api/room';
import type { Unseen } from '../documents.ts';
import { groupBy } from '../group.ts';
import { claimResolver } from './channels.ts';
import type { Claim, Template } from './claim.ts';
import { type DomainObjects, type DomainState, domainStateOf } from './domain.ts';
import type { EventsByUID, ObjectEvent } from './event.ts';
import { Family } from './family.ts';
import { followPod, type JobPod } from './job-pod.ts';
import type { PodOwner } from './owner.ts';
import { isLive, type Pod } from './pod.ts';
import type { QueueEntry } from './queue.ts';
import { select } from './selection.ts';
import type { Subject } from './subject.ts';

/** One namespace: all that a tenant may be able to read. */
export interface NamespaceObjects {
  readonly namespace: string;
  readonly domains?: readonly ComputeDomain[] | undefined;
  readonly pods?: readonly Pod[] | undefined;
  readonly owners: readonly PodOwner[];
  /** The kinds of owner that could be listed, in lower case. One that is not in `owners` has then been deleted. */
  readonly ownerKinds: ReadonlySet<string>;
  readonly claims?: readonly Claim[] | undefined;
  readonly templates?: readonly Template[] | undefined;
  readonly events?: EventsByUID | undefined;
}

/** What an analyzer may ask for beyond the namespace and the daemons. Each has a loader in load/needs.ts. */
export type Need =
  | 'jobNodes'
  | 'unhealthyNodes'
  | 'holders'
  | 'fleet'
  | 'rackSizes'
  | 'queues'
  | 'daemonEvents'
  | 'nodeDaemon'
  | 'allDomains';

/** What those loaders have read. */
export interface Extras {
  /** By name: the job's own nodes, or with `fleet` all. */
  readonly nodes?: ReadonlyMap<string, Node> | undefined;
  /** By name, all nodes that are marked unhealthy. They are few, so this costs less than the job's own. */
  readonly unhealthyNodes?: ReadonlyMap<string, Node> | undefined;
  /** What NVIDIA's drivers publish on those nodes. */
  readonly devices?: ReadonlyMap<string, readonly Device[]> | undefined;
  readonly deviceClasses?: readonly DeviceClass[] | undefined;
  /** Of every namespace. */
  readonly domains?: readonly ComputeDomain[] | undefined;
  readonly claims?: readonly Claim[] | undefined;
  /** The pods of any namespace that hold devices on those nodes. They were read after the claims. */
  readonly pods?: readonly Pod[] | undefined;
  /** How many nodes each of the job's racks has. */
  readonly rackSizes?: ReadonlyMap<string | undefined, number> | undefined;
  readonly queued?: readonly QueueEntry[] | undefined;
  readonly daemonEvents?: EventsByUID | undefined;
  /** The resident daemon of the node that was asked about, among those that wait for the scheduler. */
  readonly nodeDaemon?: readonly DaemonPod[] | undefined;
  /** The records under the subject's name. Only `why` reads them, in load/records.ts. */
  readonly records?: readonly JobRecord[] | undefined;
}

export interface Objects {
  readonly subject: Subject;
  readonly local: NamespaceObjects;
  /** The domains that the subject uses, with their daemons. */
  readonly domains: readonly DomainState[];
  readonly extras: Extras;
  /** What was asked for and refused. */
  readonly unseen: readonly Unseen[];
}

/** The objects, indexed for the questions that are asked about each of thousands of pods. */
export interface State extends Objects {
  /** The subject's pods. For a single pod, also the others of its domain, since it hangs while they cannot start. */
  readonly pods: readonly JobPod[];
  readonly owners: readonly PodOwner[];
  readonly family: Family;
  /** Every domain that the user may read, by UID. */
  readonly knownDomains: ReadonlyMap<string, ComputeDomain>;
  /** Every allocated claim that the user may read, by node. */
  readonly claimsByNode: ReadonlyMap<string | undefined, readonly Claim[]>;
  readonly podsByUID: ReadonlyMap<string, Pod>;
}

export function stateOf(objects: Objects): State {
  const { subject, local, domains, extras } = objects;
  const resolve = claimResolver(local);
  const parts = [subject, ...(subject.kind === 'pod' ? domains.map(subjectOf) : [])].map((each) => select(each, local));
  const byUID = new Map(domains.map((domain) => [domain.summary.uid, domain]));
  const known = [...(extras.domains ?? []), ...(local.domains ?? [])];
  return {
    ...objects,
    pods: [...new Set(parts.flatMap(({ pods }) => pods))].map((pod) =>
      followPod(pod, resolve(pod), local.events, byUID),
    ),
    owners: [...new Set(parts.flatMap(({ owners }) => owners))],
    family: new Family(local),
    knownDomains: new Map(known.map((domain) => [domain.metadata.uid, domain])),
    claimsByNode: groupBy(
      (extras.claims ?? local.claims ?? []).filter(({ nodeName }) => nodeName),
      ({ nodeName }) => nodeName,
    ),
    podsByUID: new Map([...(local.pods ?? []), ...(extras.pods ?? [])].map((pod) => [pod.uid, pod])),
  };
}

/** For a question that leaves the domain's job out. */
export function objectsOfDomain(objects: DomainObjects, minNodes = 0): Objects {
  const domain = domainStateOf(objects, minNodes);
  const local = { namespace: domain.summary.namespace, owners: [], ownerKinds: new Set<string>() };
  return { subject: subjectOf(domain), local, domains: [domain], extras: {}, unseen: [] };
}

export function subjectOf({ summary }: DomainState): Subject {
  return { kind: 'domain', name: summary.name };
}

/** The nodes that the question is about. */
export function nodeNamesOf({ subject, pods, domains }: State): string[] {
  if (subject.kind === 'node') return [subject.name];
  // A pod's node is among the domain's, unless it has not joined. A hand-labelled node has no pod at all.
  const members = domains.flatMap(({ nodes }) => nodes.filter(({ role }) => role === 'Member').map(({ name }) => name));
  return [...new Set([...pods.flatMap((pod) => (isLive(pod) && pod.nodeName) || []), ...members])];
}

export function eventsOf({ local }: State, { uid }: { readonly uid: string }): readonly ObjectEvent[] {
  return local.events?.get(uid) ?? [];
}
