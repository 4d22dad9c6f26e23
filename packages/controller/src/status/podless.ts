import type { ComputeDomain } from '@compute-domains/api/domain';
import type { RosterNode } from '@compute-domains/api/roster';
import type { DomainView } from '../cache/view.ts';

/** A labelled node gets its pod within moments, unless a quota or a policy refuses that pod. */
export const POD_GRACE_MS = 30_000;

/** For each labelled node without a pod, when it starts to count against Ready. */
export type PodDeadlines = ReadonlyMap<string, number>;

/**
 * A new leader does not know how long a node has waited for its pod. If it started the wait again, a domain that is
 * NotReady for that reason would turn Ready, so in a NotReady domain all such nodes count as overdue.
 */
export function firstDeadlines({ status }: ComputeDomain, { nodes }: DomainView): PodDeadlines {
  return new Map(status?.status === 'NotReady' ? nodes.map(({ metadata }) => [metadata.name, -Infinity]) : []);
}

export function nextDeadlines(earlier: PodDeadlines, roster: readonly RosterNode[], now: number): PodDeadlines {
  const podless = roster.filter(({ row, pod }) => !row && !pod);
  return new Map(podless.map(({ name }) => [name, earlier.get(name) ?? now + POD_GRACE_MS]));
}

export function overdueNodes(deadlines: PodDeadlines, now: number): Set<string> {
  return new Set([...deadlines].filter(([, at]) => at <= now).map(([name]) => name));
}

export function nextDeadline(deadlines: PodDeadlines, now: number): number {
  return [...deadlines.values()].reduce((soonest, at) => (at > now ? Math.min(soonest, at) : soonest), Infinity);
}
