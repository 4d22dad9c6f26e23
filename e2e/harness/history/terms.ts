import * as v from 'valibot';
import type { Span } from '../invariants/spans.ts';
import type { Change } from './recorder.ts';

const leaseSchema = v.object({
  metadata: v.object({ name: v.string(), namespace: v.string(), uid: v.string(), resourceVersion: v.string() }),
  spec: v.optional(v.object({ holderIdentity: v.optional(v.string()) })),
});
export type Lease = v.InferOutput<typeof leaseSchema>;

export function parseLease(raw: unknown): Lease {
  return v.parse(leaseSchema, raw);
}

/** The times at which a controller held a lease. A holder from before its start is a namesake in an earlier scenario. */
export function termsOf(name: string, startedAt: number, changes: readonly Change<Lease>[]): Span[] {
  const handovers = changes.filter(
    ({ at, before, after }) => at > startedAt && before?.spec?.holderIdentity !== after?.spec?.holderIdentity,
  );
  return handovers.flatMap(({ at, after }, position) => {
    if (!after?.spec?.holderIdentity?.startsWith(`${name}-`)) return [];
    const next = handovers.slice(position + 1).find(({ before }) => before?.metadata.uid === after.metadata.uid);
    return { from: at, to: next?.at ?? Infinity };
  });
}
