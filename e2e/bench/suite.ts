import type { Contender } from './contender.ts';

/** The figures of one run, by measure. */
export type Sample = Readonly<Record<string, number>>;

export type SideName = 'ours' | 'incumbent';

/** One implementation, and the cluster that it is measured on. */
export interface Side {
  readonly name: SideName;
  stop(): Promise<void>;
}

export interface Session<S extends Side = Contender> {
  /** Ours, then the incumbent if the suite compares and PEER_DIR is set. */
  readonly contenders: readonly S[];
  readonly ours: S;
  readonly runs: number;
  record(contender: S, sample: Sample): void;
  /** Runs a measurement `runs` times for each contender, taking turns so that drift of the machine hits both alike. */
  inTurn(measure: (contender: S, run: number) => Promise<Sample>, among?: readonly S[]): Promise<void>;
}

export interface Suite<S extends Side = Contender> {
  readonly compares: boolean;
  /** Suites that follow each other and have the same value run on the same clusters. */
  readonly sharedCluster?: string;
  /** Why it cannot run on this machine, if it cannot. */
  obstacle?(): Promise<string | undefined>;
  start(name: SideName): Promise<S>;
  run(session: Session<S>): Promise<void>;
}
