import {
  assignSlots,
  type Clique,
  cliqueIDOf,
  type Entry,
  isOwnedBy,
  lowestFreeIndex,
  takenIndices,
} from './clique.ts';
import type { StatusNode } from './domain.ts';
import type { Hint } from './hint.ts';
import type { PeerDetails } from './links.ts';
import { nodeUseOf } from './node-use.ts';
import { peerSettingsOf } from './peer-settings.ts';
import type { DaemonPod } from './pod.ts';
import { ENTRY_REASONS, type NodeReason, PEER_REASONS, type PeerReason } from './reasons.ts';
import { compareText, oneLine } from './text.ts';

export interface Finding<Reason extends string> {
  readonly reason: Reason;
  readonly message: string;
}

export interface PeerProblem extends Finding<PeerReason> {
  readonly details?: PeerDetails | undefined;
}

/** One node of a domain, as its clique entry, its daemon pod, its labels and its claims show it. */
export interface RosterNode {
  readonly name: string;
  /** Its row in `status.nodes`; undefined until it has joined. */
  readonly row: StatusNode | undefined;
  readonly pod: DaemonPod | undefined;
  /** The node's resident daemon, while that does not serve this domain. */
  readonly standby?: DaemonPod | undefined;
  /** Undefined exactly when the node is Ready. */
  readonly problem: Finding<NodeReason> | undefined;
  readonly peerProblem?: PeerProblem | undefined;
  /** The last error that its IMEX logged while it answered READY. */
  readonly advice?: string | undefined;
  /** The scheduler has given a pod the domain's channel on it, so the domain waits for it. */
  readonly claimed?: boolean;
  /** Its daemon runs for the hint alone, and no pod uses it. */
  readonly warm?: boolean;
  /** Its workload has gone, and its IMEX is about to. */
  readonly leaving?: boolean;
}

/** Only members are counted, and only their troubles are the domain's. */
export function isMember({ warm, leaving }: RosterNode): boolean {
  return !warm && !leaving;
}

/**
 * The rows of `status.nodes`. A warm node has none. Its daemon stops IMEX when its time is up, and could not take a Ready
 * out of the status first.
 */
export function rowsOf(roster: readonly RosterNode[]): StatusNode[] {
  return roster.flatMap((node) => (node.row && isMember(node) ? node.row : []));
}

export interface RosterSources {
  readonly cliques: readonly Clique[];
  readonly pods: readonly DaemonPod[];
  /** The nodes that carry the domain's label. */
  readonly labelledNodes: readonly string[];
  /** The nodes of its allocated claims. */
  readonly claimedNodes?: readonly string[] | undefined;
  /**
   * Its hints, by the names of the nodes that have no other domain's label. Leave it out when the Nodes cannot be read: a node
   * that is missing from `labelledNodes` is then not taken to be leaving.
   */
  readonly hints?: ReadonlyMap<string, Pick<Hint, 'keepWarmMs'> | undefined> | undefined;
  /** A node's resident daemon, whichever domain it serves. */
  readonly residentOn?: ((nodeName: string) => DaemonPod | undefined) | undefined;
  /** Why the DaemonSet could not create a pod, and the nodes that this explains. Without `nodes` it explains all. */
  readonly refusal?: { readonly message: string; readonly nodes?: ReadonlySet<string> } | undefined;
  /** For a clique that does not say how many slots it has. */
  readonly maxNodes: number;
}

export function podsByNode(pods: readonly DaemonPod[]): Map<string, DaemonPod[]> {
  const byNode = new Map<string, DaemonPod[]>();
  for (const pod of pods) {
    if (pod.finished || pod.nodeName === '') continue;
    const others = byNode.get(pod.nodeName);
    if (others) others.push(pod);
    else byNode.set(pod.nodeName, [pod]);
  }
  return byNode;
}

/**
 * The pod whose daemon wrote an entry. The owner reference identifies it before the kubelet has reported the pod's
 * address; the address identifies NVIDIA's daemon, which adds no reference when it inherits an entry unchanged.
 */
export function authorOf(entry: Entry, clique: Clique, podsOnNode: readonly DaemonPod[] = []): DaemonPod | undefined {
  const cliqueID = cliqueIDOf(clique);
  const candidates = podsOnNode.filter((pod) => (pod.cliqueID ?? cliqueID) === cliqueID);
  return (
    newest(candidates.filter((pod) => pod.ip === entry.ipAddress)) ??
    newest(candidates.filter((pod) => isOwnedBy(clique, pod.metadata.uid)))
  );
}

