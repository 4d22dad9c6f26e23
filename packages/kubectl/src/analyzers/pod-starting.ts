import { WAKE_ANNOTATION } from '@compute-domains/api/names';
import { quote } from '../state/job-pod.ts';
import { type Analyzer, eachPod } from './analyzer.ts';

/** A pod on its node that nothing has refused. */
export const podStarting: Analyzer<'PrepareTimedOut' | 'PodSetupFailed' | 'WaitingForDaemon' | 'PodStarting'> = {
  order: 490,
  reasons: {
    PrepareTimedOut: [
      'fault',
      "NVIDIA's kubelet plugin gave up after 45 s, and the kubelet is pausing.",
      "The kubelet asks again after a minute or more, or at once when the pod changes. If it times out again, only the kubelet plugin's log on that node says why.",
    ],
    PodSetupFailed: [
      'fault',
      "A volume cannot be mounted, or the pod's network cannot be set up.",
      'Fix the volume or the network that is named. The kubelet tries again by itself.',
    ],
    WaitingForDaemon: [
      'wait',
      "The pod's node is not Ready in the domain.",
      "It starts once its node is ready. If the node has not joined, the kubelet plugin's log there says why.",
    ],
    PodStarting: [
      'wait',
      'The kubelet has reported neither progress nor an error.',
      "Wait. NVIDIA's kubelet plugin can hold a pod for 45 s before the kubelet records an error.",
    ],
  },
  run: eachPod(['placed'], ({ domain, nodeName = '', setupError: error, namespace, name }) => {
    const member = domain?.nodesByName.get(nodeName);
    if (domain?.hasDaemons && member && member.status !== 'Ready') {
      const details = error?.kind === 'other' ? [{ message: quote(error), nodes: [nodeName] }] : [];
      return { reason: 'WaitingForDaemon', message: `its node is not ready in the domain (${member.reason})`, details };
    }
    if (error?.kind === 'other') return { reason: 'PodSetupFailed', message: quote(error) };
    if (domain?.hasDaemons && !member && domain.nodesComplete) {
      return {
        reason: 'WaitingForDaemon',
        message: `its node has not joined the domain${error ? `, and ${quote(error)}` : ''}`,
      };
    }
    if (!error) return { reason: 'PodStarting', message: 'the kubelet has reported neither progress nor an error' };
    const command = [
      'annotate',
      '-n',
      namespace,
      `pod/${name}`,
      '--overwrite',
      `${WAKE_ANNOTATION}=${error.resourceVersion}`,
    ];
    return {
      reason: 'PrepareTimedOut',
      message: `${member ? 'its node is ready now, but ' : ''}${quote(error)}`,
      command,
    };
  }),
};
