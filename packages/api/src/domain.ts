import * as v from 'valibot';
import { describeIssue, type Meta, metaSchema, readinessSchema } from './meta.ts';
import { isDnsSubdomain } from './names.ts';

export const specSchema = v.object({
  numNodes: v.optional(v.pipe(v.number(), v.integer(), v.minValue(0)), 0),
  channel: v.object({
    resourceClaimTemplate: v.object({
      name: v.pipe(
        v.string(),
        v.check(isDnsSubdomain, 'not a valid object name (lower-case letters, digits, - and .)'),
      ),
    }),
    allocationMode: v.optional(v.picklist(['Single', 'All']), 'Single'),
  }),
});
export type DomainSpec = v.InferOutput<typeof specSchema>;

const statusNodeSchema = v.object({
  name: v.string(),
  ipAddress: v.string(),
  cliqueID: v.string(),
  index: v.optional(v.number()),
  status: v.optional(readinessSchema, 'NotReady'),
});
export type StatusNode = v.InferOutput<typeof statusNodeSchema>;

const conditionSchema = v.object({
  type: v.string(),
  status: v.picklist(['True', 'False', 'Unknown']),
  reason: v.string(),
  message: v.string(),
  lastTransitionTime: v.string(),
  observedGeneration: v.optional(v.number()),
});
export type Condition = v.InferOutput<typeof conditionSchema>;

export const statusSchema = v.object({
  status: v.optional(readinessSchema, 'NotReady'),
  nodes: v.optional(v.array(statusNodeSchema)),
  // NVIDIA's CRD has none of the fields below.
  observedGeneration: v.optional(v.number()),
  readyNodes: v.optional(v.number()),
  joinedNodes: v.optional(v.number()),
  expectedNodes: v.optional(v.number()),
  cliques: v.optional(v.number()),
  conditions: v.optional(v.array(conditionSchema)),
});
export type DomainStatus = v.InferOutput<typeof statusSchema>;

export interface ComputeDomain {
  readonly metadata: Meta;
  /** Absent when the stored spec is missing or malformed; `specProblem` then says how. */
  readonly spec?: DomainSpec;
  readonly specProblem?: string;
  readonly status?: DomainStatus;
}

const envelopeSchema = v.object({
  metadata: metaSchema,
  spec: v.optional(v.unknown()),
  status: v.optional(v.unknown()),
});
const withSpecSchema = v.object({ spec: specSchema });

/** A bad spec is a finding, not an error: that domain must still be reported and deleted. */
export function parseDomain(raw: unknown): ComputeDomain {
  const envelope = v.parse(envelopeSchema, raw);
  const spec = v.safeParse(withSpecSchema, envelope);
  const status = v.safeParse(statusSchema, envelope.status);
  return {
    metadata: envelope.metadata,
    ...(spec.success ? spec.output : { specProblem: describeIssue(spec.issues) }),
    ...(status.success && { status: status.output }),
  };
}

export function findCondition(status: DomainStatus | undefined, type: string): Condition | undefined {
  return status?.conditions?.find((condition) => condition.type === type);
}

const crdSchema = v.object({
  spec: v.object({
    versions: v.array(v.object({ name: v.string(), schema: v.optional(v.object({ openAPIV3Schema: v.unknown() })) })),
  }),
});
const statusFieldsSchema = v.object({
  properties: v.object({ status: v.object({ properties: v.record(v.string(), v.unknown()) }) }),
});

/** `extended` is this project's ComputeDomain CRD; `stock` is NVIDIA's. */
export type CrdFlavor = 'extended' | 'stock';

export function crdFlavor(rawCrd: unknown): CrdFlavor {
  const version = v.parse(crdSchema, rawCrd).spec.versions.find(({ name }) => name === 'v1beta1');
  const schema = version?.schema?.openAPIV3Schema;
  if (!v.is(statusFieldsSchema, schema)) return 'stock';
  const declared = schema.properties.status.properties;
  return Object.keys(statusSchema.entries).every((field) => field in declared) ? 'extended' : 'stock';
}
