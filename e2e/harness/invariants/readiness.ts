/** Invariant 3: every Ready has a daemon and an IMEX behind it. */
import type { Entry } from '@compute-domains/api/clique';
import { CLIQUES, DOMAINS } from '@compute-domains/api/names';
import type { DaemonRecord, History } from '../history/history.ts';
import type { ImexRun } from '../nodes/imex-journal.ts';
import { excusesOf } from './excuses.ts';
import { isRestored, productWrites } from './reading.ts';
import { type Span, subtract, totalMs } from './spans.ts';
import { DAEMON_NEEDS } from './withdrawal.ts';

/** How long after it was last true a Ready can still land, not counting the time that an injected fault explains. */
const LATE_WRITE_MS = 5000;

interface Claim {
  readonly node: string;
  readonly ip: string;
  readonly index: number | undefined;
}

function keyOf(claim: Claim): string {
  return JSON.stringify(claim);
}

function newClaims(before: readonly Claim[], after: readonly Claim[]): Claim[] {
  const known = new Set(before.map(keyOf));
  return after.filter((claim) => !known.has(keyOf(claim)));
}

function readyEntries(entries: readonly Entry[]): Claim[] {
  return entries
    .filter(({ status }) => status === 'Ready')
    .map(({ nodeName, ipAddress, index }) => ({ node: nodeName, ip: ipAddress, index }));
}

function readyRows(domain: History['final']['domains'][number] | undefined): Claim[] {
  const rows = domain?.status?.nodes?.filter(({ status }) => status === 'Ready') ?? [];
  return rows.map(({ name, ipAddress, index }) => ({ node: name, ip: ipAddress, index }));
}

/** Whether a daemon, and on a fabric an IMEX with that node ID, stood behind a claim of Ready. */
function isBacked(
  history: History,
  { node, ip, index }: Claim,
  daemonFits: (daemon: DaemonRecord) => boolean,
  imexFits: (imex: ImexRun, successor: ImexRun | undefined) => boolean,
): boolean {
  if (!history.final.nodes.some(({ name }) => name === node)) return true;
  return history.daemons
    .filter((daemon) => daemon.node === node && daemon.ip === ip && daemonFits(daemon))
    .some(
      ({ cliqueID, imexRuns }) =>
        cliqueID === '' || imexRuns.some((imex, run) => imex.nodeID === index && imexFits(imex, imexRuns[run + 1])),
    );
}

/** A row rests on what the daemon and the kubelet last reported, and on what a controller has seen of that. */
function rowExcuses(history: History, node: string): Span[] {
  const request = (_: string, path: string): boolean =>
    ['pods', CLIQUES.plural, DOMAINS.plural].some((plural) => path.includes(`/${plural}`));
  return [
    ...excusesOf(history, node, { ...DAEMON_NEEDS, kubelet: true }),
    ...history.controllers.flatMap(({ name }) =>
      excusesOf(history, name, { writes: `${DOMAINS.plural}/status`, request }),
    ),
    // A restore brings back entries and pods that were Ready at the time of the snapshot.
    ...history.restores.map(({ snapshotAt, to }) => ({ from: snapshotAt, to })),
  ];
}

export function* unfoundedReady(history: History): Iterable<string> {
  const changes = [
    ...[...productWrites(history)].map(({ at, before, after }) => ({
      at,
      before: readyEntries(before),
      after: readyEntries(after),
      excusesFor: (node: string): Span[] => excusesOf(history, node, DAEMON_NEEDS),
    })),
    ...history.domainChanges
      .filter(({ at }) => !isRestored(history, at))
      .map(({ at, before, after }) => ({
        at,
        before: readyRows(before),
        after: readyRows(after),
        excusesFor: (node: string): Span[] => rowExcuses(history, node),
      })),
  ];
  // The status may briefly repeat what a scenario forged.
  const excused = new Set(
    history.tampered
      .flatMap(({ before, after }) => newClaims(readyEntries(before?.daemons ?? []), readyEntries(after.daemons)))
      .map(keyOf),
  );
  for (const { at, before, after, excusesFor } of changes) {
    for (const claim of newClaims(before, after).filter((ready) => !excused.has(keyOf(ready)))) {
      const isRecent = (end: number): boolean =>
        at - end < LATE_WRITE_MS || totalMs(subtract([{ from: end, to: at }], excusesFor(claim.node))) < LATE_WRITE_MS;
      const wasAlive = ({ endedAt = Infinity }: DaemonRecord): boolean => isRecent(endedAt);
      // The stand-in's clock ticks in hundredths of a second.
      const wasUp = (
        { upAt = Infinity, sigtermAt = Infinity, killedAt = Infinity }: ImexRun,
        successor: ImexRun | undefined,
      ): boolean => upAt < at + 20 && isRecent(Math.min(sigtermAt, killedAt, successor?.startedAt ?? Infinity));
      if (!isBacked(history, claim, wasAlive, wasUp))
        yield `${claim.node} turned Ready at index ${claim.index} with no IMEX behind it`;
    }
  }
}

export function* lingeringReady(history: History): Iterable<string> {
  const { cliques, domains, nodes } = history.final;
  const isDead = ({ node }: Claim): boolean => nodes.some(({ name, isDead }) => name === node && isDead);
  const claims = [
    ...cliques
      .flatMap(({ daemons }) => readyEntries(daemons).filter((claim) => !isDead(claim)))
      .map((claim) => ({ claim, place: 'clique' })),
    ...domains.flatMap(readyRows).map((claim) => ({ claim, place: 'status' })),
  ];
  for (const { claim, place } of claims) {
    if (
      !isBacked(
        history,
        claim,
        ({ endedAt }) => endedAt === undefined,
        ({ running }) => running && !nodes.some(({ name, imexIsUnready }) => name === claim.node && imexIsUnready),
      )
    ) {
      yield `${claim.node} is Ready in its ${place} with no IMEX behind it`;
    }
  }
}

/** A status without conditions may be the work of a daemon from before cliques, which writes only its own row. */
export function contradictionsWritten({ domainChanges }: History): Iterable<string> {
  return contradictions(domainChanges.flatMap(({ after }) => (after?.status?.conditions ? after : [])));
}

export function* contradictions(domains: History['final']['domains']): Iterable<string> {
  for (const { metadata, spec, status } of domains) {
    const condition = status?.conditions?.find(({ type }) => type === 'Ready');
    if (condition?.status === 'True' && status?.status !== 'Ready')
      yield `${metadata.name} is NotReady with a Ready condition that is True`;
    if (status?.status !== 'Ready' || condition?.reason === 'HostManaged') continue;
    if (status.nodes?.some((row) => row.status !== 'Ready')) yield `${metadata.name} is Ready with a node that is not`;
    if ((status.readyNodes ?? Infinity) < (spec?.numNodes ?? 0)) yield `${metadata.name} is Ready with too few nodes`;
  }
}
