/** The scheduler's rules for node selectors, required node affinity and taints. */
import * as v from 'valibot';

export type Labels = Readonly<Record<string, string>>;

const words = v.optional(v.string(), '');
const listOf = <T extends v.GenericSchema>(item: T) => v.nullish(v.array(item), []);

export const taintsSchema = listOf(v.object({ key: v.string(), value: words, effect: v.string() }));
export type Taint = v.InferOutput<typeof taintsSchema>[number];

export const requirementsSchema = listOf(
  v.object({ key: v.string(), operator: v.string(), values: listOf(v.string()) }),
);
export type Requirement = v.InferOutput<typeof requirementsSchema>[number];

export const termsSchema = listOf(v.object({ matchExpressions: requirementsSchema, matchFields: requirementsSchema }));
const tolerationsSchema = listOf(v.object({ key: words, operator: words, value: words, effect: words }));
const nodeAffinitySchema = v.object({
  requiredDuringSchedulingIgnoredDuringExecution: v.optional(v.object({ nodeSelectorTerms: termsSchema }), {}),
});
const podSpecSchema = v.object({
  nodeSelector: v.optional(v.record(v.string(), v.string()), {}),
  affinity: v.optional(v.object({ nodeAffinity: v.optional(nodeAffinitySchema, {}) }), {}),
  tolerations: tolerationsSchema,
});

/** The parts of a pod's spec that rule nodes out whatever runs on them. */
export interface Placement {
  readonly nodeSelector: Labels;
  /** Of the required node affinity; empty when there is none. */
  readonly terms: v.InferOutput<typeof termsSchema>;
  readonly tolerations: v.InferOutput<typeof tolerationsSchema>;
}

export function parsePlacement(podSpec: unknown): Placement {
  const { nodeSelector, affinity, tolerations } = v.parse(podSpecSchema, podSpec);
  const terms = affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms;
  return { nodeSelector, terms, tolerations };
}

export interface PlacementNode {
  readonly name: string;
  readonly labels: Labels;
  readonly taints: readonly Taint[];
  readonly cordoned: boolean;
}

export function selects(
  { nodeSelector, terms }: Pick<Placement, 'nodeSelector' | 'terms'>,
  { name, labels }: Pick<PlacementNode, 'name' | 'labels'>,
): boolean {
  const matchesTerm = ({ matchExpressions, matchFields }: Placement['terms'][number]): boolean =>
    matchExpressions.length + matchFields.length > 0 &&
    matchExpressions.every((requirement) => meets(labels, requirement)) &&
    matchFields.every((requirement) => meets({ 'metadata.name': name }, requirement));
  return (
    Object.entries(nodeSelector).every(([key, value]) => labels[key] === value) &&
    (terms.length === 0 || terms.some(matchesTerm))
  );
}

export function meets(labels: Labels, { key, operator, values }: Requirement): boolean {
  const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
  const isListed = value !== undefined && values.includes(value);
  if (operator === 'In' || operator === 'NotIn') return isListed === (operator === 'In');
  if (operator === 'Exists' || operator === 'DoesNotExist') return (value !== undefined) === (operator === 'Exists');
  return operator === 'Gt' ? Number(value) > Number(values[0]) : Number(value) < Number(values[0]);
}

const CORDON: Taint = { key: 'node.kubernetes.io/unschedulable', value: '', effect: 'NoSchedule' };

export type Exclusion = { readonly by: 'selector' | 'cordon' } | { readonly by: 'taint'; readonly taint: Taint };

/** Why the scheduler would not consider the node even if it were empty. It is `cordon` only if nothing else is in the way. */
export function exclusionOf(placement: Placement, node: PlacementNode): Exclusion | undefined {
  if (!selects(placement, node)) return { by: 'selector' };
  const isTolerated = (taint: Taint): boolean =>
    placement.tolerations.some(
      ({ key, operator, value, effect }) =>
        (effect === '' || effect === taint.effect) &&
        (key === '' || key === taint.key) &&
        (operator === 'Exists' || value === taint.value),
    );
  const barring = [...node.taints, ...(node.cordoned ? [CORDON] : [])].filter(
    (taint) => repels(taint) && !isTolerated(taint),
  );
  const taint = barring.find(({ key }) => key !== CORDON.key);
  if (taint) return { by: 'taint', taint };
  return barring.length > 0 ? { by: 'cordon' } : undefined;
}

/** Other effects, such as PreferNoSchedule on a node and None on a device, keep no pod away. */
export function repels({ effect }: Taint): boolean {
  return effect === 'NoSchedule' || effect === 'NoExecute';
}

/** The scheduler's reason for refusing a pod, without what follows about preemption. */
export function verdictIn(message: string): string {
  return message.replace(/\s*(no new claims to deallocate|still not schedulable|preemption:).*/s, '');
}
