import { createHash } from 'node:crypto';
import type { PeerSettings } from '@compute-domains/api/daemon-set';
import { CLIQUES_GATE, formatPairs } from '@compute-domains/api/gates';
import {
  DAEMON_CONTAINER,
  DOMAIN_LABEL,
  daemonSetName,
  FINALIZER,
  HINT_LABEL,
  TEMPLATE_HASH_ANNOTATION,
} from '@compute-domains/api/names';
import type {
  V1Affinity,
  V1DaemonSet,
  V1EnvVar,
  V1NodeSelectorRequirement,
  V1PodTemplateSpec,
  V1Probe,
} from '@kubernetes/client-node';
import { DAEMON_POD_LABELS } from '../../daemon-pod-settings.ts';
import type { ControllerSettings } from '../../flags.ts';

/** Stopping IMEX ends the memory exports of running jobs, so no change of the template may ever replace a pod. */
export const NEVER_ROLL = { type: 'OnDelete' } as const;

export function daemonSet(domainUID: string, template: V1PodTemplateSpec): V1DaemonSet {
  const labels = { [DOMAIN_LABEL]: domainUID };
  const annotations = { [TEMPLATE_HASH_ANNOTATION]: templateHash(template) };
  return {
    apiVersion: 'apps/v1',
    kind: 'DaemonSet',
    metadata: { name: daemonSetName(domainUID), labels, annotations, finalizers: [FINALIZER] },
    spec: { selector: { matchLabels: labels }, updateStrategy: NEVER_ROLL, template },
  };
}

/** The server adds defaults and admission may add more, so the stored template cannot be compared with ours. */
export function templateHash(template: V1PodTemplateSpec): string {
  return createHash('sha256').update(JSON.stringify(template)).digest('hex').slice(0, 16);
}

export function podTemplate(
  domainUID: string,
  claimTemplateName: string,
  settings: ControllerSettings,
  peerSettings: PeerSettings = peerSettingsOf(settings),
): V1PodTemplateSpec {
  const probe = (path: string, timing: V1Probe): V1Probe => ({
    httpGet: { path, port: settings.daemonHttpPort },
    ...timing,
  });
  return {
    metadata: {
      labels: { ...settings.daemonPodLabels, [DOMAIN_LABEL]: domainUID, ...DAEMON_POD_LABELS },
      annotations: settings.daemonPodAnnotations,
    },
    spec: {
      serviceAccountName: settings.daemonServiceAccount,
      priorityClassName: settings.daemonPriorityClass,
      imagePullSecrets: settings.daemonPullSecrets.map((name) => ({ name })),
      affinity: affinity(domainUID),
      tolerations: [{ operator: 'Exists' }],
      dnsConfig: { options: [{ name: 'ndots', value: '1' }] },
      // A Service's variables could pass for flags.
      enableServiceLinks: false,
      resourceClaims: [{ name: DAEMON_CONTAINER, resourceClaimTemplateName: claimTemplateName }],
      containers: [
        {
          name: DAEMON_CONTAINER,
          image: settings.image,
          imagePullPolicy: settings.daemonPullPolicy,
          command: ['compute-domain-daemon', '-v', String(settings.daemonVerbosity ?? settings.verbosity), 'run'],
          env: environment(settings, peerSettings),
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

/**
 * The daemon runs where NVIDIA's plugin has labelled the node for its domain, and where there is our hint and no such label.
 * When the plugin labels a hinted node for another domain, Kubernetes itself evicts the daemon, even with this controller down.
 */
function affinity(domainUID: string): V1Affinity {
  const names = (key: string): V1NodeSelectorRequirement => ({ key, operator: 'In', values: [domainUID] });
  const nodeSelectorTerms = [
    { matchExpressions: [names(DOMAIN_LABEL)] },
    { matchExpressions: [names(HINT_LABEL), { key: DOMAIN_LABEL, operator: 'DoesNotExist' }] },
  ];
  return { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } };
}

function peerSettingsOf({ maxNodes, dnsNameFormat, overrides }: ControllerSettings): PeerSettings {
  return { maxNodes: String(maxNodes), dnsNameFormat, overrides: escapeVariables(formatPairs(overrides)) };
}

/** The kubelet expands $(NAME) in values, and reads $$ as one $. */
function escapeVariables(value: string): string {
  return value.replaceAll('$', () => '$$');
}

function environment(settings: ControllerSettings, { maxNodes, dnsNameFormat, overrides }: PeerSettings): V1EnvVar[] {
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
    { name: 'MAX_NODES_PER_IMEX_DOMAIN', value: maxNodes },
    { name: 'DNS_NAME_FORMAT', value: dnsNameFormat },
    literal('LOGGING_FORMAT', settings.loggingFormat),
    literal('FEATURE_GATES', formatPairs(gates)),
    ...(overrides ? [{ name: 'IMEX_CONFIG_OVERRIDES', value: overrides }] : []),
    // Otherwise the image's default could hand the container every GPU.
    literal('NVIDIA_VISIBLE_DEVICES', 'void'),
    ...(peerCheckMs === undefined ? [] : [literal('PEER_CHECK_INTERVAL', `${Math.ceil(peerCheckMs)}ms`)]),
    ...settings.daemonExtraEnv,
  ];
}