/** Every node of a domain once, sorted by name. */
export function buildRoster(sources: RosterSources): RosterNode[] {
  const { hints, refusal } = sources;
  const nodes = nodesWithDaemons(sources);
  const [labelled, claimed] = [new Set(sources.labelledNodes), new Set(sources.claimedNodes)];

  const whyNoPod = (name: string, standby: DaemonPod | undefined): Finding<NodeReason> => {
    if (standby?.blocked) return standby.blocked;
    if (!labelled.has(name) && !hints?.has(name)) return NO_LABEL;
    if (standby) return { reason: 'DaemonPodStarting', message: whyNotServing(standby) };
    if (!refusal || refusal.nodes?.has(name) === false) return NO_POD;
    return { reason: 'DaemonPodRefused', message: `its daemon pod was refused: ${refusal.message}` };
  };
  for (const name of [...labelled, ...claimed]) {
    if (nodes.has(name)) continue;
    const standby = sources.residentOn?.(name);
    nodes.set(name, { name, row: undefined, pod: undefined, standby, problem: whyNoPod(name, standby) });
  }

  const withRole = (node: RosterNode): RosterNode => {
    const { name, pod, problem } = node;
    if (claimed.has(name)) return { ...node, claimed: true };
    if (labelled.has(name) || !hints) return node;
    // An adopted daemon's pod follows its node's label, so while it stays, that label is only late in the cache.
    if (pod && !pod.resident && !pod.terminating && problem?.reason !== 'ShuttingDown') return node;
    const hint = hints.get(name);
    const facts = {
      labelledFor: undefined,
      claimedFor: undefined,
      daemonServes: pod?.domainUID,
      hint: hint && pod?.domainUID ? { domainUID: pod.domainUID, keepWarmMs: hint.keepWarmMs } : undefined,
    };
    return nodeUseOf(facts).state === 'warm' ? { ...node, warm: true } : { ...node, leaving: true };
  };
  return withoutIdleLinks([...nodes.values()].map(withRole)).sort((a, b) => compareText(a.name, b.name));
}

function whyNotServing({ domainUID, ready }: DaemonPod): string {
  if (domainUID !== undefined) return "the node's daemon still serves another domain";
  return ready ? 'the daemon has not joined yet' : 'the daemon pod is not Ready';
}

/** No job needs a link to a warm or leaving node, so a finding that names only such peers is dropped. */
function withoutIdleLinks(roster: RosterNode[]): RosterNode[] {
  const idle = new Set(roster.filter((node) => !isMember(node)).map(({ name }) => name));
  if (idle.size === 0) return roster;
  const namesOnlyIdle = ({ details }: PeerProblem): boolean =>
    details !== undefined && details.count === details.peers.filter(({ node }) => idle.has(node)).length;
  return roster.map((node) =>
    node.peerProblem && isMember(node) && namesOnlyIdle(node.peerProblem) ? { ...node, peerProblem: undefined } : node,
  );
}

/** The nodes that have an entry or a daemon pod. */
function nodesWithDaemons(sources: RosterSources): Map<string, RosterNode> {
  const pods = podsByNode(sources.pods);
  const members = new Map<string, RosterNode>();
  const offer = (member: RosterNode): void => {
    const rival = members.get(member.name);
    if (!rival || standing(member) > standing(rival)) members.set(member.name, member);
  };

  /** The number of slots of each clique that has none free. */
  const fullCliques = new Map<string, number>();
  for (const clique of sources.cliques.toSorted((a, b) => compareText(a.metadata.name, b.metadata.name))) {
    const { maxNodes } = peerSettingsOf(clique) ?? sources;
    cliqueMembers(clique, pods, maxNodes).forEach(offer);
    if (lowestFreeIndex(takenIndices(clique.daemons), maxNodes) === undefined)
      fullCliques.set(cliqueIDOf(clique), maxNodes);
  }
  for (const onNode of pods.values()) {
    const pod = newest(onNode);
    if (pod?.cliqueID === '' && pod.ip) {
      const row = { name: pod.nodeName, ipAddress: pod.ip, cliqueID: '', index: -1 };
      offer(joined(row, pod, podProblem(pod, pod.ip)));
    } else if (pod && !pod.terminating && !members.has(pod.nodeName)) {
      const problem = whyNotJoined(pod, fullCliques);
      offer({ name: pod.nodeName, row: undefined, pod, problem });
    }
  }
  return members;
}

