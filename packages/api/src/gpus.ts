/** A pod can ask for GPUs by an extended resource, which a device plugin or a DeviceClass serves, or by a claim. */
import * as v from 'valibot';
import { GPU_DEVICE_CLASSES } from './names.ts';

/** NVIDIA's DRA driver for GPUs and MIG devices. */
export const GPU_DRIVER = 'gpu.nvidia.com';
export const GPU_RESOURCE = 'nvidia.com/gpu';
export const MIG_RESOURCE_PREFIX = 'nvidia.com/mig-';
/** With this before its name, every DeviceClass can be asked for as an extended resource. */
const CLASS_PREFIX = 'deviceclass.resource.kubernetes.io/';

export interface DeviceClass {
  readonly name: string;
  readonly selectsGpus: boolean;
  readonly extendedResourceName: string | undefined;
}

const classSchema = v.object({
  metadata: v.object({ name: v.string() }),
  spec: v.optional(
    v.object({
      selectors: v.nullish(v.array(v.object({ cel: v.optional(v.object({ expression: v.string() })) })), []),
      extendedResourceName: v.optional(v.string()),
    }),
    {},
  ),
});

/** An administrator's own class, such as one for a single model of GPU, is known by the driver that it selects. */
export function parseDeviceClass(raw: unknown): DeviceClass {
  const { metadata, spec } = v.parse(classSchema, raw);
  const namesDriver = spec.selectors.some(({ cel }) => /["']gpu\.nvidia\.com["']/.test(cel?.expression ?? ''));
  const selectsGpus = namesDriver || GPU_DEVICE_CLASSES.includes(metadata.name);
  return { name: metadata.name, selectsGpus, extendedResourceName: spec.extendedResourceName };
}

/** Without the cluster's classes, only NVIDIA's own names are known. */
export function isGpuClass(name: string, classes: readonly DeviceClass[] = []): boolean {
  return GPU_DEVICE_CLASSES.includes(name) || classes.some((known) => known.selectsGpus && known.name === name);
}

export function isGpuResource(name: string, classes: readonly DeviceClass[] = []): boolean {
  if (name.startsWith(CLASS_PREFIX)) return isGpuClass(name.slice(CLASS_PREFIX.length), classes);
  // The device plugin also serves shared GPUs, as `nvidia.com/gpu.shared`.
  if (name.startsWith(GPU_RESOURCE) || name.startsWith(MIG_RESOURCE_PREFIX)) return true;
  return classes.some(({ selectsGpus, extendedResourceName }) => selectsGpus && extendedResourceName === name);
}

/** Amounts by the name of an extended resource. */
export type Amounts = Readonly<Record<string, number>>;

const quantities = v.optional(v.record(v.string(), v.unknown()), {});
const containersSchema = v.nullish(
  v.array(
    v.object({
      restartPolicy: v.optional(v.string()),
      resources: v.optional(v.object({ limits: quantities, requests: quantities }), {}),
    }),
  ),
  [],
);
const podSpecSchema = v.object({ initContainers: containersSchema, containers: containersSchema });

/** Extended resources have a domain in their names, and come in whole numbers. The API server writes 1000 as `1k`. */
export function extendedAmounts(quantities: Readonly<Record<string, unknown>>): Amounts {
  const extended = Object.entries(quantities).filter(([name]) => name.includes('/'));
  return Object.fromEntries(extended.map(([name, amount]) => [name, Number(String(amount).replace(/k$/, 'e3')) || 0]));
}

export function extendedRequestsOf(podSpec: unknown): Amounts {
  return peakRequestsOf(podSpec, extendedAmounts);
}

/** What the scheduler sets aside for a pod. An init container gives its share back, unless it stays on as a sidecar. */
export function peakRequestsOf(podSpec: unknown, amountsOf: typeof extendedAmounts): Amounts {
  const { initContainers, containers } = v.parse(podSpecSchema, podSpec);
  const [lasting, peak] = [new Map<string, number>(), new Map<string, number>()];
  for (const container of [...initContainers, ...containers]) {
    const { resources, restartPolicy } = container;
    const stays = restartPolicy === 'Always' || containers.includes(container);
    for (const [name, amount] of Object.entries(amountsOf({ ...resources.limits, ...resources.requests }))) {
      const total = (lasting.get(name) ?? 0) + amount;
      if (stays) lasting.set(name, total);
      peak.set(name, Math.max(peak.get(name) ?? 0, total));
    }
  }
  return Object.fromEntries(peak);
}

/** The GPUs and MIG devices among some extended resources. Those that a pod asks for by a claim are not among them. */
export function countGpus(amounts: Amounts, classes?: readonly DeviceClass[]): number {
  return Object.entries(amounts).reduce((sum, [name, amount]) => sum + (isGpuResource(name, classes) ? amount : 0), 0);
}
