import { findSuspects } from './link-suspects.ts';
import { BLOCKED_REASONS, nodeStateOf, PEER_REASONS, type PeerReason, type ReadyReason } from './reasons.ts';
import { type Finding, isMember, type RosterNode } from './roster.ts';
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

/** Warm and leaving nodes are not counted. */
export function countNodes(roster: readonly RosterNode[], numNodes: number): NodeCounts {
  const members = roster.filter(isMember);
  const cliques = new Set<string>();
  let readyNodes = 0;
  let joinedNodes = 0;
  for (const { row, problem } of members) {
    if (row) joinedNodes++;
    if (row?.cliqueID) cliques.add(row.cliqueID);
    if (!problem) readyNodes++;
  }
  // The API server accepts a numNodes so large that, rounded to a JavaScript number, it could not be written back.
  const expectedNodes = Math.min(Math.max(numNodes, members.length), Number.MAX_SAFE_INTEGER);
  return { readyNodes, joinedNodes, expectedNodes, cliques: cliques.size };
}

/**
 * A domain is Ready with at least `numNodes` nodes and every claimed node, none NotReady. A node that cannot join counts as
 * NotReady: with `numNodes: 0` its domain would otherwise read Ready while the workload on it hangs. `overdue` names the
 * nodes that have waited too long, for a pod or to turn Ready. A fault is always reported ahead of mere waiting.
 */
export function judgeNodes(roster: readonly RosterNode[], numNodes: number, overdue?: ReadonlySet<string>): Verdict {
  const members = roster.filter(isMember);
  const troubled = members.filter(({ problem }) => problem);
  for (const reason of BLOCKED_REASONS) {
    const blocked = troubled.filter(({ problem }) => problem?.reason === reason);
    if (blocked.length > 0) return { ready: false, reason, message: describe(blocked, 'blocked') };
  }

  const notReady = troubled.filter(({ row }) => row);
  const starting = troubled.filter(({ row }) => !row);
  const nodesNotReady = (): Verdict => ({
    ready: false,
    reason: 'NodesNotReady',
    message: describe(notReady, 'not ready'),
  });
  if (notReady.some((node) => hasFailed(node, overdue))) return nodesNotReady();
  const podless = starting.filter(({ name, pod }) => !pod && overdue?.has(name));
  if (podless.length > 0) return { ready: false, reason: 'DaemonPodMissing', message: describe(podless, 'blocked') };

  const joined = members.length - starting.length;
  const wanted = Math.max(numNodes, joined + starting.filter(({ claimed }) => claimed).length);
  if (joined < wanted) {
    const message = [
      `${joined} of ${countOf(wanted, 'node')} joined`,
      ...(notReady.length > 0 ? [describe(notReady, 'not ready')] : []),
      ...(starting.length > 0 ? [describe(starting, 'on the way')] : []),
    ].join('; ');
    return { ready: false, reason: joined === 0 ? 'NoNodesJoined' : 'WaitingForNodes', message };
  }
  if (notReady.length > 0) return nodesNotReady();
  if (joined === 0) return { ready: true, reason: 'NoNodesRequired', message: 'numNodes is 0 and no node has joined' };
  return { ready: true, reason: 'AllNodesReady', message: `${countOf(joined, 'node')} ready` };
}

/**
 * Only time tells a start from one that never ends, as when the node has lost power meanwhile, or from a failure whose cause
 * NVIDIA's CRD has dropped. It is also all that tells a pod that is stuck terminating from one that is being replaced.
 */
export function hasFailed({ name, pod, problem }: RosterNode, overdue?: ReadonlySet<string>): boolean {
  const state = nodeStateOf(problem?.reason);
  if (state === undefined) return false;
  const isUnclear = state === 'starting' || state === 'unexplained' || state === 'leaving' || pod?.terminating;
  return isUnclear ? overdue?.has(name) === true : state === 'failed';
}

/** The gravest finding of the daemons' peer link checks. It is advice and never affects Ready. */
export function judgePeerLinks(roster: readonly RosterNode[]): Finding<PeerReason> | undefined {
  const reporters = roster.filter((node) => node.peerProblem && isMember(node));
  for (const reason of PEER_REASONS) {
    const alike = reporters.filter(({ peerProblem }) => peerProblem?.reason === reason);
    const [first] = alike;
    if (!first) continue;
    // A tenant can read nothing but this message, so it names the node at fault and not just the first to complain.
    const suspect = findSuspects(roster).find(({ cause }) => (cause === 'version') === (reason === 'VersionMismatch'));
    const example = suspect ? `${suspect.node} ${suspect.message}` : `${first.name}: ${first.peerProblem?.message}`;
    return { reason, message: `reported by ${names(alike)} (${example})` };
  }
  return undefined;
}

/** The errors that IMEX has logged on nodes that are Ready all the same. They never affect Ready either. */
export function judgeAdvice(roster: readonly RosterNode[]): string | undefined {
  const advisers = roster.filter((node) => node.advice && isMember(node));
  const [first] = advisers;
  return first && `logged on ${names(advisers)} (${first.name}: ${first.advice})`;
}

function describe(members: readonly RosterNode[], state: string): string {
  // A node that failed says more than one that is merely starting.
  const example =
    members.find((node) => hasFailed(node)) ??
    members.find(({ problem }) => problem?.reason !== 'IMEXStarting') ??
    members[0];
  return `${countOf(members.length, 'node')} ${state}: ${names(members)} (${example?.name}: ${example?.problem?.message})`;
}

function names(members: readonly RosterNode[]): string {
  return firstFew(members.map(({ name }) => name));
}
