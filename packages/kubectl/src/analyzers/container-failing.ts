import { PULL_FAILURES, START_FAILURES } from '@compute-domains/api/pod';
import type { Pod } from '../state/pod.ts';
import { type Analyzer, eachPod, type Finding } from './analyzer.ts';

type Reason = 'ImagePullFailed' | 'ContainerFailing' | 'PodFailed';

export const containerFailing: Analyzer<Reason> = {
  order: 500,
  reasons: {
    ImagePullFailed: [
      'fault',
      "The node cannot pull the pod's image.",
      "Correct the image name or the pull secret, or the node's path to the registry.",
    ],
    ContainerFailing: ['fault', 'A container ends with an error, or cannot be created.', 'Read why.'],
    PodFailed: ['note', 'The pod has ended badly. It is a fault if you asked about that pod.', 'Read why it ended.'],
  },
  run: eachPod(['prepared', 'failed'], (pod, { subject }) => {
    const fault = containerFault(pod);
    if (pod.stage !== 'failed') return fault;
    const final = subject.kind === 'pod' && subject.name === pod.name;
    const message = pod.failure ?? fault?.message ?? 'it has failed';
    return { reason: 'PodFailed', message, command: fault?.command, final, effect: final ? 'fault' : 'note' };
  }),
};

function containerFault({ namespace, name: podName, containers }: Pod): Finding<Reason> | undefined {
  for (const { name, state, lastState } of containers) {
    const { waiting, terminated } = state;
    const said = `container ${name}: ${waiting?.message || waiting?.reason}`;
    if (waiting && PULL_FAILURES.includes(waiting.reason)) return { reason: 'ImagePullFailed', message: said };
    const exit = terminated ?? (waiting?.reason === 'CrashLoopBackOff' ? lastState.terminated : undefined);
    if (exit && exit.exitCode !== 0) {
      const lastLine = exit.message.trim().split('\n').at(-1);
      const how = `${exit.exitCode}${exit.reason && ` (${exit.reason})`}${lastLine && `: ${lastLine}`}`;
      const command = ['logs', '-n', namespace, `pod/${podName}`, '-c', name, ...(terminated ? [] : ['--previous'])];
      return { reason: 'ContainerFailing', message: `container ${name} ended with exit code ${how}`, command };
    }
    if (waiting && START_FAILURES.includes(waiting.reason)) return { reason: 'ContainerFailing', message: said };
  }
  return undefined;
}
