/** Condition types and reasons. They are API: docs/operations.md explains each, and none is ever renamed. */

/** Every type but Ready is present only while something is amiss. */
export const CONDITION_TYPES = ['Ready', 'PeerLinksDegraded', 'DaemonSetOutdated', 'NodeListTruncated'] as const;
export type ConditionType = (typeof CONDITION_TYPES)[number];

/** Why a node that should join cannot. Each is also a reason of the Ready condition, in this order of precedence. */
export const BLOCKED_REASONS = [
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

/** Written into a clique entry: by its daemon, except DaemonDown, which the controller writes. */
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

/** The findings of the peer link check, gravest first; also the reasons of PeerLinksDegraded. */
export const PEER_REASONS = ['VersionMismatch', 'PeersDisconnected', 'PeerLinksUnknown'] as const;
export type PeerReason = (typeof PEER_REASONS)[number];

/** The reasons of DaemonSetOutdated and NodeListTruncated. */
export const NOTICE_REASONS = ['PodsRunning', 'StatusTooLarge'] as const;
export type NoticeReason = (typeof NOTICE_REASONS)[number];

export const MAX_ENTRY_MESSAGE_LENGTH = 256;
