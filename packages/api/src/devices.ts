/** What DRA drivers publish, and what the scheduler has given away. It is valid in `v1`, `v1beta2` and `v1beta1`. */
import * as v from 'valibot';
import { DRIVER_NAME } from './names.ts';
import { type Taint, taintsSchema } from './placement.ts';

export interface DeviceID {
  readonly driver: string;
  readonly pool: string;
  readonly device: string;
}

export interface Device extends DeviceID {
  readonly taints: readonly Taint[];
}

/** NVIDIA's kubelet plugin names its devices `channel-0` and `daemon-0`. */
export function isDevice(type: 'channel' | 'daemon', { driver, device }: DeviceID): boolean {
  return driver === DRIVER_NAME && device.startsWith(`${type}-`);
}

const tainted = v.object({ taints: taintsSchema });
const sliceSchema = v.object({
  spec: v.object({
    driver: v.string(),
    nodeName: v.optional(v.string(), ''),
    pool: v.object({ name: v.string(), generation: v.optional(v.number(), 0) }),
    devices: v.nullish(v.array(v.object({ name: v.string(), ...tainted.entries, basic: v.optional(tainted, {}) })), []),
  }),
});
export type Slice = v.InferOutput<typeof sliceSchema>['spec'];

export function parseSlice(raw: unknown): Slice {
  return v.parse(sliceSchema, raw).spec;
}

const text = v.optional(v.string());
const ruleSchema = v.object({
  spec: v.object({
    deviceSelector: v.optional(v.object({ driver: text, pool: text, device: text })),
    taint: v.object({ key: v.string(), value: v.optional(v.string(), ''), effect: v.string() }),
  }),
});
/** An administrator's taint on devices. Without a selector it selects none. */
export type TaintRule = v.InferOutput<typeof ruleSchema>['spec'];

export function parseTaintRule(raw: unknown): TaintRule {
  return v.parse(ruleSchema, raw).spec;
}

/** While a driver replaces a pool's slices, old and new ones exist together, and only the newest generation counts. */
export function devicesByNode(slices: readonly Slice[], rules: readonly TaintRule[] = []): Map<string, Device[]> {
  const poolOf = ({ driver, pool }: Slice): string => `${driver}/${pool.name}`;
  const newest = new Map<string, number>();
  for (const slice of slices)
    newest.set(poolOf(slice), Math.max(newest.get(poolOf(slice)) ?? 0, slice.pool.generation));
  const byNode = new Map<string, Map<string, Device>>();
  for (const slice of slices.filter((each) => each.pool.generation === newest.get(poolOf(each)))) {
    const onNode = byNode.get(slice.nodeName) ?? new Map<string, Device>();
    byNode.set(slice.nodeName, onNode);
    for (const { name, taints, basic } of slice.devices) {
      const id = { driver: slice.driver, pool: slice.pool.name, device: name };
      const matching = rules.filter(
        ({ deviceSelector: only }) =>
          only && (['driver', 'pool', 'device'] as const).every((key) => (only[key] ?? id[key]) === id[key]),
      );
      onNode.set(`${poolOf(slice)}/${name}`, {
        ...id,
        taints: [...taints, ...basic.taints, ...matching.map(({ taint }) => taint)],
      });
    }
  }
  return new Map([...byNode].map(([node, devices]) => [node, [...devices.values()]]));
}

const resultSchema = v.object({
  driver: v.string(),
  pool: v.optional(v.string(), ''),
  device: v.string(),
  adminAccess: v.nullish(v.boolean(), false),
});
const allocationSchema = v.object({
  devices: v.optional(v.object({ results: v.nullish(v.array(resultSchema), []) }), {}),
});
const claimSchema = v.object({ status: v.optional(v.object({ allocation: v.optional(allocationSchema, {}) }), {}) });

/**
 * The devices that a claim keeps from others. Its requests cannot tell: with `firstAvailable` only one of them was met.
 * A monitor's claim with administrative access keeps nothing.
 */
export function devicesHeldBy(rawClaim: unknown): DeviceID[] {
  const { results } = v.parse(claimSchema, rawClaim).status.allocation.devices;
  return results.flatMap(({ adminAccess, ...id }) => (adminAccess ? [] : id));
}
