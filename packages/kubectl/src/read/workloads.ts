/** The objects that create pods, directly or through other objects. */
import { jobSizeOf, type PodSet } from '@compute-domains/api/job-size';
import { GROUP_LABEL } from '@compute-domains/api/names';
import type { Client } from '@compute-domains/kube/client/client';
import {
  DAEMON_SETS,
  JOBS,
  PODS,
  REPLICA_SETS,
  type Resource,
  STATEFUL_SETS,
} from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import type { Owned, Pod, PodOwner } from '../report/workload/surroundings.ts';
import { ifAllowed, listIfAllowed } from './access.ts';
import { claimUsesOf, kindOf, ownedOf, ownedSchema, podSpecSchema } from './pods.ts';

/** Kubernetes' own kinds that create pods themselves. */
export const POD_OWNERS: readonly Resource[] = [JOBS, REPLICA_SETS, STATEFUL_SETS, DAEMON_SETS];

const OTHER_OWNERS: readonly Resource[] = Object.entries({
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

/** The kinds of workload, in lower case, of which the user can see one with this name. */
export async function kindsNamed(client: Client, namespace: string, name: string): Promise<string[]> {
  const resources = [...OTHER_OWNERS, JOBS, STATEFUL_SETS, PODS];
  const found = await Promise.all(resources.map((resource) => ifAllowed(client.get({ resource, namespace, name }))));
  return resources.filter((_, position) => found[position]).map((resource) => kindOf(resource).toLowerCase());
}

export interface Owners {
  readonly owners: readonly PodOwner[];
  /** The kinds that could be listed. An owner of such a kind that is not in the list has been deleted. */
  readonly ownerKinds: ReadonlySet<string>;
}

/** Kubernetes' own kinds, the kind that is asked about, and every known kind that owns any of those or a pod. */
export async function readOwners(
  client: Client,
  namespace: string,
  pods: readonly Pod[],
  asked?: string,
): Promise<Owners> {
  const owners: PodOwner[] = [];
  const [tried, ownerKinds] = [new Set<string>([PODS.kind]), new Set<string>()];
  // The owner's reference has the version that this cluster serves: two operators have an MPIJob, in two versions.
  const ownersOf = (objects: readonly Owned[]): Resource[] =>
    objects
      .flatMap((object) => object.owners)
      .flatMap(({ kind, apiVersion }) => {
        const known = namespacedResource(kind.toLowerCase());
        return known && groupOf(known.apiVersion) === groupOf(apiVersion) ? { ...known, apiVersion } : [];
      });
  const named = [asked, ...(asked === 'trainjob' ? ['jobset'] : [])].flatMap(
    (kind) => namespacedResource(kind ?? '') ?? [],
  );
  let wanted = [...named, ...ownersOf(pods), ...POD_OWNERS];
  while (wanted.length > 0) {
    const round = [...new Map(wanted.map((resource) => [kindOf(resource), resource]))].filter(
      ([kind]) => !tried.has(kind),
    );
    const lists = await Promise.all(
      round.map(async ([kind, resource]) => {
        tried.add(kind);
        const list = await listIfAllowed(client, { resource, namespace }, (raw) => parsePodOwner(raw, resource));
        if (list) ownerKinds.add(kind);
        return list ?? [];
      }),
    );
    for (const owner of lists.flat()) owners.push(owner);
    wanted = ownersOf(lists.flat());
  }
  return { owners, ownerKinds };
}

function groupOf(apiVersion: string): string | undefined {
  return apiVersion.split('/')[0];
}

const flag = v.nullish(v.boolean(), false);
const words = v.nullish(v.string(), '');
const count = v.fallback(v.number(), 0);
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
      conditions: v.nullish(v.array(v.object({ type: words, status: words, reason: words, message: words })), []),
      replicas: count,
      active: count,
      desiredNumberScheduled: count,
      currentNumberScheduled: count,
      // A RayJob and Volcano's Job record their end in these, and not in a condition. A RayCluster's state is a word.
      jobDeploymentStatus: words,
      message: words,
      state: v.fallback(v.object({ phase: words, message: words }), { phase: '', message: '' }),
    }),
    { replicas: 0, active: 0, desiredNumberScheduled: 0, currentNumberScheduled: 0, state: {} },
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
  const due = size && duePodSets(size.podSets);
  let wantedPods = size && due && size.gangs * due.reduce((sum, set) => sum + set.count, 0);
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
    waitsFor:
      due
        ?.filter(({ name, count }) => count > 0 && due.some(({ after }) => after.includes(name)))
        .map(({ name }) => name) ?? [],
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
