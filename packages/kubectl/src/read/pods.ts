/** Parsers for workload pods and for the objects that create them. */
import { type Meta, metaSchema } from '@compute-domains/api/meta';
import { GROUP_LABEL, RACK_LABEL } from '@compute-domains/api/names';
import * as v from 'valibot';
import {
  type ClaimUse,
  GPU_RESOURCE,
  type Owned,
  type Placement,
  type Pod,
  type PodOwner,
} from '../report/workload/surroundings.ts';

const text = v.optional(v.string());
const words = v.optional(v.string(), '');
const count = v.optional(v.number(), 0);
const listOf = <T extends v.GenericSchema>(item: T) => v.nullish(v.array(item), []);

const ownedSchema = v.object({
  ...metaSchema.entries,
  ownerReferences: listOf(v.object({ kind: v.string(), name: v.string(), uid: v.string() })),
});
const requirements = listOf(v.object({ key: v.string(), operator: v.string(), values: listOf(v.string()) }));
const nodeAffinitySchema = v.object({
  requiredDuringSchedulingIgnoredDuringExecution: v.optional(
    v.object({ nodeSelectorTerms: listOf(v.object({ matchExpressions: requirements, matchFields: requirements })) }),
  ),
});
const podAffinitySchema = v.object({
  requiredDuringSchedulingIgnoredDuringExecution: listOf(
    v.object({
      topologyKey: v.string(),
      labelSelector: v.optional(
        v.object({ matchLabels: v.optional(v.record(v.string(), v.string()), {}), matchExpressions: requirements }),
      ),
      namespaces: listOf(v.string()),
      namespaceSelector: v.optional(v.unknown()),
    }),
  ),
});
const containersSchema = listOf(
  v.object({
    command: listOf(v.string()),
    args: listOf(v.string()),
    resources: v.optional(
      v.object({
        limits: v.optional(v.record(v.string(), v.unknown())),
        claims: listOf(v.object({ name: v.string() })),
      }),
      {},
    ),
  }),
);
export const podSpecSchema = v.object({
  nodeName: text,
  schedulerName: v.optional(v.string(), 'default-scheduler'),
  schedulingGates: listOf(v.object({ name: v.string() })),
  resourceClaims: listOf(v.object({ name: v.string(), resourceClaimName: text, resourceClaimTemplateName: text })),
  initContainers: containersSchema,
  containers: containersSchema,
  nodeSelector: v.optional(v.record(v.string(), v.string()), {}),
  affinity: v.optional(
    v.object({ nodeAffinity: v.optional(nodeAffinitySchema), podAffinity: v.optional(podAffinitySchema) }),
  ),
  tolerations: listOf(v.object({ key: words, operator: words, value: words, effect: words })),
});
type PodSpec = v.InferOutput<typeof podSpecSchema>;

const stateSchema = v.optional(
  v.object({
    running: v.optional(v.unknown()),
    waiting: v.optional(v.object({ reason: words, message: words })),
    terminated: v.optional(
      v.object({ exitCode: v.number(), reason: words, message: words, finishedAt: v.nullish(v.string(), '') }),
    ),
  }),
  {},
);
const containerStatuses = listOf(v.object({ name: v.string(), state: stateSchema, lastState: stateSchema }));
const conditions = listOf(v.object({ type: v.string(), status: v.string(), reason: words, message: words }));
const podSchema = v.object({
  metadata: ownedSchema,
  spec: podSpecSchema,
  status: v.optional(
    v.object({
      phase: v.optional(v.string(), 'Pending'),
      reason: text,
      message: text,
      conditions,
      initContainerStatuses: containerStatuses,
      containerStatuses,
      resourceClaimStatuses: listOf(v.object({ name: v.string(), resourceClaimName: text })),
    }),
    {},
  ),
});

export function parsePod(raw: unknown): Pod {
  const { metadata, spec, status } = v.parse(podSchema, raw);
  const scheduled = status.conditions.find(({ type }) => type === 'PodScheduled');
  const wasRefused = !spec.nodeName && scheduled?.status === 'False' && scheduled.reason !== 'SchedulingGated';
  const madeClaims = new Map(status.resourceClaimStatuses.map((made) => [made.name, made.resourceClaimName]));
  return {
    ...ownedOf(metadata),
    createdAt: Date.parse(metadata.creationTimestamp ?? ''),
    nodeName: spec.nodeName,
    phase: status.phase,
    failure: [status.reason, status.message].filter(Boolean).join(': ') || undefined,
    gates: spec.schedulingGates.map(({ name }) => name),
    schedulerName: spec.schedulerName,
    unschedulable: wasRefused ? scheduled.message || scheduled.reason : undefined,
    hasSandbox: status.conditions.some((c) => c.type === 'PodReadyToStartContainers' && c.status === 'True'),
    containers: [...status.initContainerStatuses, ...status.containerStatuses].map(({ name, state, lastState }) => ({
      name,
      running: state.running !== undefined,
      waiting: state.waiting,
      exit: state.terminated,
      previousExit: lastState.terminated,
    })),
    claims: claimUsesOf(spec).map((use) => ({ ...use, claimName: use.claimName ?? madeClaims.get(use.name) })),
    placement: placementOf(spec),
    rackMates: rackMatesOf(spec),
    gpus: spec.containers.reduce((sum, { resources }) => sum + (Number(resources.limits?.[GPU_RESOURCE]) || 0), 0),
  };
}

