/**
 * What `-o json` and `-o yaml` print, and all that the views draw from. This is API, described in docs/operations.md:
 * within one `apiVersion` fields and reasons are only added. A field with no value is null, never left out.
 */
import type { NodeReason, NoticeReason, PeerReason, ReadyReason } from '@compute-domains/api/reasons';
import { oneLine } from '@compute-domains/api/text';

export const OUTPUT_VERSION = 'kubectl.compute-domains/v1';

/** What only the plugin can conclude, because it concerns the controller itself. */
export const PLUGIN_REASONS = ['StatusMissing', 'StatusStale', 'ControllerDown', 'ReasonUnknown'] as const;
export type PluginReason = (typeof PLUGIN_REASONS)[number];
export type CauseReason = ReadyReason | NodeReason | PeerReason | NoticeReason | PluginReason;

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
}

export interface NodeReport {
  readonly name: string;
  /** Joining: it has asked to join and holds no place yet. */
  readonly status: 'Ready' | 'NotReady' | 'Joining';
  readonly reason: NodeReason | null;
  readonly message: string | null;
  readonly peerReason: PeerReason | null;
  readonly peerMessage: string | null;
  /** Empty on a node without a fabric. */
  readonly cliqueID: string | null;
  readonly index: number | null;
  readonly ipAddress: string | null;
  readonly pod: { readonly namespace: string; readonly name: string } | null;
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
}

export interface Cause {
  readonly reason: CauseReason;
  /** Whether it keeps the domain from being Ready. */
  readonly blocking: boolean;
  readonly evidence: readonly Evidence[];
  readonly nextStep: NextStep;
}

export interface ControllerReport {
  readonly state: 'Live' | 'Down' | 'Unknown';
  readonly message: string;
}

export type Unseen = 'cliques' | 'pods' | 'nodes' | 'events' | 'controller';

interface Envelope<Kind extends string> {
  readonly apiVersion: typeof OUTPUT_VERSION;
  readonly kind: Kind;
}

export interface DomainReport extends Envelope<'DomainReport'>, DomainSummary {
  readonly causes: readonly Cause[];
  readonly controller: ControllerReport;
  /** What the user may not read. */
  readonly unseen: readonly Unseen[];
  readonly slotsPerClique: number | null;
  /** False when `nodes` comes from a status that is, or may be, truncated. */
  readonly nodesComplete: boolean;
  readonly nodes: readonly NodeReport[];
}

export interface DomainList extends Envelope<'DomainList'> {
  readonly items: readonly DomainSummary[];
  readonly controller: ControllerReport | null;
  readonly unseen: readonly Unseen[];
}

export interface Check {
  readonly name: 'CRDs' | 'DeviceClasses' | 'Leader' | 'SingleController' | 'NodeLabels';
  readonly result: 'Pass' | 'Warn' | 'Fail' | 'Unknown';
  readonly message: string;
  readonly nextStep: NextStep | null;
}

export interface Diagnosis extends Envelope<'Diagnosis'> {
  /** No check failed. */
  readonly healthy: boolean;
  readonly checks: readonly Check[];
}

export type Document = DomainReport | DomainList | Diagnosis;

const LONGEST_TEXT = 2048;

/** Every document leaves through here, so no field, present or future, can carry a control character. */
export function withCleanText<T extends Document>(document: T): T {
  const clean = (_key: string, value: unknown): unknown =>
    typeof value === 'string' ? oneLine(value, LONGEST_TEXT) : value;
  return JSON.parse(JSON.stringify(document, clean));
}
