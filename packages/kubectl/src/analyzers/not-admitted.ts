/** Kueue holds a job by suspending it or by gating its pods, and Volcano by making or placing no pods. */

import { groupBy } from '../group.ts';
import { eventsOf } from '../state/state.ts';
import type { Analyzer, Finding } from './analyzer.ts';

const VOLCANO_GROUP = 'scheduling.k8s.io/group-name';

export const notAdmitted: Analyzer<'NotAdmitted'> = {
  order: 110,
  reasons: {
    NotAdmitted: [
      'note',
      "Kueue or Volcano holds the job. Its Workload's or PodGroup's own reason is quoted.",
      'It starts when its queue has room. Ask for less, or ask the owner of the queue for more quota.',
    ],
  },
  needs: ({ owners, pods }) =>
    (owners.some(
      ({ suspended, kind, createsPods, wantedPods }) =>
        suspended || kind === 'VCJob' || (!createsPods && wantedPods && pods.length === 0),
    ) ||
      pods.some(
        ({ stage, annotations }) => stage === 'gated' || (stage === 'unplaced' && VOLCANO_GROUP in annotations),
      )) &&
    'queues',
  run(state) {
    const parts = [...state.pods, ...state.owners];
    const uids = new Set(parts.flatMap((part) => [part, ...state.family.above(part)].map(({ uid }) => uid)));
    const podsOf = groupBy(
      state.pods.filter(({ stage }) => stage === 'unplaced'),
      (pod) => pod.annotations[VOLCANO_GROUP],
    );
    return (state.extras.queued ?? []).flatMap((entry) => {
      const { kind, name, namespace, queue, reasons, isAdmitted } = entry;
      const pods = (kind === 'PodGroup' && podsOf.get(name)) || [];
      if (reasons.length === 0 || !(pods.length > 0 || entry.owners.some(({ uid }) => uids.has(uid)))) return [];
      // Volcano names the resource that a queue is short of only in an event.
      const events = kind === 'PodGroup' ? eventsOf(state, entry) : [];
      const short = events.findLast(({ message }) => message.includes('quota'))?.message;
      const finding: Finding<'NotAdmitted'> = {
        reason: 'NotAdmitted',
        message: `${kind} ${name} waits in queue ${queue}: ${[...(short && !isAdmitted ? [short] : []), ...reasons].join('; ')}`,
        effect: entry.isRefused ? 'fault' : kind === 'PodGroup' ? 'wait' : 'note',
        nextStep: entry.isRefused ? 'It will not be admitted as it is. Correct what is named.' : undefined,
        command: ['describe', '-n', namespace, `${entry.resource}/${name}`],
      };
      // Until its queue lets it through, the verdict on its pods says nothing about the nodes.
      return pods.length > 0 && !isAdmitted ? pods.map((pod) => ({ ...finding, pod })) : finding;
    });
  },
};