const NO_POD: Finding<NodeReason> = { reason: 'DaemonPodMissing', message: 'the node has no daemon pod' };
const NO_LABEL: Finding<NodeReason> = {
  reason: 'DaemonPodMissing',
  message: "a pod was placed on the node, but NVIDIA's plugin has not labelled it for this domain",
};

function cliqueMembers(clique: Clique, pods: ReadonlyMap<string, DaemonPod[]>, maxNodes: number): RosterNode[] {
  const authored = clique.daemons.map((entry) => ({ entry, pod: authorOf(entry, clique, pods.get(entry.nodeName)) }));
  // A leftover entry must not put a live daemon in the wrong by sharing its index.
  const { faults } = assignSlots(
    authored.filter(({ pod }) => pod).map(({ entry }) => entry),
    maxNodes,
  );
  return authored.map(({ entry, pod }) => {
    const { nodeName: name, ipAddress, cliqueID, index } = entry;
    const fault = faults.get(name);
    let problem: Finding<NodeReason> | undefined;
    if (!pod) problem = NO_POD;
    else if (fault) problem = { reason: 'InvalidEntry', message: fault };
    else problem = pod.blocked ?? entryProblem(entry) ?? podProblem(pod, ipAddress);
    const node = joined({ name, ipAddress, cliqueID, index }, pod, problem);
    return problem ? node : { ...node, peerProblem: peerProblemOf(entry), advice: adviceOf(entry) };
  });
}

function joined(
  { name, ipAddress, cliqueID, index }: Omit<StatusNode, 'status'>,
  pod: DaemonPod | undefined,
  problem: RosterNode['problem'],
): RosterNode {
  // The API server accepts 64-bit integers. Once rounded to a JavaScript number, the largest could not be written back.
  const exactIndex = Number.isSafeInteger(index) ? index : undefined;
  const row: StatusNode = { name, ipAddress, cliqueID, index: exactIndex, status: problem ? 'NotReady' : 'Ready' };
  return { name, row, pod, problem };
}

export function adviceOf({ advice }: Entry): string | undefined {
  return oneLine(advice ?? '') || undefined;
}

export function peerProblemOf({ peerReason, peerMessage = '', peerDetails }: Entry): PeerProblem | undefined {
  const reason = peerReason === undefined ? undefined : PEER_REASONS.find((known) => known === peerReason);
  return reason && { reason, message: oneLine(peerMessage), details: peerDetails };
}

export function entryProblem(entry: Pick<Entry, 'status' | 'reason' | 'message'>): Finding<NodeReason> | undefined {
  if (entry.status === 'Ready') return undefined;
  return {
    reason: ENTRY_REASONS.find((reason) => reason === entry.reason) ?? 'DaemonNotReady',
    message: oneLine(entry.message ?? 'the daemon reports NotReady'),
  };
}

function podProblem(pod: DaemonPod, address: string): Finding<NodeReason> | undefined {
  if (pod.terminating) return { reason: 'DaemonPodTerminating', message: 'the daemon pod is being deleted' };
  if (pod.blocked) return pod.blocked;
  if (!pod.ready) return { reason: 'DaemonPodNotReady', message: 'the daemon pod is not Ready' };
  if (pod.ip !== address) return { reason: 'DaemonPodNotReady', message: 'the daemon pod has another address' };
  return undefined;
}

function whyNotJoined(pod: DaemonPod, fullCliques: ReadonlyMap<string, number>): Finding<NodeReason> {
  if (pod.blocked) return pod.blocked;
  if (pod.cliqueID && fullCliques.has(pod.cliqueID)) {
    return {
      reason: 'CliqueFull',
      message: `all ${fullCliques.get(pod.cliqueID)} slots of clique ${pod.cliqueID} are taken`,
    };
  }
  return { reason: 'DaemonPodStarting', message: 'the daemon has not joined yet' };
}

/** A replacement pod speaks for its node as soon as the old one is on its way out. */
export function newest(pods: readonly DaemonPod[]): DaemonPod | undefined {
  if (pods.length < 2) return pods[0];
  const rank = (pod: DaemonPod): number => (pod.terminating ? 0 : 2) + (pod.ready ? 1 : 0);
  return pods.toSorted((a, b) => rank(b) - rank(a) || compareText(a.metadata.uid, b.metadata.uid))[0];
}

/** Decides between two entries for one node, as when it has moved to another clique. */
function standing({ pod }: RosterNode): number {
  if (!pod) return 0;
  return pod.terminating ? 1 : 2;
}
