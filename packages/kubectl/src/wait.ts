import { type ComputeDomain, parseDomain } from '@compute-domains/api/domain';
import { DOMAINS } from '@compute-domains/api/names';
import { fieldEquals } from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import { systemClock as clock, sleep } from '@compute-domains/service/clock';
import { UsageError } from '@compute-domains/service/errors';
import { silentLogger } from '@compute-domains/service/log';
import { Wakeup } from '@compute-domains/service/wakeup';
import type { WaitRequest } from './arguments.ts';
import { describeFailure, isFinal } from './failure.ts';
import { readSnapshot } from './read/snapshots.ts';
import type { DomainReport, Explanation } from './report/documents.ts';
import { reportDomain } from './report/domain-report.ts';
import { mayBeTruncated } from './report/membership.ts';
import { statusOnly } from './report/snapshot.ts';
import { isForGood, progressOf } from './report/workload/progress.ts';
import { workloadCauses } from './report/workload/report.ts';
import type { Session } from './session.ts';
import type { Progress } from './view/progress.ts';
import { restAfterMs } from './watch.ts';
import { domainOf, explainWorkload, NotFound, reportInFull } from './why.ts';

export interface WaitOutcome {
  readonly report: DomainReport | Explanation;
  /** `hopeless` is a domain that can never be Ready, or a job that has failed. */
  readonly end: 'done' | 'hopeless' | 'timedOut';
}

const TICK_MS = 1000;

export function waitFor(
  session: Session,
  request: WaitRequest,
  onProgress: (progress: Progress) => void,
): Promise<WaitOutcome> {
  const isDomain = request.subject.kind === 'domain' || request.subject.kind === 'uid';
  return (isDomain ? waitForDomain : waitForWorkload)(session, request, onProgress);
}

/** An automatic domain comes after its job, and is Ready while it is empty. So it is the job that is asked about. */
async function waitForWorkload(
  session: Session,
  { subject, nodes: minNodes, timeoutMs }: WaitRequest,
  onProgress: (progress: Progress) => void,
): Promise<WaitOutcome> {
  const startedAt = clock.now();
  const leftMs = (): number => startedAt + timeoutMs - clock.now();
  let summary: Progress['summary'] | undefined;
  let first: Explanation | undefined;
  for (;;) {
    const passStartedAt = clock.now();
    const isLast = leftMs() <= 0;
    let fault: string | undefined;
    try {
      const namespace = first?.subject.namespace ?? session.namespace;
      const report = await explainWorkload({ ...session, namespace }, subject);
      first ??= report;
      // A namesake that has taken its place says nothing about the one that was waited for.
      if (report.uid !== first.uid) return { report: deleted(first), end: 'hopeless' };
      const { end, ...counts } = progressOf(report, minNodes);
      if (end || isLast) return { report, end: end ?? 'timedOut' };
      summary = counts;
    } catch (error) {
      if (first && error instanceof NotFound) return { report: deleted(first), end: 'hopeless' };
      if (!summary || isLast || isFinal(error)) throw error;
      fault = describeFailure(error, session.server);
    }
    onProgress({ summary, elapsedMs: clock.now() - startedAt, fault });
    await sleep(clock, Math.min(leftMs(), Math.max(TICK_MS, restAfterMs(clock.now() - passStartedAt))));
  }
}

function deleted(last: Explanation): Explanation {
  const finding = {
    reason: 'WorkloadDeleted',
    message: `${last.subject.kind} ${last.subject.name} was deleted`,
  } as const;
  return {
    ...last,
    healthy: false,
    started: false,
    causes: workloadCauses([{ finding }], []),
    facts: [],
    pods: [],
    domains: [],
  };
}

/**
 * Follows the domain's status, which costs one watch. The daemons are read only to confirm a Ready, to stand in for a
 * status that may be truncated, and for the final report. A fault of the API server is outlasted until the time-out.
 */
async function waitForDomain(
  session: Session,
  { subject, nodes: minNodes, timeoutMs }: WaitRequest,
  onProgress: (progress: Progress) => void,
): Promise<WaitOutcome> {
  const startedAt = clock.now();
  const leftMs = (): number => startedAt + timeoutMs - clock.now();
  const terms = { kubectl: session.kubectl, minNodes };
  const first = await domainOf(session, subject);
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
        if (report.status === 'Ready' && !report.causes.some(({ failsJob }) => failsJob))
          return { report, end: 'done' };
        if (report.causes.some(isForGood)) return { report, end: 'hopeless' };
        if (isDoomed || isLast) return { report, end: isDoomed ? 'hopeless' : 'timedOut' };
      } catch (error) {
        if (isLast || isFinal(error)) throw error;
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
