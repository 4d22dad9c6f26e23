import { firstFew } from '@compute-domains/api/text';
import { type Analyzer, eachPod } from './analyzer.ts';
import { missingTemplate } from './template-not-found.ts';

export const heldBack: Analyzer<'Suspended' | 'SchedulingGated'> = {
  order: 120,
  reasons: {
    Suspended: ['note', 'The job is suspended.', 'It starts when it is resumed, as by a queue such as Kueue.'],
    SchedulingGated: [
      'note',
      'The pod has a scheduling gate.',
      'It is scheduled once the owner of each gate removes it.',
    ],
  },
  run: (state) => [
    ...state.owners
      .filter(({ suspended, terminating, failure }) => suspended && !terminating && failure === undefined)
      .map((owner) => ({ reason: 'Suspended' as const, message: `${owner.kind} ${owner.name} is suspended`, owner })),
    ...eachPod(['gated'], (pod) => {
      const ahead = missingTemplate(pod, state);
      const message = `it waits for ${firstFew(pod.gates)}${ahead ? `; besides, ${ahead.message}` : ''}`;
      return { reason: 'SchedulingGated' as const, message };
    })(state),
  ],
};
