/**
 * A daemon's pod needs the kubelet plugin too. If it came while that was away, as after a reboot, the kubelet waits a minute or
 * more before it asks again. The plugin's label on the node shows that it is back, and that a job waits for the daemon.
 */
import { WAKE_ANNOTATION } from '@compute-domains/api/names';
import type { DaemonPod } from '@compute-domains/api/pod';
import { PODS, refTo } from '@compute-domains/kube/client/resource';
import type { Step } from '../executor.ts';

/** A younger pod is most likely on its first attempt. */
const STRANDED_AFTER_MS = 5000;

export interface WakePlan {
  readonly steps: Step[];
  /** When a pod that is too young now will be due. */
  readonly recheckInMs: number;
}

/** Wakes each such pod once for a domain. */
export function planDaemonWakes(
  pods: readonly DaemonPod[],
  labelledFor: (nodeName: string) => string | undefined,
  now: Date,
): WakePlan {
  const steps: Step[] = [];
  let recheckInMs = Infinity;
  for (const pod of pods) {
    const domainUID = pod.awaitsSandbox && pod.scheduled && !pod.terminating ? labelledFor(pod.nodeName) : undefined;
    if (domainUID === undefined || domainUID === pod.wokenFor) continue;
    const dueInMs = Date.parse(pod.createdAt ?? '') + STRANDED_AFTER_MS - now.getTime();
    // A clock that is far behind the API server's must not put the wake off.
    if (dueInMs > 0 && dueInMs <= 2 * STRANDED_AFTER_MS) recheckInMs = Math.min(recheckInMs, dueInMs);
    else steps.push(wake(pod, domainUID));
  }
  return { steps, recheckInMs };
}

function wake({ metadata }: DaemonPod, domainUID: string): Step {
  const subject = refTo(PODS, { metadata });
  const body = {
    metadata: { resourceVersion: metadata.resourceVersion, annotations: { [WAKE_ANNOTATION]: domainUID } },
  };
  return { action: 'wake', content: domainUID, subject, write: { verb: 'merge', target: subject, body } };
}
