import { type ChannelClaim, claimedNodesOf } from '@compute-domains/api/claim';
import type { GapReason, JobAccount, TimelineEntry, TimelineType, Wait } from '@compute-domains/api/job-record';
import { nodeStateOf } from '@compute-domains/api/reasons';
import { restartKey } from '@compute-domains/api/restarts';
import { oneLine } from '@compute-domains/api/text';
import { timestamp } from '@compute-domains/service/clock';
import { longestWaits, mergeAccounts, withEntries, withGaps, withPlacement } from './account.ts';
import type { Fabric, FabricNode } from './fabric.ts';

/** A job's pods are created one after another, so its first can be running before its last exists. */
export const START_SETTLES_MS = 5000;
/** A job whose claims were allocated longer ago than this, when it is first seen, has run unwatched. */
const PROMPT_MS = 5000;
/** A leader may have gone without writing what happened in this much of its last time. */
const UNWRITTEN_MS = 90_000;
/** A node that a running job is given may be unready for this long before that counts as a fault. */
const JOIN_GRACE_MS = 30_000;
const MAX_MESSAGE_LENGTH = 256;

/** A node that the job has, or has had. */
interface Seat {
  readonly claimUID: string;
  readonly pod: string | undefined;
  /** On the wall clock, like every time here. */
  readonly since: number;
  /** When this leader first saw its present claim. */
  readonly seenAt: number;
  until: number;
  rack: string | undefined;
  state: 'starting' | 'ready' | 'lost';
  /** Another job has had the node since this one left it. */
  isPassedOn?: boolean;
}

const timeOf = (ms: number): string => timestamp(new Date(ms));
const msOf = (time: string | undefined, otherwise: number): number => (time ? Date.parse(time) : otherwise);

/** Follows one job through what each pass sees of its claims and of the fabric. It does no I/O, and reads no clock. */
export class Track {
  #job: JobAccount;
  readonly #seats = new Map<string, Seat>();
  readonly #restartsSeen = new Map<string, string>();
  /** The nodes that this track has itself seen Ready. */
  readonly #settled = new Set<string>();
  /** The nodes that are blamed for broken links just now. */
  #unlinked = new Set<string>();
  #isDeleted = false;
  readonly #unhealthy = new Set<string | undefined>();
  /** What the job has waited for since the last pass. */
  #waiting: (Omit<Wait, 'seconds'> & { readonly since: number }) | undefined;
  /** Set for a job that an earlier leader has recorded. */
  readonly #unwatchedSince: string | undefined;
  #isNew = true;

  constructor(job: JobAccount, unwatchedSince?: string) {
    this.#job = job;
    this.#unwatchedSince = unwatchedSince;
  }

  get job(): JobAccount {
    return this.#job;
  }

