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
import { formatPeerSettings, type PeerSettings, peerSettingsOf } from '@compute-domains/api/peer-settings';
import { IMEX_STARTING } from '@compute-domains/api/reasons';
import type { Write } from '@compute-domains/kube/client/write';
import { type Identity, nodeEntry } from './identity.ts';
import type { Rival } from './rival.ts';
import { removeEntry, reportStatus } from './writes.ts';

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
  /** NVIDIA's CRD discards the details of a report. The daemon therefore sends each once, and this is the last such. */
  readonly discarded?: EntryReport | undefined;
  readonly rival?: Rival | undefined;
  /** Peers that lost their entries with the clique. Taking the index of one would restart its IMEX. */
  readonly absentees?: readonly Entry[];
}

export type MembershipPlan =
  /** The clique holds this daemon's entry with this index. */
  | { readonly kind: 'member'; readonly index: number; readonly report: EntryReport; readonly outdated: boolean }
  /** It must win this index first. IMEX runs on meanwhile if that is the index that it has. */
  | { readonly kind: 'claim'; readonly index: number; readonly report: EntryReport; readonly keepsImex: boolean }
  /** Another pod on the node has the entry. An IMEX that may be serving a job keeps its index, and runs on. */
  | { readonly kind: 'yield'; readonly index: number | undefined }
  | { readonly kind: 'full' }
  /** The clique's members have other settings, and would refuse this daemon's IMEX. It must start again with theirs. */
  | { readonly kind: 'resettle'; readonly settings: PeerSettings };

export const WAIT_MESSAGES = {
  full: 'the clique is full',
  yield: 'another daemon pod on this node holds the entry',
} as const;

export type LeaveStage = 'withdraw' | 'remove';

export const JOINING: EntryReport = { status: 'NotReady', ...IMEX_STARTING };

/** The time tells one departure from the next, so that a late write for the first fails its guard during the second. */
export function leavingReport(since: Date): EntryReport {
  return { status: 'NotReady', reason: 'ShuttingDown', message: `the daemon began to leave at ${since.toISOString()}` };
}

export function planMembership(input: MembershipInput): MembershipPlan {
  const { self, clique, local, discarded, rival } = input;
  const entry = nodeEntry(self, clique);
  const settings = clique && local.index === undefined ? peerSettingsOf(clique) : undefined;
  if (settings && formatPeerSettings(settings) !== formatPeerSettings(self)) return { kind: 'resettle', settings };
  // A clique that this pod does not own has not seen its claim, as after a restore. The other address is then just old.
  if (clique && rival && rival.takesLeft <= 0 && entry?.ipAddress === rival.address && isOwnedBy(clique, self.podUID)) {
    return { kind: 'yield', index: rival.imexRan && entry.index === local.index ? local.index : undefined };
  }
  const index = chooseIndex(input, entry);
  if (index === undefined) return { kind: 'full' };
  // A new index needs a new IMEX process, so what the old process answered no longer counts.
  const report = index === local.index ? local.report : JOINING;
  // The removal of an entry that this node was leaving may still be on its way. Once it is claimed, that removal fails.
  const mayBeRemoved = local.index === undefined && entry?.reason === 'ShuttingDown';
  if (!clique || entry?.index !== index || !isIntact(self, clique, entry) || mayBeRemoved) {
    return { kind: 'claim', index, report, keepsImex: index === local.index };
  }
  const alreadyTried = entry.status === report.status && discarded !== undefined && sameReport(discarded, report);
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
  // If this daemon's own entry was renumbered, it follows. An entry that an earlier pod left does not move a running IMEX.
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
  // `peerDetails` says what `peerMessage` says, so it changes only with that.
  return a.status === b.status && DETAIL_FIELDS.every((field) => field === 'peerDetails' || a[field] === b[field]);
}

/** The index that IMEX should run under. It carries on without an entry for as long as its index is still free. */
export function imexIndexFor(plan: MembershipPlan): number | undefined {
  if (plan.kind === 'full' || plan.kind === 'resettle') return undefined;
  return plan.kind === 'claim' && !plan.keepsImex ? undefined : plan.index;
}

/** What to write into the existing entry. A daemon that is not a member only ever withdraws a Ready. */
export function dueReport(plan: MembershipPlan, self: Identity, clique: Clique | undefined): EntryReport | undefined {
  if (plan.kind === 'member') return plan.outdated ? plan.report : undefined;
  const entry = nodeEntry(self, clique);
  if (entry?.status !== 'Ready') return undefined;
  if (plan.kind === 'claim')
    return entry.ipAddress === self.podIP && plan.report.status !== 'Ready' ? plan.report : undefined;
  // An earlier container may have left an entry with a bad index. With no slot to move to, it must at least not stay Ready.
  return plan.kind === 'full' ? JOINING : undefined;
}

/** The next write of a daemon on its way out. An entry with another address is its successor's, and is left alone. */
export function planLeave(self: Identity, clique: Clique | undefined, stage: LeaveStage, now: Date): Write | undefined {
  const entry = nodeEntry(self, clique);
  if (!clique || entry?.ipAddress !== self.podIP) return undefined;
  if (stage === 'remove') return removeEntry(self, clique, entry);
  // NVIDIA's CRD stores no reason.
  const saysSo = entry.status !== 'Ready' && (entry.reason ?? 'ShuttingDown') === 'ShuttingDown';
  return saysSo ? undefined : reportStatus(self, clique, entry, leavingReport(now));
}
