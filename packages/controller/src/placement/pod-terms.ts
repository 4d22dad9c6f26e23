/** A pod's own required affinity and anti-affinity to other pods, which can rule a whole rack out. */
import { type Labels, type Requirement, requirementsSchema } from '@compute-domains/api/placement';
import * as v from 'valibot';

export interface PodTerm {
  readonly isAnti: boolean;
  readonly topologyKey: string;
  readonly labelSelector: string;
  /** Undefined for all. */
  readonly namespaces: readonly string[] | undefined;
}

const termSchema = v.object({
  topologyKey: v.string(),
  labelSelector: v.optional(
    v.object({ matchLabels: v.optional(v.record(v.string(), v.string()), {}), matchExpressions: requirementsSchema }),
  ),
  namespaces: v.optional(v.array(v.string()), []),
  namespaceSelector: v.optional(v.record(v.string(), v.unknown())),
});
const termsSchema = v.optional(
  v.object({ requiredDuringSchedulingIgnoredDuringExecution: v.optional(v.array(termSchema), []) }),
  {},
);
const specSchema = v.object({
  affinity: v.optional(v.object({ podAffinity: termsSchema, podAntiAffinity: termsSchema }), {}),
});

/** Each costs a list. The scheduler still enforces the rest. */
const MOST_TERMS = 8;

function selectorOf({ key, operator, values }: Requirement): string {
  if (operator === 'Exists') return key;
  return operator === 'DoesNotExist' ? `!${key}` : `${key} ${operator.toLowerCase()} (${values.join(',')})`;
}

/**
 * The labels of namespaces are not read. So a term that selects on them is taken in the way that rules out the fewest nodes:
 * an affinity reaches into all namespaces, and an anti-affinity is left out.
 */
export function podTermsOf(podSpec: unknown, namespace: string): PodTerm[] {
  const { podAffinity, podAntiAffinity } = v.parse(specSchema, podSpec).affinity;
  const terms = [podAffinity, podAntiAffinity].flatMap((kind) =>
    kind.requiredDuringSchedulingIgnoredDuringExecution.flatMap((term) => {
      const { topologyKey, labelSelector, namespaces, namespaceSelector } = term;
      const isAnti = kind === podAntiAffinity;
      if (!labelSelector || (isAnti && Object.keys(namespaceSelector ?? {}).length > 0)) return [];
      const equalities = Object.entries(labelSelector.matchLabels).map(([key, value]) => `${key}=${value}`);
      return {
        isAnti,
        topologyKey,
        labelSelector: [...equalities, ...labelSelector.matchExpressions.map(selectorOf)].join(','),
        namespaces: namespaceSelector ? undefined : namespaces.length > 0 ? namespaces : [namespace],
      };
    }),
  );
  return terms.slice(0, MOST_TERMS);
}

/** A pod that a term selects. */
export interface SelectedPod {
  /** Undefined while it has no node. */
  readonly nodeLabels: Labels | undefined;
  readonly isOfGang: boolean;
}

/** What the term asks of a node's labels, given where the pods that it selects are now. */
export function requirementOf({ isAnti, topologyKey: key }: PodTerm, selected: readonly SelectedPod[]): Requirement {
  const values = [...new Set(selected.flatMap(({ nodeLabels }) => nodeLabels?.[key] ?? []))];
  if (isAnti) return { key, operator: 'NotIn', values };
  // An affinity among the gang's own pods is met wherever the first of them lands.
  const isOpen = values.length === 0 && selected.some(({ isOfGang }) => isOfGang);
  return { key, operator: isOpen ? 'Exists' : 'In', values };
}
