/** The condition NVLinkHealthy of a Node, and the marks that go with it. */
import { PREFIX, RACK_LABEL } from './names.ts';
import type { PlacementNode } from './placement.ts';

export const HEALTH_CONDITION = 'NVLinkHealthy';

/** On a Node whose condition is False, the condition's reason. A pod's affinity can select on a label, but not on a condition. */
export const UNHEALTHY_LABEL = `${PREFIX}/nvlink-unhealthy`;
/** The key of the NoSchedule taint of a node in quarantine. */
export const QUARANTINE_TAINT = UNHEALTHY_LABEL;
/** On a Node, `false` exempts it from quarantine. It is a label, so that a node pool can set it. */
export const QUARANTINE_LABEL = `${PREFIX}/quarantine`;

export interface HealthCondition {
  /** `True`, `False`, or `Unknown` for what could not be checked. Only `False` is a fault. */
  readonly status: string;
  readonly reason: string;
  readonly message: string;
  readonly lastTransitionTime?: string | undefined;
}

export function isUnhealthy(condition: HealthCondition | undefined): boolean {
  return condition?.status === 'False';
}

export function isQuarantined({ taints = [] }: Partial<PlacementNode>): boolean {
  return taints.some(({ key, effect }) => key === QUARANTINE_TAINT && effect === 'NoSchedule');
}

/** Whether a node is in a rack, or its daemon has found it in a multi-node fabric. */
export function hasFabric({
  labels,
  health,
}: PlacementNode & { readonly health?: HealthCondition | undefined }): boolean {
  return Boolean(labels[RACK_LABEL]) || isUnhealthy(health) || health?.reason === 'Healthy';
}
