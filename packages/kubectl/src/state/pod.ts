/** A workload's pod. */
import { type Amounts, extendedRequestsOf } from '@compute-domains/api/gpus';
import { RACK_LABEL } from '@compute-domains/api/names';
import { type Placement, parsePlacement, type Requirement, requirementsSchema } from '@compute-domains/api/placement';
import * as v from 'valibot';
import { conditions, listOf, type Owned, ownedOf, ownedSchema, words } from './metadata.ts';

/** An entry of a pod's `spec.resourceClaims`. */
export interface ClaimUse {
  readonly name: string;
  readonly templateName: string | undefined;
  /** The claim that the spec names, or the one that has been made from the template. */
  readonly claimName: string | undefined;
  /** Whether a container lists it. Only such a container gets the device. */
  readonly inContainer: boolean;
}

export interface Pod extends Owned {
  /** In milliseconds since 1970, by the API server's clock. */
  readonly createdAt: number;
  /** When the first of the containers that run now was started; Infinity if none runs. */
  readonly startedAt: number;
  readonly nodeName: string | undefined;
  readonly phase: string;
  /** Why the kubelet refused or evicted it. */
  readonly failure: string | undefined;
  readonly gates: readonly string[];
  readonly schedulerName: string;
  readonly priority: number;
  readonly mayPreempt: boolean;
  /** The scheduler's words, when its last attempt failed. */
  readonly unschedulable: string | undefined;
  /** Its sandbox exists, so its claims have been prepared. */
  readonly hasSandbox: boolean;
  /** Init containers first. */
  readonly containers: v.InferOutput<typeof containerStatuses>;
  readonly claims: readonly ClaimUse[];
  readonly placement: Placement;
  /** Selects the pods whose rack it must share, by its required pod affinity. */
  readonly rackMates: readonly Requirement[] | undefined;
  /** Its extended resources, such as GPUs. */
  readonly requests: Amounts;
}

const text = v.optional(v.string());
const affinityTermSchema = v.object({
  topologyKey: v.string(),
  labelSelector: v.optional(
    v.object({ matchLabels: v.optional(v.record(v.string(), v.string()), {}), matchExpressions: requirementsSchema }),
  ),
  namespaces: listOf(v.string()),
  namespaceSelector: v.optional(v.unknown()),
});
const podAffinitySchema = v.object({
  requiredDuringSchedulingIgnoredDuringExecution: listOf(affinityTermSchema),
});
const containers = listOf(
  v.looseObject({ resources: v.optional(v.looseObject({ claims: listOf(v.object({ name: v.string() })) }), {}) }),
);
// It is loose where the shared parsers of placement and of GPUs read on.
export const podSpecSchema = v.looseObject({
  nodeName: text,
  schedulerName: v.optional(v.string(), 'default-scheduler'),
  priority: v.optional(v.number(), 0),
  schedulingGates: listOf(v.object({ name: v.string() })),
  resourceClaims: listOf(v.object({ name: v.string(), resourceClaimName: text, resourceClaimTemplateName: text })),
  initContainers: containers,
  containers,
  affinity: v.optional(v.looseObject({ podAffinity: v.optional(podAffinitySchema, {}) }), {}),
});
type PodSpec = v.InferOutput<typeof podSpecSchema>;

const stateSchema = v.object({
  running: v.optional(v.object({ startedAt: words })),
  waiting: v.optional(v.object({ reason: words, message: words })),
  terminated: v.optional(v.object({ exitCode: v.number(), reason: words, message: words, finishedAt: words })),
});
const containerStatuses = listOf(
  v.object({ name: v.string(), state: v.optional(stateSchema, {}), lastState: v.optional(stateSchema, {}) }),
);
const statusSchema = v.object({
  phase: v.optional(v.string(), 'Pending'),
  reason: text,
  message: text,
  conditions,
  initContainerStatuses: containerStatuses,
  containerStatuses,
  resourceClaimStatuses: listOf(v.object({ name: v.string(), resourceClaimName: text })),
});
const podSchema = v.object({ metadata: ownedSchema, spec: podSpecSchema, status: v.optional(statusSchema, {}) });

export function parsePod(raw: unknown): Pod {
  const { metadata, spec, status } = v.parse(podSchema, raw);
  const scheduled = status.conditions.find(({ type }) => type === 'PodScheduled');
  const wasRefused = !spec.nodeName && scheduled?.status === 'False' && scheduled.reason !== 'SchedulingGated';
  const madeClaims = new Map(status.resourceClaimStatuses.map((made) => [made.name, made.resourceClaimName]));
  const createdAt = Date.parse(metadata.creationTimestamp ?? '');
  const running = status.containerStatuses.flatMap(({ state }) => state.running ?? []);
  return {
    ...ownedOf(metadata),
    createdAt,
    startedAt: Math.min(...running.map(({ startedAt }) => Date.parse(startedAt) || createdAt)),
    nodeName: spec.nodeName,
    phase: status.phase,
    failure: [status.reason, status.message].filter(Boolean).join(': ') || undefined,
    gates: spec.schedulingGates.map(({ name }) => name),
    schedulerName: spec.schedulerName,
    priority: spec.priority,
    mayPreempt: spec.preemptionPolicy !== 'Never',
    unschedulable: wasRefused ? scheduled.message || scheduled.reason : undefined,
    hasSandbox: status.conditions.some((c) => c.type === 'PodReadyToStartContainers' && c.status === 'True'),
    containers: [...status.initContainerStatuses, ...status.containerStatuses],
    claims: claimUsesOf(spec).map((use) => ({ ...use, claimName: use.claimName ?? madeClaims.get(use.name) })),
    placement: parsePlacement(spec),
    rackMates: rackMatesOf(spec),
    requests: extendedRequestsOf(spec),
  };
}

/** A term that reaches into other namespaces is left out, since their pods are not read. */
function rackMatesOf({ affinity }: PodSpec): Pod['rackMates'] {
  const term = affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution.find(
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

export function claimUsesOf({ resourceClaims, initContainers, containers }: PodSpec): ClaimUse[] {
  const listed = [...initContainers, ...containers].flatMap(({ resources }) => resources.claims);
  return resourceClaims.map(({ name, resourceClaimName, resourceClaimTemplateName }) => ({
    name,
    templateName: resourceClaimTemplateName,
    claimName: resourceClaimName,
    inContainer: listed.some((claim) => claim.name === name),
  }));
}

export function hasEnded({ phase }: Pod): boolean {
  return phase === 'Succeeded' || phase === 'Failed';
}

export function isLive(pod: Pod): boolean {
  return !hasEnded(pod) && !pod.terminating;
}
