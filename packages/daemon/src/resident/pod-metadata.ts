/** What a resident daemon says on its own pod. */
import { isDeepStrictEqual } from 'node:util';
import { ASSIGNMENT_ANNOTATION, CLIQUE_LABEL, DOMAIN_LABEL, RESTARTS_ANNOTATION } from '@compute-domains/api/names';
import { type DaemonPod, parseDaemonPod } from '@compute-domains/api/pod';
import type { Assignment } from '@compute-domains/api/resident';
import { isRecordedOnNode } from '@compute-domains/api/restarts';
import * as v from 'valibot';
import type { OwnNode } from './own-node.ts';

const ownersSchema = v.object({
  metadata: v.object({ ownerReferences: v.optional(v.array(v.looseObject({ kind: v.string() })), []) }),
});

export interface StoredPod extends DaemonPod {
  readonly owners: v.InferOutput<typeof ownersSchema>['metadata']['ownerReferences'];
}

export function parseStoredPod(raw: unknown): StoredPod {
  return { ...parseDaemonPod(raw), owners: v.parse(ownersSchema, raw).metadata.ownerReferences };
}

export interface ServedDomain extends Assignment {
  readonly domainUID: string;
}

export interface PodFacts {
  readonly pod: StoredPod;
  readonly node: OwnNode | undefined;
  readonly cliqueID: string;
  readonly served: ServedDomain | undefined;
}

/**
 * The garbage collector deletes a pod only when all of its owners are gone. While the daemon serves a domain its Node is an
 * owner too, so that deleting the DaemonSet, or uninstalling the chart, takes no daemon from a job.
 */
function ownersOf({ pod, node, served }: PodFacts): StoredPod['owners'] {
  if (served && !node) return pod.owners;
  const others = pod.owners.filter(({ kind }) => kind !== 'Node');
  if (!served || !node) return others;
  const { name, uid } = node.metadata;
  const isOwner = pod.owners.some((owner) => owner.uid === uid);
  return isOwner ? pod.owners : [...others, { apiVersion: 'v1', kind: 'Node', name, uid }];
}

/** The record of a restart is for the controller. It goes once that has copied it and the daemon has left its domain. */
function hasSpentRestart({ pod: { imexRestart }, node, served }: PodFacts): boolean {
  if (!imexRestart || imexRestart.domainUID === served?.domainUID) return false;
  return isRecordedOnNode(imexRestart, node?.annotations);
}

export function isPodCurrent(facts: PodFacts): boolean {
  const { pod, cliqueID, served } = facts;
  return (
    pod.domainUID === served?.domainUID &&
    pod.cliqueID === (served && cliqueID) &&
    pod.assignment?.since === served?.since &&
    isDeepStrictEqual(pod.owners, ownersOf(facts)) &&
    !hasSpentRestart(facts)
  );
}

/** For a merge patch. It carries the pod's version, so that a write for the last domain cannot land under the next. */
export function podMetadata(facts: PodFacts): object {
  const { pod, cliqueID, served } = facts;
  return {
    resourceVersion: pod.metadata.resourceVersion,
    labels: { [DOMAIN_LABEL]: served?.domainUID ?? null, [CLIQUE_LABEL]: served ? cliqueID : null },
    annotations: {
      [ASSIGNMENT_ANNOTATION]: served ? JSON.stringify({ domain: served.domain, since: served.since }) : null,
      ...(hasSpentRestart(facts) && { [RESTARTS_ANNOTATION]: null }),
    },
    ownerReferences: ownersOf(facts),
  };
}
