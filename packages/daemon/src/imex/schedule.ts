/** What the supervisor knows of a running IMEX. Times are on the monotonic clock. */
export interface ProbeHistory {
  readonly startedAt: number;
  readonly ready: boolean;
  /** The last probe showed that it has finished starting. A signal before that may kill it. */
  readonly up: boolean;
  readonly probedAt: number;
  /** When it first printed something since the last probe began. */
  readonly spokeAt?: number | undefined;
  /** When the hosts file first changed since IMEX last looked the names up. */
  readonly namesChangedAt?: number | undefined;
  /**
   * When IMEX first answered after the last signal, or `unconfirmed` until it has. Its window of deafness starts when
   * it handles a signal, which for a stalled process is long after the signal was sent.
   */
  readonly signalSeenAt?: number | 'unconfirmed' | undefined;
}

export interface Task {
  readonly kind: 'probe' | 'signal';
  readonly at: number;
}

/** IMEX ignores SIGUSR1 for 5 s after handling one. */
const SIGNAL_SPACING_MS = 5250;
/** An exit is seen at once, so probes only have to find a hang. They are rare because they are most of an idle daemon's work. */
const READY_PROBE_MS = 10_000;
const FIRST_PROBE_MS = 250;
const SLOWEST_UNREADY_PROBE_MS = 1000;

/** The next thing to do for a running IMEX. */
export function nextTask(history: ProbeHistory): Task {
  const { up, namesChangedAt, signalSeenAt } = history;
  const probe: Task = { kind: 'probe', at: nextProbeAt(history) };
  if (!up || namesChangedAt === undefined || signalSeenAt === 'unconfirmed') return probe;
  const at = Math.max(namesChangedAt, (signalSeenAt ?? -Infinity) + SIGNAL_SPACING_MS);
  return at <= probe.at ? { kind: 'signal', at } : probe;
}

function nextProbeAt({ startedAt, ready, probedAt, spokeAt, namesChangedAt, signalSeenAt }: ProbeHistory): number {
  const awaitsSignalWindow = signalSeenAt === 'unconfirmed' && namesChangedAt !== undefined;
  if (ready) return awaitsSignalWindow ? probedAt : probedAt + READY_PROBE_MS;
  const age = probedAt - startedAt;
  const patience = Math.min(SLOWEST_UNREADY_PROBE_MS, FIRST_PROBE_MS + age / 2);
  // A starting IMEX logs as it makes progress, so its output is a better cue than a fast poll.
  return spokeAt === undefined ? probedAt + patience : Math.max(spokeAt, probedAt + Math.min(patience, age / 4));
}
