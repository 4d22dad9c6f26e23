import { DOMAIN_LABEL } from '@compute-domains/api/names';
import { labelOn, type NodeLabel } from '../state/holders.ts';
import type { JobPod } from '../state/job-pod.ts';
import type { State } from '../state/state.ts';
import { type Analyzer, describeNode, eachPod, type Finding } from './analyzer.ts';

/** The kubelet plugin refuses a node that has another domain's label, and says so only in its log. */
export const nodeLabel: Analyzer<'NodeInOtherDomain' | 'NodeLabelLeftOver'> = {
  order: 430,
  reasons: {
    NodeInOtherDomain: [
      'fault',
      "The pod's node has another domain's label.",
      "NVIDIA's kubelet plugin removes the label when that domain's pod leaves. Remove one that is left over by hand.",
    ],
    NodeLabelLeftOver: [
      'fault',
      'The node has the label of a domain with no claim there.',
      "No other domain can use the node. NVIDIA's kubelet plugin removes the label just after a pod has left; if it stays, remove it.",
    ],
  },
  needs: (state) =>
    (state.subject.kind === 'node' || state.pods.some((pod) => pod.stage === 'placed' && foreignLabel(pod, state))) &&
    'holders',
  run(state) {
    // Removing a label that is in use would stop IMEX under a job, so that is suggested only for one known to be unused.
    const about = (name: string, { message, isLeftOver }: NodeLabel): Pick<Finding, 'message' | 'command'> => ({
      message,
      command: isLeftOver ? ['label', `node/${name}`, `${DOMAIN_LABEL}-`] : describeNode(name),
    });
    const ofPods = eachPod<'NodeInOtherDomain'>(['placed'], (pod) => {
      const label = foreignLabel(pod, state);
      return label && { reason: 'NodeInOtherDomain', ...about(pod.nodeName ?? '', label) };
    })(state);
    const { kind, name } = state.subject;
    const label = kind === 'node' && ofPods.length === 0 ? labelOn(name, state) : undefined;
    return label?.isLeftOver ? [{ reason: 'NodeLabelLeftOver', ...about(name, label) }] : ofPods;
  },
};

export function foreignLabel({ domain, nodeName = '' }: JobPod, state: State): NodeLabel | undefined {
  const label = domain?.hasDaemons ? labelOn(nodeName, state) : undefined;
  return label?.domainUID === domain?.summary.uid ? undefined : label;
}
