/** The nine invariants of docs/reliability.md. The checks share no logic with the product, only its types. */
import type { History } from '../history/history.ts';
import { foreignChanges, leftovers, loggedConflicts } from './conduct.ts';
import {
  badClaims,
  doubleEntries,
  liveEntriesPruned,
  liveObjectsDeleted,
  sharedIndices,
  wrongNodeIDs,
} from './entries.ts';
import { lingeringHints } from './hints.ts';
import { needlessRestarts, staleNames } from './imex.ts';
import { leaksBetweenDomains } from './isolation.ts';
import { contradictions, contradictionsWritten, lingeringReady, unfoundedReady } from './readiness.ts';
import { lateEntryWithdrawals, lateRowWithdrawals } from './withdrawal.ts';
import { daemonsTakenFromWorkloads, imexTakenFromWorkloads, labelsSet, readyOverWaitingPods } from './workloads.ts';

export interface Violation {
  readonly invariant: number;
  readonly message: string;
  /** True for something that happened, which waiting cannot mend. False for a state that may yet settle. */
  readonly permanent: boolean;
}

type Check = (history: History) => Iterable<string>;

const CHECKS: readonly { invariant: number; always?: Check; atEnd?: Check }[] = [
  { invariant: 1, always: badClaims, atEnd: sharedIndices },
  { invariant: 1, atEnd: doubleEntries },
  { invariant: 2, always: liveObjectsDeleted },
  { invariant: 2, always: liveEntriesPruned, atEnd: wrongNodeIDs },
  { invariant: 3, always: unfoundedReady, atEnd: lingeringReady },
  { invariant: 3, always: contradictionsWritten, atEnd: ({ final }) => contradictions(final.domains) },
  { invariant: 3, atEnd: readyOverWaitingPods },
  { invariant: 4, always: needlessRestarts },
  { invariant: 4, always: daemonsTakenFromWorkloads },
  { invariant: 4, always: imexTakenFromWorkloads },
  { invariant: 5, atEnd: staleNames },
  { invariant: 6, atEnd: ({ final }) => final.lateWrites.map((write) => `still writing: ${write}`) },
  { invariant: 7, always: loggedConflicts },
  { invariant: 8, always: foreignChanges, atEnd: leftovers },
  { invariant: 8, always: labelsSet },
  { invariant: 8, always: lingeringHints },
  { invariant: 8, always: leaksBetweenDomains },
  { invariant: 9, always: lateRowWithdrawals },
  { invariant: 9, always: lateEntryWithdrawals },
];

export function checkInvariants(history: History): Violation[] {
  return CHECKS.flatMap(({ invariant, always, atEnd }) => [
    ...[...(always?.(history) ?? [])].map((message) => ({ invariant, message, permanent: true })),
    ...[...(atEnd?.(history) ?? [])].map((message) => ({ invariant, message, permanent: false })),
  ]);
}
