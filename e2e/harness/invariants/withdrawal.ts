/** Invariant 9: withdrawing a Ready waits for nothing but its own write. */
import type { Clique } from '@compute-domains/api/clique';
import type { ComputeDomain } from '@compute-domains/api/domain';
import { CLIQUES, DOMAINS } from '@compute-domains/api/names';
import type { DaemonPod } from '@compute-domains/api/pod';
import type { History } from '../history/history.ts';
import { excusesOf, type Needs } from './excuses.ts';
import { intersect, type Span, spansByKey, subtract, totalMs, union } from './spans.ts';

/**
 * How long a Ready may stand without its basis, not counting the time that an injected fault explains. The programs
 * need about a second at most; the rest is a margin for a loaded machine.
 */
export const WITHDRAWAL_MS = 5000;

/** A daemon withdraws its entry by reading and writing its clique, and needs nothing else. */
export const DAEMON_NEEDS: Needs = { writes: CLIQUES.plural, request: (_, path) => path.includes(CLIQUES.plural) };

function keyOf(domainUID: string | undefined, node: string, ip: string | undefined): string {
  return `${domainUID} ${node} ${ip}`;
}

function readyPods({ domainUID, nodeName, ip, ready, terminating }: DaemonPod): string[] {
  return ready && !terminating ? [keyOf(domainUID, nodeName, ip)] : [];
}

function readyEntries({ metadata, daemons }: Clique): string[] {
  return daemons
    .filter(({ status }) => status === 'Ready')
    .map(({ nodeName, ipAddress }) => keyOf(metadata.name.split('.')[0], nodeName, ipAddress));
}

function readyRows({ metadata, status }: ComputeDomain): string[] {
  const rows = status?.nodes?.filter((row) => row.status === 'Ready') ?? [];
  return rows.map(({ name, ipAddress }) => keyOf(metadata.uid, name, ipAddress));
}

/** Whether a request is the list or the watch that fills a cache. A live read selects one domain's objects instead. */
function fillsCache(plural: string, method: string, path: string): boolean {
  return method === 'GET' && path.includes(`/${plural}?`) && !/labelSelector=[^&]*=/.test(path);
}

/** To withdraw a row, a controller must lead, see the domain and the object that failed, and write the status. */
function controllerNeeds({ metadata }: ComputeDomain, watched: string): Needs {
  const domain = `/namespaces/${metadata.namespace}/${DOMAINS.plural}/${metadata.name}`;
  const request = (method: string, path: string): boolean => {
    const [object = ''] = path.split('?');
    return (
      object.endsWith(`${domain}/status`) ||
      (method === 'GET' && object.endsWith(domain)) ||
      object.includes('/leases') ||
      [watched, DOMAINS.plural].some((plural) => fillsCache(plural, method, path))
    );
  };
  return { writes: `${DOMAINS.plural}/status`, request };
}

/** The times at which some controller led and had all that it needs. */
export function ableLeaders(history: History, needs: Needs): Span[] {
  return union(history.controllers.flatMap(({ name, terms }) => subtract(terms, excusesOf(history, name, needs))));
}

function seconds(ms: number): string {
  return `${(ms / 1000).toFixed(1)} s`;
}

export function* lateRowWithdrawals(history: History): Iterable<string> {
  const domains = new Map(
    history.domainChanges.map(({ before, after }) => [(after ?? before)?.metadata.uid, after ?? before]),
  );
  const bases = [
    { what: 'pod', watched: 'pods', spans: spansByKey(history.podChanges, readyPods) },
    { what: 'entry', watched: CLIQUES.plural, spans: spansByKey(history.cliqueChanges, readyEntries) },
  ];
  for (const [key, ready] of spansByKey(history.domainChanges, readyRows)) {
    const [uid, node] = key.split(' ');
    const domain = domains.get(uid);
    for (const { what, watched, spans } of bases) {
      const basis = spans.get(key);
      // A row cannot lose what it never had: a node without a fabric has no entry, and a scenario may forge a row.
      if (!domain || !basis?.[0]) continue;
      const lost = subtract([{ from: basis[0].from, to: history.now }], basis);
      for (const wait of intersect(ready, lost).filter(({ from, to }) => to - from > WITHDRAWAL_MS)) {
        const ms = totalMs(intersect([wait], ableLeaders(history, controllerNeeds(domain, watched))));
        if (ms > WITHDRAWAL_MS)
          yield `${node} stayed Ready in the status of ${domain.metadata.name} for ${seconds(ms)} without a Ready ${what}`;
      }
    }
  }
}

export function* lateEntryWithdrawals(history: History): Iterable<string> {
  const entries = spansByKey(history.cliqueChanges, readyEntries);
  for (const { node, ip, domainUID, imexRuns, dismissedAt = Infinity, endedAt = Infinity } of history.daemons) {
    for (const [run, { killedAt }] of imexRuns.entries()) {
      if (killedAt === undefined) continue;
      // Once another IMEX is up the entry is true again, even if it was never withdrawn.
      const successorUpAt = imexRuns.slice(run + 1).find(({ upAt }) => upAt !== undefined)?.upAt ?? Infinity;
      const dead = { from: killedAt, to: Math.min(successorUpAt, dismissedAt, endedAt, history.now) };
      for (const wait of intersect([dead], entries.get(keyOf(domainUID, node, ip)) ?? [])) {
        if (wait.to - wait.from <= WITHDRAWAL_MS) continue;
        const ms = totalMs(subtract([wait], excusesOf(history, node, DAEMON_NEEDS)));
        if (ms > WITHDRAWAL_MS) yield `${node} stayed Ready in its clique for ${seconds(ms)} after its IMEX died`;
      }
    }
  }
}
