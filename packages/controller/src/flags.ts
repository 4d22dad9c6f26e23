import { DAEMON_LIFECYCLE_FLAG, HOST_MANAGED_GATE, parseBoolean, parseFeatureGates } from '@compute-domains/api/gates';
import { parseKeepWarm } from '@compute-domains/api/keep-warm';
import {
  DEFAULT_MAX_NODES,
  DNS_NAME_FORMATS,
  isDnsLabel,
  isDnsSubdomain,
  KEEP_WARM_ANNOTATION,
  MAX_NODES_LIMIT,
  PROTECT_ANNOTATION,
} from '@compute-domains/api/names';
import { parseImexOverrides } from '@compute-domains/api/overrides';
import { clientFlags } from '@compute-domains/kube/client/flags';
import { UsageError } from '@compute-domains/service/errors';
import {
  type FlagTable,
  type FlagValues,
  integerIn,
  listOf,
  oneOf,
  optional,
  type ProgramSpec,
  positiveDuration,
  textThat,
} from '@compute-domains/service/flags';
import { SERVICE_FLAGS } from '@compute-domains/service/service-flags';
import { AUTOMATIC_FLAGS } from './automatic/flags.ts';
import {
  parseAffinity,
  parseExtraEnv,
  parseNodeSelector,
  parsePodAnnotations,
  parsePodLabels,
  parseResources,
  parseSecurityContext,
  parseTolerations,
} from './daemon-pod-settings.ts';
import { HEALTH_FLAGS } from './health/flags.ts';
import { RECORD_FLAGS } from './records/flags.ts';

const objectName = textThat(isDnsSubdomain, 'a valid object name');
const namespaceName = textThat(isDnsLabel, 'a valid namespace');

function parseIsolation(text: string): 'domain' {
  if (text === 'channel') throw new Error('channel isolation is not supported; use domain');
  return oneOf(['domain'])(text);
}

