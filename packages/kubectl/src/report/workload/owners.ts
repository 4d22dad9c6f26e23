/** The step before there is a pod: its owner must be allowed to create it. */
import { countOf, firstFew } from '@compute-domains/api/text';
import { callFailureIn, denialIn } from '../webhook.ts';
import { DOCTOR, type WorkloadFinding } from './findings.ts';
import { eventsOf, type Scene } from './scene.ts';
import { hasEnded, type ObjectEvent, type Pod, type PodOwner } from './surroundings.ts';

export function ownerFindings(owners: readonly PodOwner[], pods: readonly Pod[], scene: Scene): WorkloadFinding[] {
  const found = owners.flatMap((owner) => {
    const finding = ownerFinding(owner, scene);
    return finding ? { owner, finding } : [];
  });
  // A JobSet lacks the pods that its Job lacks, and it is the Job that knows why.
  const explained = new Set(found.flatMap(({ owner }) => scene.family.above(owner).map(({ uid }) => uid)));
  const isEcho = ({ owner, finding }: (typeof found)[number]): boolean =>
    finding.reason === 'PodsNotCreated' && explained.has(owner.uid);
  return [...found.filter((each) => !isEcho(each)).map(({ finding }) => finding), ...unknownSizes(pods, scene)];
}

function ownerFinding(owner: PodOwner, scene: Scene): WorkloadFinding | undefined {
  const { kind, namespace, name, failure, createsPods, waitsFor } = owner;
  const command = ['describe', '-n', namespace, `${kind.toLowerCase()}/${name}`];
  if (owner.terminating) return undefined;
  if (failure !== undefined) return { reason: 'JobFailed', message: `${kind} ${name} has failed: ${failure}`, command };
  if (owner.suspended) return { reason: 'Suspended', message: `${kind} ${name} is suspended`, command };

  const { pods } = scene.family.below([owner]);
  // A pod that has succeeded keeps its place in a workload, unless its whole Job is done and no longer counted.
  const counts = (pod: Pod): boolean => {
    if (createsPods) return !hasEnded(pod) && pod.owners.some(({ uid }) => uid === owner.uid);
    if (pod.phase === 'Succeeded') return !scene.family.owner(pod.owners[0]?.uid)?.hasSucceeded;
    return !hasEnded(pod) && !pod.terminating;
  };
  // The owner's status lags behind its pods: behind new ones, and behind those that have just succeeded.
  const currentPods = Math.max(owner.currentPods, pods.filter(counts).length);
  const { wantedPods } = owner;
  if (currentPods >= (wantedPods ?? 1) || (!scene.local.pods && !createsPods)) return undefined;
  const count = `${kind} ${name} has ${wantedPods === undefined ? 'no pods' : `${currentPods} of ${countOf(wantedPods, 'pod')}`}`;
  const refusal = eventsOf(scene, owner).findLast(isRefusal);
  // If a pod has been created since the refusal, then whatever caused it has passed.
  if (refusal && !pods.some(({ createdAt }) => createdAt > refusal.at)) {
    return creationRefused(`${count}; its last attempt failed`, refusal.message, command);
  }
  // A StatefulSet makes each pod when the one before is ready, and that one is reported instead.
  if (kind === 'StatefulSet' && pods.some(({ phase }) => phase === 'Pending')) return undefined;
  if (waitsFor.length > 0) {
    const message = `${count}; the rest come when ${firstFew(waitsFor)} has completed`;
    return { reason: 'PodsNotCreated', message, command, nextStep: 'Wait for that stage to complete.' };
  }
  const last = eventsOf(scene, owner).at(-1);
  const aside = last?.warning && last !== refusal ? `; its last event: ${last.message}` : '';
  return { reason: 'PodsNotCreated', message: count + aside, command };
}

/** Each operator has a reason of its own, such as FailedCreatePod or JobCreationFailed. The MPI Operator's is in the message. */
function isRefusal({ warning, reason, message }: ObjectEvent): boolean {
  return warning && (/creat/i.test(reason) || /created? failed|is forbidden/.test(message));
}

/** Without its size, a job whose first pod runs looks just like one whose pods all run. */
function unknownSizes(pods: readonly Pod[], { family, local }: Scene): WorkloadFinding[] {
  const messages = pods.flatMap((pod) => {
    // A CronJob's Job is a whole job, and a TrainJob's JobSet has all its pods.
    const top = family.above(pod).findLast(({ kind }) => kind !== 'CronJob' && kind !== 'TrainJob');
    if (!top || hasEnded(pod) || pod.terminating || top.kind === 'Pod' || top.kind === 'Node') return [];
    const owner = family.owner(top.uid);
    if (owner ? owner.wantedPods !== undefined : local.ownerKinds.has(top.kind)) return [];
    const why = owner ? 'its spec does not say' : 'its kind is not known here, or you may not list it';
    return `the size of ${top.kind} ${top.name} is unknown (${why}), so it may lack pods`;
  });
  return [...new Set(messages)].map((message) => ({ reason: 'SizeUnknown', message }));
}

/** `lead` goes before the quoted refusal, and `command` describes the owner. */
function creationRefused(lead: string, refusal: string, command: readonly string[]): WorkloadFinding {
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
