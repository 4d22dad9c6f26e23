/** Where Kubernetes' DaemonSet controller runs a pod. */
import type { V1NodeSelectorRequirement, V1PodSpec } from '@kubernetes/client-node';

type Labels = Readonly<Record<string, string>>;

export function fitsNode(
  { nodeSelector = {}, affinity }: Partial<V1PodSpec>,
  labels: Labels,
  ignoresNotIn: boolean,
): boolean {
  const terms = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms;
  return (
    Object.entries(nodeSelector).every(([key, value]) => labels[key] === value) &&
    (terms?.some(({ matchExpressions }) =>
      matchExpressions?.every((each) => holds(each, labels) || (ignoresNotIn && each.operator === 'NotIn')),
    ) ??
      true)
  );
}

function holds({ key, operator, values = [] }: V1NodeSelectorRequirement, labels: Labels): boolean {
  const value = labels[key];
  if (operator === 'DoesNotExist') return value === undefined;
  if (operator === 'Exists') return value !== undefined;
  if (operator === 'NotIn') return value === undefined || !values.includes(value);
  if (operator === 'In') return value !== undefined && values.includes(value);
  throw new Error(`the model lacks the operator ${operator}`);
}
