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
    const { pod, pods, message, lacksChannel, held, survey, racks } = refusal;
    const priorityOf = (claim: Claim): number =>
      Math.max(...claim.pods.map(({ uid }) => state.podsByUID.get(uid)?.priority ?? Infinity));
    const lower = held.filter(
      (claim) =>
        claim.pods.length > 0 && claim.domainUID !== pod.channel?.domainUID && priorityOf(claim) < pod.priority,
    );
    if (!lacksChannel || !pod.mayPreempt || lower.length === 0) return undefined;
    // The advice ends someone's job, so it is given only if that would make room for all these pods. A user who may not
    // read the nodes cannot tell whether the holders' nodes suit a pod that is choosy.
    const { nodeSelector, terms } = pod.placement;
    const isChoosy = racks.length + terms.length + Object.keys(nodeSelector).length > 0;
    if ((!survey && isChoosy) || lower.length + (survey?.free.length ?? 0) < pods.length) return undefined;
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
