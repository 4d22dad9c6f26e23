// The library's dependency injection needs this polyfill to be loaded first.
import 'reflect-metadata';
import { KeyObject, randomUUID } from 'node:crypto';
import * as x509 from '@peculiar/x509';
import type { KeyPair } from './certificates.ts';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
/** Our clock may be ahead of the API server's by any time, and a certificate that is pinned needs no start. */
const VALID_FROM = new Date(0);

export async function issueCertificate(dnsName: string, now: Date, lifetimeMs: number): Promise<KeyPair> {
  const keys = await crypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']);
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    // A verifier looks certificates up by subject, so the three in one bundle each get their own.
    name: `CN=compute-domains-${randomUUID()}`,
    notBefore: VALID_FROM,
    notAfter: new Date(now.getTime() + lifetimeMs),
    keys,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.SubjectAlternativeNameExtension([{ type: 'dns', value: dnsName }]),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
    ],
  });
  const key = KeyObject.from(keys.privateKey).export({ type: 'pkcs8', format: 'pem' }).toString();
  return { cert: certificate.toString('pem'), key };
}
