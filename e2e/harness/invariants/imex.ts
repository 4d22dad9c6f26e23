/** Invariants 4 and 5: IMEX is not restarted without need, and knows its peers. */
import { isIP } from 'node:net';
import type { DaemonRecord, History } from '../history/history.ts';
import type { ImexRun } from '../nodes/imex-journal.ts';
import { entryOf, isCliqueOf, liveDaemons, WATCH_LAG_MS } from './reading.ts';

/** When the daemon stopped an IMEX that was up and whose index was still its own, of its own accord or not. */
export function* stopsOf(history: History, daemon: DaemonRecord): Iterable<{ imex: ImexRun; at: number }> {
  for (const [run, imex] of daemon.imexRuns.entries()) {
    // An IMEX that gets SIGKILL writes nothing to its journal, so the start of the next one is the only sign of it.
    const at = imex.sigtermAt ?? (imex.killedAt === undefined ? daemon.imexRuns[run + 1]?.startedAt : undefined);
    if (imex.nodeID !== undefined && at !== undefined && !lostIndex(history, daemon, imex, at)) yield { imex, at };
  }
}

export function* needlessRestarts(history: History): Iterable<string> {
  for (const daemon of history.daemons) {
    const { node, dismissedAt = Infinity, endedAt, imexRuns } = daemon;
    if (endedAt !== undefined && endedAt < dismissedAt && imexRuns.length > 0)
      yield `the daemon on ${node} ended unasked, and its IMEX with it`;
    for (const { imex, at } of stopsOf(history, daemon))
      if (at <= dismissedAt - WATCH_LAG_MS)
        yield `IMEX on ${node} was stopped although index ${imex.nodeID} was still its own`;
  }
}

/** Another node took the index, or the scenario renumbered the entry. A daemon's own move excuses nothing. */
function lostIndex(history: History, daemon: DaemonRecord, { nodeID, startedAt }: ImexRun, stoppedAt: number): boolean {
  const wasTaken = history.cliqueChanges.some(
    ({ at, after }) =>
      at > startedAt - WATCH_LAG_MS &&
      at < stoppedAt + WATCH_LAG_MS &&
      isCliqueOf(daemon, after) &&
      entryOf(after?.daemons, daemon.node)?.index !== nodeID &&
      after?.daemons.some(({ index }) => index === nodeID),
  );
  const wasRenumbered = history.tampered.some(
    ({ before, after }) =>
      entryOf(before?.daemons, daemon.node)?.index === nodeID &&
      (entryOf(after.daemons, daemon.node)?.index ?? nodeID) !== nodeID,
  );
  return wasTaken || wasRenumbered;
}

export function* staleNames(history: History): Iterable<string> {
  for (const { daemon, imex, entries } of liveDaemons(history)) {
    if (!imex) continue;
    const hosts = history.final.nodes.find(({ name }) => name === daemon.node)?.hosts ?? [];
    for (let index = 0; index < history.maxNodes; index++) {
      const rivals = entries
        .filter((entry) => entry.index === index && isIP(entry.ipAddress))
        .map(({ ipAddress }) => ipAddress);
      // NVIDIA's daemon leaves an empty slot out of the file.
      const [listed, resolved] = [hosts[index], imex.addresses[index]].map((address) => address || '127.0.0.2');
      if (!(rivals.length > 0 ? rivals : ['127.0.0.2']).includes(listed ?? ''))
        yield `the hosts file of ${daemon.node} has ${listed} in slot ${index}`;
      else if (resolved !== listed) yield `IMEX on ${daemon.node} has not looked slot ${index} up since it changed`;
    }
  }
}
