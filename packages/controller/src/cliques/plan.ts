import { type Clique, cliqueIDOf, type Entry } from '@compute-domains/api/clique';
import { CLIQUES, DOMAIN_NAME_ANNOTATION, MEMBERS_ANNOTATION } from '@compute-domains/api/names';
import type { DaemonPod } from '@compute-domains/api/pod';
import { authorOf } from '@compute-domains/api/roster';
import { refTo } from '@compute-domains/kube/client/resource';
import type { Step } from '../children/steps.ts';

/** A Ready entry whose pod's container is not ready. */
export interface Doubt {
  readonly episode: string;
  readonly since: number;
  /** How often the entry was turned NotReady. If it keeps coming back, the daemon lives and the kubelet lags. */
  readonly demotions: number;
}

/** By pod UID. */
export type Doubts = ReadonlyMap<string, Doubt>;

export interface RepairInput {
  readonly clique: Clique;
  /** The domain's pods, by node. */
  readonly pods: ReadonlyMap<string, readonly DaemonPod[]>;
  readonly doubts: Doubts;
  readonly now: number;
}

export interface Repairs {
  readonly prune: readonly Entry[];
  readonly demote: readonly { readonly entry: Entry; readonly pod: DaemonPod }[];
  /** What to remember until the next pass. */
  readonly doubts: Doubts;
  readonly recheckAt: number | undefined;
}

/** A daemon reports Ready before its kubelet has probed it and told the API server. */
export const READINESS_GRACE_MS = 10_000;
/** The last write of a dead daemon can land after the first. */
const DEMOTIONS_WHEN_DOWN = 2;

/**
 * The entries that no live daemon stands behind. What it finds in cached pods is only a suspicion: caches lag, and
 * pruning a live daemon can change its index under a running IMEX. Call it again with pods read after the clique.
 */
export function findRepairs({ clique, pods, doubts, now }: RepairInput): Repairs {
  const prune: Entry[] = [];
  const demote: { entry: Entry; pod: DaemonPod }[] = [];
  const remembered = new Map<string, Doubt>();
  let recheckAt: number | undefined;
  for (const entry of clique.daemons) {
    const onNode = pods.get(entry.nodeName);
    const author = authorOf(entry, clique, onNode);
    // A successor that has labelled its pod is about to take the entry over, index and all.
    const pod = author ?? onNode?.find(({ cliqueID }) => cliqueID === cliqueIDOf(clique));
    if (!pod) prune.push(entry);
    const authorIsDown = !author || author.container === 'down';
    if (!pod || (!authorIsDown && (pod.ready || pod.container === 'ready'))) continue;

    const episode = episodeOf(pod);
    const earlier = doubts.get(pod.metadata.uid);
    const doubt = earlier?.episode === episode ? earlier : { episode, since: now, demotions: 0 };
    if (doubt.demotions > 0 || entry.status === 'Ready') remembered.set(pod.metadata.uid, doubt);
    if (doubt.demotions >= (authorIsDown ? DEMOTIONS_WHEN_DOWN : 1) || entry.status !== 'Ready') continue;
    const dueAt = doubt.since + (authorIsDown ? 0 : READINESS_GRACE_MS);
    if (dueAt <= now) demote.push({ entry, pod });
    else recheckAt = Math.min(recheckAt ?? dueAt, dueAt);
  }
  return { prune, demote, doubts: remembered, recheckAt };
}

function episodeOf(pod: DaemonPod): string {
  return `${pod.episode}/${pod.container}`;
}

/** The doubts to remember once the repairs have been written. */
export function afterDemotions(doubts: Doubts, repairs: Repairs, now: number): Doubts {
  const demoted = repairs.demote.map(({ pod }): [string, Doubt] => {
    const demotions = (repairs.doubts.get(pod.metadata.uid)?.demotions ?? 0) + 1;
    return [pod.metadata.uid, { episode: episodeOf(pod), since: now, demotions }];
  });
  return new Map([...doubts, ...demoted]);
}

export function suspectNodes({ prune, demote }: Repairs): string[] {
  return [...prune, ...demote.map(({ entry }) => entry)].map(({ nodeName }) => nodeName);
}

const DOWN = {
  status: 'NotReady',
  reason: 'DaemonDown',
  message: "the daemon's container is not running or not ready",
  peerReason: undefined,
  peerMessage: undefined,
} as const;

/**
 * Guards the whole object, because a successor with the same address changes nothing but the owners. With a domain
 * name it also keeps the annotations behind the printer columns right, which NVIDIA's daemons do not.
 */
export function repairClique(
  clique: Clique,
  { prune, demote }: Pick<Repairs, 'prune' | 'demote'>,
  domainName?: string,
): Step | undefined {
  const daemons = clique.daemons
    .filter((entry) => !prune.includes(entry))
    .map((entry) => (demote.some((demoted) => demoted.entry === entry) ? { ...entry, ...DOWN } : entry));
  const annotations = {
    [MEMBERS_ANNOTATION]: String(daemons.length),
    ...(domainName && { [DOMAIN_NAME_ANNOTATION]: domainName }),
  };
  const entriesChange = prune.length + demote.length > 0;
  const columnsChange =
    domainName && Object.entries(annotations).some(([key, value]) => clique.metadata.annotations?.[key] !== value);
  if (!entriesChange && !columnsChange) return undefined;
  const subject = refTo(CLIQUES, clique);
  const body = {
    metadata: { resourceVersion: clique.metadata.resourceVersion, annotations },
    ...(entriesChange && { daemons }),
  };
  return { action: entriesChange ? 'repair' : 'annotate', subject, write: { verb: 'merge', target: subject, body } };
}
