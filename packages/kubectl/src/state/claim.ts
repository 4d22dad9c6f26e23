/** Claims and their templates. What is read of them is valid in `v1`, `v1beta2` and `v1beta1`. */
import { type ChannelClaim, parseChannelClaim } from '@compute-domains/api/claim';
import { type DeviceID, devicesHeldBy } from '@compute-domains/api/devices';
import { type Meta, metaSchema } from '@compute-domains/api/meta';
import * as v from 'valibot';
import { listOf } from './metadata.ts';

export interface Claim extends ChannelClaim {
  readonly terminating: boolean;
  /** The classes that it cannot do without. A request with alternatives adds none. */
  readonly deviceClasses: readonly string[];
  readonly devices: readonly DeviceID[];
}

const classSchema = v.object({ deviceClassName: v.optional(v.string()) });
const requestSchema = v.object({ ...classSchema.entries, exactly: v.optional(classSchema) });
const claimSpecSchema = v.object({ devices: v.optional(v.object({ requests: listOf(requestSchema) }), {}) });

export function parseClaim(raw: unknown): Claim {
  const { metadata, spec } = v.parse(v.object({ metadata: metaSchema, spec: claimSpecSchema }), raw);
  return {
    ...parseChannelClaim(raw),
    terminating: metadata.deletionTimestamp !== undefined,
    deviceClasses: spec.devices.requests.flatMap((request) => (request.exactly ?? request).deviceClassName ?? []),
    devices: devicesHeldBy(raw),
  };
}

export interface Template {
  readonly metadata: Meta;
  /** Undefined when it asks for no channel. */
  readonly domainUID: string | undefined;
}

export function parseTemplate(raw: unknown): Template {
  const { metadata, spec } = v.parse(v.object({ metadata: metaSchema, spec: v.object({ spec: v.unknown() }) }), raw);
  return { metadata, domainUID: parseChannelClaim({ metadata, spec: spec.spec }).domainUID };
}
