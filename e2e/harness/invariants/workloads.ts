/** What invariants 3, 4 and 8 ask once a domain has workloads, hints and a teardown that can be held. */
import type { ChannelClaim } from '@compute-domains/api/claim';
import type { ComputeDomain } from '@compute-domains/api/domain';
import {
  DOMAIN_LABEL,
  DOMAINS,
  FINALIZER,
  HINT_LABEL,
  KEEP_WARM_ANNOTATION,
  PROTECT_ANNOTATION,
} from '@compute-domains/api/names';
import { parseDuration } from '@compute-domains/service/duration';
import type { ControllerRecord, History, WorkloadRecord } from '../history/history.ts';
import type { WithMeta } from '../history/recorder.ts';
import { excusesOf, type Needs } from './excuses.ts';
import { WATCH_LAG_MS } from './reading.ts';
import { intersect, type Span, spansByKey, subtract } from './spans.ts';

/** How long a hint may outlast its use, or stand in another domain's way, under a leader that nothing hinders. */
const HINT_MS = 10_000;

const HINT_NEEDS: Needs = {
  writes: 'nodes',
  request: (_, path) =>
    ['nodes', 'resourceclaims', 'leases', DOMAINS.plural].some((plural) => path.includes(`/${plural}`)),
};

function versionsOf({ domainChanges }: History, uid: string): { at: number; domain: ComputeDomain }[] {
  return domainChanges.flatMap(({ at, after }) => (after?.metadata.uid === uid ? { at, domain: after } : []));
}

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

/** Invariant 4: either of these writes ends the daemon under a running pod. */
export function* daemonsTakenFromWorkloads(history: History): Iterable<string> {
  for (const workload of history.workloads) {
    const { name, node, domainUID, runningAt } = workload;
    const until = shelteredUntil(history, workload);
    const isDuring = ({ at }: { at: number }): boolean => at > runningAt && at < until;
    for (const { path } of history.deletions.filter(isDuring))
      if (path.includes(domainUID)) yield `${path} was deleted while ${name} ran`;
    if (history.labelWrites.some((write) => write.node === node && write.value === null && isDuring(write)))
      yield `the label of ${node} was removed while ${name} ran`;
  }
}

/** Invariant 8: the label is the plugin's, and a wrong one would block the node for every other domain. */
export function labelsSet({ labelWrites }: History): string[] {
  return labelWrites.filter(({ value }) => value !== null).map(({ node }) => `${DOMAIN_LABEL} was set on ${node}`);
}

function usedNodes({ domainUID, nodeName }: ChannelClaim): string[] {
  return domainUID && nodeName ? [`${nodeName} ${domainUID}`] : [];
}

function labelled(label: string): (node: WithMeta) => string[] {
  return ({ metadata }) => [`${metadata.name} ${metadata.labels?.[label]}`];
}

function longestKeepWarmMs(history: History, uid: string, { keepWarmMs }: ControllerRecord): number {
  const durations = versionsOf(history, uid).map(({ domain }) => {
    try {
      return parseDuration(domain.metadata.annotations?.[KEEP_WARM_ANNOTATION] ?? '');
    } catch {
      return keepWarmMs;
    }
  });
  return Math.max(0, ...durations);
}

/** Invariant 8. A new leader cannot know how long a node has been warm, so each is timed by itself. */
export function* lingeringHints(history: History): Iterable<string> {
  const claimed = spansByKey(history.claimChanges, usedNodes);
  const held = spansByKey(history.labelChanges, labelled(DOMAIN_LABEL));
  for (const [key, hinted] of spansByKey(history.hintChanges, labelled(HINT_LABEL))) {
    const [node, uid = ''] = key.split(' ');
    const idle = subtract(intersect(hinted, [{ from: 0, to: history.now }]), [
      ...(claimed.get(key) ?? []),
      ...(held.get(key) ?? []),
    ]);
    const wanted = [...claimed].flatMap(([other, spans]) =>
      other.startsWith(`${node} `) && versionsOf(history, other.split(' ')[1] ?? '').length > 0 ? spans : [],
    );
    for (const controller of history.controllers) {
      const able = intersect(idle, subtract(controller.terms, excusesOf(history, controller.name, HINT_NEEDS)));
      const outlasts = (spans: Span[], ms: number): boolean => spans.some(({ from, to }) => to - from > ms);
      if (outlasts(able, longestKeepWarmMs(history, uid, controller) + HINT_MS))
        yield `the hint on ${node} stayed although no pod used it`;
      else if (outlasts(intersect(able, wanted), HINT_MS))
        yield `the hint on ${node} did not yield to another domain's claim`;
    }
  }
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
