import { type ComputeDomain, parseDomain } from '@compute-domains/api/domain';
import { DOMAINS } from '@compute-domains/api/names';
import { hasCode } from '@compute-domains/kube/client/api-error';
import { fieldEquals } from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import { systemClock as clock, sleep } from '@compute-domains/service/clock';
import { UsageError } from '@compute-domains/service/errors';
import { silentLogger } from '@compute-domains/service/log';
import { Wakeup } from '@compute-domains/service/wakeup';
import type { WaitRequest } from './arguments.ts';
import { describeFailure } from './failure.ts';
import { findDomain } from './read/domains.ts';
import { readSnapshot } from './read/snapshots.ts';
import type { DomainReport } from './report/documents.ts';
import { reportDomain } from './report/domain-report.ts';
import { mayBeTruncated } from './report/membership.ts';
import { statusOnly } from './report/snapshot.ts';
import type { Session } from './session.ts';
import type { Progress } from './view/progress.ts';
import { restAfterMs } from './watch.ts';
import { reportInFull } from './why.ts';

export interface WaitOutcome {
  readonly report: DomainReport;
  readonly timedOut: boolean;
}

const TICK_MS = 1000;

/**
 * Follows the domain's status, which costs one watch. The daemons are read only to confirm a Ready, to stand in for a
 * status that may be truncated, and for the final report. A fault of the API server is outlasted until the time-out.
 */
export async function waitForDomain(
  session: Session,
  { name, nodes: minNodes, timeoutMs }: WaitRequest,
  onProgress: (progress: Progress) => void,
): Promise<WaitOutcome> {
  const startedAt = clock.now();
  const leftMs = (): number => startedAt + timeoutMs - clock.now();
  const terms = { kubectl: session.kubectl, minNodes };
  const first = await findDomain(session, name);
  const changed = new Wakeup(clock);
  const watching = new AbortController();
  const latest = followDomain(session, first, changed, watching.signal);
  let report = reportDomain(statusOnly(first), terms);
  try {
    for (;;) {
      const passStartedAt = clock.now();
      const isLast = leftMs() <= 0;
      let fault: string | undefined;
      try {
        const domain = await latest();
        const isDoomed = domain.metadata.deletionTimestamp !== undefined || domain.specProblem !== undefined;
        const claimed = reportDomain(statusOnly(domain), terms);
        const mustRead = isLast || isDoomed || claimed.status === 'Ready' || mayBeTruncated(domain);
        report = mustRead ? reportDomain(await readSnapshot(session, domain), terms) : claimed;
        // Someone who has waited in vain is told about the job's pods too.
        if (report.status !== 'Ready' && (isDoomed || isLast)) report = await reportInFull(session, domain, minNodes);
        if (report.status === 'Ready' || isDoomed) return { report, timedOut: false };
        if (isLast) return { report, timedOut: true };
      } catch (error) {
        if (isLast || error instanceof UsageError || hasCode(error, 401, 403)) throw error;
        fault = describeFailure(error, session.server);
      }
      onProgress({ summary: report, elapsedMs: clock.now() - startedAt, fault });
      await sleep(clock, Math.min(leftMs(), restAfterMs(clock.now() - passStartedAt)));
      await changed.wait(Math.max(0, Math.min(TICK_MS, leftMs())));
    }
  } finally {
    watching.abort();
  }
}

/** Returns the function that gives the domain as it is now: from a watch while that works, else from a plain read. */
function followDomain(
  { client }: Session,
  first: ComputeDomain,
  changed: Wakeup,
  signal: AbortSignal,
): () => Promise<ComputeDomain> {
  const { name, namespace, uid } = first.metadata;
  let isCurrent = false;
  const cache = new Informer({
    client,
    clock,
    random: Math.random,
    log: silentLogger,
    selection: { resource: DOMAINS, namespace, fieldSelector: fieldEquals('metadata.name', name) },
    parse: parseDomain,
    indexBy: () => name,
    onChange: changed.ring,
    onSync: (fault) => {
      isCurrent = fault === undefined;
    },
  });
  void cache.run(signal);
  const read = async (): Promise<ComputeDomain | undefined> => {
    const raw = await client.get({ resource: DOMAINS, namespace, name });
    return raw === undefined ? undefined : parseDomain(raw);
  };
  return async () => {
    const domain = isCurrent ? cache.get(first.metadata) : await read();
    if (domain?.metadata.uid !== uid) throw new UsageError(`ComputeDomain ${namespace}/${name} was deleted`);
    return domain;
  };
}
