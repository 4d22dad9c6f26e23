/** How a record begins, when it is written, and when it goes. */
import { createHash } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import type { ChannelClaim } from '@compute-domains/api/claim';
import {
  firstFaultOf,
  JOB_RECORDS,
  type JobAccount,
  type JobRecord,
  RECORD_ENDED_ANNOTATION,
  RECORD_STATE_LABEL,
  recordLabels,
} from '@compute-domains/api/job-record';
import type { Meta } from '@compute-domains/api/meta';
import { recordTime } from '@compute-domains/api/restarts';
import type { Identity } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { Succession } from '@compute-domains/kube/leader/election';
import { timestamp } from '@compute-domains/service/clock';
import { podOf, type RecordedGang } from './gangs.ts';
import { START_SETTLES_MS } from './track.ts';

/** A job that has yet to start gets its record after this long. */
const LONG_WAIT_MS = 30_000;
/** A job's last faults and its end come together, and share a write. */
const END_SETTLES_MS = 2000;
const FIRST_PAUSE_MS = 5000;
const LONGEST_PAUSE_MS = 60_000;

/** Bare pods have no UID in common, so each of their runs is named from its first pod. */
export function recordName({ name, owners }: RecordedGang, [first]: readonly ChannelClaim[]): string {
  if (owners.length > 0 || !first) return name;
  return `${name}-${createHash('sha256')
    .update(`${podOf(first)?.uid}`)
    .digest('hex')
    .slice(0, 6)}`;
}

export function newAccount(
  gang: RecordedGang,
  domain: Identity,
  claims: readonly ChannelClaim[],
  now: Date,
): JobAccount {
  const [claimedAt = timestamp(now)] = claims.flatMap(({ metadata }) => metadata.creationTimestamp ?? []).sort();
  const queuedAt = gang.submittedAt && gang.submittedAt < claimedAt ? gang.submittedAt : claimedAt;
  const seconds = (Date.parse(claimedAt) - Date.parse(queuedAt)) / 1000;
  return {
    gang: gang.name,
    owners: [...gang.owners],
    domain: { name: domain.name, uid: domain.uid },
    queuedAt,
    // Both times are in whole seconds, so a difference of one may be no wait at all.
    waits: seconds > 1 ? [{ reason: 'Admission', seconds }] : [],
    nodeCount: 0,
    nodes: [],
    rackCount: 0,
    racks: [],
    pods: [],
    timeline: [],
    omittedEntries: 0,
    gaps: [],
  };
}

/**
 * Since when nobody has watched a job whose record a new leader finds open. The record's writer watched it until its lease
 * ended. That time is known only if no other leader came between.
 */
export function unwatchedSince({ writer }: JobRecord, succession: Succession | undefined): string {
  const isPredecessor =
    succession && writer.term !== undefined && succession.term - writer.term <= 1 && succession.term >= writer.term;
  const renewedAt = isPredecessor ? recordTime(succession.lastRenewedAt) : undefined;
  return renewedAt && renewedAt > writer.time ? renewedAt : writer.time;
}

/** What this leader has written of a record. The times are on the monotonic clock. */
export interface WriteHistory {
  readonly stored: JobAccount | undefined;
  readonly writes: number;
  readonly writtenAt: number;
  /** When the job was first seen, and when it was last seen to start or end. */
  readonly seenAt: number;
  readonly phaseAt: number;
}

/** A wait grows with every pass, which is no reason to write. */
export function hasNews(job: JobAccount, stored: JobAccount | undefined): boolean {
  return !stored || (job !== stored && !isDeepStrictEqual(plain(job), plain(stored)));
}

function plain(job: JobAccount): unknown {
  return JSON.parse(JSON.stringify({ ...job, waits: undefined }));
}

/**
 * A job without faults is written once it has started and once it has ended, and a very short one only then. The first
 * fault is written at once, so that no later leader can call the job faultless. Other news waits longer with each write.
 */
export function writeDueAt(job: JobAccount, { stored, writes, writtenAt, seenAt, phaseAt }: WriteHistory): number {
  if (!hasNews(job, stored)) return Infinity;
  if (firstFaultOf(job) && !(stored && firstFaultOf(stored))) return -Infinity;
  const pacedAt = writtenAt + Math.min(LONGEST_PAUSE_MS, FIRST_PAUSE_MS * 2 ** (writes - 1));
  if (job.endedAt) return stored?.endedAt ? pacedAt : phaseAt + END_SETTLES_MS;
  return Math.max(pacedAt, job.startedAt ? phaseAt + START_SETTLES_MS : seenAt + LONG_WAIT_MS);
}

export interface RecordPlace {
  readonly namespace: string;
  readonly name: string;
  /** Undefined until the record is known to exist. */
  readonly resourceVersion: string | undefined;
}

export function writeRecord(place: RecordPlace, job: JobAccount, writer: JobRecord['writer']): Write {
  const { namespace, name, resourceVersion } = place;
  const waits = job.waits
    .map((wait) => ({ ...wait, seconds: Math.round(wait.seconds) }))
    .filter(({ seconds }) => seconds > 0);
  const metadata = {
    name,
    resourceVersion,
    labels: recordLabels(job),
    annotations: job.endedAt ? { [RECORD_ENDED_ANNOTATION]: job.endedAt } : undefined,
    // This clears them. A record has one writer, and they would double what each sweep has to list.
    managedFields: resourceVersion ? [{}] : undefined,
  };
  const body = { apiVersion: JOB_RECORDS.apiVersion, kind: JOB_RECORDS.kind, metadata, job: { ...job, waits }, writer };
  const target = { resource: JOB_RECORDS, namespace };
  return resourceVersion ? { verb: 'update', target: { ...target, name }, body } : { verb: 'create', target, body };
}

/** All that a sweep keeps of a record whose job has ended. */
export interface EndedRecord extends Identity {
  readonly endedAt: number;
  readonly isFaulty: boolean;
}

export function endedRecordOf(metadata: Meta): EndedRecord {
  const { name, namespace, uid, resourceVersion, labels, annotations, creationTimestamp } = metadata;
  const endedAt = Date.parse(recordTime(annotations?.[RECORD_ENDED_ANNOTATION]) ?? creationTimestamp ?? '');
  return { name, namespace, uid, resourceVersion, endedAt, isFaulty: labels?.[RECORD_STATE_LABEL] === 'faulty' };
}

export function planSweep(
  records: readonly EndedRecord[],
  expiredBefore: number,
  mostInNamespace: number,
): EndedRecord[] {
  const kept = new Map<string | undefined, number>();
  return records
    .toSorted((a, b) => Number(b.isFaulty) - Number(a.isFaulty) || b.endedAt - a.endedAt)
    .filter(({ namespace, endedAt }) => {
      if (endedAt < expiredBefore) return true;
      const count = (kept.get(namespace) ?? 0) + 1;
      kept.set(namespace, count);
      return count > mostInNamespace;
    });
}
