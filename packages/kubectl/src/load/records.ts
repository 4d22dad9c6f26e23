/** Adds the controller's records to a question, and answers from them alone for a subject that has gone. */
import { JOB_RECORDS, type JobRecord, parseJobRecord, subjectLabel } from '@compute-domains/api/job-record';
import { firstFew } from '@compute-domains/api/text';
import { UsageError } from '@compute-domains/service/errors';
import type { Session } from '../session.ts';
import { isLive } from '../state/pod.ts';
import { recordedKind } from '../state/records.ts';
import { type State, stateOf } from '../state/state.ts';
import type { Subject } from '../state/subject.ts';
import { listIfAllowed, type Reader } from './access.ts';
import { DomainNotFound } from './domains.ts';
import { load, NotFound } from './subject.ts';

export async function loadWithRecords(session: Session, subject: Subject): Promise<State> {
  if (subject.kind === 'node') return load(session, subject);
  let state: State;
  try {
    state = await load(session, subject);
  } catch (error) {
    if (!(error instanceof NotFound || error instanceof DomainNotFound)) throw error;
    return loadGone(session, subject, error);
  }
  // A domain that exists is asked about its present, and may have had thousands of jobs.
  if (['domain', 'uid'].includes(state.subject.kind)) return state;
  const records = await readRecords(session.reader, state.local.namespace, subject);
  const unseen = records || state.pods.some(isLive) ? state.unseen : [...state.unseen, 'records' as const];
  return { ...state, unseen, extras: { ...state.extras, records } };
}

async function loadGone({ reader, namespace: asked }: Session, subject: Subject, notFound: Error): Promise<State> {
  const records = await readRecords(reader, asked, subject);
  if (!records)
    throw new UsageError(`${notFound.message}, and you may not list the JobRecords of those that have gone`);
  const [namespace, ...others] = new Set(records.map(({ metadata }) => metadata.namespace ?? ''));
  if (namespace === undefined) throw notFound;
  if (others.length > 0) {
    const where = firstFew([namespace, ...others]);
    throw new UsageError(`${subject.kind} "${subject.name}" has records in ${where}; choose one with -n`);
  }
  const local = { namespace, pods: [], owners: [], ownerKinds: new Set([subject.kind]) };
  return stateOf({ subject, local, domains: [], extras: { records }, unseen: [] });
}

function readRecords(
  reader: Reader,
  namespace: string | undefined,
  subject: Subject,
): Promise<JobRecord[] | undefined> {
  const labelSelector = subjectLabel(recordedKind(subject), subject.name);
  return listIfAllowed(reader, { resource: JOB_RECORDS, namespace, labelSelector }, parseJobRecord);
}
