import { createHash } from 'node:crypto';
import { CLIQUES_GATE, formatPairs } from '@compute-domains/api/gates';
import {
  DAEMON_CONTAINER,
  DOMAINS,
  HOLDER_DOMAIN,
  RESIDENT_DAEMON_SET,
  RESIDENT_LABEL,
  TEMPLATE_HASH_ANNOTATION,
} from '@compute-domains/api/names';
import { QUARANTINE_TAINT } from '@compute-domains/api/node-health';
import type { NodeSelectorTerm } from '@compute-domains/api/resident';
import type { KubeObject } from '@compute-domains/kube/client/resource';
import { formatDuration } from '@compute-domains/service/duration';
import type { V1EnvVar, V1PodTemplateSpec, V1Probe } from '@kubernetes/client-node';
import { type ClaimApiVersion, daemonClaimTemplate } from '../children/template-manifests.ts';
import { DAEMON_POD_LABELS } from '../daemon-pod-settings.ts';
import type { ControllerSettings } from '../flags.ts';

const LABELS = { ...DAEMON_POD_LABELS, [RESIDENT_LABEL]: 'true' };
const WORK_DIR = '/run/compute-domains';

/** Stopping IMEX ends the memory exports of running jobs, so Kubernetes must never replace a pod for a new template. */
export const NEVER_ROLL = { type: 'OnDelete' } as const;

/** The daemons can do nothing without their account, so what is made for them goes with that, as when the chart is uninstalled. */
function ownedBy({ metadata: { name, uid } }: KubeObject): object[] {
  return [{ apiVersion: 'v1', kind: 'ServiceAccount', name, uid }];
}

export function holderManifest(account: KubeObject): object {
  return {
    apiVersion: DOMAINS.apiVersion,
    kind: DOMAINS.kind,
    metadata: { name: HOLDER_DOMAIN, labels: LABELS, ownerReferences: ownedBy(account) },
    // The CRD requires a template's name. No such template is made, so no pod can claim the holder's channel.
    spec: { numNodes: 0, channel: { resourceClaimTemplate: { name: HOLDER_DOMAIN } } },
  };
}

/** A template cannot be changed, so each holder has its own. */
export function claimTemplateName(holderUID: string): string {
  return `${RESIDENT_DAEMON_SET}-${holderUID}`;
}

/** It has neither a domain's label nor our finalizer, since it is no job's child. The garbage collector removes it. */
export function claimTemplateManifest(apiVersion: ClaimApiVersion, { metadata: holder }: KubeObject): object {
  const name = claimTemplateName(holder.uid);
  const owner = { apiVersion: DOMAINS.apiVersion, kind: DOMAINS.kind, name: holder.name, uid: holder.uid };
  const template = daemonClaimTemplate({ apiVersion, domainUID: holder.uid, name });
  return { ...template, metadata: { name, labels: LABELS, ownerReferences: [owner] } };
}

export function daemonSetManifest(account: KubeObject, template: V1PodTemplateSpec): object {
  return {
    apiVersion: 'apps/v1',
    kind: 'DaemonSet',
    metadata: { name: RESIDENT_DAEMON_SET, labels: LABELS, ownerReferences: ownedBy(account) },
    spec: { selector: { matchLabels: LABELS }, updateStrategy: NEVER_ROLL, template },
  };
}

export interface PodTemplate {
  readonly template: V1PodTemplateSpec;
  /**
   * The server adds defaults and admission may add more, so a stored template is compared by this digest. It leaves out the
   * node affinity, since a pod that is in the right place need not be replaced.
   */
  readonly hash: string;
}

export function podTemplate(
  settings: ControllerSettings,
  holderUID: string,
  terms: readonly NodeSelectorTerm[],
): PodTemplate {
  const { metadata, spec } = unplacedTemplate(settings, holderUID);
  const hash = createHash('sha256').update(JSON.stringify({ metadata, spec })).digest('hex').slice(0, 16);
  const annotations = { ...metadata.annotations, [TEMPLATE_HASH_ANNOTATION]: hash };
  const affinity = {
    nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [...terms] } },
  };
  return { hash, template: { metadata: { ...metadata, annotations }, spec: { ...spec, affinity } } };
}

