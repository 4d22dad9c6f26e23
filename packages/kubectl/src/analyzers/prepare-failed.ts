import { describeUsers, PUBLISHES_NOTHING, publishes } from '../state/holders.ts';
import { quote } from '../state/job-pod.ts';
import type { State } from '../state/state.ts';
import { type Analyzer, eachPod, podsOnNode } from './analyzer.ts';
import { foreignLabel } from './node-label.ts';

const HOLDER = /already allocated (?:by|to different) claim ([\w-]+)/;
const UNREGISTERED = /compute-domain\.nvidia\.com.* (is not registered|not found in the list of registered)/;

export const prepareFailed: Analyzer<'PrepareFailed'> = {
  order: 420,
  reasons: {
    PrepareFailed: [
      'fault',
      "The kubelet's last attempt to prepare a claim was refused; it is quoted.",
      "Check that NVIDIA's kubelet plugin runs on that node, and read its log. The kubelet tries again by itself.",
    ],
  },
  needs: ({ pods }) =>
    pods.some(({ stage, setupError }) => stage === 'placed' && HOLDER.test(setupError?.message ?? '')) && 'holders',
  run: eachPod(['placed'], (pod, state) => {
    const { setupError, nodeName = '' } = pod;
    if (setupError?.kind !== 'refused') return undefined;
    const facts = [trueNow(setupError.message, nodeName, state), foreignLabel(pod, state)?.message];
    return {
      reason: 'PrepareFailed',
      message: quote(setupError),
      details: facts.flatMap((message) => (message ? { message, nodes: [nodeName] } : [])),
      // A user who may not read nodes will not be shown the kubelet plugin's pod either.
      command: state.extras.nodes && podsOnNode(nodeName),
    };
  }),
};

/** What is true now of an error that may be minutes old. */
function trueNow(message: string, nodeName: string, state: State): string | undefined {
  const isPublished = publishes('channel', nodeName, state);
  if (isPublished !== undefined && UNREGISTERED.test(message)) {
    return isPublished ? 'the node publishes devices, so the kubelet plugin may be back' : PUBLISHES_NOTHING;
  }
  const [, uid] = HOLDER.exec(message) ?? [];
  const holder = (state.extras.claims ?? state.local.claims)?.find(({ metadata }) => metadata.uid === uid);
  if (holder) return `the claim that had the device is that of ${describeUsers([holder], state)}`;
  return (
    uid &&
    state.extras.claims &&
    "the claim that had the device no longer exists, but was still in the kubelet plugin's checkpoint"
  );
}
