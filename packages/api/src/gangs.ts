/** The kinds of workload that own their pods through other objects. Every other kind is its pods' controlling owner. */
import * as v from 'valibot';
import type { Meta } from './meta.ts';
import { AUTOMATIC_LABEL, CONTROLLER_NAME } from './names.ts';

export interface GangKind {
  readonly group: string;
  readonly kind: string;
  /** A label that the project puts on each of its pods. Only for a pod that has it is the chain of owners followed. */
  readonly podLabel: string;
  /** Whether that label's value is the workload's name. */
  readonly labelIsName: boolean;
  /** For a workload that has one gang for each replica, the label with the replica's number. */
  readonly replicaLabel?: string;
}

/**
 * The labels are from JobSet's `api/jobset/v1alpha2`, LeaderWorkerSet's `api/leaderworkerset/v1` and the MPI Operator's
 * `pkg/apis/kubeflow/v2beta1`. A TrainJob runs as a JobSet of the same name.
 */
export const GANG_KINDS: readonly GangKind[] = [
  // Pod, Job, JobSet.
  { group: 'jobset.x-k8s.io', kind: 'JobSet', podLabel: 'jobset.sigs.k8s.io/jobset-name', labelIsName: true },
  // Worker pod, its StatefulSet, the leader pod, the leaders' StatefulSet, LeaderWorkerSet. With `groupIdentity: Hash` the
  // leaders have a ReplicaSet and a Deployment, and the replica label holds a random key.
  {
    group: 'leaderworkerset.x-k8s.io',
    kind: 'LeaderWorkerSet',
    podLabel: 'leaderworkerset.sigs.k8s.io/name',
    labelIsName: true,
    replicaLabel: 'leaderworkerset.sigs.k8s.io/group-index',
  },
  // The launcher's pod, its Job, MPIJob. The workers belong to the MPIJob directly.
  { group: 'kubeflow.org', kind: 'MPIJob', podLabel: 'training.kubeflow.org/job-name', labelIsName: true },
  // Pod, ReplicaSet, Deployment.
  { group: 'apps', kind: 'Deployment', podLabel: 'pod-template-hash', labelIsName: false },
];

/** Whether a domain is labelled as an automatic one. A user can write that label too: see `isLabelledByController`. */
export function isAutomatic({ metadata }: { readonly metadata: Meta }): boolean {
  return metadata.labels?.[AUTOMATIC_LABEL] === metadata.name;
}

const managedSchema = v.object({ metadata: v.object({ managedFields: v.array(v.unknown()) }) });
const controllersLabelSchema = v.object({
  manager: v.literal(CONTROLLER_NAME),
  fieldsV1: v.object({ 'f:metadata': v.object({ 'f:labels': v.object({ [`f:${AUTOMATIC_LABEL}`]: v.object({}) }) }) }),
});

/**
 * A copy of an automatic domain can have all of its labels and annotations, with the name replaced throughout. But the API
 * server records whoever creates an object as the manager of its fields, even if the copy brings the original's records.
 */
export function isLabelledByController(rawDomain: unknown): boolean {
  return (
    v.is(managedSchema, rawDomain) &&
    rawDomain.metadata.managedFields.some((entry) => v.is(controllersLabelSchema, entry))
  );
}
