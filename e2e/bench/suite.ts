import type { Contender } from './contender.ts';

/** The figures of one run, by measure. */
export type Sample = Readonly<Record<string, number>>;

export interface Session {
  /** Ours, then the incumbent if the suite compares and PEER_DIR is set. */
  readonly contenders: readonly Contender[];
  readonly ours: Contender;
  readonly runs: number;
  record(contender: Contender, sample: Sample): void;
  /** Runs a measurement `runs` times for each contender, taking turns so that drift of the machine hits both alike. */
  inTurn(measure: (contender: Contender) => Promise<Sample>, among?: readonly Contender[]): Promise<void>;
}

export interface Suite {
  readonly compares: boolean;
  /** Whether its clusters need the DaemonSet controller. */
  readonly runsDaemons: boolean;
  run(session: Session): Promise<void>;
}
