/** The names and labels that NVIDIA's kubelet plugin and its other programs rely on. */

export const GROUP = 'resource.nvidia.com';
export const API_VERSION = `${GROUP}/v1beta1`;
export const DRIVER_NAME = 'compute-domain.nvidia.com';

export const DOMAINS = { apiVersion: API_VERSION, kind: 'ComputeDomain', plural: 'computedomains' } as const;
export const CLIQUES = {
  apiVersion: API_VERSION,
  kind: 'ComputeDomainClique',
  plural: 'computedomaincliques',
} as const;

export const DOMAIN_LABEL = `${GROUP}/computeDomain`;
export const CLIQUE_LABEL = `${DOMAIN_LABEL}.cliqueID`;
export const TARGET_LABEL = `${GROUP}/computeDomainTarget`;
export const FINALIZER = DOMAIN_LABEL;

// Printer columns can neither count a list nor follow a UID, so a clique carries both as annotations.
export const DOMAIN_NAME_ANNOTATION = `${GROUP}/computeDomainName`;
export const MEMBERS_ANNOTATION = `${GROUP}/members`;

/** On the resident DaemonSet and on its pods, a digest of what the controller wrote into the pod template. */
export const TEMPLATE_HASH_ANNOTATION = `${GROUP}/templateHash`;

/** NVIDIA's plugin and GPU feature discovery label each node with its NVLink partition. */
export const RACK_LABEL = 'nvidia.com/gpu.clique';

/** The labels and annotations below are this project's own. NVIDIA's programs neither read nor change them. */
export const PREFIX = 'compute-domains';

/** On a domain, whether its teardown waits while its claims are in use. */
export const PROTECT_ANNOTATION = `${PREFIX}/protect`;
/** On a domain, how long a node's daemon stays after the node's workload pod has gone. */
export const KEEP_WARM_ANNOTATION = `${PREFIX}/keep-warm`;
/** On a workload template, `<domain UID>/<namespace>/<name>`. A copy has it too, but is not at the place that it names. */
export const ORIGIN_ANNOTATION = `${PREFIX}/origin`;
/** On a Node, the UID of the domain that its daemon should serve while the kubelet plugin's label is absent. */
export const HINT_LABEL = `${PREFIX}/hint`;
/** On a Node, the details of its hint. */
export const HINT_ANNOTATION = HINT_LABEL;
/** On the resident daemons' DaemonSet, its pods and their holder domain. */
export const RESIDENT_LABEL = `${PREFIX}/resident`;
/** On a resident daemon's pod, the domain that it serves and since when. */
export const ASSIGNMENT_ANNOTATION = `${PREFIX}/assignment`;
/** On a clique, the settings that all of its daemons must share. */
export const PEER_SETTINGS_ANNOTATION = `${PREFIX}/peer-settings`;
/** On a workload pod. Any change to a pod makes the kubelet ask the plugin again. */
export const WAKE_ANNOTATION = `${PREFIX}/wake`;
/** On a daemon pod, its latest restart of IMEX. On a Node, the latest restarts under any job. */
export const RESTARTS_ANNOTATION = `${PREFIX}/restarts`;
/** On a pod, asks for an automatic domain. The pods of one gang that have the same value share it. */
export const GROUP_LABEL = `${PREFIX}/group`;
/** On a pod, names its gang, for workloads whose pods have no owner in common. */
export const GANG_ANNOTATION = `${PREFIX}/gang`;
/** On a pod, `preferred` or `required`. */
export const SAME_RACK_ANNOTATION = `${PREFIX}/same-rack`;
/** On a pod, how many consecutive ranks must share a rack. */
export const SEGMENT_ANNOTATION = `${PREFIX}/segment`;
/** On a pod, how many pods its gang has, where its workload does not say. */
export const SIZE_ANNOTATION = `${PREFIX}/size`;
/** On a pod of a JobSet, `job` makes each Job a gang. */
export const GANG_PER_ANNOTATION = `${PREFIX}/gang-per`;
/** The annotations that a user can put on a pod that has the group label. */
export const POD_ANNOTATIONS: readonly string[] = [
  SAME_RACK_ANNOTATION,
  SEGMENT_ANNOTATION,
  SIZE_ANNOTATION,
  GANG_ANNOTATION,
  GANG_PER_ANNOTATION,
];
/** The scheduling gate that holds a pod until its gang has a rack. */
export const RACK_GATE = `${PREFIX}/rack`;
/** With a pod's UID after it, the node label that sends the first pod of a gang to another rack than was chosen at first. */
export const SCOUT_LABEL_PREFIX = `${PREFIX}/pod-`;
/** On an automatic domain, the racks that were chosen for its pods, or why they wait. */
export const PLACEMENT_ANNOTATION = `${PREFIX}/placement`;
/** The name of an automatic domain: on that domain, on its claims, and on its pods. */
export const AUTOMATIC_LABEL = `${PREFIX}/automatic`;
/** On an automatic domain, the job that it was made for, such as `Job/train`. */
export const OWNER_ANNOTATION = `${PREFIX}/owner`;
/** On an automatic domain that is about to be deleted. The webhook holds its new pods back meanwhile. */
export const CLOSING_ANNOTATION = `${PREFIX}/closing`;
/** What the webhook calls the claim that it adds to a pod. */
export const AUTOMATIC_CLAIM = 'compute-domains-channel';
/** The name of the webhook within its MutatingWebhookConfiguration. */
export const WEBHOOK_NAME = 'pods.compute-domains.resource.nvidia.com';

