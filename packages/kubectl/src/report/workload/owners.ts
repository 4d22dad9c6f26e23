/** The step before there is a pod: its Job, ReplicaSet, StatefulSet or DaemonSet must be allowed to create it. */
import { countOf } from '@compute-domains/api/text';
import { callFailureIn, denialIn } from '../webhook.ts';
import { DOCTOR, type WorkloadFinding } from './findings.ts';
import { eventsOf, type Scene } from './scene.ts';
import { hasEnded, type PodOwner } from './surroundings.ts';

export function ownerFinding(owner: PodOwner, scene: Scene): WorkloadFinding | undefined {
  const { kind, namespace, name, uid, wantedPods, failure } = owner;
  const command = ['describe', '-n', namespace, `${kind.toLowerCase()}/${name}`];
  if (owner.terminating) return undefined;
  if (failure !== undefined) return { reason: 'JobFailed', message: `${kind} ${name} has failed: ${failure}`, command };
  if (owner.suspended) return { reason: 'Suspended', message: `${kind} ${name} is suspended`, command };

  const pods = scene.local.pods?.filter(({ owners }) => owners.some((reference) => reference.uid === uid)) ?? [];
  // The owner's status lags behind its pods: behind new ones, and behind those that have just succeeded.
  const live = pods.filter((pod) => !hasEnded(pod));
  const currentPods = Math.max(owner.currentPods, live.length);
  if (currentPods >= wantedPods) return undefined;
  const count = `${kind} ${name} has ${currentPods} of ${countOf(wantedPods, 'pod')}`;
  const refusal = eventsOf(scene, owner).findLast(({ reason }) => reason === 'FailedCreate');
  // If a pod has been created since the refusal, then whatever caused it has passed.
  if (refusal && !pods.some(({ createdAt }) => createdAt > refusal.at)) {
    return creationRefused(`${count}; its last attempt failed`, refusal.message, command);
  }
  // A StatefulSet makes each pod when the one before is ready, and that one is reported instead.
  if (kind === 'StatefulSet' && live.some(({ phase }) => phase === 'Pending')) return undefined;
  return { reason: 'PodsNotCreated', message: count, command };
}

/** `lead` goes before the quoted refusal, and `command` describes the owner. */
export function creationRefused(lead: string, refusal: string, command: readonly string[]): WorkloadFinding {
  const reason = 'PodCreationRefused';
  const failure = callFailureIn(refusal);
  if (failure === undefined) {
    const denial = denialIn(refusal);
    const nextStep = denial && /^(label|annotation) /.test(denial) ? CORRECT_THE_VALUE : undefined;
    return { reason, message: `${lead}: ${denial ?? refusal}`, command, nextStep };
  }
  return {
    reason,
    message: `${lead}: the webhook of automatic domains could not be called: ${failure}`,
    nextStep: 'Labelled pods are refused until the controller answers again. They are then created without your help.',
    command: DOCTOR,
  };
}

const CORRECT_THE_VALUE = 'Correct that value in the pod template. A Job must be created again for that.';
