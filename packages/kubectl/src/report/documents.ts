/**
 * What `-o json` and `-o yaml` print, and all that the views draw from. This is API, described in docs/operations.md:
 * within one `apiVersion` fields and reasons are only added. A field with no value is null, never left out.
 */
import type { NodeReason, NoticeReason, PeerReason, ReadyReason } from '@compute-domains/api/reasons';
import type { DomainRestart } from '@compute-domains/api/restarts';
import { oneLine } from '@compute-domains/api/text';

export const OUTPUT_VERSION = 'kubectl.compute-domains/v1';

/** What only the plugin can conclude, because it concerns the controller itself. */
export const PLUGIN_REASONS = ['StatusMissing', 'StatusStale', 'ControllerDown', 'ReasonUnknown'] as const;
export type PluginReason = (typeof PLUGIN_REASONS)[number];
/** What the plugin points out about a domain that may well be Ready. */
export const ADVICE_REASONS = ['IMEXRestarted', 'SplitOverRacks', 'InvalidKeepWarm'] as const;
export type DomainReason =
  ReadyReason | NodeReason | PeerReason | NoticeReason | PluginReason | (typeof ADVICE_REASONS)[number];

/** Why a job's pod is not running, in the order of a pod's life. */
export const WORKLOAD_REASONS = [
  'PodCreationRefused',
  'PodsNotCreated',
  'Suspended',
  'SizeUnknown',
  'WorkloadDeleted',
  'JobFailed',
  'TemplateNotFound',
  'ClaimRefused',
  'ClaimNotCreated',
  'ClaimNotFound',
  'DomainNotFound',
  'SeveralChannels',
  'SchedulingGated',
  'NotScheduled',
  'DeviceClassMissing',
  'NoDevices',
  'NoFreeChannel',
  'Unschedulable',
  'ClaimNotAllocated',
  'NodeNotReady',
  'NodeInOtherDomain',
  'NodeLabelLeftOver',
  'PrepareFailed',
  'WaitingForDaemon',
  'PrepareTimedOut',
  'PodSetupFailed',
  'PodStarting',
  'ImagePullFailed',
  'ContainerFailing',
  'PodFailed',
  'ChannelNotInjected',
  'ChannelUnused',
] as const;
export type WorkloadReason = (typeof WORKLOAD_REASONS)[number];
export type CauseReason = DomainReason | WorkloadReason;

/** Where the nodes were read from: daemon pods and cliques, cliques alone, or only the domain's status. */
export type Source = 'daemons' | 'cliques' | 'status';

export interface DomainSummary {
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
  readonly creationTimestamp: string | null;
  readonly status: 'Ready' | 'NotReady' | 'Unknown';
  readonly reason: ReadyReason | PluginReason;
  readonly message: string;
  readonly readyNodes: number;
  readonly joinedNodes: number;
  readonly expectedNodes: number;
  readonly cliques: number;
  readonly source: Source;
  /** The job that the domain was made for, such as `Job/train`. */
  readonly owner: string | null;
  readonly warmNodes: number;
  /** Claims that the scheduler has not allocated. */
  readonly pendingPods: number | null;
  readonly linkFault: PeerReason | null;
  readonly daemonsOutdated: boolean;
  /** The latest restarts of IMEX under a job, oldest first. */
  readonly restarts: readonly DomainRestart[];
}

export interface NodeReport {
  readonly name: string;
  /** Joining: it has asked to join and holds no place yet. */
  readonly status: 'Ready' | 'NotReady' | 'Joining';
  readonly reason: NodeReason | null;
  readonly message: string | null;
  readonly peerReason: PeerReason | null;
  readonly peerMessage: string | null;
  /** The last error that its IMEX logged while it answered READY. */
  readonly advice: string | null;
  /** Only a `Member` is counted. A `Warm` daemon is kept for a pod to come, and a `Leaving` one is about to go. */
  readonly role: 'Member' | 'Warm' | 'Leaving';
  /** Empty on a node without a fabric. */
  readonly cliqueID: string | null;
  readonly index: number | null;
  readonly ipAddress: string | null;
  readonly pod: { readonly namespace: string; readonly name: string } | null;
}

