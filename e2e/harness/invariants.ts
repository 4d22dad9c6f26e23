/** The eight invariants of docs/reliability.md. It shares no logic with the product, only its types. */
import { isIP } from 'node:net';
import type { Clique, Entry } from '@compute-domains/api/clique';
import type { DaemonRecord, History } from './history.ts';
import type { ImexRun } from './imex-journal.ts';

export interface Violation {
  readonly invariant: number;
  readonly message: string;
  /** It happened, so waiting cannot mend it. The others describe a state that may yet settle. */
  readonly permanent: boolean;
}

type Check = (history: History) => Iterable<string>;

/** The harness hears of a write later than it happens. */
const WATCH_LAG_MS = 5000;
/** A write that a fault held up can land this long after it was true. */
const LATE_WRITE_MS = 35_000;

const CHECKS: readonly { invariant: number; always?: Check; atEnd?: Check }[] = [
  { invariant: 1, always: badClaims, atEnd: sharedIndices },
  { invariant: 1, atEnd: doubleEntries },
  { invariant: 2, always: liveObjectsDeleted },
  { invariant: 2, always: liveEntriesPruned, atEnd: wrongNodeIDs },
  { invariant: 3, always: unfoundedReady, atEnd: lingeringReady },
  { invariant: 3, always: contradictionsWritten, atEnd: ({ final }) => contradictions(final.domains) },
  { invariant: 4, always: needlessRestarts },
  { invariant: 5, atEnd: staleNames },
  { invariant: 6, atEnd: ({ final }) => final.lateWrites.map((write) => `still writing: ${write}`) },
  { invariant: 7, always: loggedConflicts },
  { invariant: 8, always: foreignChanges, atEnd: leftovers },
];

export function checkInvariants(history: History): Violation[] {
  return CHECKS.flatMap(({ invariant, always, atEnd }) => [
    ...[...(always?.(history) ?? [])].map((message) => ({ invariant, message, permanent: true })),
    ...[...(atEnd?.(history) ?? [])].map((message) => ({ invariant, message, permanent: false })),
  ]);
}

interface ProductWrite {
  readonly at: number;
  readonly version: string;
  readonly before: Entry[];
  readonly after: Entry[];
}

function versionOf(clique: Clique | undefined): bigint {
  return BigInt(clique?.metadata.resourceVersion ?? 0);
}

function* productWrites({ cliqueChanges, tampered }: History): Iterable<ProductWrite> {
  for (const { at, before, after } of cliqueChanges) {
    if (!after) continue;
    const { uid, resourceVersion } = after.metadata;
    // A watch that had to list again folds several writes into one change, so the programs answer only for what came
    // after the scenario's last write in it.
    const start = [before, ...tampered.map((edit) => edit.after)]
      .filter((clique) => clique?.metadata.uid === uid && versionOf(clique) <= versionOf(after))
      .reduce((newest, clique) => (versionOf(clique) > versionOf(newest) ? clique : newest), undefined);
    yield { at, version: resourceVersion, before: start?.daemons ?? [], after: after.daemons };
  }
}

function entryOf(entries: readonly Entry[] | undefined, node: string): Entry | undefined {
  return entries?.find(({ nodeName }) => nodeName === node);
}

function isCliqueOf({ domainUID, cliqueID }: DaemonRecord, clique: Clique | undefined): boolean {
  return clique?.metadata.name === `${domainUID}.${cliqueID}`;
}

function* liveDaemons({
  daemons,
  final,
}: History): Iterable<{ daemon: DaemonRecord; imex?: ImexRun; entries: Entry[] }> {
  for (const daemon of daemons.filter(({ endedAt }) => endedAt === undefined)) {
    const entries = final.cliques.find((clique) => isCliqueOf(daemon, clique))?.daemons ?? [];
    yield { daemon, entries, imex: daemon.imexRuns.find(({ running }) => running) };
  }
}