export const DAEMON_DEVICE_CLASS = 'compute-domain-daemon.nvidia.com';
export const CHANNEL_DEVICE_CLASS = 'compute-domain-default-channel.nvidia.com';
/** The device classes of NVIDIA's driver for GPUs. */
export const GPU_DEVICE_CLASSES: readonly string[] = ['gpu.nvidia.com', 'mig.nvidia.com'];
export const DAEMON_CONTAINER = 'compute-domain-daemon';
/** The DaemonSet that runs one daemon on each GPU node, in the driver's namespace. */
export const RESIDENT_DAEMON_SET = 'compute-domain-daemon';
/** The domain that the resident daemons' claims name, in the driver's namespace. */
export const HOLDER_DOMAIN = 'compute-domain-daemons';

/** The field manager and event source of the controller. */
export const CONTROLLER_NAME = 'compute-domains-controller';

export const DEFAULT_MAX_NODES = 18;
export const MAX_NODES_LIMIT = 1024;

export const DNS_NAME_FORMATS = ['hashed', 'plain'] as const;
export type DnsNameFormat = (typeof DNS_NAME_FORMATS)[number];

export function daemonSetName(domainUID: string): string {
  return `computedomain-daemon-${domainUID}`;
}

export function cliqueName(domainUID: string, cliqueID: string): string {
  return `${domainUID}.${cliqueID}`;
}

/** The DNS name of every slot of a clique, by index. */
export function dnsNames(domainUID: string, format: DnsNameFormat, maxNodes: number): string[] {
  const prefix = format === 'plain' ? 'compute-domain-daemon' : `compute-domain-daemon-${domainHash(domainUID)}`;
  return Array.from({ length: maxNodes }, (_, index) => `${prefix}-${String(index).padStart(4, '0')}`);
}

/** Whether a host name is a slot's name, in any domain and either format. */
export function isDaemonDnsName(name: string): boolean {
  return /^compute-domain-daemon-([4-9bcdf]+-)?\d{4}$/.test(name);
}

/** 32-bit FNV-1a in decimal, spelled in the alphabet that Kubernetes uses for generated names. */
function domainHash(domainUID: string): string {
  let hash = 0x811c9dc5;
  for (const byte of Buffer.from(domainUID)) hash = Math.imul(hash ^ byte, 0x01000193);
  return String(hash >>> 0).replace(/\d/g, (digit) => '456789bcdf'.charAt(Number(digit)));
}

export function isDnsLabel(text: string): boolean {
  return /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(text);
}

export function isDnsSubdomain(text: string): boolean {
  return text.length <= 253 && text.split('.').every((part) => /^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/.test(part));
}

/** The GPU Operator gives this Node label another value than "true" while it replaces the node's driver. */
export const GPU_CLIENT_LABEL = 'nvidia.com/gpu.deploy.client';

/** The scheduling gate that a rollback gives the resident daemons' template, so that no new pod takes a node's device. */
export const ROLLBACK_GATE = 'compute-domains/rolled-back';
