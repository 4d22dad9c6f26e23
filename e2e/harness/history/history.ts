/** All that the invariants are checked on, as plain data. Times are milliseconds since boot. */
import type { Clique } from '@compute-domains/api/clique';
import type { ComputeDomain } from '@compute-domains/api/domain';
import type { ImexRun } from '../nodes/imex-journal.ts';
import type { Change } from './recorder.ts';

export interface DaemonRecord {
  readonly node: string;
  readonly ip: string;
  readonly pid: number;
  readonly domainUID: string;
  readonly cliqueID: string;
  readonly startedAt: number;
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
  /** The IMEX processes that the scenario itself killed. */
  readonly killedImexPids: readonly number[];
}

export interface History {
  readonly maxNodes: number;
  readonly cliqueChanges: readonly Change<Clique>[];
  readonly domainChanges: readonly Change<ComputeDomain>[];
  /** The writes to cliques that the scenario itself made. */
  readonly tampered: readonly { readonly before?: Clique; readonly after: Clique }[];
  /** The deletions that the programs sent and the server carried out. */
  readonly deletions: readonly { readonly at: number; readonly path: string }[];
  readonly daemons: readonly DaemonRecord[];
  readonly logs: readonly { readonly source: string; readonly line: string }[];
  /** The state at the end. */
  readonly final: {
    readonly domains: readonly ComputeDomain[];
    readonly cliques: readonly Clique[];
    /** The simulated nodes. Entries and rows for any other node are the scenario's own. */
    readonly nodes: readonly NodeRecord[];
    /** Children, pods and node labels, each with the domain that it names. */
    readonly dependents: readonly { readonly what: string; readonly domainUID: string }[];
    /** Objects that are not ours, with their version then and now. */
    readonly foreign: readonly { readonly what: string; readonly was: string; readonly is: string | undefined }[];
    /** What the programs wrote, or tried to, in the quiet period at the end. */
    readonly lateWrites: readonly string[];
  };
}
