/** A workload's ResourceClaim is the link between a job and its domain. */
import * as v from 'valibot';
import { type Meta, metaSchema } from './meta.ts';
import { CHANNEL_DEVICE_CLASS, DAEMON_DEVICE_CLASS, DRIVER_NAME, GPU_DEVICE_CLASSES } from './names.ts';

export interface PodReference {
  readonly name: string;
  readonly uid: string;
}

/** Any ResourceClaim, reduced to what ties it to a domain. */
export interface ChannelClaim {
  readonly metadata: Pick<Meta, 'name' | 'namespace' | 'uid' | 'resourceVersion' | 'creationTimestamp'>;
  /** Undefined when it claims no channel, as a claim for GPUs or for a daemon does. */
  readonly domainUID: string | undefined;
  /** Undefined until the scheduler has allocated it. */
  readonly nodeName: string | undefined;
  /** When the scheduler last wrote its status. A queued pod's claim can be hours older than that. */
  readonly allocatedAt?: string | undefined;
  /** The pods that use it. A pod leaves this list once it has ended. */
  readonly pods: readonly PodReference[];
  /** While no pod uses it, the pod that it was made for from a template. */
  readonly ownerPod?: PodReference | undefined;
}

const requestEntries = { name: v.optional(v.string(), ''), deviceClassName: v.optional(v.string()) };
const requestSchema = v.object({
  ...requestEntries,
  exactly: v.optional(v.object({ deviceClassName: v.optional(v.string()) })),
  firstAvailable: v.optional(v.array(v.object(requestEntries))),
});
/** The spec of a claim, which a claim template has as its `spec.spec`. */
export const claimSpecSchema = v.object({
  devices: v.optional(
    v.object({ requests: v.optional(v.array(requestSchema), []), config: v.optional(v.array(v.unknown()), []) }),
    {},
  ),
});
export type ClaimSpec = v.InferOutput<typeof claimSpecSchema>;

const resultsSchema = v.optional(v.array(v.object({ request: v.optional(v.string(), ''), driver: v.string() })), []);
const channelConfigSchema = v.object({
  requests: v.optional(v.array(v.string())),
  opaque: v.object({
    driver: v.literal(DRIVER_NAME),
    parameters: v.object({ kind: v.literal('ComputeDomainChannelConfig'), domainID: v.string() }),
  }),
});
const requirementSchema = v.object({ key: v.string(), operator: v.string(), values: v.optional(v.array(v.string())) });
const nodeSelectorSchema = v.object({
  nodeSelectorTerms: v.array(v.object({ matchFields: v.optional(v.array(requirementSchema), []) })),
});
const allocatorSchema = v.object({
  time: v.string(),
  fieldsV1: v.object({ 'f:status': v.object({ 'f:allocation': v.object({}) }) }),
});
const claimSchema = v.object({
  metadata: v.object({
    ...metaSchema.entries,
    managedFields: v.optional(v.array(v.unknown()), []),
    ownerReferences: v.optional(v.array(v.object({ kind: v.string(), name: v.string(), uid: v.string() })), []),
  }),
  spec: claimSpecSchema,
  status: v.optional(
    v.object({
      allocation: v.optional(
        v.object({
          nodeSelector: v.optional(nodeSelectorSchema),
          devices: v.optional(v.object({ results: resultsSchema }), {}),
        }),
      ),
      reservedFor: v.optional(v.array(v.object({ resource: v.string(), name: v.string(), uid: v.string() })), []),
    }),
    {},
  ),
});

/** Each request of a claim with its class. An alternative is named `request/alternative`, as in a config. */
export function deviceRequestsOf({ devices }: ClaimSpec): { readonly name: string; readonly deviceClass: string }[] {
  return devices.requests.flatMap(({ name, deviceClassName, exactly, firstAvailable }) =>
    firstAvailable
      ? firstAvailable.map((each) => ({ name: `${name}/${each.name}`, deviceClass: each.deviceClassName ?? '' }))
      : [{ name, deviceClass: exactly?.deviceClassName ?? deviceClassName ?? '' }],
  );
}

