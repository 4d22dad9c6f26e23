/** Invariant 8: a hint outlasts neither its job nor its keep-warm time, and stands in no other domain's way. */
import type { ChannelClaim } from '@compute-domains/api/claim';
import { hintOf } from '@compute-domains/api/hint';
import { CLIQUES, DOMAIN_LABEL, DOMAINS, HINT_LABEL, KEEP_WARM_ANNOTATION } from '@compute-domains/api/names';
import { parseDuration } from '@compute-domains/service/duration';
import type { History } from '../history/history.ts';
import type { WithMeta } from '../history/recorder.ts';
import { excusesOf, type Needs } from './excuses.ts';
import { versionsOf } from './reading.ts';
import { intersect, type Span, spansByKey, subtract } from './spans.ts';
import { ableLeaders } from './withdrawal.ts';

/** How long a hint may outlast its use, or stand in another domain's way, while nothing hinders the programs. */
const HINT_MS = 10_000;

/** The controller and the daemon both need most of what they watch: a hint follows the status, and the daemon's pod. */
function needsFor(writes: string): Needs {
  const plurals = ['nodes', 'pods', 'resourceclaims', 'leases', DOMAINS.plural, CLIQUES.plural];
  return { writes, request: (_, path) => plurals.some((plural) => path.includes(`/${plural}`)) };
}

function usedNodes({ domainUID, nodeName }: ChannelClaim): string[] {
  return domainUID && nodeName ? [`${nodeName} ${domainUID}`] : [];
}

function labelled(label: string): (node: WithMeta) => string[] {
  return ({ metadata }) => [`${metadata.name} ${metadata.labels?.[label]}`];
}

function longestKeepWarmMs(history: History, uid: string): number {
  const durations = versionsOf(history, uid).flatMap(({ domain }) => {
    try {
      return parseDuration(domain.metadata.annotations?.[KEEP_WARM_ANNOTATION] ?? '');
    } catch {
      return history.controllers.map(({ keepWarmMs }) => keepWarmMs);
    }
  });
  return Math.max(0, ...durations);
}

/** The daemon times keep-warm, and the hint goes once it has left. So the time runs only while it can work, under any leader. */
function pastKeepWarm(history: History, node: string, uid: string, idle: readonly Span[]): Span[] {
  const outages = history.daemons
    .filter((daemon) => daemon.node === node && daemon.domainUID === uid && daemon.interruptedAt !== undefined)
    .map(({ endedAt: from = Infinity }) => {
      const successor = history.daemons.find((daemon) => daemon.node === node && daemon.startedAt > from);
      return { from, to: successor?.startedAt ?? Infinity };
    });
  const excuses = [CLIQUES.plural, 'pods'].flatMap((writes) => excusesOf(history, node, needsFor(writes)));
  const keepWarmMs = longestKeepWarmMs(history, uid);
  return subtract(idle, [...outages, ...excuses]).map(({ from, to }) => ({ from: from + keepWarmMs, to }));
}

export function* lingeringHints(history: History): Iterable<string> {
  const claimed = spansByKey(history.claimChanges, usedNodes);
  const held = spansByKey(history.labelChanges, labelled(DOMAIN_LABEL));
  const inUse = spansByKey(history.hintChanges, (node) =>
    hintOf(node.metadata)?.inUse ? labelled(HINT_LABEL)(node) : [],
  );
  const able = intersect(
    ableLeaders(history, needsFor('nodes')),
    ableLeaders(history, needsFor(`${DOMAINS.plural}/status`)),
  );
  const lingers = (spans: readonly Span[]): boolean =>
    intersect(spans, able).some(({ from, to }) => to - from > HINT_MS);
  const checked = spansByKey(history.hintChanges, (node) =>
    hintOf(node.metadata)?.isRackCheck ? labelled(HINT_LABEL)(node) : [],
  );
  for (const [key, hinted] of spansByKey(history.hintChanges, labelled(HINT_LABEL))) {
    const [node = '', uid = ''] = key.split(' ');
    const idle = subtract(intersect(hinted, [{ from: 0, to: history.now }]), [
      ...(claimed.get(key) ?? []),
      ...(held.get(key) ?? []),
    ]);
    const wanted = [...claimed, ...held].flatMap(([other, spans]) =>
      other.startsWith(`${node} `) && versionsOf(history, other.split(' ')[1] ?? '').length > 0 ? spans : [],
    );
    const used = inUse.get(key) ?? [];
    // A rack check has no pods. Its hint must still yield to a claim, and go with its domain.
    if (lingers(subtract(intersect(idle, used), checked.get(key) ?? [])))
      yield `the hint on ${node} stayed in use although no pod used it`;
    else if (lingers(pastKeepWarm(history, node, uid, subtract(idle, used))))
      yield `the hint on ${node} stayed although no pod used it`;
    else if (lingers(intersect(idle, wanted))) yield `the hint on ${node} did not yield to another domain's claim`;
  }
}
