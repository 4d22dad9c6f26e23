/** Condition types and reasons. They are API: the manual explains each, and none is ever renamed. */

/** Every type but Ready is present only while something is amiss. */
export const CONDITION_TYPES = [
  'Ready',
  'PeerLinksDegraded',
  'IMEXErrorsLogged',
  'DaemonSetOutdated',
  'NodeListTruncated',
  'DeletionWaiting',
] as const;
export type ConditionType = (typeof CONDITION_TYPES)[number];

/** Why a node that should join cannot. Each is also a reason of the Ready condition, in this order of precedence. */
export const BLOCKED_REASONS = [
  'DaemonPodRefused',
  'DaemonPodUnschedulable',
  'DaemonImagePullFailed',
  'DaemonPodFailing',
  'CliqueFull',
] as const;
export type BlockedReason = (typeof BLOCKED_REASONS)[number];

export const READY_REASONS = [
  'AllNodesReady',
  'NoNodesRequired',
  'HostManaged',
  'Deleting',
  'InvalidSpec',
  'UnsupportedSpec',
  'UnsupportedDaemons',
  'TemplateNameConflict',
  'ChildRefused',
  'Provisioning',
  ...BLOCKED_REASONS,
  'NoNodesJoined',
  'WaitingForNodes',
  'NodesNotReady',
  'DaemonPodMissing',
] as const;
export type ReadyReason = (typeof READY_REASONS)[number];

export interface ReadyReasonMeaning {
  /** `ready` comes with a Ready domain. `routine` passes by itself, and a `fault` may need an operator. */
  readonly kind: 'ready' | 'routine' | 'fault';
  /** Only the controller can know about `children`, since only it has tried to create them. */
  readonly about: 'domain' | 'children' | 'nodeCount' | 'nodes';
  /** The domain has yet to get its nodes, so one that is not ready next is probably just starting. */
  readonly isForming: boolean;
}

export const READY_REASON_MEANINGS: Readonly<Record<ReadyReason, ReadyReasonMeaning>> = {
  AllNodesReady: { kind: 'ready', about: 'nodes', isForming: false },
  NoNodesRequired: { kind: 'ready', about: 'domain', isForming: true },
  HostManaged: { kind: 'ready', about: 'domain', isForming: false },
  Deleting: { kind: 'routine', about: 'domain', isForming: false },
  InvalidSpec: { kind: 'fault', about: 'domain', isForming: false },
  UnsupportedSpec: { kind: 'fault', about: 'domain', isForming: false },
  UnsupportedDaemons: { kind: 'fault', about: 'children', isForming: false },
  TemplateNameConflict: { kind: 'fault', about: 'children', isForming: false },
  ChildRefused: { kind: 'fault', about: 'children', isForming: false },
  Provisioning: { kind: 'routine', about: 'children', isForming: true },
  DaemonPodRefused: { kind: 'fault', about: 'nodes', isForming: false },
  DaemonPodUnschedulable: { kind: 'fault', about: 'nodes', isForming: false },
  DaemonImagePullFailed: { kind: 'fault', about: 'nodes', isForming: false },
  DaemonPodFailing: { kind: 'fault', about: 'nodes', isForming: false },
  CliqueFull: { kind: 'fault', about: 'nodes', isForming: false },
  NoNodesJoined: { kind: 'routine', about: 'nodeCount', isForming: true },
  WaitingForNodes: { kind: 'routine', about: 'nodeCount', isForming: true },
  NodesNotReady: { kind: 'fault', about: 'nodes', isForming: false },
  DaemonPodMissing: { kind: 'fault', about: 'nodes', isForming: false },
};

/** Undefined for any other text, such as a reason that a later release has stored. */
export function meaningOf(reason: string | undefined): ReadyReasonMeaning | undefined {
  const known = READY_REASONS.find((candidate) => candidate === reason);
  return known && READY_REASON_MEANINGS[known];
}

/** Written into a clique entry by its daemon. The controller writes DaemonDown, and ShuttingDown for a terminating pod. */
export const ENTRY_REASONS = [
  'IMEXStarting',
  'IMEXExited',
  'IMEXNotReady',
  'ProbeFailed',
  'ShuttingDown',
  'DaemonDown',
] as const;
export type EntryReason = (typeof ENTRY_REASONS)[number];

export const IMEX_STARTING = { reason: 'IMEXStarting', message: 'IMEX is starting' } as const;

/** Why one node is not ready, as read from its entry, its pod and its label together. */
export const NODE_REASONS = [
  ...ENTRY_REASONS,
  ...BLOCKED_REASONS,
  'DaemonNotReady',
  'DaemonPodMissing',
  'DaemonPodStarting',
  'DaemonPodNotReady',
  'DaemonPodTerminating',
  'InvalidEntry',
] as const;
export type NodeReason = (typeof NODE_REASONS)[number];

/**
 * `unexplained` is how both a start and a failure look when NVIDIA's CRD has dropped the daemon's reason, or the kubelet
 * has yet to probe. `waiting` depends on something outside the daemon. `blocked` cannot join until someone acts.
 */
export type NodeState = 'starting' | 'unexplained' | 'waiting' | 'leaving' | 'failed' | 'blocked';

const NODE_STATES: Readonly<Record<NodeReason, NodeState>> = {
  IMEXStarting: 'starting',
  DaemonPodStarting: 'starting',
  DaemonNotReady: 'unexplained',
  DaemonPodNotReady: 'unexplained',
  IMEXNotReady: 'waiting',
  DaemonPodMissing: 'waiting',
  ShuttingDown: 'leaving',
  DaemonPodTerminating: 'leaving',
  IMEXExited: 'failed',
  ProbeFailed: 'failed',
  DaemonDown: 'failed',
  InvalidEntry: 'failed',
  DaemonPodRefused: 'blocked',
  DaemonPodUnschedulable: 'blocked',
  DaemonImagePullFailed: 'blocked',
  DaemonPodFailing: 'blocked',
  CliqueFull: 'blocked',
};

/** Undefined for anything but a node's reason. */
export function nodeStateOf(reason: string | null | undefined): NodeState | undefined {
  const known = NODE_REASONS.find((candidate) => candidate === reason);
  return known && NODE_STATES[known];
}

/** The findings of the peer link check, gravest first; also the reasons of PeerLinksDegraded. */
export const PEER_REASONS = ['VersionMismatch', 'PeersDisconnected', 'PeerLinksUnknown'] as const;
export type PeerReason = (typeof PEER_REASONS)[number];

/** The reasons of IMEXErrorsLogged, DaemonSetOutdated and NodeListTruncated. */
export const NOTICE_REASONS = ['ErrorWhileReady', 'PodsRunning', 'StatusTooLarge'] as const;
export type NoticeReason = (typeof NOTICE_REASONS)[number];

/** The reasons of DeletionWaiting. */
export const DELETION_REASONS = ['InUse', 'ClaimsUnknown'] as const;
export type DeletionReason = (typeof DELETION_REASONS)[number];

export const MAX_ENTRY_MESSAGE_LENGTH = 256;
