/** What invariants 3, 4 and 8 ask once a domain has workloads and a teardown that can be held. */
import type { ComputeDomain } from '@compute-domains/api/domain';
import { DOMAIN_LABEL, FINALIZER, PROTECT_ANNOTATION } from '@compute-domains/api/names';
import type { ControllerRecord, History, WorkloadRecord } from '../history/history.ts';
import { stopsOf } from './imex.ts';
import { versionsOf, WATCH_LAG_MS } from './reading.ts';

function isProtected({ metadata }: ComputeDomain, controllers: readonly ControllerRecord[]): boolean {
  const annotation = metadata.annotations?.[PROTECT_ANNOTATION];
  if (annotation !== undefined) return annotation === 'true';
  const isHeldByOperator = metadata.finalizers?.some((name) => name !== FINALIZER && name.includes('/'));
  return isHeldByOperator || (controllers.length > 0 && controllers.every(({ protectsAll }) => protectsAll));
}

/** The times at which a workload's daemon had to stay: all of its run, unless its domain was deleted without protection. */
function shelteredUntil(history: History, { domainUID, runningAt, endedAt = Infinity }: WorkloadRecord): number {
  const versions = versionsOf(history, domainUID).filter(({ domain }) => domain.metadata.deletionTimestamp);
  // A pod that starts after the deletion may come too late to hold it.
  const release = versions.find(({ at, domain }) => at < runningAt || !isProtected(domain, history.controllers));
  const gone = history.domainChanges.find(({ before, after }) => before?.metadata.uid === domainUID && !after);
  // A domain that vanishes with no deletion before it has lost its finalizer to the scenario.
  const vanishedAt = versions.length === 0 ? gone?.at : undefined;
  return Math.min(endedAt, (release?.at ?? vanishedAt ?? Infinity) - WATCH_LAG_MS);
}

/** Invariant 4: any of these writes ends the daemon under a running pod. */
export function* daemonsTakenFromWorkloads(history: History): Iterable<string> {
  for (const workload of history.workloads) {
    const { name, node, domainUID, runningAt } = workload;
    const until = shelteredUntil(history, workload);
    const isDuring = ({ at }: { at: number }): boolean => at > runningAt && at < until;
    const pods = history.daemons.filter((daemon) => daemon.node === node && daemon.domainUID === domainUID);
    const isDaemonPod = (path: string): boolean => pods.some(({ pod }) => path.split('?')[0]?.endsWith(`/pods/${pod}`));
    for (const { path } of history.deletions.filter(isDuring))
      if (path.includes(domainUID) || isDaemonPod(path)) yield `${path} was deleted while ${name} ran`;
    if (history.labelWrites.some((write) => write.node === node && write.value === null && isDuring(write)))
      yield `the label of ${node} was removed while ${name} ran`;
  }
}

/**
 * Invariant 4, from the job's side. It does not ask what the Node's label and hint said, so it also finds a pod that was
 * released on the Ready of a daemon that had begun to leave.
 */
export function* imexTakenFromWorkloads(history: History): Iterable<string> {
  for (const workload of history.workloads) {
    const { name, node, domainUID, runningAt } = workload;
    const until = shelteredUntil(history, workload);
    const daemons = history.daemons.filter((daemon) => daemon.node === node && daemon.domainUID === domainUID);
    const upsAt = daemons.flatMap(({ imexRuns }) => imexRuns.flatMap(({ upAt }) => upAt ?? []));
    for (const daemon of daemons) {
      for (const { at } of stopsOf(history, daemon)) {
        if (at >= until || at > (daemon.interruptedAt ?? Infinity) - WATCH_LAG_MS) continue;
        const isReplaced = upsAt.some((upAt) => upAt > at && upAt <= runningAt);
        // Only a controller can take a Ready out of the status, and another domain's job does not wait for one.
        const wasLed = history.controllers.some(({ terms }) => terms.some(({ from, to }) => from < at && to > at));
        if (at > runningAt) yield `IMEX on ${node} was stopped while ${name} ran`;
        else if (!isReplaced && wasLed && runningAt < until)
          yield `${name} was released after IMEX on ${node} was stopped`;
      }
    }
  }
}

/** Invariant 8: the label is the kubelet plugin's, and a wrong one would block the node for every other domain. */
export function labelsSet({ labelWrites }: History): string[] {
  return labelWrites.filter(({ value }) => value !== null).map(({ node }) => `${DOMAIN_LABEL} was set on ${node}`);
}

/** Invariant 3: a domain is not Ready while a pod that has been placed still waits for its node. */
export function* readyOverWaitingPods({ final, controllers, now }: History): Iterable<string> {
  if (!controllers.some(({ terms }) => terms.some(({ to }) => to >= now))) return;
  for (const { metadata, status } of final.domains) {
    const condition = status?.conditions?.find(({ type }) => type === 'Ready');
    if (status?.status !== 'Ready' || condition?.reason === 'HostManaged') continue;
    for (const { domainUID, nodeName, pods, metadata: claim } of final.claims) {
      const isPlaced =
        domainUID === metadata.uid && claim.namespace === metadata.namespace && nodeName && pods.length > 0;
      if (isPlaced && !status.nodes?.some(({ name }) => name === nodeName))
        yield `${metadata.name} is Ready without ${nodeName}, where ${claim.name} is allocated`;
    }
  }
}
