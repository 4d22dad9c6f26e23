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
 * while the hint is not in use, and -Infinity if the cache can hold no Ready from before the hint.
 */
export type ReadsDue = ReadonlyMap<string, number>;

export function nextReadsDue(earlier: ReadsDue | undefined, view: DomainView, now: number): ReadsDue {
  let readyEntries: ReadonlySet<string> | undefined;
  const readsDue = new Map<string, number>();
  for (const [name, hint] of usableHintsOf(view)) {
    let due = hint?.inUse ? earlier?.get(name) : Infinity;
    // The daemon may have withdrawn its Ready and stopped IMEX just before the hint came, and the watch may not show that yet.
    if (hint?.inUse && due === Infinity) due = now;
    if (due === undefined) {
      readyEntries ??= new Set(
        view.cliques.flatMap(({ daemons }) =>
          daemons.flatMap(({ nodeName, status }) => (status === 'Ready' ? nodeName : [])),
        ),
      );
      due = readyEntries.has(name) ? now : -Infinity;
    }
    readsDue.set(name, due);
  }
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
