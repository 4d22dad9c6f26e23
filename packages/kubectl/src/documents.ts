/**
 * What `-o json` and `-o yaml` print, and all that the views draw from. This is API, described in docs/kubectl.md:
 * within one `apiVersion` fields and reasons are only added. A field with no value is null, never left out.
 */

import type { NodeReason, PeerReason, ReadyReason } from '@compute-domains/api/reasons';
import type { DomainRestart } from '@compute-domains/api/restarts';
import { oneLine } from '@compute-domains/api/text';

const OUTPUT_VERSION = 'kubectl.compute-domains/v1';

/** What only the kubectl plugin can conclude about a domain, because it concerns the controller itself. */
export type PluginReason = 'StatusMissing' | 'StatusStale' | 'ControllerDown' | 'ReasonUnknown';

/**
 * A `fault` lasts until someone acts. A `fatal` cause lets pods start, and then fails their job. A `wait` usually passes by
 * itself, and a `note` is no fault.
 */
export type Effect = 'fault' | 'fatal' | 'wait' | 'note';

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
  readonly reason: string | null;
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
  readonly reason: string;
  readonly effect: Effect;
  /** 1 for the cause to read first, which is the likeliest root of the others. */
  readonly rank: number;
  /** Whether waiting longer is useless. */
  readonly final: boolean;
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

export type Unseen = keyof typeof UNSEEN_PARTS;

export const UNSEEN_PARTS = {
  cliques: 'cliques',
  pods: 'daemon pods',
  nodes: 'node labels',
  events: 'events',
  controller: 'the controller',
  workload: "the namespace's pods",
  claims: 'claims',
  domains: 'ComputeDomains',
  devices: "the nodes' devices",
  otherClaims: "other namespaces' claims",
  records: 'the records of jobs',
  queues: "the job's place in its queue",
} as const;

/** The parts that have no value. */
export function unseenIn<Part extends string>(parts: Readonly<Record<Part, unknown>>): Part[] {
  return (Object.keys(parts) as Part[]).filter((part) => !parts[part]);
}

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

/** A JobRecord, whose fields docs/reference.md describes. */
export interface RecordReport {
  readonly name: string;
  readonly owner: string | null;
  readonly domain: string;
  /** It is of an earlier job with the subject's name, CronJob or domain. */
  readonly earlier: boolean;
  /** `NoFault` only for a job that ran, has ended, and was watched throughout. */
  readonly fabric: 'Fault' | 'NoFault' | 'NotStarted' | 'Unknown';
  readonly queuedAt: string;
  readonly startedAt: string | null;
  readonly endedAt: string | null;
  readonly waits: readonly { readonly reason: string; readonly seconds: number; readonly message: string | null }[];
  readonly nodeCount: number;
  readonly nodes: readonly { readonly name: string; readonly rack: string | null }[];
  readonly rackCount: number;
  readonly racks: readonly { readonly name: string; readonly nodeCount: number }[];
  readonly timeline: readonly {
    readonly time: string;
    readonly type: string;
    readonly node: string | null;
    readonly pod: string | null;
    readonly message: string;
    readonly firstFault: boolean;
  }[];
  readonly omittedEntries: number;
  readonly gaps: readonly { readonly reason: string; readonly from: string; readonly to: string | null }[];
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
  /** Empty except in the answer of `why`. */
  readonly records: readonly RecordReport[];
  readonly unseen: readonly Unseen[];
}

/** What `status` prints for a subject that uses several domains. */
export interface DomainReportList extends Envelope<'DomainReportList'> {
  readonly items: readonly DomainReport[];
}

export interface DomainList extends Envelope<'DomainList'> {
  readonly items: readonly DomainSummary[];
  readonly controller: ControllerReport | null;
  readonly unseen: readonly Unseen[];
}

export interface Check {
  readonly name: string;
  readonly result: 'Pass' | 'Warn' | 'Fail' | 'Unknown';
  readonly message: string;
  readonly nextStep: NextStep | null;
}

export interface Diagnosis extends Envelope<'Diagnosis'> {
  /** No check failed. */
  readonly healthy: boolean;
  readonly checks: readonly Check[];
}

const LONGEST_TEXT = 2048;

/** Every document leaves through here, so no field, present or future, can carry a control character. */
export function documentOf<Kind extends string, T>(kind: Kind, fields: T): Envelope<Kind> & T {
  const clean = (_key: string, value: unknown): unknown =>
    typeof value === 'string' ? oneLine(value, LONGEST_TEXT) : value;
  return JSON.parse(JSON.stringify({ apiVersion: OUTPUT_VERSION, kind, ...fields }, clean));
}

export interface ClusterVersions {
  readonly kubernetes: string;
  /** This project's or NVIDIA's. Null when the user may not look for one. */
  readonly controllers: readonly ControllerImages[] | null;
}

interface ControllerImages {
  readonly namespace: string;
  readonly name: string;
  readonly images: readonly string[];
  readonly readyReplicas: number;
}

export interface Versions extends Envelope<'Versions'> {
  readonly plugin: string;
  /** Null with `--client`. */
  readonly cluster: ClusterVersions | null;
}
