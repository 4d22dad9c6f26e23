/**
 * The webhook's Secret holds three self-signed certificates: the one in use, the one before it and the one to come. The API
 * server trusts all three, so it accepts every replica while they switch, each in its own time.
 */
import { createPrivateKey, X509Certificate } from 'node:crypto';
import * as v from 'valibot';

export interface KeyPair {
  readonly cert: string;
  readonly key: string;
}

export interface Certificates {
  readonly previous: string | undefined;
  readonly current: KeyPair | undefined;
  readonly next: KeyPair | undefined;
}

export type CertificatePlan =
  { readonly action: 'issue' | 'rotate' | 'publish' } | { readonly action: 'wait'; readonly ms: number };

export interface CertificateFacts {
  readonly stored: Certificates;
  /** What the API server trusts now. */
  readonly caBundle: string;
  readonly dnsName: string;
  readonly lifetimeMs: number;
  readonly now: Date;
}

/** A certificate waits for a third of its life, and is used for the second. The last is in reserve for an outage. */
export function planCertificates({ stored, caBundle, dnsName, lifetimeMs, now }: CertificateFacts): CertificatePlan {
  const [currentMs, nextMs] = [remainingMs(stored.current, dnsName, now), remainingMs(stored.next, dnsName, now)];
  if (currentMs <= 0 && nextMs <= 0) return { action: 'issue' };
  if (nextMs <= 0) return { action: 'rotate' };
  if (caBundle !== bundleOf(stored)) return { action: 'publish' };
  const ms = Math.min(nextMs - (lifetimeMs * 2) / 3, currentMs);
  return ms > 0 ? { action: 'wait', ms } : { action: 'rotate' };
}

/** The certificates after a rotation. If the one to come is unusable, it alone is replaced. */
export function rotate({ stored, dnsName, now }: CertificateFacts, fresh: KeyPair): Certificates {
  if (remainingMs(stored.next, dnsName, now) <= 0) return { ...stored, next: fresh };
  return { previous: stored.current?.cert, current: stored.next, next: fresh };
}

export function bundleOf({ previous, current, next }: Certificates): string {
  return [previous, current?.cert, next?.cert].map((cert) => (cert ? `${cert.trim()}\n` : '')).join('');
}

/** Zero for a pair that is missing, damaged, or made for another Service. */
function remainingMs(pair: KeyPair | undefined, dnsName: string, now: Date): number {
  if (!pair) return 0;
  try {
    const certificate = new X509Certificate(pair.cert);
    const fits = certificate.checkHost(dnsName) && certificate.checkPrivateKey(createPrivateKey(pair.key));
    return fits ? Date.parse(certificate.validTo) - now.getTime() : 0;
  } catch {
    return 0;
  }
}

export const base64Text = v.pipe(
  v.string(),
  v.transform((text) => Buffer.from(text, 'base64').toString()),
);

/** `tls.crt` and `tls.key` are also what cert-manager writes. */
export const secretDataSchema = v.pipe(
  v.optional(v.record(v.string(), base64Text), {}),
  v.transform((data): Certificates => {
    const pair = (name: string): KeyPair | undefined => {
      const [cert, key] = [data[`${name}.crt`], data[`${name}.key`]];
      return cert && key ? { cert, key } : undefined;
    };
    return { previous: data['previous.crt'], current: pair('tls'), next: pair('next') };
  }),
);

/** As a merge patch, in which null removes a key. */
export function secretDataOf({ previous, current, next }: Certificates): Record<string, string | null> {
  const data = {
    'previous.crt': previous,
    'tls.crt': current?.cert,
    'tls.key': current?.key,
    'next.crt': next?.cert,
    'next.key': next?.key,
  };
  return Object.fromEntries(
    Object.entries(data).map(([name, text]) => [name, text ? Buffer.from(text).toString('base64') : null]),
  );
}