  /** When a node that is still starting will have taken too long. */
  get joinDeadline(): number {
    const starting = [...this.#seats.values()].filter(({ state, until }) => state === 'starting' && until === Infinity);
    return starting.reduce((first, { seenAt }) => Math.min(first, seenAt + JOIN_GRACE_MS), Infinity);
  }

  absorb(stored: JobAccount): void {
    this.#job = mergeAccounts(stored, this.#job);
  }

  /** `claims` are those of the job's pods that wait or run. `isTaken` says if another job has a node now. */
  observe(claims: readonly ChannelClaim[], fabric: Fabric, now: number, isTaken: (node: string) => boolean): void {
    if (this.#isNew) this.#catchUp(claims, now);
    const hasNewSeats = this.#seat(claims, fabric, now);
    this.#isNew = false;
    const held = [...this.#seats].filter(([, { until }]) => until === Infinity).map(([name]) => name);
    const nodes = held.flatMap((name) => fabric.nodes.get(name) ?? []);
    this.#countWait(claims, nodes, { hasNewSeats, isDeleted: fabric.isDeleted }, now);
    const entries = [
      ...this.#restarts(fabric, now, isTaken),
      ...this.#deletion(fabric, now),
      ...this.#hardwareFaults(nodes, now),
      ...(fabric.isDeleted ? [] : [...this.#losses(nodes, now), ...this.#links(nodes, fabric, now)]),
    ];
    const areLinksUnknown = nodes.some(({ peerProblem }) => peerProblem?.reason === 'PeerLinksUnknown');
    const blindness = [...fabric.blindness, ...(areLinksUnknown ? (['LinksUnchecked'] as const) : [])];
    // While a watch is broken, the job may have been given nodes that the cache does not show.
    this.#noteGaps(
      held.length > 0 ? blindness : blindness.filter((why) => why === 'WatchBroken' && claims.length),
      now,
    );
    const endedAt = claims.length > 0 ? undefined : (this.#job.endedAt ?? timeOf(now));
    this.#job = { ...withEntries(this.#job, entries), endedAt };
  }

  /** Accounts for the time before the first pass. */
  #catchUp(claims: readonly ChannelClaim[], now: number): void {
    const placedAt = claims
      .filter(({ nodeName }) => nodeName)
      .map(({ allocatedAt, metadata }) => msOf(allocatedAt ?? metadata.creationTimestamp, now));
    const firstPlacedAt = placedAt.reduce((a, b) => Math.min(a, b), now);
    const isLate = firstPlacedAt < now - PROMPT_MS;
    const from = this.#unwatchedSince ?? (isLate ? timeOf(firstPlacedAt) : undefined);
    if (from) this.#job = withGaps(this.#job, [{ reason: 'NoController', from, to: timeOf(now) }]);
    if (this.#unwatchedSince) this.#recall(claims, this.#unwatchedSince);
    if (this.#job.startedAt || claims.length === 0) return;
    const isPlaced = placedAt.length === claims.length;
    const until = isPlaced ? placedAt.reduce((a, b) => Math.max(a, b)) : now;
    const createdAt = claims.reduce(
      (first, { metadata }) => Math.min(first, msOf(metadata.creationTimestamp, now)),
      now,
    );
    const scheduling = { reason: 'Scheduling', seconds: Math.max(0, until - createdAt) / 1000 };
    this.#job = { ...this.#job, waits: longestWaits([...this.#job.waits, scheduling]) };
  }

  /** Takes from the stored record the nodes that the job has lost since, and the faults that need not be told again. */
  #recall(claims: readonly ChannelClaim[], unwatchedSince: string): void {
    const held = new Set(claimedNodesOf(claims));
    const until = Date.parse(unwatchedSince);
    // The record does not say when the job left a node. An older restart there that it lacks has hit another job.
    const since = Math.max(Date.parse(this.#job.queuedAt), until - UNWRITTEN_MS);
    for (const { name, rack } of this.#job.nodes.filter(({ name }) => !held.has(name)))
      this.#seats.set(name, { claimUID: '', pod: undefined, since, seenAt: until, until, rack, state: 'starting' });
    const restoredAt = this.#job.timeline.findLastIndex(({ type }) => type === 'LinksRestored');
    const lost = this.#job.timeline.slice(restoredAt + 1).filter(({ type }) => type === 'LinkLost');
    this.#unlinked = new Set(lost.flatMap(({ node }) => node ?? []));
    this.#isDeleted = this.#job.timeline.some(({ type }) => type === 'DomainDeleted');
    for (const { type, node } of this.#job.timeline) if (type === 'NodeUnhealthy') this.#unhealthy.add(node);
  }

  /** Returns whether a node has come. */
  #seat(claims: readonly ChannelClaim[], fabric: Fabric, now: number): boolean {
    const byNode = new Map(claims.flatMap((claim) => (claim.nodeName ? [[claim.nodeName, claim] as const] : [])));
    for (const [name, seat] of this.#seats) if (!byNode.has(name)) seat.until = Math.min(seat.until, now);
    let [hasCome, hasChanged] = [false, false];
    for (const [name, { metadata, allocatedAt, pods }] of byNode) {
      let seat = this.#seats.get(name);
      if (seat?.claimUID !== metadata.uid || seat.until < Infinity) {
        const since = Math.min(seat?.since ?? Infinity, msOf(allocatedAt ?? metadata.creationTimestamp, now));
        const state = this.#isNew && this.#unwatchedSince ? this.#storedStateOf(name, since) : 'starting';
        seat = {
          claimUID: metadata.uid,
          pod: pods[0]?.name,
          since,
          seenAt: now,
          until: Infinity,
          rack: seat?.rack,
          state,
        };
        this.#seats.set(name, seat);
        hasCome = true;
      }
      const node = fabric.nodes.get(name);
      const rack = oneLine(node?.row?.cliqueID ?? node?.pod?.cliqueID ?? '', 64) || seat.rack;
      hasChanged ||= rack !== seat.rack;
      seat.rack = rack;
    }
    const pods = claims.flatMap((claim) => claim.pods[0]?.name ?? claim.ownerPod?.name ?? []);
    const nodes = hasCome || hasChanged ? [...this.#seats].map(([name, { rack }]) => ({ name, rack })) : [];
    this.#job = withPlacement(this.#job, { nodes, nodeCount: 0, racks: [], rackCount: 0, pods });
    return hasCome;
  }

  /** An earlier leader has seen the nodes of a started job Ready, and they are held to that. */
  #storedStateOf(name: string, since: number): Seat['state'] {
    const last = this.#job.timeline.findLast(({ node, type }) => node === name && type.startsWith('Node'));
    if (last?.type === 'NodeLost' && Date.parse(last.time) >= since) return 'lost';
    return since <= msOf(this.#job.startedAt, -Infinity) ? 'ready' : 'starting';
  }

  /** Each moment until the start counts for one reason, so the waits add up to the whole. */
  #countWait(
    claims: readonly ChannelClaim[],
    nodes: readonly FabricNode[],
    { hasNewSeats, isDeleted }: { readonly hasNewSeats: boolean; readonly isDeleted: boolean },
    now: number,
  ): void {
    const isPending = claims.some(({ nodeName }) => !nodeName);
    let { startedAt, waits } = this.#job;
    if (startedAt && now - Date.parse(startedAt) < START_SETTLES_MS && (isPending || hasNewSeats))
      startedAt = undefined;
    if (startedAt) return;
    if (this.#waiting) {
      const { since, ...wait } = this.#waiting;
      const before = waits.find(({ reason }) => reason === wait.reason)?.seconds ?? 0;
      waits = longestWaits([{ ...wait, seconds: before + Math.max(0, now - since) / 1000 }, ...waits]);
    }
    const unready = nodes.filter(({ name, problem }) => problem && this.#seats.get(name)?.state === 'starting');
    const stuck = unready.find(({ problem }) => isTrouble(problem?.reason));
    // Whatever the nodes of a deleted domain lack follows from the deletion.
    if (isDeleted && (isPending || unready.length > 0)) this.#waiting = { reason: 'DomainDeleted', since: now };
    else if (stuck?.problem) {
      const message = oneLine(`${stuck.name}: ${stuck.problem.message}`, MAX_MESSAGE_LENGTH);
      this.#waiting = { reason: stuck.problem.reason, message, since: now };
    } else if (isPending || unready.length > 0)
      this.#waiting = { reason: isPending ? 'Scheduling' : 'Fabric', since: now };
    else {
      this.#waiting = undefined;
      // A job that is found running started when nobody saw it. The placing of its last pod is the nearest known time.
      const wasMissed =
        hasNewSeats && this.#job.gaps.some(({ reason, to }) => reason === 'NoController' && to === timeOf(now));
      const placedAt = [...this.#seats.values()].reduce((last, { since }) => Math.max(last, since), 0);
      if (claims.length > 0) startedAt = timeOf(wasMissed ? placedAt : now);
    }
    this.#job = { ...this.#job, startedAt, waits };
  }

  #entry(type: TimelineType, at: number, node: string | undefined, message: string): TimelineEntry {
    const pod = this.#seats.get(node ?? '')?.pod;
    return { time: timeOf(at), type, node, pod, message: oneLine(message, MAX_MESSAGE_LENGTH) };
  }

  /** A daemon's pod goes on showing its latest restart, which may have hit an earlier job in the same domain. */
  #restarts({ restarts }: Fabric, now: number, isTaken: (node: string) => boolean): TimelineEntry[] {
    // Word of a restart can come after the other job has left too, so it is not enough to ask who has the node now.
    for (const [node, seat] of this.#seats) if (seat.until < Infinity && isTaken(node)) seat.isPassedOn = true;
    return restarts.flatMap((restart) => {
      const { node, time, cause } = restart;
      const [seat, at] = [this.#seats.get(node), Date.parse(time)];
      if (!seat || this.#restartsSeen.get(node) === restartKey(restart)) return [];
      this.#restartsSeen.set(node, restartKey(restart));
      const isOurs = at <= seat.until || !seat.isPassedOn;
      // The node's clock may be behind, so a restart that appears on a node that was Ready counts whatever its time.
      const isNews = seat.state !== 'starting' && this.#settled.has(node);
      if (!isOurs || (at < seat.since && !isNews)) return [];
      return this.#entry('IMEXRestarted', at < seat.since ? now : at, node, cause);
    });
  }

  #deletion({ isDeleted }: Fabric, now: number): TimelineEntry[] {
    const isInUse = [...this.#seats.values()].some(({ until }) => until === Infinity);
    if (!isDeleted || !isInUse || this.#isDeleted) return [];
    this.#isDeleted = true;
    return [this.#entry('DomainDeleted', now, undefined, 'the domain was deleted while pods used it')];
  }

  /** IMEX can be Ready on a node whose GPUs are not, so what nvidia-smi says counts by itself, once for each node. */
  #hardwareFaults(nodes: readonly FabricNode[], now: number): TimelineEntry[] {
    return nodes.flatMap(({ name, pod }) => {
      const reading = pod?.health?.fabric;
      if (reading?.status !== 'False' || this.#unhealthy.has(name)) return [];
      this.#unhealthy.add(name);
      return this.#entry('NodeUnhealthy', now, name, `${reading.reason}: ${reading.message}`);
    });
  }

  #losses(nodes: readonly FabricNode[], now: number): TimelineEntry[] {
    return nodes.flatMap(({ name, problem, isReleased }) => {
      const seat = this.#seats.get(name);
      if (!seat) return [];
      if (!problem) {
        const wasLost = seat.state === 'lost';
        seat.state = 'ready';
        this.#settled.add(name);
        return wasLost ? this.#entry('NodeRecovered', now, name, 'it is Ready again') : [];
      }
      // Until the job starts, a failed node counts as a wait. One that it is given later has no other place in the record.
      const state = nodeStateOf(problem.reason);
      const isStuck = state === 'failed' || state === 'blocked' || now >= seat.seenAt + JOIN_GRACE_MS;
      const failsToJoin = seat.state === 'starting' && this.#job.startedAt && isStuck;
      if ((seat.state !== 'ready' && !failsToJoin) || isReleased) return [];
      seat.state = 'lost';
      return this.#entry('NodeLost', now, name, problem.message);
    });
  }

  /** Both ends report a broken link, so the entry names the node that the reports point to, where there is one. */
  #links(nodes: readonly FabricNode[], { suspects }: Fabric, now: number): TimelineEntry[] {
    const inUse = new Set(nodes.filter(({ isReleased }) => !isReleased).map(({ name }) => name));
    const reporters = nodes.filter(({ name, peerProblem }) => {
      if (!inUse.has(name) || !peerProblem || peerProblem.reason === 'PeerLinksUnknown') return false;
      // In a shared domain, a link to another job's node is none of this job's.
      const { count = Infinity, peers = [] } = peerProblem.details ?? {};
      return count > peers.length || peers.some(({ node }) => inUse.has(node));
    });
    const [first] = reporters;
    const before = this.#unlinked;
    if (!first) {
      // A node that is not Ready reports nothing, and neither does a job that is ending.
      const isSound = [...before].every((name) => inUse.has(name)) && nodes.every((n) => !n.problem && !n.peerProblem);
      if (before.size === 0 || !isSound) return [];
      this.#unlinked = new Set();
      return [this.#entry('LinksRestored', now, undefined, 'no daemon reports a broken link')];
    }
    const blamed: { readonly node: string; readonly message: string }[] = suspects.filter(({ node }) =>
      inUse.has(node),
    );
    if (blamed.length === 0 && before.size === 0)
      blamed.push({ node: first.name, message: first.peerProblem?.message ?? '' });
    this.#unlinked = new Set([...before, ...blamed.map(({ node }) => node)]);
    return blamed
      .filter(({ node }) => !before.has(node))
      .map(({ node, message }) => this.#entry('LinkLost', now, node, message));
  }

  #noteGaps(reasons: readonly GapReason[], now: number): void {
    const time = timeOf(now);
    const lasts = (reason: string): boolean => reasons.some((each) => each === reason);
    const gaps = this.#job.gaps.map((gap) => (gap.to || lasts(gap.reason) ? gap : { ...gap, to: time }));
    const begun = reasons.filter((reason) => !gaps.some((gap) => gap.reason === reason && !gap.to));
    this.#job = withGaps(
      { ...this.#job, gaps },
      begun.map((reason) => ({ reason, from: time })),
    );
  }
}

/** Whether a node's reason says more than that it is starting. */
function isTrouble(reason: string | undefined): boolean {
  const state = nodeStateOf(reason);
  return state === 'failed' || state === 'blocked' || reason === 'IMEXNotReady' || reason === 'DaemonPodMissing';
}
