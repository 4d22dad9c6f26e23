import { type DaemonPod, isSilent } from '@compute-domains/api/pod';

export interface RolloutInput {
  readonly pods: readonly DaemonPod[];
  readonly templateHash: string;
  readonly desiredPods: number;
  readonly maxUnavailable: number;
  /** No job has the node, is about to, or keeps it warm. */
  readonly isIdle: (nodeName: string) => boolean;
  readonly now: Date;
}

export interface RolloutPlan {
  readonly replace: readonly DaemonPod[];
  /** Some pods are still outdated. */
  readonly isUnfinished: boolean;
}

/** Where other pods of its template are ready, a pod that is not after this long has a fault of its node's. */
export const STUCK_AFTER_MS = 120_000;

/** The outdated pods to delete now. A bad template stops the rollout after the first few, since their successors stay unready. */
export function planRollout({
  pods,
  templateHash,
  desiredPods,
  maxUnavailable,
  isIdle,
  now,
}: RolloutInput): RolloutPlan {
  const live = pods.filter(({ terminating }) => !terminating);
  const outdated = live.filter((pod) => pod.templateHash !== templateHash);
  if (outdated.length === 0) return { replace: [], isUnfinished: false };
  const current = live.filter((pod) => pod.templateHash === templateHash);
  const isProven = current.some(({ ready }) => ready);
  // Nodes that are dead, or can run no daemon, must not keep the upgrade from all others.
  const isStuck = (pod: DaemonPod): boolean =>
    isSilent(pod) || (isProven && now.getTime() - Date.parse(pod.createdAt ?? '') > STUCK_AFTER_MS);
  const starting = current.filter((pod) => !pod.ready && pod.domainUID === undefined && !isStuck(pod));
  const missing = desiredPods - live.length - pods.filter((pod) => pod.terminating && isSilent(pod)).length;
  const room = Math.max(0, maxUnavailable - Math.max(0, missing) - starting.length);
  const idle = outdated.filter((pod) => pod.ready && pod.domainUID === undefined && isIdle(pod.nodeName));
  // A pod that does not run may be on such a node, and its successor would count against the template. So it goes later.
  const broken = isProven || idle.length === 0 ? outdated.filter(runsNothing) : [];
  return { replace: [...broken, ...idle.slice(0, room)], isUnfinished: true };
}

/**
 * A daemon that outlives an uninstall has a token of the deleted service account. After a new install it can neither leave its
 * domain nor serve another, so it goes as soon as its job has.
 */
export function lockedOutPods(
  pods: readonly DaemonPod[],
  accountCreatedAt: string,
  hasJob: (pod: DaemonPod) => boolean,
): DaemonPod[] {
  return pods.filter((pod) => predates(pod, accountCreatedAt) && !pod.terminating && !hasJob(pod));
}

export function predates({ createdAt }: DaemonPod, time = ''): boolean {
  return createdAt !== undefined && createdAt < time;
}

/** It has no IMEX to lose, and the new template may be what mends it. */
function runsNothing({ ready, blocked, domainUID, container, hasJustExited }: DaemonPod): boolean {
  if (ready || container === 'ready') return false;
  // A daemon labels its pod before it starts IMEX. One that has done so is given up only when the kubelet cannot start it.
  return domainUID === undefined || (blocked !== undefined && container === 'down' && !hasJustExited);
}
