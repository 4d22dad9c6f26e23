import type { DomainSpec } from '@compute-domains/api/domain';
import {
  API_VERSION,
  CHANNEL_DEVICE_CLASS,
  DAEMON_DEVICE_CLASS,
  DOMAIN_LABEL,
  DRIVER_NAME,
  FINALIZER,
  ORIGIN_ANNOTATION,
  TARGET_LABEL,
} from '@compute-domains/api/names';

/** Newest first. */
export const CLAIM_API_VERSIONS = ['resource.k8s.io/v1', 'resource.k8s.io/v1beta2', 'resource.k8s.io/v1beta1'] as const;
export type ClaimApiVersion = (typeof CLAIM_API_VERSIONS)[number];

export interface TemplateIdentity {
  readonly apiVersion: ClaimApiVersion;
  readonly domainUID: string;
  readonly name: string;
}

export function daemonClaimTemplate(identity: TemplateIdentity): object {
  return claimTemplate(identity, 'Daemon', 'daemon', DAEMON_DEVICE_CLASS, { kind: 'ComputeDomainDaemonConfig' });
}

export function workloadClaimTemplate(
  identity: TemplateIdentity,
  allocationMode: DomainSpec['channel']['allocationMode'],
  origin: string,
  claimLabels?: Readonly<Record<string, string>>,
): object {
  const config = { kind: 'ComputeDomainChannelConfig', allocationMode };
  const template = claimTemplate(identity, 'Workload', 'channel', CHANNEL_DEVICE_CLASS, config);
  const labels = { ...template.metadata.labels, ...claimLabels };
  const metadata = { ...template.metadata, labels, annotations: { [ORIGIN_ANNOTATION]: origin } };
  return {
    ...template,
    metadata,
    spec: { ...template.spec, ...(claimLabels && { metadata: { labels: claimLabels } }) },
  };
}

function claimTemplate(
  { apiVersion, domainUID, name }: TemplateIdentity,
  target: 'Daemon' | 'Workload',
  request: string,
  deviceClassName: string,
  config: object,
): Record<string, unknown> & { metadata: { labels: object } & Record<string, unknown>; spec: object } {
  const device = apiVersion === 'resource.k8s.io/v1beta1' ? { deviceClassName } : { exactly: { deviceClassName } };
  // NVIDIA's plugin refuses any parameter that it does not know.
  const parameters = { apiVersion: API_VERSION, ...config, domainID: domainUID };
  return {
    apiVersion,
    kind: 'ResourceClaimTemplate',
    metadata: { name, labels: { [DOMAIN_LABEL]: domainUID, [TARGET_LABEL]: target }, finalizers: [FINALIZER] },
    spec: {
      spec: {
        devices: {
          requests: [{ name: request, ...device }],
          config: [{ requests: [request], opaque: { driver: DRIVER_NAME, parameters } }],
        },
      },
    },
  };
}