function unplacedTemplate(settings: ControllerSettings, holderUID: string): Required<V1PodTemplateSpec> {
  const { daemonTolerations } = settings;
  const probe = (path: string, timing: V1Probe): V1Probe => ({
    httpGet: { path, port: settings.daemonHttpPort },
    ...timing,
  });
  return {
    metadata: {
      labels: { ...settings.daemonPodLabels, ...LABELS },
      annotations: settings.daemonPodAnnotations,
    },
    spec: {
      serviceAccountName: settings.daemonServiceAccount,
      priorityClassName: settings.daemonPriorityClass,
      imagePullSecrets: settings.daemonPullSecrets.map((name) => ({ name })),
      // A NoExecute taint would take the daemon from a job that tolerates it. A node in quarantine needs its daemon to get out.
      tolerations:
        daemonTolerations.length > 0
          ? [
              ...daemonTolerations,
              { operator: 'Exists', effect: 'NoExecute' },
              { key: QUARANTINE_TAINT, operator: 'Exists' },
            ]
          : [{ operator: 'Exists' }],
      dnsConfig: { options: [{ name: 'ndots', value: '1' }] },
      // A Service's variables could pass for flags.
      enableServiceLinks: false,
      resourceClaims: [{ name: DAEMON_CONTAINER, resourceClaimTemplateName: claimTemplateName(holderUID) }],
      volumes: [{ name: 'work', emptyDir: {} }],
      containers: [
        {
          name: DAEMON_CONTAINER,
          image: settings.image,
          imagePullPolicy: settings.daemonPullPolicy,
          command: ['compute-domain-daemon', '-v', String(settings.daemonVerbosity ?? settings.verbosity), 'run'],
          env: environment(settings),
          volumeMounts: [{ name: 'work', mountPath: WORK_DIR }],
          ports: [{ name: 'http', containerPort: settings.daemonHttpPort }],
          resources: { ...settings.daemonResources, claims: [{ name: DAEMON_CONTAINER }] },
          // It writes /etc/hosts.
          securityContext: { ...settings.daemonSecurityContext, runAsUser: 0 },
          readinessProbe: probe('/readyz', { periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 2 }),
          // Killing the container kills IMEX, so a busy node gets five minutes.
          livenessProbe: probe('/healthz', { periodSeconds: 30, timeoutSeconds: 10, failureThreshold: 10 }),
          // The daemon's one-line refusal then reaches the domain's status.
          terminationMessagePolicy: 'FallbackToLogsOnError',
        },
      ],
    },
  };
}

/** The kubelet expands $(NAME) in values, and reads $$ as one $. */
function escapeVariables(value: string): string {
  return value.replaceAll('$', () => '$$');
}

function environment(settings: ControllerSettings): V1EnvVar[] {
  const { maxNodes, dnsNameFormat, overrides } = settings;
  const field = (name: string, fieldPath: string): V1EnvVar => ({ name, valueFrom: { fieldRef: { fieldPath } } });
  const literal = (name: string, value: string): V1EnvVar => ({ name, value: escapeVariables(value) });
  const gates = new Map([...new Map([...settings.gates, [CLIQUES_GATE, true]])].sort());
  const peerCheckMs = settings.daemonPeerCheckIntervalMs;
  return [
    field('NODE_NAME', 'spec.nodeName'),
    field('POD_IP', 'status.podIP'),
    field('POD_UID', 'metadata.uid'),
    field('POD_NAME', 'metadata.name'),
    field('POD_NAMESPACE', 'metadata.namespace'),
    { name: 'HTTP_ENDPOINT', value: `[$(POD_IP)]:${settings.daemonHttpPort}` },
    literal('RESIDENT', 'true'),
    literal('WORK_DIR', WORK_DIR),
    literal('MAX_NODES_PER_IMEX_DOMAIN', String(maxNodes)),
    literal('DNS_NAME_FORMAT', dnsNameFormat),
    literal('HEALTH_CHECK_INTERVAL', formatDuration(settings.healthCheckIntervalMs)),
    literal('SELF_TEST_INTERVAL', formatDuration(settings.selfTestIntervalMs)),
    literal('LOGGING_FORMAT', settings.loggingFormat),
    literal('FEATURE_GATES', formatPairs(gates)),
    ...(overrides.size > 0 ? [literal('IMEX_CONFIG_OVERRIDES', formatPairs(overrides))] : []),
    // Otherwise the image's default could hand the container every GPU.
    literal('NVIDIA_VISIBLE_DEVICES', 'void'),
    ...(peerCheckMs === undefined ? [] : [literal('PEER_CHECK_INTERVAL', `${Math.ceil(peerCheckMs)}ms`)]),
    ...settings.daemonExtraEnv,
  ];
}
