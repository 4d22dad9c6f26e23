import { subjectObject } from '../state/selection.ts';
import type { Analyzer } from './analyzer.ts';

export const jobEnded: Analyzer<'WorkloadDeleted' | 'JobFailed'> = {
  order: 100,
  reasons: {
    WorkloadDeleted: ['fault', 'The job or pod was deleted.', 'Create it again if you still want it to run.'],
    JobFailed: ['fault', 'The job has failed for good.', 'Read the logs of its pods, then create it again.'],
  },
  run({ subject, local, owners }) {
    const object = subjectObject(subject, local);
    const hasSucceeded = object && ('phase' in object ? object.phase === 'Succeeded' : object.hasSucceeded);
    // Its pods outlast a workload for as long as they take to end.
    const isGone = subject.kind === 'pod' || local.ownerKinds.has(subject.kind);
    if (object ? object.terminating && !hasSucceeded : isGone) {
      return [{ reason: 'WorkloadDeleted', message: `${subject.kind} ${subject.name} was deleted`, final: true }];
    }
    return owners.flatMap((owner) => {
      const message = `${owner.kind} ${owner.name} has failed: ${owner.failure}`;
      return owner.failure === undefined ? [] : { reason: 'JobFailed', message, owner, final: true };
    });
  },
};
