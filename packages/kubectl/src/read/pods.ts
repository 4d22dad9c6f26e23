/** Parsers for workload pods and for the objects that create them. */
import { type Meta, metaSchema } from '@compute-domains/api/meta';
import { GROUP_LABEL, RACK_LABEL } from '@compute-domains/api/names';
import * as v from 'valibot';
import { type ClaimUse, GPU_RESOURCE, type Owned, type Placement, type Pod } from '../report/workload/surroundings.ts';

const text = v.optional(v.string());
const words = v.optional(v.string(), '');
const listOf = <T extends v.GenericSchema>(item: T) => v.nullish(v.array(item), []);

export const ownedSchema = v.object({
  ...metaSchema.entries,
  ownerReferences: listOf(v.object({ apiVersion: words, kind: v.string(), name: v.string(), uid: v.string() })),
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
    running: v.optional(v.object({ startedAt: v.nullish(v.string()) })),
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
    startedAt: Math.min(
      ...status.containerStatuses.flatMap(({ state }) =>
        state.running ? Date.parse(state.running.startedAt ?? metadata.creationTimestamp ?? '') : [],
      ),
    ),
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

/** Volcano's kind is also called Job, so it goes by the short name that kubectl has for it. */
export function kindOf({ apiVersion, kind }: { readonly apiVersion: string; readonly kind: string }): string {
  return kind === 'Job' && apiVersion.startsWith('batch.volcano.sh/') ? 'VCJob' : kind;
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

export function ownedOf(metadata: v.InferOutput<typeof ownedSchema>): Owned {
  const { namespace = '', name, uid, labels = {}, ownerReferences, deletionTimestamp } = metadata;
  const terminating = deletionTimestamp !== undefined;
  return {
    namespace,
    name,
    uid,
    labels,
    owners: ownerReferences.map((owner) => ({ ...owner, kind: kindOf(owner) })),
    terminating,
    mentionsGroup: mentionsGroup(metadata),
  };
}

function mentionsGroup({ labels, annotations }: Pick<Meta, 'labels' | 'annotations'>): boolean {
  return GROUP_LABEL in { ...labels, ...annotations };
}

export function claimUsesOf({ resourceClaims, initContainers, containers }: PodSpec): ClaimUse[] {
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