const NOT_CHANNEL_CLASSES = [...GPU_DEVICE_CLASSES, DAEMON_DEVICE_CLASS];

/**
 * The domain that a claim asks a channel of. A channel's config alone asks for nothing: it must apply to a request for a
 * channel. An administrator may have made a class of their own for channels, so a request for an unknown class counts when
 * the config names it. Once the claim is allocated, `results` say which driver serves each request.
 */
export function requestedDomainOf(
  spec: ClaimSpec,
  results: v.InferOutput<typeof resultsSchema> = [],
): string | undefined {
  const requests = deviceRequestsOf(spec).filter(({ deviceClass }) => !NOT_CHANNEL_CLASSES.includes(deviceClass));
  const isForChannel = (config: unknown): boolean => {
    if (!v.is(channelConfigSchema, config)) return false;
    const named = config.requests ?? [];
    return requests.some(({ name, deviceClass }) => {
      const isNamed = named.some((each) => each === name || name.startsWith(`${each}/`));
      if (named.length > 0 && !isNamed) return false;
      if (results.length > 0) return results.some(({ request, driver }) => request === name && driver === DRIVER_NAME);
      return isNamed || deviceClass === CHANNEL_DEVICE_CLASS;
    });
  };
  return channelDomainOf(spec.devices.config.filter(isForChannel));
}

/** The domain that the first channel's config among these names. */
export function channelDomainOf(configs: readonly unknown[]): string | undefined {
  return configs.find((config) => v.is(channelConfigSchema, config))?.opaque.parameters.domainID;
}

/** The fields read here are the same in `v1`, `v1beta2` and `v1beta1`. */
export function parseChannelClaim(raw: unknown): ChannelClaim {
  const { metadata, spec, status } = v.parse(claimSchema, raw);
  const { name, namespace, uid, resourceVersion, creationTimestamp } = metadata;
  const requirements = status.allocation?.nodeSelector?.nodeSelectorTerms.flatMap((term) => term.matchFields);
  const owner =
    status.reservedFor.length === 0 ? metadata.ownerReferences.find(({ kind }) => kind === 'Pod') : undefined;
  return {
    metadata: { name, namespace, uid, resourceVersion, creationTimestamp },
    domainUID: requestedDomainOf(spec, status.allocation?.devices.results),
    nodeName: requirements?.find(({ key, operator }) => key === 'metadata.name' && operator === 'In')?.values?.[0],
    allocatedAt: metadata.managedFields.find((entry) => v.is(allocatorSchema, entry))?.time,
    pods: status.reservedFor.filter(({ resource }) => resource === 'pods').map(({ name, uid }) => ({ name, uid })),
    ownerPod: owner && { name: owner.name, uid: owner.uid },
  };
}

/** The nodes on which the scheduler has given the claims a channel. */
export function claimedNodesOf(claims: readonly ChannelClaim[]): string[] {
  return claims.flatMap(({ nodeName }) => nodeName ?? []);
}

/** The UIDs of the pods that use the claims, for each node that has one allocated. */
export function podUIDsByNode(claims: readonly ChannelClaim[]): Map<string, string[]> {
  const byNode = new Map<string, string[]>();
  for (const { nodeName, pods } of claims) {
    if (nodeName !== undefined) byNode.set(nodeName, [...(byNode.get(nodeName) ?? []), ...pods.map(({ uid }) => uid)]);
  }
  return byNode;
}

/** A pod that has not been placed shows only as a claim that is not allocated. */
export function countPendingPods(claims: readonly ChannelClaim[]): number {
  return claims.filter(({ nodeName }) => nodeName === undefined).length;
}

/** NVIDIA's plugin refuses a claim from another namespace than its domain's, so such a claim must count for nothing. */
export function claimsOf(domain: { readonly metadata: Meta }, claims: readonly ChannelClaim[]): ChannelClaim[] {
  const { uid, namespace } = domain.metadata;
  return claims.filter((claim) => claim.domainUID === uid && claim.metadata.namespace === namespace);
}
