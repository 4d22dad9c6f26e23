import { AUTOMATIC_CLAIM } from '@compute-domains/api/names';
import type { ClaimUse, Pod } from '../state/pod.ts';
import { eventsOf, type State } from '../state/state.ts';
import { type Analyzer, DOCTOR, eachPod, UNPREPARED } from './analyzer.ts';

export const claimNotCreated: Analyzer<'ClaimRefused' | 'ClaimNotCreated'> = {
  order: 240,
  reasons: {
    ClaimRefused: [
      'fault',
      "Kubernetes may not create the pod's claim, or the controller its automatic domain.",
      'Lift the quota or policy that is named, or remove what is in the way. It is tried again without your help.',
    ],
    ClaimNotCreated: [
      'wait',
      "The pod's claim has not been made yet.",
      "Wait a few seconds. This project's controller makes the template, and kube-controller-manager the claim.",
    ],
  },
  run: eachPod(UNPREPARED, (pod, state) => {
    const use = pod.uses.find(({ claimName }) => claimName === undefined);
    if (!use) return undefined;
    const refusal = claimRefusal(pod, use, state);
    if (use.name === AUTOMATIC_CLAIM && !use.domain && (use.missing || refusal?.isNotFound)) {
      const failure = eventsOf(state, pod).findLast(({ reason }) => reason === 'AutomaticDomainFailed');
      if (failure)
        return { reason: 'ClaimRefused', message: `the controller's last attempt failed: ${failure.message}` };
      return { reason: 'ClaimNotCreated', message: 'the controller has not created its domain yet', command: DOCTOR };
    }
    // Where the template was not found, the next attempt will find it, or the domain's own causes say why not.
    if (refusal && !refusal.isNotFound) {
      return { reason: 'ClaimRefused', message: `the last attempt to make its claim failed: ${refusal.message}` };
    }
    return { reason: 'ClaimNotCreated', message: `no claim has been made from the template ${use.templateName} yet` };
  }),
};

/** What kube-controller-manager last said about one claim of a pod. */
export function claimRefusal(
  pod: Pod,
  { name }: ClaimUse,
  state: State,
): { message: string; isNotFound: boolean } | undefined {
  const event = eventsOf(state, pod).findLast(({ reason }) => reason === 'FailedResourceClaimCreation');
  const [, entry = name, message] = /^(?:PodResourceClaim (\S+): )?(.*)$/s.exec(event?.message ?? '') ?? [];
  return entry === name && message
    ? { message, isNotFound: /resource claim template .* not found/.test(message) }
    : undefined;
}
