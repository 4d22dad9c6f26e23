/** The objects of Dynamic Resource Allocation. What is read of them is valid in `v1`, `v1beta2` and `v1beta1`. */
import { channelDomainOf, parseChannelClaim } from '@compute-domains/api/claim';
import { metaSchema } from '@compute-domains/api/meta';
import { DRIVER_NAME } from '@compute-domains/api/names';
import type { Client } from '@compute-domains/kube/client/client';
import { fieldEquals } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import { groupBy } from '../report/group.ts';
import type { Claim, ClusterObjects, DeviceType, Template } from '../report/workload/surroundings.ts';
import { claimResource, listIfAllowed } from './access.ts';
import { parseMeta } from './objects.ts';

const DEVICE_TYPES: readonly DeviceType[] = ['channel', 'daemon'];

/** NVIDIA's plugin names its devices `channel-0` and `daemon-0`. */
function typesOf(deviceNames: readonly string[]): DeviceType[] {
  return deviceNames.flatMap((name) => DEVICE_TYPES.filter((type) => name.startsWith(`${type}-`)));
}

const classSchema = v.object({ deviceClassName: v.optional(v.string()) });
const claimSchema = v.object({
  metadata: metaSchema,
  spec: v.object({
    devices: v.optional(
      v.object({
        requests: v.optional(v.array(v.object({ ...classSchema.entries, exactly: v.optional(classSchema) })), []),
      }),
      {},
    ),
  }),
  status: v.optional(
    v.object({
      allocation: v.optional(
        v.object({
          devices: v.optional(
            v.object({ results: v.optional(v.array(v.object({ driver: v.string(), device: v.string() })), []) }),
            {},
          ),
        }),
      ),
    }),
    {},
  ),
});

export function parseClaim(raw: unknown): Claim {
  const { metadata, spec, status } = v.parse(claimSchema, raw);
  const results = status.allocation?.devices.results ?? [];
  return {
    ...parseChannelClaim(raw),
    terminating: metadata.deletionTimestamp !== undefined,
    allocated: status.allocation !== undefined,
    deviceClasses: spec.devices.requests.flatMap((request) => (request.exactly ?? request).deviceClassName ?? []),
    devices: typesOf(results.filter(({ driver }) => driver === DRIVER_NAME).map(({ device }) => device)),
  };
}

/** Without a namespace, those of the whole cluster. */
export async function readClaims(client: Client, namespace: string | undefined): Promise<Claim[] | undefined> {
  const resource = await claimResource(client, 'ResourceClaim', 'resourceclaims');
  return resource ? listIfAllowed(client, { resource, namespace }, parseClaim) : [];
}

const templateSchema = v.object({
  metadata: metaSchema,
  spec: v.object({
    spec: v.object({ devices: v.optional(v.object({ config: v.optional(v.array(v.unknown()), []) }), {}) }),
  }),
});

export async function readClaimTemplates(client: Client, namespace: string): Promise<Template[] | undefined> {
  const resource = await claimResource(client, 'ResourceClaimTemplate', 'resourceclaimtemplates');
  if (!resource) return [];
  return listIfAllowed(client, { resource, namespace }, (raw) => {
    const { metadata, spec } = v.parse(templateSchema, raw);
    return { name: metadata.name, domainUID: channelDomainOf(spec.spec.devices.config) };
  });
}

const sliceSchema = v.object({
  spec: v.object({ nodeName: v.string(), devices: v.nullish(v.array(v.object({ name: v.string() })), []) }),
});

/** What NVIDIA's ComputeDomain plugin publishes on each node. */
export async function readDevices(client: Client): Promise<ClusterObjects['devices']> {
  const resource = await claimResource(client, 'ResourceSlice', 'resourceslices');
  if (!resource) return new Map();
  const selection = { resource, fieldSelector: fieldEquals('spec.driver', DRIVER_NAME) };
  const slices = await listIfAllowed(client, selection, (raw) => v.parse(sliceSchema, raw).spec);
  if (!slices) return undefined;
  // While a plugin replaces its slice, the old one and the new one list the same devices.
  const namesOn = (onNode: typeof slices): string[] => [
    ...new Set(onNode.flatMap(({ devices }) => devices.map(({ name }) => name))),
  ];
  return new Map([...groupBy(slices, ({ nodeName }) => nodeName)].map(([node, all]) => [node, typesOf(namesOn(all))]));
}

export async function readDeviceClasses(client: Client): Promise<readonly string[] | 'unserved' | undefined> {
  const resource = await claimResource(client, 'DeviceClass', 'deviceclasses');
  if (!resource) return 'unserved';
  return (await listIfAllowed(client, { resource, metadataOnly: true }, parseMeta))?.map(({ name }) => name);
}
