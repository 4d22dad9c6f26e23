/** Which nodes have a resident daemon. A DaemonSet deletes the pod of a node that stops matching, so this decides over jobs. */
import { DOMAIN_LABEL, GPU_CLIENT_LABEL, HINT_LABEL, RACK_LABEL } from '@compute-domains/api/names';
import type { NodeSelectorTerm } from '@compute-domains/api/resident';
import type { ControllerSettings } from '../flags.ts';

type Requirement = NonNullable<NodeSelectorTerm['matchExpressions']>[number];

const isTrue = (key: string): Requirement => ({ key, operator: 'In', values: ['true'] });
const exists = (key: string): Requirement => ({ key, operator: 'Exists' });
const lacks = (key: string): Requirement => ({ key, operator: 'DoesNotExist' });

/** Where NVIDIA's chart runs its kubelet plugin by default, and the labels that GPU feature discovery and GKE give a GPU node. */
const GPU_NODES: readonly NodeSelectorTerm[] = [
  isTrue('nvidia.com/gpu.present'),
  ...['10de', '0300_10de', '0302_10de'].map((id) => isTrue(`feature.node.kubernetes.io/pci-${id}.present`)),
  { key: 'feature.node.kubernetes.io/cpu-model.vendor_id', operator: 'In', values: ['NVIDIA'] },
  exists(RACK_LABEL),
  exists('cloud.google.com/gke-accelerator'),
].map((requirement) => ({ matchExpressions: [requirement] }));

export function placementTerms(
  { daemonNodeSelector, daemonAffinity }: Pick<ControllerSettings, 'daemonNodeSelector' | 'daemonAffinity'>,
  adoptedDomains: readonly string[],
): NodeSelectorTerm[] {
  // A node with a job keeps its daemon whatever becomes of its other labels. It gives way only to a domain's own DaemonSet.
  const notAdopted =
    adoptedDomains.length > 0 ? [{ key: DOMAIN_LABEL, operator: 'NotIn', values: [...adoptedDomains] }] : [];
  const busy = { matchExpressions: [exists(DOMAIN_LABEL), ...notAdopted] };

  // A pod's nodeSelector would bind the busy nodes too, so it becomes part of the terms for the others.
  const selector = Object.entries(daemonNodeSelector).map(([key, value]) => ({ key, operator: 'In', values: [value] }));
  const chosen = (daemonAffinity ?? (selector.length > 0 ? [{}] : GPU_NODES)).map((term) => narrowed(term, selector));
  const idle = [{ matchExpressions: [exists(HINT_LABEL)] }, ...chosen].flatMap((term) =>
    [lacks(GPU_CLIENT_LABEL), isTrue(GPU_CLIENT_LABEL)].map((client) => narrowed(term, [lacks(DOMAIN_LABEL), client])),
  );
  return [busy, ...idle];
}

function narrowed(term: NodeSelectorTerm, more: readonly Requirement[]): NodeSelectorTerm {
  return { ...term, matchExpressions: [...(term.matchExpressions ?? []), ...more] };
}
