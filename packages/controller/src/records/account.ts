/** Adds to a job's account within its limits. Adding the same again changes nothing, so a write can be repeated safely. */
import {
  type Gap,
  isFault,
  type JobAccount,
  RECORD_LIMITS,
  type TimelineEntry,
  type Wait,
} from '@compute-domains/api/job-record';
import { compareText } from '@compute-domains/api/text';

/** The first entries show the cause, and the last ones the end. */
const FIRST_ENTRIES_KEPT = RECORD_LIMITS.timeline / 2;
/** A node whose IMEX restarts is also seen to lose its Ready, within this time. */
const SAME_FAULT_MS = 10_000;

/** Of two items with one key, `choose` picks the one that stays. */
function unionBy<T>(items: readonly T[], keyOf: (item: T) => string, choose = (first: T, _second: T): T => first): T[] {
  const byKey = new Map<string, T>();
  for (const item of items) {
    const known = byKey.get(keyOf(item));
    byKey.set(keyOf(item), known === undefined ? item : choose(known, item));
  }
  return [...byKey.values()];
}

export function withEntries(job: JobAccount, added: readonly TimelineEntry[]): JobAccount {
  if (added.length === 0) return job;
  // Times are in whole seconds, so within one the order of arrival stands.
  const all = unionBy([...job.timeline, ...added], ({ time, type, node }) => `${time} ${type} ${node}`);
  const restarts = new Map<string | undefined, number[]>();
  for (const { type, node, time } of all) {
    if (type === 'IMEXRestarted') restarts.set(node, [...(restarts.get(node) ?? []), Date.parse(time)]);
  }
  const isPartOfRestart = ({ type, node, time }: TimelineEntry): boolean =>
    type === 'NodeLost' &&
    (restarts.get(node) ?? []).some((at) => Date.parse(time) >= at - 1000 && Date.parse(time) <= at + SAME_FAULT_MS);
  const isEcho = ({ type }: TimelineEntry): number => Number(type === 'LinkLost');
  const timeline = all
    .filter((entry) => !isPartOfRestart(entry))
    .sort((a, b) => compareText(a.time, b.time) || Number(isFault(b)) - Number(isFault(a)) || isEcho(a) - isEcho(b));
  const omitted = timeline.splice(FIRST_ENTRIES_KEPT, Math.max(0, timeline.length - RECORD_LIMITS.timeline));
  return { ...job, timeline, omittedEntries: job.omittedEntries + omitted.length };
}

/** Past the limit a gap is joined to the previous one of its reason. That overstates what was missed, and hides nothing. */
export function withGaps(job: JobAccount, added: readonly Gap[]): JobAccount {
  const gaps: Gap[] = [];
  const all = [...job.gaps, ...added].sort((a, b) => compareText(a.from, b.from));
  let excess = all.length - RECORD_LIMITS.gaps;
  for (const gap of all) {
    const at = gaps.findLastIndex(({ reason }) => reason === gap.reason);
    const last = gaps[at];
    if (last && (excess > 0 || last.to === undefined || last.to >= gap.from)) {
      gaps[at] = { ...last, to: gap.to && last.to && last.to > gap.to ? last.to : gap.to };
      excess--;
    } else gaps.push(gap);
  }
  return { ...job, gaps };
}

/** The longest come first. */
export function longestWaits(waits: readonly Wait[]): Wait[] {
  return unionBy(
    waits,
    ({ reason }) => reason,
    (a, b) => (b.seconds > a.seconds ? b : a),
  )
    .sort((a, b) => b.seconds - a.seconds)
    .slice(0, RECORD_LIMITS.waits);
}

type Placement = Pick<JobAccount, 'nodes' | 'nodeCount' | 'racks' | 'rackCount' | 'pods'>;

/** Beyond the names that a record holds, two accounts cannot tell if they count the same nodes, so the larger count stands. */
export function withPlacement(job: JobAccount, added: Placement): JobAccount {
  const nodes = unionBy(
    [...job.nodes, ...added.nodes],
    ({ name }) => name,
    (a, b) => (a.rack ? a : b),
  );
  const named = new Map<string, number>();
  for (const { rack } of nodes) if (rack) named.set(rack, (named.get(rack) ?? 0) + 1);
  const racks = unionBy(
    [...job.racks, ...added.racks, ...[...named].map(([name, nodeCount]) => ({ name, nodeCount }))],
    ({ name }) => name,
    (a, b) => (b.nodeCount > a.nodeCount ? b : a),
  );
  const byName = (a: { name: string }, b: { name: string }): number => compareText(a.name, b.name);
  return {
    ...job,
    nodeCount: Math.max(job.nodeCount, added.nodeCount, nodes.length),
    nodes: nodes.sort(byName).slice(0, RECORD_LIMITS.nodes),
    rackCount: Math.max(job.rackCount, added.rackCount, racks.length),
    racks: racks.sort(byName).slice(0, RECORD_LIMITS.racks),
    pods: [...new Set([...job.pods, ...added.pods])].slice(0, RECORD_LIMITS.pods),
  };
}

/** Goes on from a record that turned out to exist: the job has run before, or the reply to a write was lost. */
export function mergeAccounts(stored: JobAccount, own: JobAccount): JobAccount {
  const merged = withEntries(withGaps(withPlacement(stored, own), own.gaps), own.timeline);
  return {
    ...merged,
    domain: own.domain,
    startedAt: stored.startedAt ?? own.startedAt,
    endedAt: own.endedAt,
    waits: stored.startedAt ? stored.waits : longestWaits([...stored.waits, ...own.waits]),
    omittedEntries: Math.max(merged.omittedEntries, own.omittedEntries),
  };
}
