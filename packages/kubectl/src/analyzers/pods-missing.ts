import { countOf, firstFew } from '@compute-domains/api/text';
import type { PodOwner } from '../state/owner.ts';
import { hasEnded, isLive, type Pod } from '../state/pod.ts';
import { eventsOf, type State } from '../state/state.ts';
import { callFailureIn, denialIn } from '../state/webhook.ts';
import { type Analyzer, DOCTOR, type Finding } from './analyzer.ts';

type Reason = 'PodCreationRefused' | 'PodsNotCreated';

export const podsMissing: Analyzer<Reason> = {
  order: 130,
  reasons: {
    PodCreationRefused: [
      'fault',
      "The API server refuses the owner's pods.",
      'Lift the quota or policy that is named, or correct the pod template.',
    ],
    PodsNotCreated: [
      'wait',
      'The owner has fewer pods than its spec asks for, and gives no reason.',
      'Wait: after failures, pods are replaced with a growing pause. If it stays, read its events.',
    ],
  },
  run(state) {
    const found = state.owners.flatMap((owner) => {
      const finding = !owner.terminating && shortfall(owner, state);
      return finding ? { ...finding, owner } : [];
    });
    // A JobSet lacks the pods that its Job lacks, and it is the Job that knows why.
    const troubled = [
      ...found.map(({ owner }) => owner),
      ...state.owners.filter((owner) => owner.suspended || owner.failure),
    ];
    const explained = new Set(troubled.flatMap((owner) => state.family.above(owner).map(({ uid }) => uid)));
    return found.filter(({ reason, owner }) => reason !== 'PodsNotCreated' || !explained.has(owner.uid));
  },
};

function shortfall(owner: PodOwner, state: State): Finding<Reason> | undefined {
  const { kind, name, createsPods, wantedPods, waitsFor } = owner;
  const { pods } = state.family.below([owner]);
  const counts = (pod: Pod): boolean => {
    if (createsPods) return !hasEnded(pod) && pod.owners.some(({ uid }) => uid === owner.uid);
    // A pod that has succeeded keeps its place in a workload, unless its whole Job is done and no longer counted.
    return pod.phase === 'Succeeded' ? !state.family.owner(pod.owners[0]?.uid)?.hasSucceeded : isLive(pod);
  };
  // The owner's status lags behind its pods: behind new ones, and behind those that have just succeeded.
  const current = Math.max(owner.currentPods, pods.filter(counts).length);
  if (current >= (wantedPods ?? 1) || (!state.local.pods && !createsPods)) return undefined;
  const count = `${kind} ${name} has ${wantedPods === undefined ? 'no pods' : `${current} of ${countOf(wantedPods, 'pod')}`}`;
  const events = eventsOf(state, owner);
  // Each operator has a reason of its own, such as FailedCreatePod or JobCreationFailed. The MPI Operator's is in the message.
  const refusal = events.findLast(
    (e) => e.warning && (/creat/i.test(e.reason) || /created? failed|is forbidden/.test(e.message)),
  );
  // If a pod has been created since the refusal, then whatever caused it has passed.
  if (refusal && !pods.some(({ createdAt }) => createdAt > refusal.at)) {
    return refused(`${count}; its last attempt failed`, refusal.message);
  }
  // A StatefulSet makes each pod when the one before is ready, and that one is reported instead.
  if (kind === 'StatefulSet' && pods.some(({ phase }) => phase === 'Pending')) return undefined;
  if (waitsFor.length > 0) {
    const message = `${count}; the rest come when ${firstFew(waitsFor)} has completed`;
    return { reason: 'PodsNotCreated', message, nextStep: 'Wait for that stage to complete.' };
  }
  const last = events.at(-1);
  const aside = last?.warning && last !== refusal ? `; its last event: ${last.message}` : '';
  return { reason: 'PodsNotCreated', message: count + aside };
}

function refused(lead: string, refusal: string): Finding<Reason> {
  const reason = 'PodCreationRefused';
  const [failure, denial] = [callFailureIn(refusal), denialIn(refusal)];
  if (failure !== undefined) {
    const message = `${lead}: the webhook of automatic domains could not be called: ${failure}`;
    const nextStep = 'Labelled pods are refused until the controller answers again. They then come without your help.';
    return { reason, message, nextStep, command: DOCTOR };
  }
  const correct = 'Correct that value in the pod template. A Job must be created again for that.';
  const nextStep = /^(label|annotation) /.test(denial ?? '') ? correct : undefined;
  return { reason, message: `${lead}: ${denial ?? refusal}`, nextStep };
}
