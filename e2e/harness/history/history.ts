/** All that the invariants are checked on, as plain data. Times are milliseconds since boot. */
import type { ChannelClaim } from '@compute-domains/api/claim';
import type { Clique } from '@compute-domains/api/clique';
import type { ComputeDomain } from '@compute-domains/api/domain';
import type { DaemonPod } from '@compute-domains/api/pod';
import type { Span } from '../invariants/spans.ts';
import type { ImexRun } from '../nodes/imex-journal.ts';
import type { FaultRecord } from './fault-log.ts';
import type { Change, WithMeta } from './recorder.ts';

/** One daemon in one domain. */
export interface DaemonRecord {
  readonly node: string;
  readonly pod: string;
  readonly ip: string;
  readonly pid: number;
  readonly domainUID: string;
  readonly cliqueID: string;
  readonly startedAt: number;
  /** When a resident daemon sent the first claim of an entry that succeeded. */
  readonly claimedAt?: number | undefined;
  /** When its container was signalled or killed, or its pod was deleted. */
  readonly interruptedAt?: number | undefined;
  /** From when it may leave: it was interrupted, or the domain no longer needed its node. */
  readonly dismissedAt?: number | undefined;
  readonly endedAt?: number | undefined;
  readonly imexRuns: readonly ImexRun[];
}

export interface NodeRecord {
  readonly name: string;
  /** The address of each slot in its hosts file. */
  readonly hosts: readonly string[];
  /** Its kubelet is down, so nothing can tell the controller that its daemon is. */
  readonly isDead: boolean;
  /** The scenario has told its IMEX, or the ctl tool, to answer something other than READY. */
  readonly imexIsUnready: boolean;
}

export interface ControllerRecord {
  readonly name: string;
  /** The times at which it ran with filled caches and, if it takes part in an election, held the lease. */
  readonly terms: readonly Span[];
  readonly protectsAll: boolean;
  /** For a domain without the annotation. */
  readonly keepWarmMs: number;
}

/** A pod that the plugin has released into a domain. */
export interface WorkloadRecord {
  readonly name: string;
  readonly node: string;
  readonly domainUID: string;
  readonly runningAt: number;
  readonly endedAt?: number | undefined;
}

/** A restore of etcd. The changes recorded between `from` and `to` are its work, and not that of a program. */
export interface Restore extends Span {
  readonly snapshotAt: number;
}

export interface History {
  readonly now: number;
  readonly maxNodes: number;
  readonly cliqueChanges: readonly Change<Clique>[];
  readonly domainChanges: readonly Change<ComputeDomain>[];
  readonly podChanges: readonly Change<DaemonPod>[];
  readonly claimChanges: readonly Change<ChannelClaim>[];
  /** Of the Nodes that have the plugin's label, and of those that have our hint. */
  readonly labelChanges: readonly Change<WithMeta>[];
  readonly hintChanges: readonly Change<WithMeta>[];
  /** What the programs did to the plugin's label. Null is a removal. */
  readonly labelWrites: readonly { readonly at: number; readonly node: string; readonly value: string | null }[];
  readonly workloads: readonly WorkloadRecord[];
  /** The writes to cliques that the scenario itself made. */
  readonly tampered: readonly { readonly at: number; readonly before?: Clique; readonly after: Clique }[];
  /** The deletions that the programs sent and the server carried out. */
  readonly deletions: readonly { readonly at: number; readonly path: string }[];
  readonly daemons: readonly DaemonRecord[];
  readonly controllers: readonly ControllerRecord[];
  /** Each with the name of the controller or node that it hit. One without a name hit them all. */
  readonly faults: readonly (FaultRecord & { readonly program?: string })[];
  readonly restores: readonly Restore[];
  readonly logs: readonly { readonly source: string; readonly line: string }[];
  /** The state at the end. */
  readonly final: {
    readonly domains: readonly ComputeDomain[];
    readonly cliques: readonly Clique[];
    readonly claims: readonly ChannelClaim[];
    /** The simulated nodes. Entries and rows for any other node are the scenario's own. */
    readonly nodes: readonly NodeRecord[];
    /** Children, pods, node labels and hints, each with the domain that it names. */
    readonly dependents: readonly { readonly what: string; readonly domainUID: string }[];
    /** Objects that are not ours, with their version then and now. */
    readonly foreign: readonly { readonly what: string; readonly was: string; readonly is: string | undefined }[];
    /** What the programs wrote, or tried to, in the quiet period at the end. */
    readonly lateWrites: readonly string[];
  };
}
