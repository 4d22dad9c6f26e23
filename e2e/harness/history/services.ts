/** The invariants are about one daemon in one domain. A resident daemon's container has one such service after another. */
import { hintOf } from '@compute-domains/api/hint';
import { CLIQUES, DOMAIN_LABEL } from '@compute-domains/api/names';
import * as v from 'valibot';
import { type Span, spansByKey, subtract, union } from '../invariants/spans.ts';
import type { SeenRequest } from '../network/interceptor.ts';
import { TICK_MS } from '../nodes/imex-journal.ts';
import type { DaemonRecord, History } from './history.ts';

const labelPatchSchema = v.object({
  metadata: v.object({ labels: v.object({ [DOMAIN_LABEL]: v.nullable(v.string()) }) }),
});

/** A label that came this shortly before IMEX stopped may have come after the daemon's last look. */
const LAST_LOOK_MS = 500;
/** Between its last look and the stop a daemon writes its entry, which takes seconds when a whole rack leaves. */
const LEAVING_MS = 10_000;

/** When the daemon last read its Node before it stopped IMEX. It cannot be blamed for missing a label that came later. */
function lastLookBefore(stoppedAt: number, node: string, requests: readonly SeenRequest[]): number {
  const look = requests.findLast(
    ({ at, path }) => path === `/api/v1/nodes/${node}` && at < stoppedAt && at > stoppedAt - LEAVING_MS,
  );
  return Math.min(stoppedAt - LAST_LOOK_MS, look?.at ?? Infinity);
}

/** By `<node> <domain UID>`, the times at which the node had the domain's label, or its hint in use and no other domain's label. */
export function needsOf({
  labelChanges,
  hintChanges,
}: Pick<History, 'labelChanges' | 'hintChanges'>): (key: string) => Span[] {
  const labelled = spansByKey(labelChanges, ({ metadata }) => [`${metadata.name} ${metadata.labels?.[DOMAIN_LABEL]}`]);
  const hinted = spansByKey(hintChanges, ({ metadata }) => {
    const hint = hintOf(metadata);
    return hint?.inUse ? [`${metadata.name} ${hint.domainUID}`] : [];
  });
  const taken = spansByKey(labelChanges, ({ metadata }) => [metadata.name]);
  return (key) => {
    const [node = ''] = key.split(' ');
    return union([...(labelled.get(key) ?? []), ...subtract(hinted.get(key) ?? [], taken.get(node) ?? [])]);
  };
}

function isClaim({ method, path, code = 500 }: SeenRequest): boolean {
  return ['PUT', 'POST'].includes(method) && path.includes(CLIQUES.plural) && code < 300;
}

interface Turn {
  readonly at: number;
  readonly domainUID: string | null;
}

/** A job that returns just after its daemon's last look gets a new service of the same domain, and the pod's label never changes. */
function returnsOf(
  { node, imexRuns }: Omit<DaemonRecord, 'domainUID'>,
  turns: readonly Turn[],
  requests: readonly SeenRequest[],
  needs: (key: string) => Span[],
): Turn[] {
  return imexRuns.flatMap(({ startedAt }, position) => {
    const sigtermAt = imexRuns[position - 1]?.sigtermAt;
    const turn = turns.findLast(({ at }) => at <= startedAt + TICK_MS);
    if (sigtermAt === undefined || !turn?.domainUID || turn.at > sigtermAt) return [];
    const lastLook = lastLookBefore(sigtermAt, node, requests);
    const wasNeeded = needs(`${node} ${turn.domainUID}`).some(({ from, to }) => from < lastLook && to > lastLook);
    return wasNeeded ? [] : { at: startedAt, domainUID: turn.domainUID };
  });
}

/**
 * A daemon labels its pod before it starts IMEX, and changes the label only after IMEX has ended. So its requests split its
 * run exactly, where a watch would be late.
 */
export function servicesOf(
  run: Omit<DaemonRecord, 'domainUID'>,
  requests: readonly SeenRequest[],
  needs: (key: string) => Span[],
): DaemonRecord[] {
  const turns: Turn[] = [];
  for (const { at, podPatch } of requests) {
    const body: unknown = podPatch && at > run.startedAt && at < (run.endedAt ?? Infinity) && JSON.parse(podPatch);
    if (!v.is(labelPatchSchema, body)) continue;
    const domainUID = body.metadata.labels[DOMAIN_LABEL];
    if (domainUID !== turns.at(-1)?.domainUID) turns.push({ at, domainUID });
  }
  turns.push(...returnsOf(run, turns, requests, needs));
  turns.sort((a, b) => a.at - b.at);
  return turns.flatMap(({ at, domainUID }, position) => {
    if (domainUID === null) return [];
    const next = turns[position + 1]?.at;
    const imexRuns = run.imexRuns.filter(
      ({ startedAt }) => startedAt + TICK_MS >= at && startedAt + TICK_MS < (next ?? Infinity),
    );
    const endedAt = next ?? run.endedAt;
    // A daemon may leave once its node is no longer needed. A need that began again before it stopped IMEX takes that back.
    const stoppedAt = Math.min(imexRuns.at(-1)?.sigtermAt ?? Infinity, endedAt ?? Infinity);
    const lastLook = lastLookBefore(stoppedAt, run.node, requests);
    const need = needs(`${run.node} ${domainUID}`).findLast(({ from }) => from < Math.max(lastLook, at + LAST_LOOK_MS));
    const dismissedAt = Math.min(run.dismissedAt ?? Infinity, need?.to ?? at);
    return {
      ...run,
      domainUID,
      imexRuns,
      startedAt: at,
      claimedAt: requests.find((request) => request.at >= at && isClaim(request))?.at,
      endedAt,
      dismissedAt: dismissedAt < Infinity ? dismissedAt : undefined,
    };
  });
}
