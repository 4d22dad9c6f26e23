/**
 * A resident daemon may stop IMEX whenever its hint is not in use, and cannot take a Ready out of the status first. So the
 * status calls its node Ready only once the hint is in use, and only on an entry that is no older than that. No job waits
 * for either, since the clique releases its pod.
 */
import type { ComputeDomain } from '@compute-domains/api/domain';
import type { RosterNode } from '@compute-domains/api/roster';
import { type DomainView, usableHintsOf } from '../cache/view.ts';

/**
 * By hinted node, the time since which the cliques must have been read from the server for its Ready to count. It is Infinity
 * while the hint is not in use, and -Infinity for a node that has joined under its hint.
 */
export type ReadsDue = ReadonlyMap<string, number>;

/** By node, the writes that take a hint out of use and have come since the last pass. No cache need show them. */
export type HintWrites = ReadonlyMap<string, 'sent' | 'ended'>;

export function nextReadsDue(
  earlier: ReadsDue | undefined,
  view: DomainView,
  hintWrites: HintWrites | undefined,
  now: number,
): ReadsDue {
  let readyEntries: ReadonlySet<string> | undefined;
  const dueOf = (name: string): number => {
    const due = hintWrites?.has(name) ? Infinity : earlier?.get(name);
    // The daemon may have withdrawn its Ready and stopped IMEX just before the hint came, and the watch may not show that yet.
    if (due !== undefined) return due === Infinity ? now : due;
    // A new leader's first grants wait for the read of its takeover guard.
    if (!earlier) return -Infinity;
    readyEntries ??= new Set(
      view.cliques.flatMap(({ daemons }) =>
        daemons.flatMap(({ nodeName, status }) => (status === 'Ready' ? nodeName : [])),
      ),
    );
    return readyEntries.has(name) ? now : -Infinity;
  };
  const readsDue = new Map<string, number>();
  for (const [name, hint] of usableHintsOf(view))
    readsDue.set(name, hint?.inUse && hintWrites?.get(name) !== 'sent' ? dueOf(name) : Infinity);
  return readsDue;
}

export interface Grants {
  /** The roster, in which a node that may not be called Ready yet is still on its way. */
  readonly roster: RosterNode[];
  readonly awaitsCliqueRead: boolean;
}

const NO_HINT = { reason: 'DaemonPodStarting', message: 'the controller has yet to give the node its hint' } as const;
const UNREAD = {
  reason: 'DaemonPodStarting',
  message: 'the controller has yet to read whether IMEX still runs',
} as const;

export function planGrants(
  { status }: ComputeDomain,
  roster: RosterNode[],
  readsDue: ReadsDue,
  cliquesReadAt: number,
): Grants {
  const dueOf = (name: string): number => readsDue.get(name) ?? Infinity;
  const isUnconfirmed = ({ name, pod, problem, warm, leaving }: RosterNode): boolean =>
    !problem && pod?.resident === true && pod.cliqueID !== '' && !warm && !leaving && dueOf(name) > cliquesReadAt;
  if (!roster.some(isUnconfirmed)) return { roster, awaitsCliqueRead: false };
  // A rollback removes the hints. A node that is listed already stays so while it gets its hint back.
  const listed = new Set(status?.nodes?.flatMap((row) => (row.status === 'Ready' ? row.name : [])));
  const held = roster.map((node) =>
    isUnconfirmed(node) && !listed.has(node.name)
      ? { ...node, problem: dueOf(node.name) === Infinity ? NO_HINT : UNREAD, row: undefined }
      : node,
  );
  return { roster: held, awaitsCliqueRead: held.some(({ problem }) => problem === UNREAD) };
}
