import { isIP } from 'node:net';
import * as v from 'valibot';
import { peerDetailsSchema } from './links.ts';
import { metaSchema, readinessSchema } from './meta.ts';
import { CLIQUE_LABEL } from './names.ts';

// Loose objects keep the fields of other writers and later versions through a read-modify-write.
export const entrySchema = v.looseObject({
  nodeName: v.string(),
  ipAddress: v.string(),
  cliqueID: v.string(),
  index: v.optional(v.number()),
  status: v.optional(readinessSchema, 'NotReady'),
  // NVIDIA's CRD has none of the fields below.
  joinedAt: v.optional(v.string()),
  reason: v.optional(v.string()),
  message: v.optional(v.string()),
  peerReason: v.optional(v.string()),
  peerMessage: v.optional(v.string()),
  peerDetails: v.optional(peerDetailsSchema),
  advice: v.optional(v.string()),
});
export type Entry = v.InferOutput<typeof entrySchema>;

/** The fields of an entry that explain its status. */
export const DETAIL_FIELDS = ['reason', 'message', 'peerReason', 'peerMessage', 'peerDetails', 'advice'] as const;
export type EntryReport = Pick<Entry, 'status' | (typeof DETAIL_FIELDS)[number]>;

export const cliqueSchema = v.looseObject({
  metadata: v.looseObject({
    ...metaSchema.entries,
    ownerReferences: v.optional(v.array(v.looseObject({ uid: v.string() }))),
    managedFields: v.optional(v.array(v.looseObject({ operation: v.optional(v.string()) }))),
  }),
  daemons: v.optional(v.array(entrySchema), () => []),
});
export type Clique = v.InferOutput<typeof cliqueSchema>;

export function parseClique(raw: unknown): Clique {
  return v.parse(cliqueSchema, raw);
}

export function cliqueIDOf(clique: Clique): string {
  return clique.metadata.labels?.[CLIQUE_LABEL] ?? clique.daemons[0]?.cliqueID ?? '';
}

export function isOwnedBy(clique: Clique, podUID: string): boolean {
  return clique.metadata.ownerReferences?.some((owner) => owner.uid === podUID) ?? false;
}

/** `isIP` accepts a zone (`fe80::1%eth0`), which is free text and has no place in a hosts file. */
export function isAddress(text: string): boolean {
  return isIP(text) !== 0 && !text.includes('%');
}

export function isIndexInRange(index: number | undefined, maxNodes: number): index is number {
  return index !== undefined && Number.isInteger(index) && index >= 0 && index < maxNodes;
}

/** NVIDIA's daemons read a missing index as 0 and write it back as such, so that entry holds slot 0. */
export function takenIndices(entries: readonly Entry[]): Set<number> {
  return new Set(entries.map((entry) => entry.index ?? 0));
}

export function lowestFreeIndex(taken: ReadonlySet<number>, maxNodes: number): number | undefined {
  for (let index = 0; index < maxNodes; index++) if (!taken.has(index)) return index;
  return undefined;
}

export interface Slots {
  /** The entry that holds each index. */
  readonly holders: ReadonlyMap<number, Entry>;
  /** What is wrong with each entry that holds none, by node name. */
  readonly faults: ReadonlyMap<string, string>;
}

/** Of two entries with one index the earlier holds it, so callers put the entries that they trust first. */
export function assignSlots(entries: readonly Entry[], maxNodes: number): Slots {
  const holders = new Map<number, Entry>();
  const faults = new Map<string, string>();
  for (const entry of entries) {
    const { index, nodeName } = entry;
    if (!isAddress(entry.ipAddress)) faults.set(nodeName, 'its address is not an IP address');
    else if (index === undefined) faults.set(nodeName, 'it has no index');
    else if (!isIndexInRange(index, maxNodes)) faults.set(nodeName, `index ${index} is outside 0 to ${maxNodes - 1}`);
    else if (holders.has(index)) faults.set(nodeName, `index ${index} belongs to ${holders.get(index)?.nodeName}`);
    else holders.set(index, entry);
  }
  return { holders, faults };
}
