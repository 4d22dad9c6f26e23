/** A pod's rank, from the labels that its workload's controller gives it. */
import type { PodMeta } from '../automatic/labelled-pod.ts';

export interface Rank {
  /** Where ranks start anew for each pod template, that template's name in lower case. */
  readonly podSet: string | undefined;
  /** In a JobSet: the pod's Job, and how many Jobs its template has. */
  readonly job: number;
  readonly jobs: number;
  readonly index: number;
}

const INDEX_KEYS = [
  'leaderworkerset.sigs.k8s.io/worker-index',
  'ray.io/replica-host-index',
  'training.kubeflow.org/replica-index',
  'batch.kubernetes.io/job-completion-index',
  'apps.kubernetes.io/pod-index',
];

export function rankOf({ labels }: Pick<PodMeta, 'labels'>): Rank | undefined {
  const index = INDEX_KEYS.map((key) => labels[key]).find((value) => value !== undefined);
  if (index === undefined || !/^\d{1,9}$/.test(index)) return undefined;
  const podSet =
    labels['jobset.sigs.k8s.io/replicatedjob-name'] ??
    labels['training.kubeflow.org/replica-type'] ??
    labels['training.kubeflow.org/job-role'];
  return {
    podSet: podSet?.toLowerCase(),
    job: Number(labels['jobset.sigs.k8s.io/job-index']) || 0,
    jobs: Number(labels['jobset.sigs.k8s.io/replicatedjob-replicas']) || 1,
    index: Number(index),
  };
}

/** Counts through the gang's pod sets in their order. A gang that is one Job of a JobSet has no set of the pod's name. */
export function rankInGang({ podSet, job, jobs, index }: Rank, podSets: ReadonlyMap<string, number>): number {
  let before = 0;
  for (const [name, count] of podSets) {
    if (name === podSet) return before + job * Math.floor(count / jobs) + index;
    before += count;
  }
  return index;
}
