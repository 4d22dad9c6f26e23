import type { ChannelClaim, PodReference } from '@compute-domains/api/claim';
import type { JobAccount, JobRecord } from '@compute-domains/api/job-record';
import type { Identity } from '@compute-domains/kube/client/resource';
import type { Clock } from '@compute-domains/service/clock';
import type { Fabric } from './fabric.ts';
import { podOf, type RecordedGang } from './gangs.ts';
import { hasNews, newAccount, recordName, writeDueAt } from './plan.ts';
import { Track } from './track.ts';

/** A daemon's word of a restart can come after the end of the job that the restart has killed. */
const LATE_NEWS_MS = 30_000;
/** A record that cannot be written is given up this long after its job. */
const GIVE_UP_MS = 600_000;

/** A job that this leader follows, and how far its record is written. Its times are on the monotonic clock. */
export interface FollowedJob {
  readonly track: Track;
  readonly name: string;
  readonly seenAt: number;
  phaseAt: number;
  resourceVersion: string | undefined;
  stored: JobAccount | undefined;
  writes: number;
  writtenAt: number;
  refusedUntil: number;
}

const UNWRITTEN = {
  resourceVersion: undefined,
  stored: undefined,
  writes: 0,
  writtenAt: -Infinity,
  refusedUntil: -Infinity,
};

function dueAt(followed: FollowedJob): number {
  return Math.max(writeDueAt(followed.track.job, followed), followed.refusedUntil);
}

/** The jobs of one domain. An automatic domain has one, and a hand-written one any number, at once or in turn. */
export class DomainJobs {
  readonly domain: Identity;
  readonly #clock: Clock;
  /** By the name of the gang. */
  readonly #jobs = new Map<string, FollowedJob>();
  /** By the UID of the pod. A pod that was gone before it could be read has none. */
  #gangs = new Map<string, RecordedGang | undefined>();
  #onlyGang: RecordedGang | undefined;
  /** Kubernetes takes a claim's node away before it deletes the claim, which then looks like one that waits. */
  #placedClaims = new Set<string>();

  constructor(domain: Identity, clock: Clock) {
    this.domain = domain;
    this.#clock = clock;
  }

  /** Goes on from a record that an earlier leader has left open. */
  inherit({ metadata: { name, resourceVersion }, job }: JobRecord, unwatchedSince: string): void {
    const times = { seenAt: -Infinity, phaseAt: -Infinity };
    const track = new Track(job, unwatchedSince);
    this.#jobs.set(job.gang, { ...UNWRITTEN, ...times, track, name, resourceVersion, stored: job });
  }

  setOnlyGang(gang: RecordedGang): void {
    this.#onlyGang = gang;
  }

  addGangs(gangs: ReadonlyMap<string, RecordedGang | undefined>, claims: readonly ChannelClaim[]): void {
    const current = new Set(claims.map((claim) => podOf(claim)?.uid));
    this.#gangs = new Map([...[...this.#gangs].filter(([uid]) => current.has(uid)), ...gangs]);
  }

  /** The pods whose job has yet to be read. */
  unknownPods(claims: readonly ChannelClaim[]): PodReference[] {
    return this.#onlyGang
      ? []
      : claims.flatMap((claim) => podOf(claim) ?? []).filter(({ uid }) => !this.#gangs.has(uid));
  }

  observe(claims: readonly ChannelClaim[], fabric: Fabric): void {
    const [now, date] = [this.#clock.now(), this.#clock.date()];
    const claimsByGang = this.#byGang(claims);
    for (const [key, { gang, own }] of claimsByGang) {
      if (this.#jobs.has(key)) continue;
      const track = new Track(newAccount(gang, this.domain, own, date));
      this.#jobs.set(key, { ...UNWRITTEN, track, name: recordName(gang, own), seenAt: now, phaseAt: now });
    }
    const taken = new Set(claims.filter(({ pods }) => pods.length > 0).map(({ nodeName }) => nodeName));
    const mayHaveMore = this.unknownPods(claims).length > 0;
    for (const [key, followed] of this.#jobs) {
      const own = claimsByGang.get(key)?.own ?? [];
      const before = followed.track.job;
      // A job has not ended while a pod that may be one of its own is still to be read.
      if (own.length === 0 && mayHaveMore && !before.endedAt) continue;
      followed.track.observe(own, fabric, date.getTime(), (node) => taken.has(node));
      const { job } = followed.track;
      if (job.startedAt !== before.startedAt || job.endedAt !== before.endedAt) followed.phaseAt = now;
      if (this.#forgetAt(followed) <= now) this.#jobs.delete(key);
    }
  }

  get isEmpty(): boolean {
    return this.#jobs.size === 0;
  }

  /** The jobs whose records should be written now. */
  due(): FollowedJob[] {
    return [...this.#jobs.values()].filter((followed) => dueAt(followed) <= this.#clock.now());
  }

  /** When time alone next calls for a pass. */
  nextDeadline(): number {
    const wallOffsetMs = this.#clock.date().getTime() - this.#clock.now();
    const deadlines = [...this.#jobs.values()].flatMap((followed) => [
      dueAt(followed),
      this.#forgetAt(followed),
      followed.track.joinDeadline - wallOffsetMs,
    ]);
    return deadlines.filter((at) => at > this.#clock.now()).reduce((a, b) => Math.min(a, b), Infinity);
  }

  #forgetAt({ track: { job }, stored, phaseAt }: FollowedJob): number {
    if (!job.endedAt) return Infinity;
    return phaseAt + (hasNews(job, stored) ? GIVE_UP_MS : LATE_NEWS_MS);
  }

  #byGang(claims: readonly ChannelClaim[]): Map<string, { gang: RecordedGang; own: ChannelClaim[] }> {
    const byGang = new Map<string, { gang: RecordedGang; own: ChannelClaim[] }>();
    const placed = claims.filter(({ nodeName, metadata }) => nodeName || this.#placedClaims.has(metadata.uid));
    this.#placedClaims = new Set(placed.map(({ metadata }) => metadata.uid));
    for (const claim of claims) {
      const pod = podOf(claim);
      const gang = pod && (this.#onlyGang ?? this.#gangs.get(pod.uid));
      const isSpent = claim.pods.length === 0 && this.#placedClaims.has(claim.metadata.uid);
      if (!gang || isSpent) continue;
      const group = byGang.get(gang.name) ?? { gang, own: [] };
      group.own.push(claim);
      byGang.set(gang.name, group);
    }
    return byGang;
  }
}
