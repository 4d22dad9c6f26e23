/** Which nodes should carry a domain's hint, the label that runs its daemon before a pod starts and after it has gone. */
import { isTerminating } from '@compute-domains/api/meta';
import { isInUse } from '@compute-domains/api/protection';
import { type DomainView, daemonSetsOf } from '../cache/view.ts';

/**
 * Once the plugin's label holds the daemon, a hint is needed only to keep it warm. Otherwise it goes, so that the daemon
 * leaves with its pod and a rollback finds nothing of ours. It stays this long, to keep that write out of the job's start.
 */
export const HANDOVER_MS = 5000;
/** A hint that this leader has not written may be for a claim that its cache has yet to show. */
export const UNKNOWN_HINT_MS = 2000;
/** A node has one channel, so two domains use it together only for a moment. No watch tells one when the other has left. */
const CONTESTED_RETRY_MS = 1000;

/** A node on which a pod uses one of the domain's claims. */
interface UsedNode {
  readonly state: 'used';
  /** The claim and its pod. */
  readonly user: string;
  /** The plugin's label. It is `earlier` when it was there before the pod, as after the forced deletion of its predecessor. */
  readonly label: 'awaited' | 'earlier' | 'set' | 'removed';
  /** Until when the hint is needed for the pod's start. */
  readonly neededUntil: number;
  /** A pod of the domain has got as far as the plugin here, so there is something to keep warm. */
  readonly hasRun: boolean;
}

/** A node that has the hint and no pod. */
interface IdleNode {
  readonly state: 'idle';
  /** The last claim and pod, if this leader has seen any. */
  readonly user: string;
  readonly since: number;
  readonly shortestStayMs: number;
  readonly hasRun: boolean;
}

/** What a leader remembers of a domain's nodes, by name. A new leader counts each warm node's time from the beginning. */
export type NodeRecords = ReadonlyMap<string, UsedNode | IdleNode>;

/** Another domain's hint on a node. */
export interface ForeignHint {
  readonly domainUID: string;
  readonly isInUse: boolean;
}

export interface HintInput {
  readonly view: DomainView;
  readonly now: number;
  /** Undefined in a leader's first pass over the domain. */
  readonly records: NodeRecords | undefined;
  readonly isHostManaged: boolean;
  readonly earlyStart: boolean;
  readonly keepWarmMs: number;
  foreignHintOn(nodeName: string): ForeignHint | undefined;
}

export interface HintChange {
  readonly nodeName: string;
  /** Whose hint it is. */
  readonly domainUID: string;
  /** Tells the hint for a new pod from a repeat of the last one. */
  readonly occasion: string;
}

export interface HintPlan {
  readonly add: readonly HintChange[];
  /** The hints of other domains, whose warm daemons hold a device that this domain needs. */
  readonly evict: readonly HintChange[];
  readonly remove: readonly HintChange[];
  readonly records: NodeRecords;
  /** When the plan changes although nothing else does. */
  readonly nextAt: number;
}

export function planHints(input: HintInput): HintPlan {
  const { view, now, earlyStart } = input;
  const { uid } = view;
  const isHintable = hasUseForHints(input);
  const keepWarmMs = isHintable ? input.keepWarmMs : 0;
  const labelled = new Set(view.nodes.map(({ metadata }) => metadata.name));
  const hinted = new Set(view.hintedNodes.map(({ metadata }) => metadata.name));
  const [add, evict, remove]: [HintChange[], HintChange[], HintChange[]] = [[], [], []];
  const records = new Map<string, UsedNode | IdleNode>();
  let nextAt = Infinity;

  for (const [nodeName, user] of usersByNode(view)) {
    const record = followPod(input, input.records?.get(nodeName), user, labelled.has(nodeName), hinted.has(nodeName));
    records.set(nodeName, record);
    const isStarting = isHintable && earlyStart && now < record.neededUntil;
    const isWanted = isStarting || (keepWarmMs > 0 && (hinted.has(nodeName) || labelled.has(nodeName)));
    if (isStarting) nextAt = Math.min(nextAt, record.neededUntil);

    const change = { nodeName, domainUID: uid, occasion: user };
    const foreign = hinted.has(nodeName) ? undefined : input.foreignHintOn(nodeName);
    if (foreign?.isInUse) nextAt = Math.min(nextAt, now + CONTESTED_RETRY_MS);
    else if (isWanted !== hinted.has(nodeName)) (isWanted ? add : remove).push(change);
    else if (foreign) evict.push({ ...change, domainUID: foreign.domainUID });
  }

  for (const { metadata, domainUID: labelledFor = uid } of view.hintedNodes) {
    const nodeName = metadata.name;
    if (records.has(nodeName)) continue;
    const record = followIdleNode(input.records?.get(nodeName), now);
    records.set(nodeName, record);
    const goesAt = record.since + Math.max(record.shortestStayMs, record.hasRun ? keepWarmMs : 0);
    // Under another domain's label our daemon is gone already, and the hint would bring it back when that label goes.
    if (now < goesAt && labelledFor === uid) nextAt = Math.min(nextAt, goesAt);
    else remove.push({ nodeName, domainUID: uid, occasion: record.user });
  }
  return { add, evict, remove, records, nextAt };
}

/** A hint does not wait for the DaemonSet to be made. But one that was adopted from NVIDIA's controller ignores hints. */
function hasUseForHints({ view, isHostManaged }: HintInput): boolean {
  if (isHostManaged || !view.domain?.spec) return false;
  return daemonSetsOf(view).every((daemonSet) => daemonSet.followsHints || isTerminating(daemonSet));
}

function usersByNode({ claims }: DomainView): Map<string, string> {
  return new Map(
    claims.filter(isInUse).map(({ nodeName, metadata, pods }) => [nodeName, `${metadata.uid} ${pods[0]?.uid}`]),
  );
}

function followPod(
  { now, records }: HintInput,
  before: UsedNode | IdleNode | undefined,
  user: string,
  isLabelled: boolean,
  isHinted: boolean,
): UsedNode {
  const hasRun = isLabelled || (before?.hasRun ?? isHinted);
  const as = (label: UsedNode['label'], neededUntil: number): UsedNode => ({
    state: 'used',
    user,
    label,
    neededUntil,
    hasRun,
  });
  if (before?.state !== 'used' || before.user !== user) {
    if (!isLabelled) return as('awaited', Infinity);
    // A new leader finds many running pods, and must not give each of their nodes a hint.
    return records || isHinted ? as('earlier', now + HANDOVER_MS) : as('set', now);
  }
  if (isLabelled)
    return before.label === 'awaited' ? as('set', now + HANDOVER_MS) : as(before.label, before.neededUntil);
  if (before.label === 'awaited' || (before.label === 'earlier' && now < before.neededUntil))
    return as('awaited', Infinity);
  // The plugin removes its label when the pod ends, a moment before the claim is released.
  return as('removed', now);
}

function followIdleNode(before: UsedNode | IdleNode | undefined, now: number): IdleNode {
  if (before?.state === 'idle') return before;
  const { user = '', hasRun = true } = before ?? {};
  return { state: 'idle', user, since: now, shortestStayMs: before ? 0 : UNKNOWN_HINT_MS, hasRun };
}
