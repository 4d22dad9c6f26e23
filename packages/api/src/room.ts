/** Whether the scheduler would give a node to a pod that needs its channel and all of its GPUs. */
import * as v from 'valibot';
import { type Device, type DeviceID, isDevice } from './devices.ts';
import { type Amounts, extendedAmounts, GPU_DRIVER, GPU_RESOURCE, MIG_RESOURCE_PREFIX } from './gpus.ts';
import { healthMemoryOf } from './health-report.ts';
import { type Hint, hintOf } from './hint.ts';
import { metaSchema } from './meta.ts';
import { DOMAIN_LABEL } from './names.ts';
import { HEALTH_CONDITION, type HealthCondition, isQuarantined, isUnhealthy } from './node-health.ts';
import { type PlacementNode, repels, taintsSchema } from './placement.ts';
import { inThousandths } from './requests.ts';
import { type NodeRestart, nodeRestartsOf } from './restarts.ts';
import type { Finding } from './roster.ts';
import { firstFew, oneLine } from './text.ts';

export interface Node extends PlacementNode {
  /** The extended resources that device plugins serve, and how many of them are healthy. */
  readonly capacity: Amounts;
  readonly allocatable: Amounts;
  /** What it has of every resource, such as CPUs and memory, in thousandths. */
  readonly offers?: Amounts;
  /** The message of its Ready condition, when that is not True. */
  readonly notReady: string | undefined;
  /** Its condition NVLinkHealthy, if it has one. */
  readonly health?: HealthCondition | undefined;
  /** It is due for quarantine, and is spared because too many nodes are. */
  readonly isSpared?: boolean | undefined;
  readonly restarts: readonly NodeRestart[];
  readonly hint: Hint | undefined;
}

const quantities = v.optional(v.record(v.string(), v.unknown()), {});
const conditionSchema = v.object({
  type: v.string(),
  status: v.string(),
  reason: v.optional(v.string(), ''),
  message: v.optional(v.string(), ''),
  lastTransitionTime: v.nullish(v.string()),
});
const nodeSchema = v.object({
  metadata: metaSchema,
  spec: v.optional(v.object({ unschedulable: v.optional(v.boolean(), false), taints: taintsSchema }), {}),
  status: v.optional(
    v.object({ capacity: quantities, allocatable: quantities, conditions: v.optional(v.array(conditionSchema), []) }),
    {},
  ),
});

export function parseNode(raw: unknown): Node {
  const { metadata, spec, status } = v.parse(nodeSchema, raw);
  const unready = status.conditions.find((condition) => condition.type === 'Ready' && condition.status !== 'True');
  const health = status.conditions.find(({ type }) => type === HEALTH_CONDITION);
  return {
    name: metadata.name,
    labels: metadata.labels ?? {},
    taints: spec.taints,
    cordoned: spec.unschedulable,
    capacity: extendedAmounts(status.capacity),
    allocatable: extendedAmounts(status.allocatable),
    offers: inThousandths(status.allocatable),
    notReady: unready && (unready.message || `its Ready condition is ${unready.status}`),
    health: health && {
      status: health.status,
      reason: health.reason,
      message: health.message,
      lastTransitionTime: health.lastTransitionTime ?? undefined,
    },
    isSpared: healthMemoryOf(metadata.annotations).isSpared,
    restarts: nodeRestartsOf(metadata.annotations),
    hint: hintOf(metadata),
  };
}

export interface NodeUsage {
  readonly node: Node;
  /** What is published for it; undefined when that could not be read. */
  readonly devices: readonly Device[] | undefined;
  /** What claims hold there. */
  readonly held: readonly DeviceID[];
  /** What its pods that have not ended ask for as extended resources; see `countGpus`. */
  readonly requestedGpus: number;
}

export type RoomReason =
  | 'NodeNotReady'
  | 'NVLinkUnhealthy'
  | 'Quarantined'
  | 'Cordoned'
  | 'NoChannel'
  | 'DeviceTainted'
  | 'GPUsPartitioned'
  | 'GPUsUnhealthy';

export interface NodeRoom {
  readonly node: Node;
  /** Its whole GPUs, in use or not. */
  readonly gpus: number;
  readonly usesGpus: boolean;
  /** Its channel is taken, or it still has a domain's label. */
  readonly isHeld: boolean;
  /** What keeps a new job off it even when it is empty. A job's own selector and tolerations are not known here. */
  readonly problems: readonly Finding<RoomReason>[];
  readonly isFree: boolean;
}

export function nodeRoom({ node, devices, held, requestedGpus }: NodeUsage): NodeRoom {
  const { capacity, allocatable, labels } = node;
  const ofGpus = devices?.filter(({ driver }) => driver === GPU_DRIVER) ?? [];
  const whole = ofGpus.filter(({ device }) => /^gpu-\d+$/.test(device));
  const channels = devices?.filter((device) => isDevice('channel', device));
  const needed = [...whole, ...(channels ?? []), ...(devices?.filter((device) => isDevice('daemon', device)) ?? [])];
  const taints = needed.flatMap(({ device, taints }) => taints.filter(repels).map(({ key }) => `${device} (${key})`));
  // With dynamic MIG the driver publishes every possible partition beside its whole GPU, which can still be had.
  const isPartitioned =
    ofGpus.some(
      ({ device }) => device.includes('-mig-') && !whole.some((gpu) => device.startsWith(`${gpu.device}-`)),
    ) ||
    Object.entries(allocatable).some(([name, amount]) => name.startsWith(MIG_RESOURCE_PREFIX) && amount > 0) ||
    // With its strategy `single`, the device plugin offers MIG devices under the name of whole GPUs.
    /-MIG-/.test(labels['nvidia.com/gpu.product'] ?? '');
  const healthy = allocatable[GPU_RESOURCE];
  const isShort = whole.length === 0 && healthy !== undefined && healthy < Math.max(1, capacity[GPU_RESOURCE] ?? 0);
  const checks: [found: boolean, reason: RoomReason, message: string][] = [
    [node.notReady !== undefined, 'NodeNotReady', node.notReady ?? ''],
    [isUnhealthy(node.health), 'NVLinkUnhealthy', oneLine(`${node.health?.reason}: ${node.health?.message}`)],
    [
      isQuarantined(node) && !isUnhealthy(node.health),
      'Quarantined',
      'its fault is over, and its taint is about to be lifted',
    ],
    [node.cordoned, 'Cordoned', 'it takes no new pods'],
    [channels?.length === 0, 'NoChannel', "NVIDIA's kubelet plugin publishes no channel for it"],
    [taints.length > 0, 'DeviceTainted', `a taint keeps pods off ${firstFew(taints)}`],
    [isPartitioned, 'GPUsPartitioned', 'its GPUs are split into MIG devices'],
    [isShort && !isPartitioned, 'GPUsUnhealthy', `the device plugin offers only ${healthy} of its GPUs`],
  ];
  const problems = checks.flatMap(([found, reason, message]) => (found ? { reason, message } : []));
  const usesGpus = requestedGpus > 0 || held.some(({ driver }) => driver === GPU_DRIVER);
  // The kubelet plugin refuses a node for as long as it has another domain's label, which outlasts the claim.
  const isHeld = DOMAIN_LABEL in labels || held.some((device) => isDevice('channel', device));
  const gpus = Math.max(healthy ?? 0, whole.length);
  return { node, gpus, usesGpus, isHeld, problems, isFree: problems.length === 0 && !usesGpus && !isHeld };
}
