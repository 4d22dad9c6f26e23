import { type Clique, cliqueIDOf, type Entry } from '@compute-domains/api/clique';
import type { DaemonPod } from '@compute-domains/api/pod';
import { authorOf } from '@compute-domains/api/roster';

export type PodsByNode = ReadonlyMap<string, readonly DaemonPod[]>;

/**
 * Why an entry should not be Ready, or not be there. `gone` and `unknown` both lack a pod, but only the first was seen to have
 * one. `stray` is the entry of a resident daemon whose node does not belong to the domain.
 */
export type Cause = 'terminating' | 'down' | 'unready' | 'gone' | 'unknown' | 'stray';

/** An entry that its pod does not back, and since when. */
export interface UnreadyRecord {
  readonly cause: Cause;
  /** Identifies the pod and its state. When it changes, the record starts again. */
  readonly podState: string;
  readonly since: number;
  /** How often the entry was turned NotReady. If it keeps coming back, the daemon lives and the kubelet is late. */
  readonly withdrawals: number;
}

/** By `recordKey`. */
export type UnreadyRecords = ReadonlyMap<string, UnreadyRecord>;

export interface CliqueInput {
  readonly clique: Clique;
  readonly pods: PodsByNode;
  /** The pods as the previous pass saw them. */
  readonly earlierPods: PodsByNode;
  readonly records: UnreadyRecords;
  /** Whether a node's pods were read from the server after this version of the clique was seen. */
  readonly wasRead: (nodeName: string) => boolean;
  /** Whether the node has the domain's label, hint or claim. */
  readonly belongs: (nodeName: string) => boolean;
  /** Whether the domain's labelled Nodes were read from the server after this version of the clique was seen. */
  readonly wereNodesRead: boolean;
  readonly now: number;
}

export interface CliquePlan {
  readonly clique: Clique;
  readonly prune: readonly Entry[];
  readonly withdraw: readonly { readonly entry: Entry; readonly record: UnreadyRecord }[];
  /** The nodes whose pods must be read from the server. */
  readonly suspects: readonly string[];
  /** What to remember until the next pass. */
  readonly records: UnreadyRecords;
  readonly recheckAt: number;
}

/** A daemon reports Ready before its kubelet has probed it and told the API server. */
export const READINESS_GRACE_MS = 10_000;
/** Shortly before that time is up the pod is read from the server, in case it is only the watch that is late. */
const READ_AHEAD_MS = 1000;
/** A successor normally takes its node's entry over at once. One that does not is waiting for the entry to go. */
export const SUCCESSION_GRACE_MS = 10_000;

/** A daemon whose job has ended removes its entry itself, which takes 25 s at most. */
export const STRAY_GRACE_MS = 30_000;

export function recordKey({ metadata }: Clique, { nodeName }: Entry): string {
  return `${metadata.name}/${nodeName}`;
}

/**
 * Finds the entries that no live daemon stands behind. Withdrawing a Ready is safe on the word of the cache, since a live
 * daemon just puts it back. Pruning is not: it can change the index under a running IMEX, so it needs a live read first.
 */
export function planClique(input: CliqueInput): CliquePlan {
  const { clique, pods, wasRead, now } = input;
  const [prune, suspects]: [Entry[], string[]] = [[], []];
  const withdraw: CliquePlan['withdraw'][number][] = [];
  const records = new Map<string, UnreadyRecord>();
  let recheckAt = Infinity;
  const hasCome = (time: number): boolean => {
    if (time > now) recheckAt = Math.min(recheckAt, time);
    return time <= now;
  };

  for (const entry of clique.daemons) {
    const record = judgeEntry(input, entry);
    if (!record) continue;
    records.set(recordKey(clique, entry), record);
    const { cause, since, withdrawals } = record;
    const isRead = wasRead(entry.nodeName);
    // The last write of a dead daemon can land after the first withdrawal, so its entry gets a second.
    const mayWithdraw = entry.status === 'Ready' && withdrawals < (cause === 'unready' ? 1 : 2);

    if (cause === 'stray') {
      if (!hasCome(since + STRAY_GRACE_MS)) continue;
      if (input.wereNodesRead) prune.push(entry);
      else suspects.push(entry.nodeName);
    } else if (cause === 'gone' || cause === 'unknown') {
      const hasSuccessor = pods.get(entry.nodeName)?.some(({ cliqueID }) => cliqueID === cliqueIDOf(clique));
      const mayPrune = !hasSuccessor || hasCome(since + SUCCESSION_GRACE_MS);
      if (mayPrune && isRead) prune.push(entry);
      else if (mayWithdraw && (cause === 'gone' || isRead)) withdraw.push({ entry, record });
      else if (mayPrune || mayWithdraw) suspects.push(entry.nodeName);
    } else if (mayWithdraw && (cause !== 'unready' || hasCome(since + READINESS_GRACE_MS))) {
      withdraw.push({ entry, record });
    } else if (mayWithdraw && hasCome(since + READINESS_GRACE_MS - READ_AHEAD_MS) && !isRead) {
      suspects.push(entry.nodeName);
    }
  }
  return { clique, prune, withdraw, suspects, records, recheckAt };
}

/** Undefined when there is nothing to hold against the entry. */
function judgeEntry(
  { clique, pods, earlierPods, records, belongs, now }: CliqueInput,
  entry: Entry,
): UnreadyRecord | undefined {
  const author = writerOf(entry, clique, pods);
  const fault = author && causeOf(author);
  // A Ready that must be withdrawn at once comes first.
  const isStray = author?.resident && !belongs(entry.nodeName) && !(fault && entry.status === 'Ready');
  const cause = isStray ? 'stray' : fault;
  if (author && !cause) return undefined;
  const earlier = records.get(recordKey(clique, entry));
  const podState = author ? [author.metadata.uid, author.lastChange, cause].join('/') : entry.ipAddress;
  // The grace of an unready pod counts from when its entry turned Ready.
  if (cause === 'unready' && entry.status !== 'Ready' && !earlier?.withdrawals) return undefined;
  if (earlier?.podState === podState) return earlier;
  const hadAuthor = (): boolean => writerOf(entry, clique, earlierPods) !== undefined;
  return { cause: cause ?? (hadAuthor() ? 'gone' : 'unknown'), podState, since: now, withdrawals: 0 };
}

/** A daemon that has yielded the entry to another pod on its node is an owner of the clique too, but not the writer. */
function writerOf(entry: Entry, clique: Clique, pods: PodsByNode): DaemonPod | undefined {
  const author = authorOf(entry, clique, pods.get(entry.nodeName));
  return author?.ready || (author?.ip ?? entry.ipAddress) === entry.ipAddress ? author : undefined;
}

/** A pod that is not Ready although its container is, is on a silent node. Its IMEX may well be running. */
function causeOf({ terminating, container, ready }: DaemonPod): Cause | undefined {
  if (terminating) return 'terminating';
  if (container === 'down') return 'down';
  return ready || container === 'ready' ? undefined : 'unready';
}

/** The records to remember once a plan's withdrawals have been written. */
export function afterWithdrawals(records: UnreadyRecords, { clique, withdraw }: CliquePlan): UnreadyRecords {
  const counted = withdraw.map(({ entry, record }): [string, UnreadyRecord] => [
    recordKey(clique, entry),
    { ...record, withdrawals: record.withdrawals + 1 },
  ]);
  return new Map([...records, ...counted]);
}
