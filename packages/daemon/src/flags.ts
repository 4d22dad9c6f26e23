import path from 'node:path';
import { isAddress } from '@compute-domains/api/clique';
import {
  CLIQUES_GATE,
  DAEMON_LIFECYCLE_FLAG,
  type FeatureGates,
  parseBoolean,
  parseFeatureGates,
} from '@compute-domains/api/gates';
import { parseCheckInterval } from '@compute-domains/api/health-report';
import {
  DEFAULT_MAX_NODES,
  DNS_NAME_FORMATS,
  isDnsLabel,
  isDnsSubdomain,
  MAX_NODES_LIMIT,
} from '@compute-domains/api/names';
import { parseImexOverrides } from '@compute-domains/api/overrides';
import { clientFlags } from '@compute-domains/kube/client/flags';
import {
  anyText,
  type FlagTable,
  type FlagValues,
  integerIn,
  oneOf,
  optional,
  type ProgramSpec,
  positiveDuration,
  textThat,
} from '@compute-domains/service/flags';
import { SERVICE_FLAGS } from '@compute-domains/service/service-flags';

const objectName = textThat(isDnsSubdomain, 'a valid object name');
/** Fit for both an object's name and a label's value. */
const identifier = textThat(
  (text) => text.length <= 63 && isDnsSubdomain(text),
  'an ID of at most 63 lower-case letters, digits, - and .',
);
const address = textThat(isAddress, 'an IP address');

function filePath(text: string): string {
  return path.resolve(textThat((candidate) => !/\p{Cc}/u.test(candidate), 'a path on one line')(text));
}

function daemonGates(text: string): FeatureGates {
  const gates = parseFeatureGates(text);
  if (gates.get(CLIQUES_GATE) === false) {
    throw new Error(
      `${CLIQUES_GATE}=false is not supported: this daemon writes only its clique, never the ComputeDomain`,
    );
  }
  return gates;
}

export const DAEMON_FLAGS = {
  domainUID: {
    name: 'compute-domain-uuid',
    description: 'UID of the ComputeDomain.',
    parse: identifier,
    whenMissing: "NVIDIA's kubelet plugin injects it through CDI, so CDI is probably off in the container runtime",
  },
  domainName: { name: 'compute-domain-name', description: 'Name of the ComputeDomain.', default: '', parse: anyText },
  domainNamespace: {
    name: 'compute-domain-namespace',
    description: 'Namespace of the ComputeDomain.',
    default: '',
    parse: anyText,
  },
  cliqueID: {
    name: 'cliqueid',
    env: 'CLIQUE_ID',
    description: "The node's NVLink partition; empty on a node without a fabric.",
    default: '',
    parse: optional(identifier),
  },
  nodeName: { name: 'node-name', description: 'Name of this node.', parse: objectName },
  podIP: { name: 'pod-ip', description: 'Address of this pod.', parse: address },
  podUID: { name: 'pod-uid', description: 'UID of this pod.', parse: identifier },
  podName: { name: 'pod-name', description: 'Name of this pod.', parse: objectName },
  podNamespace: {
    name: 'pod-namespace',
    description: 'Namespace of this pod and of its clique.',
    parse: textThat(isDnsLabel, 'a valid namespace'),
  },
  maxNodes: {
    name: 'max-nodes-per-imex-domain',
    description: `Slots in a clique, 1 to ${MAX_NODES_LIMIT}.`,
    default: String(DEFAULT_MAX_NODES),
    parse: integerIn(1, MAX_NODES_LIMIT),
  },
  overrides: {
    name: 'imex-config-overrides',
    description: "KEY=value pairs, separated by commas, that replace or extend IMEX's config.",
    default: '',
    kind: 'list',
    parse: parseImexOverrides,
  },
  dnsNameFormat: {
    name: 'dns-name-format',
    description: "hashed, or plain to share a clique with NVIDIA's daemons up to v0.5.0.",
    default: 'hashed',
    parse: oneOf(DNS_NAME_FORMATS),
  },
  imexDir: {
    name: 'imex-dir',
    description: "Directory of IMEX's config template, config and nodes file.",
    default: '/imexd',
    parse: filePath,
  },
  workDir: {
    name: 'work-dir',
    description: "Directory of IMEX's config and nodes file, if not the template's.",
    default: '',
    parse: optional(filePath),
  },
  imexStateDir: {
    name: 'imex-state-dir',
    description: 'Directory in which IMEX remembers its peers. A resident daemon empties it between domains.',
    default: '/var/run/nvidia-imex',
    parse: filePath,
  },
  resident: {
    name: 'resident',
    description: "Serve whichever domain the node's labels name, one after another, in place of one fixed domain.",
    default: 'false',
    kind: 'switch',
    parse: parseBoolean,
  },
  hostsFile: { name: 'hosts-file', description: 'The hosts file to maintain.', default: '/etc/hosts', parse: filePath },
  peerCheckIntervalMs: {
    name: 'peer-check-interval',
    description: 'How long a clique must be unchanged before, and between, checks of the links to its peers.',
    default: '1m',
    parse: positiveDuration,
  },
  healthCheckIntervalMs: {
    name: 'health-check-interval',
    description: 'How often a resident daemon reads nvidia-smi. With 0 it checks nothing.',
    default: '0s',
    parse: parseCheckInterval,
  },
  selfTestIntervalMs: {
    name: 'self-test-interval',
    description: 'How often a resident daemon that checks its node tries IMEX while idle. With 0 it never does.',
    default: '1h',
    parse: parseCheckInterval,
  },
  gates: {
    name: 'feature-gates',
    description: 'Name=bool pairs, separated by commas. Unknown gates are ignored.',
    default: '',
    kind: 'list',
    parse: daemonGates,
  },
  daemonLifecycle: DAEMON_LIFECYCLE_FLAG,
  // A link fault shows in the entry. If it failed the probe, one bad peer would turn a whole rack NotReady.
  imexPeers: {
    name: 'imex-peers',
    description: "Accepted for NVIDIA's probe, without effect: check asks only about this node.",
    default: 'false',
    kind: 'switch',
    parse: parseBoolean,
  },
  ...clientFlags({ qps: 10, burst: 20 }),
  ...SERVICE_FLAGS,
} as const satisfies FlagTable;
export type DaemonSettings = FlagValues<typeof DAEMON_FLAGS>;

export const CHECK_FLAGS = {
  cliqueID: DAEMON_FLAGS.cliqueID,
  imexDir: DAEMON_FLAGS.imexDir,
  workDir: DAEMON_FLAGS.workDir,
  podIP: { ...DAEMON_FLAGS.podIP, default: '', parse: optional(address) },
} as const satisfies FlagTable;
export type CheckSettings = FlagValues<typeof CHECK_FLAGS>;

export const DAEMON_PROGRAM: ProgramSpec = {
  name: 'compute-domain-daemon',
  description: "Supervises NVIDIA's IMEX on one node, for the ComputeDomain that has the node.",
  flags: DAEMON_FLAGS,
  commands: {
    run: "Join the domain's clique and run IMEX, until SIGTERM.",
    check: 'Exit 0 if IMEX is ready on this node.',
  },
};
