/** The objects that keep one daemon on each GPU node. */
import * as v from 'valibot';
import { type Annotations, readJsonAnnotation } from './annotations.ts';
import { type Meta, metaSchema } from './meta.ts';
import {
  ASSIGNMENT_ANNOTATION,
  DOMAIN_LABEL,
  HOLDER_DOMAIN,
  RESIDENT_LABEL,
  ROLLBACK_GATE,
  TEMPLATE_HASH_ANNOTATION,
} from './names.ts';

/**
 * NVIDIA's kubelet plugin gives a pod IMEX only for a claim that names an existing domain. The holder is that domain. No job
 * uses it, so it belongs in no count, list or alert.
 */
export function isHolder({ metadata }: { readonly metadata: Pick<Meta, 'name' | 'labels'> }): boolean {
  return metadata.name === HOLDER_DOMAIN && metadata.labels?.[RESIDENT_LABEL] !== undefined;
}

const assignmentSchema = v.object({
  /** `namespace/name`. It is empty when no controller has told the daemon. */
  domain: v.string(),
  /** By the node's clock. */
  since: v.string(),
});
export type Assignment = v.InferOutput<typeof assignmentSchema>;

export function assignmentOf(annotations: Annotations): Assignment | undefined {
  return readJsonAnnotation(annotations, ASSIGNMENT_ANNOTATION, assignmentSchema);
}

const requirementSchema = v.object({ key: v.string(), operator: v.string(), values: v.optional(v.array(v.string())) });
const termSchema = v.object({
  matchExpressions: v.optional(v.array(requirementSchema)),
  matchFields: v.optional(v.array(requirementSchema)),
});
export type NodeSelectorTerm = v.InferOutput<typeof termSchema>;

export interface ResidentDaemonSet {
  readonly metadata: Meta;
  /** A pod with another hash is outdated. */
  readonly templateHash: string | undefined;
  /** Where it runs. */
  readonly terms: readonly NodeSelectorTerm[];
  /** A rollback has given its template a scheduling gate, so that no new pod takes a node's device. */
  readonly isRolledBack: boolean;
  /** The UIDs of the domains that run their own DaemonSet. A resident daemon leaves its node to those. */
  readonly adoptedDomains: readonly string[];
  /** How many nodes should have a pod. Undefined while the status is that of an earlier template. */
  readonly desiredPods: number | undefined;
  /** By its counts, some pod of its current template is ready. */
  readonly isTemplateProven: boolean;
}

const nodeAffinitySchema = v.object({
  requiredDuringSchedulingIgnoredDuringExecution: v.optional(v.object({ nodeSelectorTerms: v.array(termSchema) })),
});
const daemonSetSchema = v.object({
  metadata: metaSchema,
  spec: v.object({
    template: v.object({
      metadata: v.object({ annotations: metaSchema.entries.annotations }),
      spec: v.object({
        affinity: v.optional(v.object({ nodeAffinity: v.optional(nodeAffinitySchema) })),
        schedulingGates: v.optional(v.array(v.object({ name: v.string() })), []),
      }),
    }),
  }),
  status: v.optional(
    v.object({
      observedGeneration: v.optional(v.number()),
      desiredNumberScheduled: v.optional(v.number()),
      updatedNumberScheduled: v.optional(v.number(), 0),
      numberUnavailable: v.optional(v.number(), 0),
    }),
    {},
  ),
});

export function parseResidentDaemonSet(raw: unknown): ResidentDaemonSet {
  const { metadata, spec, status } = v.parse(daemonSetSchema, raw);
  const { affinity, schedulingGates } = spec.template.spec;
  const terms = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms ?? [];
  const exclusion = terms[0]?.matchExpressions?.find(
    ({ key, operator }) => key === DOMAIN_LABEL && operator === 'NotIn',
  );
  const isCounted = status.observedGeneration === metadata.generation;
  return {
    metadata,
    isTemplateProven: isCounted && status.updatedNumberScheduled > status.numberUnavailable,
    templateHash: spec.template.metadata.annotations?.[TEMPLATE_HASH_ANNOTATION],
    terms,
    isRolledBack: schedulingGates.some(({ name }) => name === ROLLBACK_GATE),
    adoptedDomains: exclusion?.values ?? [],
    desiredPods: isCounted ? status.desiredNumberScheduled : undefined,
  };
}
