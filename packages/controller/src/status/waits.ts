/** Some states are routine for a moment and a fault when they last, so the controller times each node that is not Ready. */

import { claimedNodesOf } from '@compute-domains/api/claim';
import { type ComputeDomain, findCondition } from '@compute-domains/api/domain';
import { meaningOf } from '@compute-domains/api/reasons';
import { isMember, type RosterNode } from '@compute-domains/api/roster';
import { type DomainView, namesOf } from '../cache/view.ts';

/** A labelled node gets its pod within moments, and a daemon that has joined is Ready within seconds. */
export const WAIT_GRACE_MS = 30_000;

interface Wait {
  /** Its daemon pod. The wait starts again with each pod, and when there is none. */
  readonly podUID: string | undefined;
  /** Infinity while it is Ready. */
  readonly since: number;
  readonly wasReady: boolean;
}

/** By the name of each member. */
export type Waits = ReadonlyMap<string, Wait>;

/**
 * A new leader does not know how long a node has waited. If it started the wait again, a domain that is NotReady for that
 * reason would turn Ready or routine, so it takes the stored status at its word.
 */
export function firstWaits({ status }: ComputeDomain, view: DomainView): Waits {
  const waits = new Map<string, Wait>();
  const reason = findCondition(status, 'Ready')?.reason;
  const claimed = new Set(claimedNodesOf(view.claims));
  // NVIDIA's CRD stores no reason, and there a claimed node makes the domain NotReady from its first moment.
  let podless = namesOf(view.nodes).filter((name) => status?.status === 'NotReady' && !claimed.has(name));
  if (reason) podless = meaningOf(reason)?.kind === 'fault' ? [...namesOf(view.nodes), ...claimed] : [];
  for (const name of podless) waits.set(name, { podUID: undefined, since: -Infinity, wasReady: false });
  return waits;
}

/** The same for the nodes that have a daemon pod. Only the roster says which of a node's pods speaks for it. */
export function withFirstPodWaits(podless: Waits, { status }: ComputeDomain, roster: readonly RosterNode[]): Waits {
  const waits = new Map(podless);
  const since = findCondition(status, 'Ready')?.reason === 'NodesNotReady' ? -Infinity : Infinity;
  const readyAddresses = new Set(status?.nodes?.flatMap((row) => (row.status === 'Ready' ? row.ipAddress : [])));
  for (const { name, pod } of roster) {
    if (pod) waits.set(name, { podUID: pod.metadata.uid, since, wasReady: readyAddresses.has(pod.ip ?? '') });
  }
  return waits;
}

function waitOf(earlier: Waits, { name, pod, problem }: RosterNode, now: number): Wait {
  const podUID = pod?.metadata.uid;
  const wait = earlier.get(name);
  if (!wait || wait.podUID !== podUID) return { podUID, since: problem ? now : Infinity, wasReady: !problem };
  // A resident daemon may begin to leave just as a pod comes. It then stays or joins again, which is a start and no failure.
  const startsAgain = pod?.resident && problem?.reason === 'ShuttingDown';
  if (problem) return { podUID, since: Math.min(wait.since, now), wasReady: wait.wasReady && !startsAgain };
  // Nearly all nodes stay Ready from pass to pass, and new objects for them would keep the garbage collector busy.
  return wait.wasReady && wait.since === Infinity ? wait : { podUID, since: Infinity, wasReady: true };
}

export function nextWaits(earlier: Waits, roster: readonly RosterNode[], now: number): Waits {
  const waits = new Map<string, Wait>();
  for (const node of roster) if (isMember(node)) waits.set(node.name, waitOf(earlier, node, now));
  return waits;
}

/** A node that has been Ready is not starting, and gets no grace, unless its pod is just being replaced. */
export function overdueNodes(earlier: Waits, roster: readonly RosterNode[], now: number): Set<string> {
  const isOverdue = (node: RosterNode): boolean => {
    const { since, wasReady } = waitOf(earlier, node, now);
    return since + WAIT_GRACE_MS <= now || (wasReady && !node.pod?.terminating);
  };
  return new Set(roster.filter((node) => node.problem && isOverdue(node)).map(({ name }) => name));
}

/** The DaemonSet's latest refusal of a pod, and when the controller first saw it. */
export interface SeenRefusal {
  readonly version: string | undefined;
  readonly seenAt: number;
}

/** The watches of events and of nodes can overtake each other. */
const REFUSAL_SLACK_MS = 1000;

/**
 * An event stays for an hour, so a refusal explains only the nodes that were waiting for a pod when it came. Kubernetes
 * drops events that repeat too often, so an older one still explains a node that has waited too long.
 */
export function refusedNodes(
  waits: Waits,
  nodes: readonly string[],
  { seenAt }: SeenRefusal,
  now: number,
): Set<string> {
  const isRefused = (name: string): boolean => {
    const wait = waits.get(name);
    const since = wait && wait.podUID === undefined ? wait.since : now;
    return since <= seenAt + REFUSAL_SLACK_MS || since + WAIT_GRACE_MS <= now;
  };
  return new Set(nodes.filter(isRefused));
}

export function waitDeadlines(waits: Waits): number[] {
  return [...waits.values()].filter(({ since }) => since < Infinity).map(({ since }) => since + WAIT_GRACE_MS);
}
