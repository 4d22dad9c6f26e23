/** The smallest domain and workload pod, for tests and measurements that the manual's example does not fit. */
import { DOMAINS, GROUP_LABEL } from '@compute-domains/api/names';
import type { V1Pod, V1PodTemplateSpec } from '@kubernetes/client-node';

const WORKER = { name: 'worker', image: 'busybox:stable', command: ['sh', '-c', 'trap exit TERM; sleep inf & wait'] };

/** Its claim template has the same name. */
export function domainManifest(name: string, annotations: Readonly<Record<string, string>> = {}): object {
  const spec = { numNodes: 0, channel: { resourceClaimTemplate: { name } } };
  return { apiVersion: DOMAINS.apiVersion, kind: DOMAINS.kind, metadata: { name, annotations }, spec };
}

export function podManifest(name: string, domain: string): V1Pod {
  const container = { ...WORKER, resources: { claims: [{ name: 'channel' }] } };
  const resourceClaims = [{ name: 'channel', resourceClaimTemplateName: domain }];
  return { apiVersion: 'v1', kind: 'Pod', metadata: { name }, spec: { containers: [container], resourceClaims } };
}

/** It asks for an automatic domain, and names no claim. */
export function labelledTemplate(app: string): V1PodTemplateSpec {
  return { metadata: { labels: { app, [GROUP_LABEL]: 'nvlink' } }, spec: { containers: [{ ...WORKER }] } };
}
