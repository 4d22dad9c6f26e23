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
import type { PeerDetails } from './links.ts';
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
  /** Undefined exactly when the node is Ready. */
  readonly problem: Finding<NodeReason> | undefined;
  readonly peerProblem?: PeerProblem | undefined;
  /** The last error that its IMEX logged while it answered READY. */
  readonly advice?: string | undefined;
  /** The scheduler has given a pod the domain's channel on it, so the domain waits for it. */
  readonly claimed?: boolean;
  /** Its daemon runs for the hint alone, and no pod uses it. */
  readonly warm?: boolean;
  /** Its workload has gone, and its daemon is about to. */
  readonly leaving?: boolean;
}

/** Only members are counted, and only their troubles are the domain's. */
export function isMember({ warm, leaving }: RosterNode): boolean {
  return !warm && !leaving;
}

/** The rows of `status.nodes`. A Ready domain must list no NotReady node, so others than members are listed only while Ready. */
export function rowsOf(roster: readonly RosterNode[]): StatusNode[] {
  return roster.flatMap((node) => (node.row && (isMember(node) || !node.problem) ? node.row : []));
}

export interface RosterSources {
  readonly cliques: readonly Clique[];
  readonly pods: readonly DaemonPod[];
  /** The nodes that carry the domain's label. */
  readonly labelledNodes: readonly string[];
  /** The nodes of its allocated claims. */
  readonly claimedNodes?: readonly string[] | undefined;
  /**
   * The nodes that have its hint and no other domain's label. Leave it out when the Nodes cannot be read: a node that is
   * missing from `labelledNodes` is then not taken to be leaving.
   */
  readonly hintedNodes?: readonly string[] | undefined;
  /** Nodes that were seen to lose their workload or their hint. Their claim and their daemon's pod may not show it yet. */
  readonly departedNodes?: ReadonlySet<string> | undefined;
  /** Why the DaemonSet could not create a pod, and the nodes that this explains. Without `nodes` it explains all. */
  readonly refusal?: { readonly message: string; readonly nodes?: ReadonlySet<string> } | undefined;
  /** Rows that daemons from before cliques wrote into the status themselves. */
  readonly selfReported: readonly StatusNode[];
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
  const { departedNodes, refusal } = sources;
  const nodes = nodesWithDaemons(sources);
  const labelled = new Set(sources.labelledNodes);
  const hinted = new Set(sources.hintedNodes);
  const claimed = new Set(sources.claimedNodes?.filter((name) => labelled.has(name) || !departedNodes?.has(name)));

  const whyNoPod = (name: string): Finding<NodeReason> => {
    if (!labelled.has(name) && !hinted.has(name)) return NO_LABEL;
    if (!refusal || refusal.nodes?.has(name) === false) return NO_POD;
    return { reason: 'DaemonPodRefused', message: `its daemon pod was refused: ${refusal.message}` };
  };
  for (const name of [...labelled, ...claimed]) {
    if (!nodes.has(name)) nodes.set(name, { name, row: undefined, pod: undefined, problem: whyNoPod(name) });
  }

  const withRole = (node: RosterNode): RosterNode => {
    const { name, pod, problem } = node;
    if (claimed.has(name)) return { ...node, claimed: true };
    if (labelled.has(name) || !sources.hintedNodes) return node;
    if (hinted.has(name)) return { ...node, warm: true };
    // The label may only be late in the cache, so a node without one is leaving only when something else says so too.
    const isLeaving = departedNodes?.has(name) || pod?.terminating || problem?.reason === 'ShuttingDown';
    return isLeaving ? { ...node, leaving: true } : node;
  };
  return withoutIdleLinks([...nodes.values()].map(withRole)).sort((a, b) => compareText(a.name, b.name));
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

/** The nodes that have an entry, a row of their own or a daemon pod. */
function nodesWithDaemons(sources: RosterSources): Map<string, RosterNode> {
  const pods = podsByNode(sources.pods);
  const members = new Map<string, RosterNode>();
  const offer = (member: RosterNode): void => {
    const rival = members.get(member.name);
    if (!rival || standing(member) > standing(rival)) members.set(member.name, member);
  };

  const fullCliques = new Set<string>();
  for (const clique of sources.cliques.toSorted((a, b) => compareText(a.metadata.name, b.metadata.name))) {
    cliqueMembers(clique, pods, sources.maxNodes).forEach(offer);
    if (lowestFreeIndex(takenIndices(clique.daemons), sources.maxNodes) === undefined) {
      fullCliques.add(cliqueIDOf(clique));
    }
  }
  for (const row of sources.selfReported) {
    const onNode = pods.get(row.name) ?? [];
    const pod = onNode.find(({ ip }) => ip === row.ipAddress) ?? newest(onNode);
    if (pod && pod.cliqueID !== '') offer(joined(row, pod, entryProblem(row) ?? podProblem(pod, row.ipAddress)));
  }
  for (const onNode of pods.values()) {
    const pod = newest(onNode);
    if (pod?.cliqueID === '' && pod.ip) {
      const row = { name: pod.nodeName, ipAddress: pod.ip, cliqueID: '', index: -1 };
      offer(joined(row, pod, podProblem(pod, pod.ip)));
    } else if (pod && !pod.terminating && !members.has(pod.nodeName)) {
      const problem = whyNotJoined(pod, fullCliques, sources.maxNodes);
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

function whyNotJoined(pod: DaemonPod, fullCliques: ReadonlySet<string>, maxNodes: number): Finding<NodeReason> {
  if (pod.blocked) return pod.blocked;
  if (pod.cliqueID && fullCliques.has(pod.cliqueID)) {
    return { reason: 'CliqueFull', message: `all ${maxNodes} slots of clique ${pod.cliqueID} are taken` };
  }
  return { reason: 'DaemonPodStarting', message: 'the daemon has not joined yet' };
}

/** A replacement pod speaks for its node as soon as the old one is on its way out. */
function newest(pods: readonly DaemonPod[]): DaemonPod | undefined {
  if (pods.length < 2) return pods[0];
  const rank = (pod: DaemonPod): number => (pod.terminating ? 0 : 2) + (pod.ready ? 1 : 0);
  return pods.toSorted((a, b) => rank(b) - rank(a) || compareText(a.metadata.uid, b.metadata.uid))[0];
}

/** Decides between two entries for one node, as when it has moved to another clique. */
function standing({ pod }: RosterNode): number {
  if (!pod) return 0;
  return pod.terminating ? 1 : 2;
}
