import * as v from 'valibot';
import { describeIssue, type Meta, metaSchema, readinessSchema } from './meta.ts';
import { isDnsSubdomain } from './names.ts';
import { domainRestartSchema } from './restarts.ts';
import { firstFew, oneLine } from './text.ts';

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
  warmNodes: v.optional(v.number()),
  pendingPods: v.optional(v.number()),
  restarts: v.optional(v.array(domainRestartSchema)),
});
export type DomainStatus = v.InferOutput<typeof statusSchema>;

const ownerSchema = v.object({
  apiVersion: v.string(),
  kind: v.string(),
  name: v.string(),
  uid: v.string(),
  controller: v.optional(v.boolean()),
  blockOwnerDeletion: v.optional(v.boolean()),
});
export type OwnerReference = v.InferOutput<typeof ownerSchema>;

export interface ComputeDomain {
  readonly metadata: Meta & { readonly ownerReferences?: readonly OwnerReference[] | undefined };
  /** Absent when the stored spec is missing, malformed or unsupported; `specProblem` then says how. */
  readonly spec?: DomainSpec;
  readonly specProblem?: string;
  /** Set when the spec may be that of a newer NVIDIA release. Nothing that belongs to such a domain may be changed. */
  readonly unsupported?: string;
  readonly status?: DomainStatus;
}

const envelopeSchema = v.object({
  metadata: v.object({ ...metaSchema.entries, ownerReferences: v.optional(v.array(ownerSchema)) }),
  spec: v.optional(v.unknown()),
  status: v.optional(v.unknown()),
});
const withSpecSchema = v.object({ spec: specSchema });

/** A bad spec is a finding, not an error: that domain must still be reported and deleted. */
export function parseDomain(raw: unknown): ComputeDomain {
  const envelope = v.parse(envelopeSchema, raw);
  const spec = v.safeParse(withSpecSchema, envelope);
  const status = v.safeParse(statusSchema, envelope.status);
  const domain = { metadata: envelope.metadata, ...(status.success && { status: status.output }) };
  const unsupported = whyUnsupported(envelope.spec);
  if (unsupported) return { ...domain, specProblem: unsupported, unsupported };
  return { ...domain, ...(spec.success ? spec.output : { specProblem: describeIssue(spec.issues) }) };
}

const objectSchema = v.record(v.string(), v.unknown());

/** Acting on the known part of a spec would give its user something other than what they asked for. */
function whyUnsupported(spec: unknown): string | undefined {
  if (!v.is(objectSchema, spec)) return undefined;
  const unknown = unknownFields(specSchema, spec, 'spec');
  if (unknown.length > 0) return `this controller does not know ${firstFew(unknown)}, and leaves the domain alone`;
  return spec.channel === undefined ? 'this controller needs spec.channel, and leaves the domain alone' : undefined;
}

function unknownFields(schema: v.GenericSchema, value: unknown, path: string): string[] {
  if (!('entries' in schema) || !v.is(objectSchema, value)) return [];
  const known = new Map(Object.entries(schema.entries as v.ObjectEntries));
  return Object.entries(value).flatMap(([name, inner]) => {
    const field = known.get(name);
    return field ? unknownFields(field, inner, `${path}.${name}`) : [`${path}.${oneLine(name, 64)}`];
  });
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

/** NVIDIA may add conditions of its own one day, so ours is known by its counts too. */
export function crdFlavor(rawCrd: unknown): CrdFlavor {
  const version = v.parse(crdSchema, rawCrd).spec.versions.find(({ name }) => name === 'v1beta1');
  const schema = version?.schema?.openAPIV3Schema;
  const declared = v.is(statusFieldsSchema, schema) ? schema.properties.status.properties : {};
  return ['conditions', 'joinedNodes'].every((field) => field in declared) ? 'extended' : 'stock';
}
