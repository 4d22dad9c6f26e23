import { groupBy } from '../group.ts';
import type { Claim } from '../state/claim.ts';
import { describeChannelHolders } from '../state/holders.ts';
import { type Analyzer, eachRefusal, fleetIfRefused } from './analyzer.ts';

export const notPreempted: Analyzer<'NotPreempted'> = {
  order: 350,
  reasons: {
    NotPreempted: [
      'fault',
      'Pods of lower priority hold the channels that the pod needs, and the scheduler does not preempt for a claim.',
      'Delete or suspend the job of lower priority yourself, or let a queue such as Kueue preempt it.',
    ],
  },
  needs: fleetIfRefused,
  run: eachRefusal((refusal, state) => {
    const { pod, message, lacksChannel, held } = refusal;
    const priorityOf = ({ pods }: Claim): number =>
      Math.max(...pods.map(({ uid }) => state.podsByUID.get(uid)?.priority ?? Infinity));
    const lower = held.filter(
      (claim) =>
        claim.pods.length > 0 && claim.domainUID !== pod.channel?.domainUID && priorityOf(claim) < pod.priority,
    );
    if (!lacksChannel || !pod.mayPreempt || lower.length === 0) return undefined;
    const details = [...groupBy(lower, priorityOf)].flatMap(([priority, claims]) =>
      describeChannelHolders(claims, undefined, state).map((detail) => ({
        ...detail,
        message: `${detail.message}, at priority ${priority} against this pod's ${pod.priority}`,
      })),
    );
    const rule = { message: 'the scheduler preempts no pod to free a claim, whatever its priority', nodes: [] };
    return { reason: 'NotPreempted', message, details: [...details, rule] };
  }),
};
