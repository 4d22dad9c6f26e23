/** What the parsers of all kinds have in common. */

import { type Meta, metaSchema } from '@compute-domains/api/meta';
import type { Labels } from '@compute-domains/api/placement';
import * as v from 'valibot';

export const words = v.nullish(v.string(), '');
export const listOf = <T extends v.GenericSchema>(item: T) => v.nullish(v.array(item), []);
export const conditions = listOf(v.object({ type: words, status: words, reason: words, message: words }));

export function parseMeta(raw: unknown): Meta {
  return v.parse(v.object({ metadata: metaSchema }), raw).metadata;
}

export interface Reference {
  readonly kind: string;
  readonly name: string;
  readonly uid: string;
}

/** A namespaced object that may have been made by a workload. */
export interface Owned extends Omit<Reference, 'kind'> {
  readonly namespace: string;
  readonly labels: Labels;
  readonly annotations: Labels;
  readonly owners: readonly (Reference & { readonly apiVersion: string })[];
  readonly terminating: boolean;
}

export const ownedSchema = v.object({
  ...metaSchema.entries,
  ownerReferences: listOf(v.object({ apiVersion: words, kind: v.string(), name: v.string(), uid: v.string() })),
});

export function ownedOf(metadata: v.InferOutput<typeof ownedSchema>): Owned {
  const { namespace = '', name, uid, labels = {}, annotations = {}, ownerReferences, deletionTimestamp } = metadata;
  const owners = ownerReferences.map((owner) => ({ ...owner, kind: kindOf(owner) }));
  return { namespace, name, uid, labels, annotations, owners, terminating: deletionTimestamp !== undefined };
}

/** Volcano's kind is also called Job, so it goes by the short name that kubectl has for it. */
export function kindOf({ apiVersion, kind }: { readonly apiVersion: string; readonly kind: string }): string {
  return kind === 'Job' && apiVersion.startsWith('batch.volcano.sh/') ? 'VCJob' : kind;
}
