import { BLOCKED_REASONS, PEER_REASONS, type PeerReason, type ReadyReason } from './reasons.ts';
import type { Finding, RosterNode } from './roster.ts';
import { countOf, firstFew } from './text.ts';

export interface Verdict extends Finding<ReadyReason> {
  readonly ready: boolean;
}

export interface NodeCounts {
  readonly readyNodes: number;
  readonly joinedNodes: number;
  /** `numNodes`, or the number of nodes that have asked to join if that is more. */
  readonly expectedNodes: number;
  readonly cliques: number;
}

export function countNodes(roster: readonly RosterNode[], numNodes: number): NodeCounts {
  const cliques = new Set<string>();
  let readyNodes = 0;
  let joinedNodes = 0;
  for (const { row, problem } of roster) {
    if (row) joinedNodes++;
    if (row?.cliqueID) cliques.add(row.cliqueID);
    if (!problem) readyNodes++;
  }
  // The API server accepts a numNodes so large that, rounded to a JavaScript number, it could not be written back.
  const expectedNodes = Math.min(Math.max(numNodes, roster.length), Number.MAX_SAFE_INTEGER);
  return { readyNodes, joinedNodes, expectedNodes, cliques: cliques.size };
}

/**
 * A domain is Ready with at least `numNodes` nodes, none NotReady. A node that cannot join counts as NotReady: with
 * `numNodes: 0` its domain would otherwise read Ready while the workload on it hangs. So does one that has no pod and is
 * named in `podless`, as having waited too long for it.
 */
export function judgeNodes(roster: readonly RosterNode[], numNodes: number, podless?: ReadonlySet<string>): Verdict {
  const troubled = roster.filter(({ problem }) => problem);
  for (const reason of BLOCKED_REASONS) {
    const blocked = troubled.filter(({ problem }) => problem?.reason === reason);
    if (blocked.length > 0) return { ready: false, reason, message: describe(blocked, 'blocked') };
  }

  const joined = roster.filter(({ row }) => row).length;
  const notReady = troubled.filter(({ row }) => row);
  if (joined < numNodes) {
    const starting = troubled.filter(({ row }) => !row);
    const message = [
      `${joined} of ${countOf(numNodes, 'node')} joined`,
      ...(notReady.length > 0 ? [describe(notReady, 'not ready')] : []),
      ...(starting.length > 0 ? [describe(starting, 'on the way')] : []),
    ].join('; ');
    return { ready: false, reason: joined === 0 ? 'NoNodesJoined' : 'WaitingForNodes', message };
  }
  if (notReady.length > 0) return { ready: false, reason: 'NodesNotReady', message: describe(notReady, 'not ready') };
  const refused = troubled.filter(({ name, pod }) => !pod && podless?.has(name));
  if (refused.length > 0) return { ready: false, reason: 'DaemonPodMissing', message: describe(refused, 'blocked') };
  if (joined === 0) return { ready: true, reason: 'NoNodesRequired', message: 'numNodes is 0 and no node has joined' };
  return { ready: true, reason: 'AllNodesReady', message: `${countOf(joined, 'node')} ready` };
}

/** The gravest finding of the daemons' peer link checks. It is advice and never affects Ready. */
export function judgePeerLinks(roster: readonly RosterNode[]): Finding<PeerReason> | undefined {
  const reporters = roster.filter(({ peerProblem }) => peerProblem);
  for (const reason of PEER_REASONS) {
    const alike = reporters.filter(({ peerProblem }) => peerProblem?.reason === reason);
    const [first] = alike;
    if (first) return { reason, message: `reported by ${names(alike)} (${first.name}: ${first.peerProblem?.message})` };
  }
  return undefined;
}

function describe(members: readonly RosterNode[], state: string): string {
  // A node that failed says more than one that is merely starting.
  const example = members.find(({ problem }) => problem?.reason !== 'IMEXStarting') ?? members[0];
  return `${countOf(members.length, 'node')} ${state}: ${names(members)} (${example?.name}: ${example?.problem?.message})`;
}

function names(members: readonly RosterNode[]): string {
  return firstFew(members.map(({ name }) => name));
}
