import { type Analyzer, describeNode, eachPod, type Finding } from './analyzer.ts';

/** While a node is down, the statuses of its pods and its daemon's entry say what was last true. */
export const nodeNotReady: Analyzer<'NodeNotReady'> = {
  order: 400,
  reasons: {
    NodeNotReady: [
      'fault',
      "The pod's node is down or gone.",
      'Bring the node back, or delete the pod so that it is placed again.',
    ],
  },
  needs: ({ subject, pods, domains }) =>
    (subject.kind === 'node' ||
      pods.some(({ stage }) => stage === 'placed') ||
      domains.some(({ nodes }) => nodes.some(({ reason }) => reason))) &&
    'jobNodes',
  run(state) {
    const { subject, extras } = state;
    const judge = (name: string): Finding<'NodeNotReady'> | undefined => {
      const node = extras.nodes?.get(name);
      if (extras.nodes && !node) return { reason: 'NodeNotReady', message: 'the node does not exist' };
      if (node?.notReady === undefined) return undefined;
      return {
        reason: 'NodeNotReady',
        message: `the node is not Ready: ${node.notReady}`,
        command: describeNode(name),
      };
    };
    const ofPods = eachPod(['placed', 'prepared'], ({ nodeName = '' }) => judge(nodeName))(state);
    // Kubernetes evicts the pods of a dead node, and they stay terminating. The node must then speak for itself.
    const ofNode = subject.kind === 'node' && ofPods.length === 0 && judge(subject.name);
    return ofNode ? [ofNode] : ofPods;
  },
};