export interface PodReport {
  readonly namespace: string;
  readonly name: string;
  readonly nodeName: string | null;
  /** `Waiting` usually passes by itself and `Stuck` does not. A `Starting` pod has its claims, and is on its way. */
  readonly status: 'Gated' | 'Waiting' | 'Stuck' | 'Starting' | 'Running' | 'Terminating' | 'Succeeded' | 'Failed';
  readonly reason: WorkloadReason | null;
  readonly message: string | null;
}

export interface NextStep {
  readonly text: string;
  /** A program and its arguments, unquoted. */
  readonly command: readonly string[] | null;
}

export interface Evidence {
  readonly message: string;
  /** Empty when it concerns the domain as a whole. */
  readonly nodes: readonly string[];
  /** The workload's pods that it concerns. */
  readonly pods: readonly Pick<PodReport, 'name' | 'nodeName'>[];
}

export interface Cause {
  readonly reason: CauseReason;
  /** Whether it keeps the domain from being Ready. */
  readonly blocking: boolean;
  /** Whether it keeps a workload's pods from running, be the domain Ready or not. */
  readonly holdsPods: boolean;
  /** Whether it will make a job fail although its pods start, as a broken link does. */
  readonly failsJob: boolean;
  readonly evidence: readonly Evidence[];
  readonly nextStep: NextStep;
}

export interface ControllerReport {
  readonly state: 'Live' | 'Down' | 'Unknown';
  readonly message: string;
}

export type Unseen =
  | 'cliques'
  | 'pods'
  | 'nodes'
  | 'events'
  | 'controller'
  | 'workload'
  | 'claims'
  | 'devices'
  | 'otherClaims'
  | 'domains';

export interface Envelope<Kind extends string> {
  readonly apiVersion: typeof OUTPUT_VERSION;
  readonly kind: Kind;
}

export interface DomainReport extends Envelope<'DomainReport'>, DomainSummary {
  /** The domain is Ready, and nothing holds its pods or will fail its job. */
  readonly healthy: boolean;
  readonly causes: readonly Cause[];
  readonly controller: ControllerReport;
  /** What the user may not read. */
  readonly unseen: readonly Unseen[];
  readonly slotsPerClique: number | null;
  /** False when `nodes` comes from a status that is, or may be, truncated. */
  readonly nodesComplete: boolean;
  readonly nodes: readonly NodeReport[];
  /** The pods that use the domain; null when they were not read. */
  readonly pods: readonly PodReport[] | null;
}

/** The answer of `why` about anything but a domain that exists. */
export interface Explanation extends Envelope<'Explanation'> {
  readonly subject: { readonly kind: string; readonly namespace: string | null; readonly name: string };
  /** Null when the subject itself was not read. */
  readonly uid: string | null;
  readonly healthy: boolean;
  /** Whether its pods run, or it has succeeded. */
  readonly started: boolean;
  /** What is known of the subject that is no fault, such as who holds a node's channel. */
  readonly facts: readonly string[];
  readonly causes: readonly Cause[];
  readonly pods: readonly PodReport[];
  readonly domains: readonly DomainSummary[];
  readonly unseen: readonly Unseen[];
}

export interface DomainList extends Envelope<'DomainList'> {
  readonly items: readonly DomainSummary[];
  readonly controller: ControllerReport | null;
  readonly unseen: readonly Unseen[];
}

export interface Check {
  readonly name:
    | 'CRDs'
    | 'DeviceClasses'
    | 'Devices'
    | 'Leader'
    | 'SingleController'
    | 'NodeLabels'
    | 'AutomaticDomains';
  readonly result: 'Pass' | 'Warn' | 'Fail' | 'Unknown';
  readonly message: string;
  readonly nextStep: NextStep | null;
}

/** What a check finds: its result, its message, the next step, and the arguments to kubectl that go with that. */
export type Outcome = readonly [Check['result'], string, string?, (string[] | undefined)?];

export interface Diagnosis extends Envelope<'Diagnosis'> {
  /** No check failed. */
  readonly healthy: boolean;
  readonly checks: readonly Check[];
}

const LONGEST_TEXT = 2048;

/** Every document leaves through here, so no field, present or future, can carry a control character. */
export function withCleanText<T extends Envelope<string>>(document: T): T {
  const clean = (_key: string, value: unknown): unknown =>
    typeof value === 'string' ? oneLine(value, LONGEST_TEXT) : value;
  return JSON.parse(JSON.stringify(document, clean));
}
