import {
  type Clique,
  DETAIL_FIELDS,
  type Entry,
  type EntryReport,
  isIndexInRange,
  isOwnedBy,
  lowestFreeIndex,
  takenIndices,
} from '@compute-domains/api/clique';
import { CLIQUE_LABEL, DOMAIN_LABEL } from '@compute-domains/api/names';
import { IMEX_STARTING } from '@compute-domains/api/reasons';
import type { Write } from '@compute-domains/kube/client/write';
import { type Identity, nodeEntry } from './identity.ts';
import { claimIndex, removeEntry, reportStatus } from './writes.ts';

/** The state of this node's IMEX. */
export interface LocalState {
  /** The index that it runs under. */
  readonly index: number | undefined;
  readonly report: EntryReport;
}

export interface MembershipInput {
  readonly self: Identity;
  readonly clique: Clique | undefined;
  readonly local: LocalState;
  /** The last report whose details the server dropped, as NVIDIA's CRD does. Sending it again would loop. */
  readonly pruned?: EntryReport | undefined;
  /** Peers that lost their entries with the clique. Taking the index of one would restart its IMEX. */
  readonly absentees?: readonly Entry[];
}

export type MembershipPlan =
  /** The clique holds this daemon's entry with this index. */
  | { readonly kind: 'member'; readonly index: number; readonly report: EntryReport; readonly outdated: boolean }
  /** It must win this index first. */
  | { readonly kind: 'claim'; readonly index: number; readonly report: EntryReport }
  | { readonly kind: 'full' };

export const JOINING: EntryReport = { status: 'NotReady', ...IMEX_STARTING };
export const LEAVING: EntryReport = {
  status: 'NotReady',
  reason: 'ShuttingDown',
  message: 'the daemon is shutting down',
};

export function planMembership(input: MembershipInput): MembershipPlan {
  const { self, clique, local, pruned } = input;
  const entry = nodeEntry(self, clique);
  const index = chooseIndex(input, entry);
  if (index === undefined) return { kind: 'full' };
  // Readiness belongs to one IMEX process, and that process to one index.
  const report = index === local.index ? local.report : JOINING;
  if (!clique || entry?.index !== index || !isIntact(self, clique, entry)) return { kind: 'claim', index, report };
  const alreadyTried = entry.status === report.status && pruned !== undefined && sameReport(pruned, report);
  return { kind: 'member', index, report, outdated: !sameReport(entry, report) && !alreadyTried };
}

function chooseIndex(
  { self, clique, local: { index: running }, absentees = [] }: MembershipInput,
  entry: Entry | undefined,
): number | undefined {
  // A running IMEX does not give way to someone else's duplicate: a peer's fault must not restart it.
  if (running !== undefined && entry?.index === running) return running;
  const taken = takenIndices(clique?.daemons.filter((other) => other !== entry) ?? []);
  const stated = isIndexInRange(entry?.index, self.maxNodes) && !taken.has(entry.index) ? entry.index : undefined;
  const held = running !== undefined && !taken.has(running) ? running : undefined;
  // Nor to an entry that an earlier pod of this node has left. Its own entry is the record, whoever renumbered it.
  const chosen = entry?.ipAddress === self.podIP ? (stated ?? held) : (held ?? stated);
  return chosen ?? lowestFreeIndex(new Set([...taken, ...takenIndices(absentees)]), self.maxNodes);
}

function isIntact(self: Identity, clique: Clique, entry: Entry): boolean {
  const { labels } = clique.metadata;
  const labelled = labels?.[DOMAIN_LABEL] === self.domainUID && labels[CLIQUE_LABEL] === self.cliqueID;
  return (
    labelled && entry.ipAddress === self.podIP && entry.cliqueID === self.cliqueID && isOwnedBy(clique, self.podUID)
  );
}

export function sameReport(a: EntryReport, b: EntryReport): boolean {
  return a.status === b.status && DETAIL_FIELDS.every((field) => a[field] === b[field]);
}

/** The index that IMEX should run under. It carries on without an entry for as long as its index is still free. */
export function imexIndexFor(plan: MembershipPlan, running: number | undefined): number | undefined {
  return plan.kind === 'member' || (plan.kind === 'claim' && plan.index === running) ? plan.index : undefined;
}

export function writeFor(plan: MembershipPlan, self: Identity, clique: Clique | undefined): Write | undefined {
  if (plan.kind === 'claim') return claimIndex(self, clique, plan.index, plan.report);
  const entry = nodeEntry(self, clique);
  if (plan.kind === 'member')
    return plan.outdated && clique && entry ? reportStatus(self, clique, entry, plan.report) : undefined;
  // With no slot to move to, an entry that an earlier container left with a bad index must at least not stay Ready.
  return clique && entry?.status === 'Ready' ? reportStatus(self, clique, entry, JOINING) : undefined;
}

/** The next write of a daemon on its way out. An entry with another address is its successor's, and is left alone. */
export function planLeave(self: Identity, clique: Clique | undefined, stage: 'withdraw' | 'remove'): Write | undefined {
  const entry = nodeEntry(self, clique);
  if (!clique || entry?.ipAddress !== self.podIP) return undefined;
  if (stage === 'remove') return removeEntry(self, clique, entry);
  return entry.status === 'Ready' ? reportStatus(self, clique, entry, LEAVING) : undefined;
}
