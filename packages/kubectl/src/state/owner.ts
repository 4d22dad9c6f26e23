/** The objects that create pods, directly or through other objects. */

import { jobSizeOf, type PodSet } from '@compute-domains/api/job-size';
import { GROUP_LABEL } from '@compute-domains/api/names';
import {
  DAEMON_SETS,
  JOBS,
  PODS,
  REPLICA_SETS,
  type Resource,
  STATEFUL_SETS,
} from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import { conditions, kindOf, type Owned, ownedOf, ownedSchema, words } from './metadata.ts';
import { type ClaimUse, claimUsesOf, podSpecSchema } from './pod.ts';

/** Kubernetes' own kinds that create pods themselves. */
export const POD_OWNERS: readonly Resource[] = [JOBS, REPLICA_SETS, STATEFUL_SETS, DAEMON_SETS];

export const OTHER_OWNERS: readonly Resource[] = Object.entries({
  'apps/v1': ['Deployment'],
  'jobset.x-k8s.io/v1alpha2': ['JobSet'],
  'leaderworkerset.x-k8s.io/v1': ['LeaderWorkerSet'],
  'kubeflow.org/v2beta1': ['MPIJob'],
  'kubeflow.org/v1': ['PyTorchJob', 'TFJob', 'JAXJob', 'PaddleJob', 'XGBoostJob'],
  'ray.io/v1': ['RayCluster', 'RayJob'],
  'trainer.kubeflow.org/v1alpha1': ['TrainJob'],
  'batch.volcano.sh/v1alpha1': ['Job'],
}).flatMap(([apiVersion, kinds]) => kinds.map((kind) => ({ apiVersion, kind, plural: `${kind.toLowerCase()}s` })));

/** A pod, or any kind of workload whose API is known. */
export function namespacedResource(lowerCaseKind: string): Resource | undefined {
  return [PODS, ...POD_OWNERS, ...OTHER_OWNERS].find((resource) => kindOf(resource).toLowerCase() === lowerCaseKind);
}

/** A workload: a Job, a JobSet, or any other kind that has pods below it. */
export interface PodOwner extends Owned {
  readonly kind: string;
  /** It is one of Kubernetes' own kinds that create pods themselves. Only then are `claims` and `currentPods` known. */
  readonly createsPods: boolean;
  readonly claims: readonly ClaimUse[];
  readonly gangs: number;
  /** How many live pods it should have now; undefined when that is unknown. */
  readonly wantedPods: number | undefined;
  readonly currentPods: number;
  /** The stages that must complete before its other pods are created. */
  readonly waitsFor: readonly string[];
  readonly suspended: boolean;
  readonly hasSucceeded: boolean;
  /** Why it has failed for good. */
  readonly failure: string | undefined;
}

const flag = v.nullish(v.boolean(), false);
const count = v.optional(v.fallback(v.number(), 0), 0);
const ownerSchema = v.object({
  metadata: ownedSchema,
  spec: v.optional(
    v.object({
      suspend: flag,
      runPolicy: v.nullish(v.object({ suspend: flag }), {}),
      template: v.optional(v.unknown()),
    }),
    {},
  ),
  status: v.nullish(
    v.object({
      conditions,
      replicas: count,
      active: count,
      desiredNumberScheduled: count,
      currentNumberScheduled: count,
      // A RayJob and Volcano's Job record their end in these, and not in a condition. A RayCluster's state is a word.
      jobDeploymentStatus: words,
      message: words,
      state: v.optional(v.fallback(v.object({ phase: words, message: words }), { phase: '', message: '' }), {}),
    }),
    {},
  ),
});
const templateSchema = v.object({
  metadata: v.nullish(v.object({ labels: v.nullish(v.record(v.string(), v.string()), {}) }), {}),
  spec: podSpecSchema,
});

/** A Job has `FailureTarget` or `SuccessCriteriaMet` from the moment that it stops making pods. */
const FAILURES = ['Failed', 'FailureTarget', 'Aborted', 'Terminated'];
const SUCCESSES = ['Complete', 'Completed', 'Succeeded', 'SuccessCriteriaMet'];

/** The items of a list have no `kind`, so the caller gives it. */
export function parsePodOwner(raw: unknown, resource: Resource): PodOwner {
  const { metadata, spec, status } = v.parse(ownerSchema, raw);
  const states = [
    ...status.conditions.filter((condition) => condition.status === 'True'),
    { type: status.jobDeploymentStatus, message: status.message, reason: '' },
    { type: status.state.phase, message: status.state.message, reason: '' },
  ];
  const failed = states.find(({ type }) => FAILURES.includes(type));
  const hasSucceeded = states.some(({ type }) => SUCCESSES.includes(type));
  const suspended = spec.suspend || spec.runPolicy.suspend;
  const size = jobSizeOf(resource, raw);
  const due = duePodSets(size?.podSets ?? []);
  let wantedPods = size && size.gangs * due.reduce((sum, set) => sum + set.count, 0);
  if (resource.kind === DAEMON_SETS.kind) wantedPods = status.desiredNumberScheduled;
  const kind = kindOf(resource);
  const createsPods = POD_OWNERS.some((owner) => owner.kind === kind);
  const template = v.safeParse(templateSchema, spec.template);
  return {
    ...ownedOf(metadata),
    kind,
    createsPods,
    claims: createsPods && template.success ? claimUsesOf(template.output.spec) : [],
    gangs: size?.gangs ?? 1,
    wantedPods: suspended || failed || hasSucceeded ? 0 : wantedPods,
    currentPods: createsPods ? Math.max(status.replicas, status.active, status.currentNumberScheduled) : 0,
    waitsFor: due.flatMap(({ name, count }) =>
      count > 0 && due.some(({ after }) => after.includes(name)) ? name : [],
    ),
    suspended,
    hasSucceeded,
    failure: failed && (failed.message || failed.reason || failed.type),
  };
}

/**
 * A job that downloads its data and then trains has not started until it trains. But one that trains and then evaluates
 * lacks nothing while it trains. So a later stage counts unless it follows an unfinished one that may use a domain.
 */
function duePodSets(podSets: readonly PodSet[]): PodSet[] {
  const mayUseDomain = ({ template }: PodSet): boolean => {
    const parsed = v.safeParse(templateSchema, template);
    return (
      parsed.success && (GROUP_LABEL in parsed.output.metadata.labels || parsed.output.spec.resourceClaims.length > 0)
    );
  };
  const underWay = podSets.filter((set) => set.count > 0 && mayUseDomain(set));
  return podSets.filter(({ after }) => !underWay.some(({ name }) => after.includes(name)));
}
