/** Which of the records under a name are those of the subject. A name can be used again by a later job. */
import { firstFaultOf, type JobRecord } from '@compute-domains/api/job-record';
import { compareText } from '@compute-domains/api/text';
import { subjectObject } from './selection.ts';
import type { State } from './state.ts';
import type { Subject } from './subject.ts';

/** A TrainJob runs as a JobSet of the same name, and Volcano's kind is called Job. */
const RECORDED_KINDS: ReadonlyMap<string, string> = new Map([
  ['trainjob', 'jobset'],
  ['vcjob', 'job'],
]);

export function recordedKind({ kind }: Subject): string {
  return RECORDED_KINDS.get(kind) ?? kind;
}

export interface SortedRecords {
  /** One for each gang of the job, those with the earliest fault first. */
  readonly own: readonly JobRecord[];
  /** Of earlier jobs with that name, that CronJob or that domain, newest first. */
  readonly earlier: readonly JobRecord[];
}

export function sortRecords({ subject, local, extras: { records = [] } }: State): SortedRecords {
  const all = records.toSorted((a, b) => compareText(b.job.queuedAt, a.job.queuedAt));
  // A record names a TrainJob's JobSet, so only that has a UID to compare.
  const object = subjectObject(subject.kind === 'trainjob' ? { ...subject, kind: 'jobset' } : subject, local);
  const jobOf = ({ job, metadata }: JobRecord): string => job.owners[0]?.uid ?? metadata.uid;
  const isOfObject = ({ job }: JobRecord): boolean => {
    if (!object) return true;
    // A record does not hold the UIDs of pods, but one that ended before a pod was created is not that pod's.
    if ('phase' in object) return !job.endedAt || Date.parse(job.endedAt) >= object.createdAt;
    return job.owners.some(({ uid }) => uid === object.uid);
  };
  const latest = all.find(isOfObject);
  const isOwn = (record: JobRecord): boolean => latest !== undefined && jobOf(record) === jobOf(latest);
  const faultTime = ({ job }: JobRecord): string => firstFaultOf(job)?.time ?? 'never';
  return {
    own: all.filter(isOwn).sort((a, b) => compareText(faultTime(a), faultTime(b))),
    earlier: all.filter((record) => !isOwn(record)),
  };
}
