import { isLive } from '../state/pod.ts';
import type { Analyzer } from './analyzer.ts';

/** Without its size, a job whose first pod runs looks just like one whose pods all run. */
export const sizeUnknown: Analyzer<'SizeUnknown'> = {
  order: 140,
  reasons: {
    SizeUnknown: [
      'note',
      "The size of the pods' owner cannot be read, so it may lack pods.",
      'Count its pods yourself, or give "wait" the number of nodes with --nodes.',
    ],
  },
  run: ({ subject, pods, family, local }) =>
    (['pod', 'node'].includes(subject.kind) ? [] : pods.filter(isLive)).flatMap((pod) => {
      // A CronJob's Job is a whole job, and a TrainJob's JobSet has all its pods.
      const top = family.above(pod).findLast(({ kind }) => !['CronJob', 'TrainJob', 'Pod', 'Node'].includes(kind));
      const owner = family.owner(top?.uid);
      if (!top || (owner ? owner.wantedPods !== undefined : local.ownerKinds.has(top.kind.toLowerCase()))) return [];
      const why = owner ? 'its spec does not say' : 'its kind is not known here, or you may not list it';
      return { reason: 'SizeUnknown', message: `the size of ${top.kind} ${top.name} is unknown (${why})` };
    }),
};
