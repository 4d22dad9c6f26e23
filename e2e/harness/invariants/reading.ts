/** What the checks read from a history. */
import type { Clique, Entry } from '@compute-domains/api/clique';
import type { ComputeDomain } from '@compute-domains/api/domain';
import type { DaemonRecord, History } from '../history/history.ts';
import type { ImexRun } from '../nodes/imex-journal.ts';

/** The harness hears of a write later than it happens. */
export const WATCH_LAG_MS = 5000;

export interface ProductWrite {
  readonly at: number;
  readonly version: string;
  readonly before: Entry[];
  readonly after: Entry[];
}

function versionOf(clique: Clique | undefined): bigint {
  return BigInt(clique?.metadata.resourceVersion ?? 0);
}

/** Whether a change that was recorded at this time came from a restore of etcd. */
export function isRestored({ restores }: History, at: number): boolean {
  return restores.some(({ from, to }) => from <= at && at <= to);
}

export function* productWrites(history: History): Iterable<ProductWrite> {
  const { cliqueChanges, tampered, restores } = history;
  for (const { at, before, after } of cliqueChanges) {
    if (!after || isRestored(history, at)) continue;
    // A restore hands the same resource versions out again, so versions from its two sides cannot be compared.
    const edits = tampered.filter((edit) => restores.every(({ from }) => edit.at < from === at < from));
    const { uid, resourceVersion } = after.metadata;
    // A watch that had to list again folds several writes into one change, so the programs answer only for what came
    // after the scenario's last write in it.
    const start = [before, ...edits.map((edit) => edit.after)]
      .filter((clique) => clique?.metadata.uid === uid && versionOf(clique) <= versionOf(after))
      .reduce((newest, clique) => (versionOf(clique) > versionOf(newest) ? clique : newest), undefined);
    yield { at, version: resourceVersion, before: start?.daemons ?? [], after: after.daemons };
  }
}

export function versionsOf({ domainChanges }: History, uid: string): { at: number; domain: ComputeDomain }[] {
  return domainChanges.flatMap(({ at, after }) => (after?.metadata.uid === uid ? { at, domain: after } : []));
}

export function entryOf(entries: readonly Entry[] | undefined, node: string): Entry | undefined {
  return entries?.find(({ nodeName }) => nodeName === node);
}

export function isCliqueOf({ domainUID, cliqueID }: DaemonRecord, clique: Clique | undefined): boolean {
  return clique?.metadata.name === `${domainUID}.${cliqueID}`;
}

export function* liveDaemons({
  daemons,
  final,
}: History): Iterable<{ daemon: DaemonRecord; imex?: ImexRun; entries: Entry[] }> {
  for (const daemon of daemons.filter(({ endedAt }) => endedAt === undefined)) {
    const entries = final.cliques.find((clique) => isCliqueOf(daemon, clique))?.daemons ?? [];
    yield { daemon, entries, imex: daemon.imexRuns.find(({ running }) => running) };
  }
}
