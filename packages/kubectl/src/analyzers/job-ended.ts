import type { PodOwner } from '../state/owner.ts';
import { subjectObject } from '../state/selection.ts';
import type { Analyzer, Finding } from './analyzer.ts';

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
      if (owner.failure === undefined) return [];
      const message = `${owner.kind} ${owner.name} has failed: ${owner.failure}`;
      return { reason: 'JobFailed', message, owner, ...outlook(owner, owners) };
    });
  },
};

/** When a part of a workload has failed, it is the workload that decides whether that is the end. */
function outlook(failed: PodOwner, owners: readonly PodOwner[]): Pick<Finding, 'final' | 'effect' | 'nextStep'> {
  const [above] = failed.owners;
  // A CronJob keeps its last failed Job for ever, and ends the name of each Job with the time of its run.
  const isLater = (other: PodOwner): boolean => other.owners[0]?.uid === above?.uid && other.name > failed.name;
  if (above?.kind === 'CronJob' && owners.some(isLater))
    return { effect: 'note', nextStep: 'That was an earlier run. The logs of its pods say why it failed.' };
  const parent = owners.find(({ uid }) => uid === above?.uid);
  if (!parent || parent.failure !== undefined) return { final: true };
  if (parent.hasSucceeded)
    return { effect: 'note', nextStep: `${parent.kind} ${parent.name} has succeeded without it.` };
  return {
    nextStep: `${parent.kind} ${parent.name} has not given up, and may start it again. Read the logs of its pods.`,
  };
}
