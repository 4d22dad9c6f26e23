/** Decides which pods share a domain. Every replica must give the same answer, so it depends on nothing but its input. */
import { createHash } from 'node:crypto';
import { GANG_KINDS, type GangKind } from '@compute-domains/api/gangs';
import { GANG_ANNOTATION, GANG_PER_ANNOTATION, GROUP_LABEL } from '@compute-domains/api/names';
import { controllerOf, type Owner, type PodMeta } from './labelled-pod.ts';

/** All that the gang of a pod depends on, besides the owners of its owner. */
export interface GangFacts {
  readonly group: string;
  readonly namedGang: string | undefined;
  readonly owner: Owner | undefined;
  /** In a JobSet that has a gang for each Job, the pod's Job by a name that outlasts a restart. */
  readonly job: string | undefined;
  /** The kinds whose label the pod carries, each with the replica that the pod would then belong to. */
  readonly candidates: readonly { readonly kind: GangKind; readonly replica: string | undefined }[];
}

export interface Gang {
  /** The name of its domain, and of that domain's claim template. */
  readonly domainName: string;
  /** The job. Bare pods, and pods whose gang an annotation names, have none. */
  readonly owner: Owner | undefined;
}

/** Grove's leader and workers belong to different PodCliques, and only this label ties them together. */
const GROVE_GANG_LABEL = 'grove.io/podgang';
const JOB_LABELS = ['jobset.sigs.k8s.io/replicatedjob-name', 'jobset.sigs.k8s.io/job-index'];

const HASH_LENGTH = 10;
/** The name is also a label's value. */
const LONGEST_NAME = 63;

export function gangFactsOf(pod: PodMeta): GangFacts {
  const { name, labels, annotations, ownerReferences } = pod;
  // LeaderWorkerSet's own webhook may run after ours. It then has yet to copy a leader's ordinal into the replica label.
  const replicaOf = ({ replicaLabel }: GangKind): string | undefined =>
    replicaLabel && (labels[replicaLabel] ?? /-(\d+)$/.exec(name)?.[1]);
  const isPerJob = GANG_PER_ANNOTATION in annotations && JOB_LABELS.every((key) => key in labels);
  return {
    group: labels[GROUP_LABEL] ?? '',
    namedGang: annotations[GANG_ANNOTATION] ?? labels[GROVE_GANG_LABEL],
    job: isPerJob ? JOB_LABELS.map((key) => labels[key]).join('-') : undefined,
    owner: controllerOf(ownerReferences),
    candidates: GANG_KINDS.filter(({ podLabel }) => podLabel in labels).map((kind) => ({
      kind,
      replica: replicaOf(kind),
    })),
  };
}

/** `owners` is the chain of the pod's controlling owners, nearest first, as far as it could be followed. */
export function gangOf({ group, namedGang, job, candidates }: GangFacts, owners: readonly Owner[]): Gang {
  if (namedGang) return { domainName: nameFrom([namedGang, group], namedGang), owner: undefined };
  const candidateFor = ({ apiVersion, kind }: Owner): GangFacts['candidates'][number] | undefined =>
    candidates.find((each) => each.kind.kind === kind && apiVersion.startsWith(`${each.kind.group}/`));
  const owner = owners.findLast(candidateFor) ?? owners[0];
  if (!owner) return { domainName: nameFrom([group], ''), owner };
  const replica = job ?? candidateFor(owner)?.replica;
  // The UID keeps a job apart from an earlier one of the same name.
  return { domainName: nameFrom([owner.name, ...(replica ? [replica] : []), group], owner.uid), owner };
}

/** Whether a workload that the pod's labels name could still be above this owner. */
export function mayBelongToMore({ namedGang, candidates }: GangFacts, { kind }: Owner): boolean {
  return !namedGang && candidates.some((candidate) => candidate.kind.kind !== kind);
}

export function isAutomaticName(name: string): boolean {
  return name.length <= LONGEST_NAME && new RegExp(`^[a-z0-9][-a-z0-9]*-[0-9a-f]{${HASH_LENGTH}}$`).test(name);
}

/** Stored pods name their domain, so a later release must compute the same name from the same words. */
function nameFrom(words: readonly string[], identity: string): string {
  const hash = createHash('sha256')
    .update(JSON.stringify([identity, ...words]))
    .digest('hex')
    .slice(0, HASH_LENGTH);
  const readable =
    [...new Set(words)]
      .join('-')
      .toLowerCase()
      .match(/[a-z0-9]+/g) ?? [];
  return `${readable
    .join('-')
    .slice(0, LONGEST_NAME - HASH_LENGTH - 1)
    .replace(/-$/, '')}-${hash}`;
}
