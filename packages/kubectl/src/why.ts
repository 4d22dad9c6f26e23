import { UsageError } from '@compute-domains/service/errors';
import { findDomain } from './read/domains.ts';
import { readSnapshot } from './read/snapshots.ts';
import type { Subject } from './read/subject.ts';
import type { DomainReport } from './report/documents.ts';
import { reportDomain } from './report/domain-report.ts';
import type { Session } from './session.ts';

export interface Answer {
  readonly document: DomainReport;
  /** Whether the command exits 0. */
  readonly healthy: boolean;
}

export async function askWhy(session: Session, { kind, name }: Subject): Promise<Answer> {
  if (kind !== 'domain') throw new UsageError('give the name of a ComputeDomain');
  const snapshot = await readSnapshot(session, await findDomain(session, name));
  const document = reportDomain(snapshot, { kubectl: session.kubectl, minNodes: 0 });
  return { document, healthy: document.status === 'Ready' };
}