function* badClaims(history: History): Iterable<string> {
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

function* sharedIndices(history: History): Iterable<string> {
  const seen = new Set<string>();
  for (const { daemon, imex } of liveDaemons(history)) {
    const slot = `node ID ${imex?.nodeID} of ${daemon.domainUID}.${daemon.cliqueID}`;
    if (imex?.nodeID !== undefined && seen.has(slot)) yield `two IMEXes run as ${slot}`;
    seen.add(slot);
  }
}

function* doubleEntries({ final }: History): Iterable<string> {
  const seen = new Set<string>();
  for (const { metadata, daemons } of final.cliques) {
    for (const { nodeName } of daemons) {
      const place = `${nodeName} in ${metadata.name.split('.')[0]}`;
      if (seen.has(place)) yield `two cliques hold ${place}`;
      seen.add(place);
    }
  }
}

/** Cliques, DaemonSets and their pods have the domain's UID in their names, and any of them takes entries with it. */
function* liveObjectsDeleted({ deletions, domainChanges }: History): Iterable<string> {
  for (const { at, path } of deletions) {
    const changes = domainChanges.filter(({ before, after }) => path.includes((before ?? after)?.metadata.uid ?? '?'));
    const end = changes.find(({ after }) => !after || after.metadata.deletionTimestamp);
    if (changes.length > 0 && (end?.at ?? Infinity) > at + WATCH_LAG_MS)
      yield `${path} was deleted under a live domain`;
  }
}

function* liveEntriesPruned(history: History): Iterable<string> {
  for (const { at, version, before, after } of productWrites(history)) {
    for (const { nodeName, ipAddress } of before.filter((entry) => !entryOf(after, entry.nodeName))) {
      const runs = history.daemons.filter(
        ({ node, ip, startedAt }) => node === nodeName && ip === ipAddress && startedAt < at,
      );
      const wasLive = runs.some(
        ({ dismissedAt = Infinity, endedAt = Infinity }) => Math.min(dismissedAt, endedAt) > at,
      );
      const justLeft = runs.some(({ endedAt = Infinity }) => endedAt < at && endedAt > at - WATCH_LAG_MS);
      if (wasLive && !justLeft)
        yield `the entry of ${nodeName} was removed while its daemon ran, in version ${version}`;
    }
  }
}

function* wrongNodeIDs(history: History): Iterable<string> {
  for (const { daemon, imex, entries } of liveDaemons(history)) {
    const index = entryOf(entries, daemon.node)?.index;
    if (imex?.nodeID !== undefined && imex.nodeID !== index)
      yield `IMEX on ${daemon.node} is node ${imex.nodeID}, but its index is ${index}`;
  }
}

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

function* unfoundedReady(history: History): Iterable<string> {
  const changes = [
    ...[...productWrites(history)].map(({ at, before, after }) => ({
      at,
      before: readyEntries(before),
      after: readyEntries(after),
    })),
    ...history.domainChanges.map(({ at, before, after }) => ({
      at,
      before: readyRows(before),
      after: readyRows(after),
    })),
  ];
  // The status may briefly repeat what a scenario forged.
  const excused = new Set(
    history.tampered
      .flatMap(({ before, after }) => newClaims(readyEntries(before?.daemons ?? []), readyEntries(after.daemons)))
      .map(keyOf),
  );
  for (const { at, before, after } of changes) {
    for (const claim of newClaims(before, after).filter((ready) => !excused.has(keyOf(ready)))) {
      const wasAlive = ({ endedAt = Infinity }: DaemonRecord): boolean => endedAt > at - LATE_WRITE_MS;
      // The stand-in's clock ticks in hundredths of a second.
      const wasUp = ({ upAt = Infinity, sigtermAt = Infinity }: ImexRun, successor: ImexRun | undefined): boolean =>
        upAt < at + 20 && Math.min(sigtermAt, successor?.startedAt ?? Infinity) > at - LATE_WRITE_MS;
      if (!isBacked(history, claim, wasAlive, wasUp))
        yield `${claim.node} turned Ready at index ${claim.index} with no IMEX behind it`;
    }
  }
}

function* lingeringReady(history: History): Iterable<string> {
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
function contradictionsWritten({ domainChanges }: History): Iterable<string> {
  return contradictions(domainChanges.flatMap(({ after }) => (after?.status?.conditions ? after : [])));
}

function* contradictions(domains: History['final']['domains']): Iterable<string> {
  for (const { metadata, spec, status } of domains) {
    const condition = status?.conditions?.find(({ type }) => type === 'Ready');
    if (condition?.status === 'True' && status?.status !== 'Ready')
      yield `${metadata.name} is NotReady with a Ready condition that is True`;
    if (status?.status !== 'Ready' || condition?.reason === 'HostManaged') continue;
    if (status.nodes?.some((row) => row.status !== 'Ready')) yield `${metadata.name} is Ready with a node that is not`;
    if ((status.readyNodes ?? Infinity) < (spec?.numNodes ?? 0)) yield `${metadata.name} is Ready with too few nodes`;
  }
}

function* needlessRestarts(history: History): Iterable<string> {
  for (const daemon of history.daemons) {
    const { node, dismissedAt = Infinity, endedAt, imexRuns } = daemon;
    if (endedAt !== undefined && endedAt < dismissedAt && imexRuns.length > 0)
      yield `the daemon on ${node} ended unasked, and its IMEX with it`;
    const killed = history.final.nodes.find(({ name }) => name === node)?.killedImexPids ?? [];
    for (const [run, imex] of imexRuns.entries()) {
      // A process that SIGKILL ends leaves no last word, so only its successor shows it.
      const stoppedAt = imex.sigtermAt ?? (killed.includes(imex.pid) ? undefined : imexRuns[run + 1]?.startedAt);
      if (imex.nodeID === undefined || stoppedAt === undefined || stoppedAt > dismissedAt - WATCH_LAG_MS) continue;
      if (!lostIndex(history, daemon, imex, stoppedAt))
        yield `IMEX on ${node} was stopped although index ${imex.nodeID} was still its own`;
    }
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

function* staleNames(history: History): Iterable<string> {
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

const CONFLICT =
  /conflict|has been modified|already exists|testing value|test failed|rejected our request|precondition/i;

function* loggedConflicts({ logs }: History): Iterable<string> {
  for (const { source, line } of logs) {
    const isComplaint =
      /^\S+ (ERROR|WARN) |"level":"(error|warn)"/.test(line) && !line.includes('TemplateNameConflict');
    if (isComplaint && CONFLICT.test(line)) yield `${source} complained of a conflict: ${line}`;
  }
}

function foreignChanges({ final }: History): string[] {
  return final.foreign
    .filter(({ was, is }) => was !== is)
    .map(({ what, is }) => `${what} is not ours, and was ${is ? 'changed' : 'deleted'}`);
}

function leftovers({ final }: History): string[] {
  const alive = new Set(final.domains.map(({ metadata }) => metadata.uid));
  return final.dependents
    .filter(({ domainUID }) => !alive.has(domainUID))
    .map(({ what }) => `${what} has outlived its domain`);
}