const ownerSchema = v.object({
  metadata: ownedSchema,
  spec: v.object({
    template: v.object({ spec: podSpecSchema }),
    replicas: v.optional(v.number(), 1),
    parallelism: v.optional(v.number(), 1),
    completions: v.optional(v.number()),
    suspend: v.optional(v.boolean(), false),
  }),
  status: v.optional(
    v.object({
      conditions,
      replicas: count,
      active: count,
      succeeded: count,
      uncountedTerminatedPods: v.optional(v.object({ succeeded: listOf(v.string()) }), {}),
      desiredNumberScheduled: count,
      currentNumberScheduled: count,
    }),
    {},
  ),
});

/** A Job has one of these conditions from the moment that it stops making pods. */
const JOB_FAILURES = ['Failed', 'FailureTarget'];
const JOB_ENDS = ['Complete', 'SuccessCriteriaMet', ...JOB_FAILURES];

/** The items of a list have no `kind`, so the caller gives it. */
export function parsePodOwner(raw: unknown, kind: string): PodOwner {
  const { metadata, spec, status } = v.parse(ownerSchema, raw);
  const holding = status.conditions.filter((condition) => condition.status === 'True');
  const failed = holding.find(({ type }) => JOB_FAILURES.includes(type));
  let [wantedPods, currentPods] = [spec.replicas, status.replicas];
  if (kind === 'DaemonSet') [wantedPods, currentPods] = [status.desiredNumberScheduled, status.currentNumberScheduled];
  if (kind === 'Job') {
    // Without `completions`, a Job makes no more pods once one has succeeded.
    const succeeded = status.succeeded + status.uncountedTerminatedPods.succeeded.length;
    const left = (spec.completions ?? (succeeded > 0 ? 0 : Infinity)) - succeeded;
    const hasStopped = spec.suspend || holding.some(({ type }) => JOB_ENDS.includes(type));
    [wantedPods, currentPods] = [hasStopped ? 0 : Math.max(0, Math.min(spec.parallelism, left)), status.active];
  }
  return {
    ...ownedOf(metadata),
    kind,
    claims: claimUsesOf(spec.template.spec),
    wantedPods,
    currentPods,
    suspended: spec.suspend,
    failure: failed && (failed.message || failed.reason),
  };
}

export function placementOf({ nodeSelector, affinity, tolerations }: PodSpec): Placement {
  const terms = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms ?? [];
  return { nodeSelector, terms, tolerations };
}

/** A term that reaches into other namespaces is left out, since their pods are not read. */
function rackMatesOf({ affinity }: PodSpec): Pod['rackMates'] {
  const term = affinity?.podAffinity?.requiredDuringSchedulingIgnoredDuringExecution.find(
    ({ topologyKey, namespaces, namespaceSelector }) =>
      topologyKey === RACK_LABEL && namespaces.length === 0 && namespaceSelector === undefined,
  );
  if (!term?.labelSelector) return undefined;
  const { matchLabels, matchExpressions } = term.labelSelector;
  return [
    ...Object.entries(matchLabels).map(([key, value]) => ({ key, operator: 'In', values: [value] })),
    ...matchExpressions,
  ];
}

function ownedOf(metadata: v.InferOutput<typeof ownedSchema>): Owned {
  const { namespace = '', name, uid, labels = {}, ownerReferences, deletionTimestamp } = metadata;
  const terminating = deletionTimestamp !== undefined;
  return { namespace, name, uid, labels, owners: ownerReferences, terminating, mentionsGroup: mentionsGroup(metadata) };
}

export function mentionsGroup({ labels, annotations }: Pick<Meta, 'labels' | 'annotations'>): boolean {
  return GROUP_LABEL in { ...labels, ...annotations };
}

function claimUsesOf({ resourceClaims, initContainers, containers }: PodSpec): ClaimUse[] {
  const listed = [...initContainers, ...containers].flatMap(({ resources }) =>
    resources.claims.map(({ name }) => name),
  );
  return resourceClaims.map(({ name, resourceClaimName, resourceClaimTemplateName }) => ({
    name,
    templateName: resourceClaimTemplateName,
    claimName: resourceClaimName,
    inContainer: listed.includes(name),
  }));
}
