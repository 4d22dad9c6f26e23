/**
 * The webhook's Secret holds three self-signed certificates: the one in use, the one before it and the one to come. The API
 * server trusts all three, so it accepts every replica while they switch, each in its own time.
 */
import { createPrivateKey, X509Certificate } from 'node:crypto';
import { createSecureContext } from 'node:tls';
import { messageOf } from '@compute-domains/service/errors';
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
  return [previous, current?.cert, next?.cert].map((text) => certificatesIn(text)[0] ?? '').join('');
}

/** Far more than there are replicas. A replica whose certificate is pushed out adds it again. */
const MOST_SHARED_CERTIFICATES = 16;

/** Without the Secret, each replica has a certificate of its own, and adds it to those of the others. */
export function sharedBundleWith(caBundle: string, { cert }: KeyPair): string {
  return [...certificatesIn(caBundle), ...certificatesIn(cert)].slice(-MOST_SHARED_CERTIFICATES).join('');
}

export function isTrusted(caBundle: string, { cert }: KeyPair): boolean {
  return certificatesIn(caBundle).includes(certificatesIn(cert)[0] ?? '');
}

/** Each as clean PEM. What is damaged is left out, because it could keep the API server from reading the rest. */
function certificatesIn(text = ''): string[] {
  return (text.match(/^-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/gm) ?? []).flatMap((pem) => {
    try {
      return new X509Certificate(pem).toString();
    } catch {
      return [];
    }
  });
}

const SERVER_AUTH = '1.3.6.1.5.5.7.3.1';

/** Why the API server would refuse a pair even if it trusted it, as the end of a sentence about the certificate. */
export function faultOf(pair: KeyPair, dnsName: string, now: Date): string | undefined {
  try {
    const certificate = new X509Certificate(pair.cert);
    if (!certificate.checkPrivateKey(createPrivateKey(pair.key))) return 'does not match its key';
    createSecureContext(pair);
    if (!certificate.checkHost(dnsName, { subject: 'never' })) return `is not for ${dnsName}`;
    if (certificate.keyUsage?.includes(SERVER_AUTH) === false) return 'is not for a server';
    if (Date.parse(certificate.validFrom) > now.getTime()) return `is not valid before ${certificate.validFrom}`;
    return expiryOf(pair) > now.getTime() ? undefined : `expired on ${certificate.validTo}`;
  } catch (error) {
    return `cannot be read: ${messageOf(error)}`;
  }
}

/** In milliseconds of the wall clock. */
export function expiryOf({ cert }: KeyPair): number {
  return Date.parse(new X509Certificate(cert).validTo);
}

/** Zero for a pair that is missing or cannot be used. */
export function remainingMs(pair: KeyPair | undefined, dnsName: string, now: Date): number {
  return pair && !faultOf(pair, dnsName, now) ? expiryOf(pair) - now.getTime() : 0;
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
