import { type DaemonPod, isSilent } from '@compute-domains/api/pod';

export interface RolloutInput {
  readonly pods: readonly DaemonPod[];
  readonly templateHash: string;
  readonly desiredPods: number;
  readonly maxUnavailable: number;
  /** No job has the node, is about to, or keeps it warm. */
  readonly isIdle: (nodeName: string) => boolean;
}

/** The outdated pods to delete now. A bad template stops the rollout after the first few, since their successors stay unready. */
export function planRollout({ pods, templateHash, desiredPods, maxUnavailable, isIdle }: RolloutInput): DaemonPod[] {
  const live = pods.filter(({ terminating }) => !terminating);
  const outdated = live.filter((pod) => pod.templateHash !== templateHash);
  if (outdated.length === 0) return [];
  // A pod on a silent node says nothing about its template.
  const isStarting = (pod: DaemonPod): boolean =>
    pod.templateHash === templateHash && !pod.ready && !isSilent(pod) && pod.domainUID === undefined;
  const unavailable = Math.max(0, desiredPods - live.length) + live.filter(isStarting).length;
  const idle = outdated.filter((pod) => pod.ready && pod.domainUID === undefined && isIdle(pod.nodeName));
  return [...outdated.filter(runsNothing), ...idle.slice(0, Math.max(0, maxUnavailable - unavailable))];
}

/** It has no IMEX to lose, and the new template may be what mends it. */
function runsNothing({ ready, blocked, domainUID, container, hasJustExited }: DaemonPod): boolean {
  if (ready || container === 'ready') return false;
  // A daemon labels its pod before it starts IMEX. One that has done so is given up only when the kubelet cannot start it.
  return domainUID === undefined || (blocked !== undefined && container === 'down' && !hasJustExited);
}
