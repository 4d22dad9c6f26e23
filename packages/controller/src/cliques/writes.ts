import type { Clique, Entry, EntryReport } from '@compute-domains/api/clique';
import { CLIQUES, DOMAIN_NAME_ANNOTATION, MEMBERS_ANNOTATION } from '@compute-domains/api/names';
import { refTo } from '@compute-domains/kube/client/resource';
import type { Step } from '../executor.ts';
import type { Cause, CliquePlan } from './plan.ts';

const WITHDRAWN = {
  status: 'NotReady',
  peerReason: undefined,
  peerMessage: undefined,
  peerDetails: undefined,
  advice: undefined,
} as const;

function reportFor(cause: Cause): EntryReport {
  return cause === 'terminating'
    ? { ...WITHDRAWN, reason: 'ShuttingDown', message: 'the daemon pod is being deleted' }
    : { ...WITHDRAWN, reason: 'DaemonDown', message: "the daemon's container is not running or not ready" };
}

/**
 * Prunes and withdraws. It is guarded by the version of the whole clique, because a successor that has its predecessor's
 * address changes nothing but the owners.
 */
export function repairClique({ clique, prune, withdraw }: CliquePlan, domainName?: string): Step | undefined {
  if (prune.length + withdraw.length === 0) return undefined;
  const causes = new Map(withdraw.map(({ entry, record }) => [entry, record.cause]));
  const daemons = clique.daemons
    .filter((entry) => !prune.includes(entry))
    .map((entry) => {
      const cause = causes.get(entry);
      return cause ? { ...entry, ...reportFor(cause) } : entry;
    });
  const content = JSON.stringify([
    prune.map(({ nodeName }) => nodeName),
    withdraw.map(({ record }) => record.podState),
  ]);
  return patch('repair', clique, columnsOf(daemons, domainName), content, daemons);
}

/** Keeps the annotations behind kubectl's columns right, which NVIDIA's daemons do not. */
export function annotateClique(clique: Clique, domainName: string): Step | undefined {
  const annotations = columnsOf(clique.daemons, domainName);
  const isCurrent = Object.entries(annotations).every(([key, value]) => clique.metadata.annotations?.[key] === value);
  return isCurrent ? undefined : patch('annotate', clique, annotations, clique.daemons.length);
}

function columnsOf(daemons: readonly Entry[], domainName: string | undefined): Record<string, string> {
  return { [MEMBERS_ANNOTATION]: String(daemons.length), ...(domainName && { [DOMAIN_NAME_ANNOTATION]: domainName }) };
}

function patch(action: string, clique: Clique, annotations: object, content: Step['content'], daemons?: Entry[]): Step {
  const subject = refTo(CLIQUES, clique);
  const body = { metadata: { resourceVersion: clique.metadata.resourceVersion, annotations }, daemons };
  return { action, subject, content, write: { verb: 'merge', target: subject, body } };
}
