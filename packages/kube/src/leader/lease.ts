import * as v from 'valibot';
import { LEASES, type ObjectRef } from '../client/resource.ts';
import type { Write } from '../client/write.ts';

const leaseSchema = v.looseObject({
  metadata: v.looseObject({ resourceVersion: v.string() }),
  spec: v.optional(
    v.looseObject({
      holderIdentity: v.optional(v.string(), ''),
      leaseDurationSeconds: v.optional(v.number(), 0),
      renewTime: v.optional(v.string()),
      acquireTime: v.optional(v.string()),
      leaseTransitions: v.optional(v.number(), 0),
    }),
    {},
  ),
});
export type Lease = v.InferOutput<typeof leaseSchema>;

export function parseLease(raw: unknown): Lease {
  return v.parse(leaseSchema, raw);
}

export interface LeaseSettings {
  readonly namespace: string;
  readonly name: string;
  readonly identity: string;
  readonly leaseDurationMs: number;
  readonly renewDeadlineMs: number;
  readonly retryPeriodMs: number;
}

export function leaseRef({ namespace, name }: LeaseSettings): ObjectRef {
  return { resource: LEASES, namespace, name };
}

/**
 * How long until a lease may be taken. It counts from when this process last saw the lease change, never from the
 * holder's timestamps, so that clocks need not agree.
 */
export function msUntilFree(lease: Lease | undefined, identity: string, unchangedForMs: number): number {
  if (!lease || ['', identity].includes(lease.spec.holderIdentity)) return 0;
  return Math.max(0, lease.spec.leaseDurationSeconds * 1000 - unchangedForMs);
}

export function claimLease(lease: Lease | undefined, settings: LeaseSettings, now: Date): Write {
  const { namespace, name, identity, leaseDurationMs } = settings;
  // The API wants exactly six fractional digits.
  const time = now.toISOString().replace('Z', '000Z');
  const held = { holderIdentity: identity, leaseDurationSeconds: Math.ceil(leaseDurationMs / 1000), renewTime: time };
  if (!lease) {
    const spec = { ...held, acquireTime: time, leaseTransitions: 0 };
    return { verb: 'create', target: { resource: LEASES, namespace }, body: { metadata: { name }, spec } };
  }
  const takeover = { acquireTime: time, leaseTransitions: lease.spec.leaseTransitions + 1 };
  const spec = { ...lease.spec, ...held, ...(lease.spec.holderIdentity !== identity && takeover) };
  return { verb: 'update', target: leaseRef(settings), body: { ...lease, spec } };
}

export function releaseLease(lease: Lease, settings: LeaseSettings): Write {
  const spec = { ...lease.spec, holderIdentity: '', leaseDurationSeconds: 1 };
  return { verb: 'update', target: leaseRef(settings), body: { ...lease, spec } };
}
