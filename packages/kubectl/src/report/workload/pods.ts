/** Follows a pod from its creation to its start, and stops at the first step that has not been taken. */
import { AUTOMATIC_CLAIM, GROUP_LABEL } from '@compute-domains/api/names';
import { firstFew } from '@compute-domains/api/text';
import type { PodReport } from '../documents.ts';
import { isChannel, type ResolvedClaim } from './channels.ts';
import { claimFault, lostDomain, unmadeClaim } from './claims.ts';
import { DOCTOR, effectOf, type WorkloadFinding } from './findings.ts';
import { containerFault, isPrepared, nodeFault, preparationFinding } from './kubelet.ts';
import type { Scene } from './scene.ts';
import { schedulingFinding, schedulingKey } from './scheduling.ts';
import type { Pod } from './surroundings.ts';

export interface AssessedPod {
  readonly pod: Pod;
  readonly status: PodReport['status'];
  readonly finding: WorkloadFinding | undefined;
}

export function assessPods(pods: readonly Pod[], scene: Scene): AssessedPod[] {
  const verdicts = new Map<string, WorkloadFinding>();
  const whyUnplaced = (pod: Pod, claims: readonly ResolvedClaim[]): WorkloadFinding => {
    const key = schedulingKey(pod, claims);
    const finding = verdicts.get(key) ?? schedulingFinding(pod, claims, scene);
    verdicts.set(key, finding);
    return finding;
  };
  return pods.map((pod): AssessedPod => {
    const claims = scene.resolve(pod);
    const { nodeName, phase, gates } = pod;
    if (pod.terminating) return { pod, status: 'Terminating', finding: undefined };
    if (phase === 'Succeeded') return { pod, status: 'Succeeded', finding: undefined };
    if (phase === 'Failed') return { pod, status: 'Failed', finding: failure(pod) };
    if (gates.length > 0) {
      const ahead = claimFault(pod, claims, scene);
      const message = `it waits for ${firstFew(gates)}${ahead ? `; besides, ${ahead.message}` : ''}`;
      return { pod, status: 'Gated', finding: { reason: 'SchedulingGated', message } };
    }
    let finding: WorkloadFinding | undefined;
    if (nodeName !== undefined && isPrepared(pod, scene)) {
      finding =
        nodeFault(nodeName, scene) ??
        lostDomain(pod, claims, scene) ??
        containerFault(pod) ??
        withoutChannel(pod, claims, scene);
    } else {
      finding = claimFault(pod, claims, scene) ?? unmadeClaim(pod, claims, scene);
      if (nodeName === undefined) finding ??= whyUnplaced(pod, claims);
      else finding ??= nodeFault(nodeName, scene) ?? preparationFinding(pod, nodeName, claims, scene);
    }
    const underWay = phase === 'Running' ? 'Running' : 'Starting';
    const status = ({ fault: 'Stuck', wait: 'Waiting', fatal: underWay, note: underWay } as const)[
      finding ? effectOf(finding.reason) : 'note'
    ];
    return { pod, status, finding };
  });
}

function failure(pod: Pod): WorkloadFinding {
  const crash = containerFault(pod);
  return { reason: 'PodFailed', message: pod.failure ?? crash?.message ?? 'it has failed', command: crash?.command };
}

/** Such a pod starts, and its job then fails for want of an IMEX channel. */
function withoutChannel(pod: Pod, claims: readonly ResolvedClaim[], { local }: Scene): WorkloadFinding | undefined {
  const channel = claims.find((use) => isChannel(use) || use.name === AUTOMATIC_CLAIM);
  if (channel && !channel.inContainer) {
    return {
      reason: 'ChannelUnused',
      message: `no container lists its claim ${channel.name}, so none has the channel`,
    };
  }
  if (channel || !(GROUP_LABEL in pod.labels) || (claims.length > 0 && !local.claims)) return undefined;
  const message = `it has the label ${GROUP_LABEL} but no channel, so the webhook did not see it`;
  return { reason: 'ChannelNotInjected', message, command: DOCTOR };
}
