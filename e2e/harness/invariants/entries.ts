/** Invariants 1 and 2: indices are unique, and a live daemon keeps its entry. */
import type { Entry } from '@compute-domains/api/clique';
import type { DaemonRecord, History } from '../history/history.ts';
import { TICK_MS } from '../nodes/imex-journal.ts';
import { entryOf, liveDaemons, productWrites, WATCH_LAG_MS } from './reading.ts';

export function* badClaims(history: History): Iterable<string> {
  for (const { before, after } of productWrites(history)) {
    for (const { nodeName, index } of after.filter((entry) => entryOf(before, entry.nodeName)?.index !== entry.index)) {
      if (index === undefined || index < 0 || index >= history.maxNodes)
        yield `${nodeName} took index ${index}, which is out of range`;
      if (after.some((other) => other.nodeName !== nodeName && other.index === index))
        yield `${nodeName} took index ${index}, which was taken`;
    }
  }
  for (const { after } of history.domainChanges) {
    const names = after?.status?.nodes?.map(({ name }) => name) ?? [];
    if (new Set(names).size < names.length) yield `the status of ${after?.metadata.name} listed a node twice`;
  }
}

export function* sharedIndices(history: History): Iterable<string> {
  const seen = new Set<string>();
  for (const { daemon, imex } of liveDaemons(history)) {
    const slot = `node ID ${imex?.nodeID} of ${daemon.domainUID}.${daemon.cliqueID}`;
    if (imex?.nodeID !== undefined && seen.has(slot)) yield `two IMEXes run as ${slot}`;
    seen.add(slot);
  }
}

export function* doubleEntries({ final }: History): Iterable<string> {
  const seen = new Set<string>();
  for (const { metadata, daemons } of final.cliques) {
    for (const { nodeName } of daemons) {
      const place = `${nodeName} in ${metadata.name.split('.')[0]}`;
      if (seen.has(place)) yield `two cliques hold ${place}`;
      seen.add(place);
    }
  }
}

/** Cliques and an adopted domain's pods have the domain's UID in their names, and either takes entries with it. */
export function* liveObjectsDeleted({ deletions, domainChanges }: History): Iterable<string> {
  for (const { at, path } of deletions) {
    // An adopted DaemonSet that is no longer in use goes with its template. Invariant 4 sees to it that no daemon ran from it.
    if (/\/(daemonsets|resourceclaimtemplates)\//.test(path)) continue;
    const changes = domainChanges.filter(({ before, after }) => path.includes((before ?? after)?.metadata.uid ?? '?'));
    const end = changes.find(({ after }) => !after || after.metadata.deletionTimestamp);
    if (changes.length > 0 && (end?.at ?? Infinity) > at + WATCH_LAG_MS)
      yield `${path} was deleted under a live domain`;
  }
}

/**
 * Whether the node was leaving with this entry before the daemon began, and the daemon ran no IMEX on it. A claim renews
 * `joinedAt`, so this holds however late the removal was recorded.
 */
function isLeftOver(entry: Entry, daemon: DaemonRecord, { cliqueChanges }: History): boolean {
  const { startedAt, claimedAt = Infinity, imexRuns } = daemon;
  if (entry.reason !== 'ShuttingDown' || imexRuns.some((run) => run.startedAt + TICK_MS < claimedAt)) return false;
  return cliqueChanges.some(
    ({ at, after }) =>
      at < startedAt &&
      after?.daemons.some((other) => other.nodeName === entry.nodeName && other.joinedAt === entry.joinedAt),
  );
}

export function* liveEntriesPruned(history: History): Iterable<string> {
  for (const { at, version, before, after } of productWrites(history)) {
    for (const entry of before.filter(({ nodeName }) => !entryOf(after, nodeName))) {
      const { nodeName, ipAddress } = entry;
      const runs = history.daemons.filter(
        ({ node, ip, startedAt }) => node === nodeName && ip === ipAddress && startedAt < at,
      );
      const wasLive = runs
        .filter((run) => !isLeftOver(entry, run, history))
        .some(({ dismissedAt = Infinity, endedAt = Infinity }) => Math.min(dismissedAt, endedAt) > at);
      const justLeft = runs.some(({ endedAt = Infinity }) => endedAt < at && endedAt > at - WATCH_LAG_MS);
      if (wasLive && !justLeft)
        yield `the entry of ${nodeName} was removed while its daemon ran, in version ${version}`;
    }
  }
}

export function* wrongNodeIDs(history: History): Iterable<string> {
  for (const { daemon, imex, entries } of liveDaemons(history)) {
    const index = entryOf(entries, daemon.node)?.index;
    if (imex?.nodeID !== undefined && imex.nodeID !== index)
      yield `IMEX on ${daemon.node} is node ${imex.nodeID}, but its index is ${index}`;
  }
}
