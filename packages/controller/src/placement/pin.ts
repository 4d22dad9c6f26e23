/**
 * How a released pod is held to its rack. A pod's spec cannot change once its gates are lifted, so there are three ways:
 *
 * - A `scout` goes ahead of the pods that must share its rack. Its required node affinity also heeds a node label of its own, through
 *   which the controller can still send it to another rack.
 * - A `selector` holds a pod for good. It is for the pods that follow a scout which has a node.
 * - A `preference` rules no node out.
 */
import { isDeepStrictEqual } from 'node:util';
import { RACK_LABEL, SCOUT_LABEL_PREFIX } from '@compute-domains/api/names';
import { UNHEALTHY_LABEL } from '@compute-domains/api/node-health';
import { type Placement, type Requirement, requirementsSchema } from '@compute-domains/api/placement';
import * as v from 'valibot';

export interface Pin {
  readonly kind: 'scout' | 'selector' | 'preference';
  readonly rack: string;
}

/** The value of a scout's label on a node that it may take. With any other value it may not, even in its first rack. */
export const WELCOME = 'welcome';
export const BARRED = 'barred';

const REQUIRED = 'requiredDuringSchedulingIgnoredDuringExecution';
const PREFERRED = 'preferredDuringSchedulingIgnoredDuringExecution';

type Term = Placement['terms'][number];

/** A pod's node affinity before its release. */
export interface OwnAffinity {
  readonly terms: readonly Term[];
  readonly preferences: readonly unknown[];
}

const nodeAffinitySchema = v.looseObject({
  [REQUIRED]: v.optional(v.object({ nodeSelectorTerms: v.nullish(v.array(v.unknown()), []) }), {}),
  [PREFERRED]: v.optional(v.array(v.unknown()), []),
});
const affinitySchema = v.optional(v.object({ nodeAffinity: v.optional(nodeAffinitySchema, {}) }), {});
const preferenceSchema = v.object({ preference: v.object({ matchExpressions: requirementsSchema }) });

export function preferencesOf(affinity: unknown): readonly unknown[] {
  return v.parse(affinitySchema, affinity).nodeAffinity[PREFERRED];
}

const inRack = (rack: string): Requirement => ({ key: RACK_LABEL, operator: 'In', values: [rack] });
const lacks = (key: string): Requirement => ({ key, operator: 'DoesNotExist', values: [] });

/** Whether each term is there twice, as `withSpareTerms` leaves them. That holds for a pod without terms. */
export function hasSpareTerms(terms: readonly unknown[]): boolean {
  return isDeepStrictEqual(terms.slice(0, terms.length / 2), terms.slice(terms.length / 2));
}

/**
 * A scout needs each of its terms twice: for its first rack, and for the nodes that welcome it. The API server lets no term be added
 * to those of a stored pod, so the webhook repeats them, which changes nothing by itself. Undefined if there is nothing to do.
 */
export function withSpareTerms<T extends object>(affinity: T | undefined): object | undefined {
  const { nodeAffinity } = v.parse(affinitySchema, affinity);
  const terms = nodeAffinity[REQUIRED].nodeSelectorTerms;
  if (hasSpareTerms(terms)) return undefined;
  return { ...affinity, nodeAffinity: { ...nodeAffinity, [REQUIRED]: { nodeSelectorTerms: [...terms, ...terms] } } };
}

/** What to merge into the spec of a gated pod. */
export function pinnedSpec({ kind, rack }: Pin, podUID: string, { terms, preferences }: OwnAffinity): object {
  if (kind === 'selector') return { nodeSelector: { [RACK_LABEL]: rack } };
  if (kind === 'preference') {
    const preference = { matchExpressions: [inRack(rack), lacks(UNHEALTHY_LABEL)] };
    return { affinity: { nodeAffinity: { [PREFERRED]: [...preferences, { weight: 100, preference }] } } };
  }
  const key = SCOUT_LABEL_PREFIX + podUID;
  const narrowed = (added: Requirement[]): Term[] =>
    terms.length === 0
      ? [{ matchExpressions: added, matchFields: [] }]
      : terms
          .slice(0, terms.length / 2)
          .map((term) => (isEmpty(term) ? term : { ...term, matchExpressions: [...term.matchExpressions, ...added] }));
  const welcomed = { key, operator: 'In', values: [WELCOME] };
  const nodeSelectorTerms = [...narrowed([inRack(rack), lacks(key)]), ...narrowed([welcomed])];
  return { affinity: { nodeAffinity: { [REQUIRED]: { nodeSelectorTerms } } } };
}

/** Such a term selects no node, and must stay so. */
function isEmpty({ matchExpressions, matchFields }: Term): boolean {
  return matchExpressions.length + matchFields.length === 0;
}

/** Reads `pinnedSpec` back from a released pod, and gives its placement as it was before. */
export function unpin(
  placement: Placement,
  preferences: readonly unknown[],
  podUID: string,
): { readonly placement: Placement; readonly pin: Pin | undefined } {
  const addedTo = ({ matchExpressions }: Term): Requirement[] => {
    const last = matchExpressions.at(-1);
    return last?.key === SCOUT_LABEL_PREFIX + podUID ? matchExpressions.slice(last.operator === 'In' ? -1 : -2) : [];
  };
  const firstRack = placement.terms.flatMap(addedTo).find(({ key }) => key === RACK_LABEL)?.values[0];
  if (firstRack !== undefined) {
    const terms = placement.terms.map((term) => ({
      ...term,
      matchExpressions: term.matchExpressions.slice(0, term.matchExpressions.length - addedTo(term).length),
    }));
    return {
      placement: { ...placement, terms: terms.every(isEmpty) ? [] : terms },
      pin: { kind: 'scout', rack: firstRack },
    };
  }
  const { [RACK_LABEL]: selected, ...nodeSelector } = placement.nodeSelector;
  if (selected) return { placement: { ...placement, nodeSelector }, pin: { kind: 'selector', rack: selected } };
  const last = v.safeParse(preferenceSchema, preferences.at(-1));
  const expressions = last.success ? last.output.preference.matchExpressions : [];
  const rack = expressions[0]?.values[0] ?? '';
  const isOurs = isDeepStrictEqual(expressions, [inRack(rack), lacks(UNHEALTHY_LABEL)]);
  return { placement, pin: isOurs ? { kind: 'preference', rack } : undefined };
}