export const CONTROLLER_FLAGS = {
  podName: { name: 'pod-name', description: 'Name of this pod, for the lease and for events.', parse: objectName },
  namespace: {
    name: 'namespace',
    description: "The driver namespace, where NVIDIA's kubelet plugin runs and where the daemons run.",
    default: 'default',
    parse: namespaceName,
  },
  additionalNamespaces: {
    name: 'additional-namespaces',
    description: 'Other namespaces whose DaemonSets and cliques are adopted and cleaned up, separated by commas.',
    default: '',
    kind: 'list',
    parse: listOf(namespaceName),
  },
  image: {
    name: 'image-name',
    description: 'Image of the daemon pods.',
    parse: textThat((text) => /^[\w][\w.:/@[\]-]*$/.test(text), 'an image reference'),
  },
  maxNodes: {
    name: 'max-nodes-per-imex-domain',
    description: `Slots in a clique, 1 to ${MAX_NODES_LIMIT}.`,
    default: String(DEFAULT_MAX_NODES),
    parse: integerIn(1, MAX_NODES_LIMIT),
  },
  dnsNameFormat: {
    name: 'dns-name-format',
    description: "The daemons' DNS names: hashed, or plain as in NVIDIA's driver up to v0.5.0.",
    default: 'hashed',
    parse: oneOf(DNS_NAME_FORMATS),
  },
  overrides: {
    name: 'imex-config-overrides',
    description: "KEY=value pairs, separated by commas, that replace or extend IMEX's config.",
    default: '',
    kind: 'list',
    parse: parseImexOverrides,
  },
  imexMode: {
    name: 'imex-mode',
    description: `driverManaged, or hostManaged (with ${HOST_MANAGED_GATE}=true) when the hosts run IMEX themselves.`,
    default: 'driverManaged',
    parse: oneOf(['driverManaged', 'hostManaged']),
  },
  imexIsolation: { name: 'imex-isolation', description: 'Only domain.', default: 'domain', parse: parseIsolation },
  daemonLifecycle: DAEMON_LIFECYCLE_FLAG,
  gates: {
    name: 'feature-gates',
    description: 'Name=bool pairs, separated by commas, also given to the daemons. Unknown gates are ignored.',
    default: '',
    kind: 'list',
    parse: parseFeatureGates,
  },
  protectDomains: {
    name: 'protect-domains',
    description: `Hold the teardown of a deleted domain while pods use it, unless it has ${PROTECT_ANNOTATION}=false.`,
    default: 'true',
    kind: 'switch',
    parse: parseBoolean,
  },
  earlyStart: {
    name: 'early-start',
    description: "Start a node's IMEX as soon as a pod's claim is allocated there.",
    default: 'true',
    kind: 'switch',
    parse: parseBoolean,
  },
  keepWarmMs: {
    name: 'keep-warm',
    description: `How long a node's IMEX stays after its pod has gone, for domains without ${KEEP_WARM_ANNOTATION}.`,
    default: '0s',
    parse: parseKeepWarm,
  },
  maxKeepWarmMs: {
    name: 'max-keep-warm',
    description: `The most that a domain gets with ${KEEP_WARM_ANNOTATION}. A longer --keep-warm raises it.`,
    default: '1h',
    parse: parseKeepWarm,
  },
  wakePods: {
    name: 'wake-pods',
    description: "Annotate a waiting pod whose node turns Ready late, so that the kubelet asks NVIDIA's plugin again.",
    default: 'true',
    kind: 'switch',
    parse: parseBoolean,
  },
  daemonVerbosity: {
    name: 'log-verbosity-cd-daemon',
    description: "Log verbosity of the daemons; without it, the controller's own.",
    default: '',
    parse: optional(integerIn(0, 1000)),
  },
  daemonPullSecrets: {
    name: 'cd-daemon-image-pull-secret-names',
    description: 'Image pull secrets of the daemon pods, separated by commas.',
    default: '',
    kind: 'list',
    parse: listOf(objectName),
  },
  daemonPullPolicy: {
    name: 'cd-daemon-image-pull-policy',
    description: 'Always, IfNotPresent or Never.',
    default: '',
    parse: optional(oneOf(['Always', 'IfNotPresent', 'Never'])),
  },
  daemonPriorityClass: {
    name: 'cd-daemon-priority-class-name',
    description: 'Priority class of the daemon pods.',
    default: '',
    parse: optional(objectName),
  },
  daemonServiceAccount: {
    name: 'cd-daemon-service-account-name',
    description: 'Service account of the daemon pods.',
    default: 'compute-domain-daemon-service-account',
    parse: objectName,
  },
  daemonResources: {
    name: 'cd-daemon-resources',
    description: 'Requests and limits of the daemon container, IMEX included, as JSON.',
    default: '{"requests":{"cpu":"0","memory":"0"}}',
    parse: parseResources,
  },
  daemonPodAnnotations: {
    name: 'cd-daemon-pod-annotations',
    description: 'Annotations of the daemon pods, as a JSON map.',
    default: '{}',
    parse: parsePodAnnotations,
  },
  daemonPodLabels: {
    name: 'cd-daemon-pod-labels',
    description: 'More labels for the daemon pods, as a JSON map.',
    default: '{}',
    parse: parsePodLabels,
  },
  daemonExtraEnv: {
    name: 'cd-daemon-extra-env',
    description: "More variables for the daemon container, as a JSON list in the form of a container's env.",
    default: '[]',
    parse: parseExtraEnv,
  },
  daemonSecurityContext: {
    name: 'cd-daemon-security-context',
    description: 'Security context of the daemon container, as JSON. It always runs as user 0.',
    default: '{}',
    parse: parseSecurityContext,
  },
  daemonNodeSelector: {
    name: 'cd-daemon-node-selector',
    description:
      'Labels of the nodes that keep a daemon between jobs, as a JSON map. Without it or an affinity, all GPU nodes.',
    default: '{}',
    parse: parseNodeSelector,
  },
  daemonAffinity: {
    name: 'cd-daemon-affinity',
    description: "The same as a required node affinity, as JSON in the form of a pod's affinity.",
    default: '{}',
    parse: parseAffinity,
  },
  daemonTolerations: {
    name: 'cd-daemon-tolerations',
    description: 'Tolerations of the daemon pods, as a JSON list. Without any, they tolerate every taint.',
    default: '[]',
    parse: parseTolerations,
  },
  daemonMaxUnavailable: {
    name: 'cd-daemon-max-unavailable',
    description: 'How many idle nodes may be without a ready daemon while an upgrade replaces their pods.',
    default: '5',
    parse: integerIn(1, 100_000),
  },
  daemonPeerCheckIntervalMs: {
    name: 'cd-daemon-peer-check-interval',
    description: "The daemons' --peer-check-interval; without it, their own default.",
    default: '',
    parse: optional(positiveDuration),
  },
  daemonHttpPort: {
    name: 'cd-daemon-http-port',
    description: "Port of the daemons' probes and metrics.",
    default: '8081',
    parse: integerIn(1, 65_535),
  },
  leaderElection: {
    name: 'leader-election-enabled',
    description: 'Act only while holding the lease.',
    default: 'false',
    kind: 'switch',
    parse: parseBoolean,
  },
  leaseNamespace: {
    name: 'leader-election-lease-lock-namespace',
    description: 'Namespace of the lease.',
    default: 'default',
    parse: namespaceName,
  },
  leaseName: {
    name: 'leader-election-lease-lock-name',
    description: 'Name of the lease.',
    default: 'nvidia-compute-domain-controller',
    parse: objectName,
  },
  leaseDurationMs: {
    name: 'leader-election-lease-duration',
    description: 'How long a standby waits after the last renewal.',
    default: '15s',
    parse: positiveDuration,
  },
  renewDeadlineMs: {
    name: 'leader-election-renew-deadline',
    description: 'How long the leader goes on acting without a renewal.',
    default: '10s',
    parse: positiveDuration,
  },
  retryPeriodMs: {
    name: 'leader-election-retry-period',
    description: 'Time between renewals.',
    default: '2s',
    parse: positiveDuration,
  },
  ...AUTOMATIC_FLAGS,
  ...HEALTH_FLAGS,
  ...RECORD_FLAGS,
  ...clientFlags({ qps: 200, burst: 400 }),
  ...SERVICE_FLAGS,
} as const satisfies FlagTable;
export type ControllerSettings = FlagValues<typeof CONTROLLER_FLAGS>;

export const CONTROLLER_PROGRAM: ProgramSpec = {
  name: 'compute-domain-controller',
  description: 'Sets ComputeDomains up, folds their cliques into their status, and tears them down.',
  flags: CONTROLLER_FLAGS,
};

/** The rules that span several flags. */
export function checkSettings(settings: ControllerSettings): ControllerSettings {
  const { imexMode, gates, leaderElection, leaseDurationMs, renewDeadlineMs, retryPeriodMs } = settings;
  if (imexMode === 'hostManaged' && !gates.get(HOST_MANAGED_GATE)) {
    throw new UsageError(`--imex-mode=hostManaged needs --feature-gates=${HOST_MANAGED_GATE}=true`);
  }
  if (leaderElection && leaseDurationMs <= renewDeadlineMs) {
    throw new UsageError('--leader-election-lease-duration must be longer than --leader-election-renew-deadline');
  }
  if (leaderElection && renewDeadlineMs <= retryPeriodMs) {
    throw new UsageError('--leader-election-renew-deadline must be longer than --leader-election-retry-period');
  }
  return settings;
}
