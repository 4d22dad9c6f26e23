import { countOf } from '@compute-domains/api/text';
import { type Analyzer, eachPod } from './analyzer.ts';

export const notScheduled: Analyzer<'NotScheduled'> = {
  order: 300,
  reasons: {
    NotScheduled: [
      'wait',
      "The pod's scheduler has not looked at it.",
      'Wait a few seconds. If it stays, check that this scheduler is running.',
    ],
  },
  run(state) {
    if (!state.unseen.includes('workload')) return withoutVerdict(state);
    // A user who may not list pods can still tell from the claims, or from the status, that some have no node.
    const count = state.domains.reduce((sum, { summary }) => sum + (summary.pendingPods ?? 0), 0);
    const nextStep = "Ask someone who may list the namespace's pods to run this command.";
    return count > 0 ? [{ reason: 'NotScheduled', message: `${countOf(count, 'pod')} not placed yet`, nextStep }] : [];
  },
};

const withoutVerdict = eachPod<'NotScheduled'>(
  ['unplaced'],
  ({ unschedulable, schedulerName }) =>
    unschedulable === undefined && { reason: 'NotScheduled', message: `${schedulerName} has given no verdict yet` },
);
