/** The scheduler's rules for node selectors, required affinity and taints. */
import { DOMAIN_LABEL, RACK_LABEL } from '@compute-domains/api/names';
import type { Scene } from './scene.ts';
import { hasEnded, type Labels, type Node, type Placement, type Pod, type Requirement } from './surroundings.ts';

/** Other nodes, such as those without GPUs, are not expected to run NVIDIA's plugin. */
export function isGpuNode({ labels }: Node): boolean {
  return RACK_LABEL in labels || DOMAIN_LABEL in labels || labels['nvidia.com/gpu.present'] === 'true';
}

export function selects({ nodeSelector, terms }: Placement, { name, labels }: Node): boolean {
  const matchesTerm = ({ matchExpressions, matchFields }: Placement['terms'][number]): boolean =>
    matchExpressions.length + matchFields.length > 0 &&
    matchExpressions.every((requirement) => meets(labels, requirement)) &&
    matchFields.every((requirement) => meets({ 'metadata.name': name }, requirement));
  return (
    Object.entries(nodeSelector).every(([key, value]) => labels[key] === value) &&
    (terms.length === 0 || terms.some(matchesTerm))
  );
}

/** Whether the scheduler would consider the node if it were empty. */
export function mayRunOn(placement: Placement, node: Node): boolean {
  const cordon = { key: 'node.kubernetes.io/unschedulable', value: '', effect: 'NoSchedule' };
  const taints = [...node.taints, ...(node.cordoned ? [cordon] : [])];
  return (
    selects(placement, node) &&
    taints.every(
      (taint) =>
        taint.effect === 'PreferNoSchedule' ||
        placement.tolerations.some(
          ({ key, operator, value, effect }) =>
            (effect === '' || effect === taint.effect) &&
            (key === '' || key === taint.key) &&
            (operator === 'Exists' || value === taint.value),
        ),
    )
  );
}

/** The live pods that must share a rack with this one, which is usually among them. */
export function rackMatesOf({ rackMates }: Pod, { local }: Scene): Pod[] {
  if (!rackMates) return [];
  return local.pods?.filter((pod) => !hasEnded(pod) && rackMates.every((each) => meets(pod.labels, each))) ?? [];
}

/** The racks that a pod's affinity confines it to. Empty when it has none, or is the first of its job to be placed. */
export function requiredRacks(pod: Pod, scene: Scene): string[] {
  const { cluster, members } = scene;
  const mates = rackMatesOf(pod, scene);
  // A tenant may not read the Node, but its domain's status has the same ID.
  const rackOf = (name: string): string | null | undefined =>
    cluster.nodes
      ? cluster.nodes.get(name)?.labels[RACK_LABEL]
      : [...members.values()].find(({ nodes }) => nodes.has(name))?.nodes.get(name)?.cliqueID;
  return [...new Set(mates.flatMap(({ nodeName }) => (nodeName && rackOf(nodeName)) || []))];
}

function meets(labels: Labels, { key, operator, values }: Requirement): boolean {
  const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
  const isListed = value !== undefined && values.includes(value);
  if (operator === 'In' || operator === 'NotIn') return isListed === (operator === 'In');
  if (operator === 'Exists' || operator === 'DoesNotExist') return (value !== undefined) === (operator === 'Exists');
  return operator === 'Gt' ? Number(value) > Number(values[0]) : Number(value) < Number(values[0]);
}
