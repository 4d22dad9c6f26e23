import { CLIQUE_LABEL, CLIQUES, DOMAIN_LABEL, isDnsSubdomain } from '@compute-domains/api/names';
import type { DomainReason, NextStep, NodeReport } from './documents.ts';
import type { Snapshot } from './snapshot.ts';

export interface StepSubject {
  readonly snapshot: Snapshot;
  readonly kubectl: readonly string[];
  readonly node: NodeReport | undefined;
}

/** The arguments to kubectl, or undefined when the object to look at is not known. */
type Lookup = (subject: StepSubject) => string[] | undefined;

const podCommand =
  (verb: string, ...flags: string[]): Lookup =>
  ({ node }) =>
    node?.pod ? [verb, '-n', node.pod.namespace, `pod/${node.pod.name}`, ...flags] : undefined;
const logs = podCommand('logs');
const describePod = podCommand('describe');
const doctor: Lookup = () => ['computedomain', 'doctor'];
const none: Lookup = () => undefined;
const inNamespace =
  (verb: string, ...rest: string[]): Lookup =>
  ({ snapshot }) => [verb, '-n', snapshot.domain.metadata.namespace ?? '', ...rest];
const describeDomain: Lookup = (subject) =>
  inNamespace('describe', `computedomain/${subject.snapshot.domain.metadata.name}`)(subject);
const describeTemplate: Lookup = (subject) => {
  const name = subject.snapshot.domain.spec?.channel.resourceClaimTemplate.name;
  return inNamespace('describe', `resourceclaimtemplate/${name}`)(subject);
};
const describeDaemonSet: Lookup = ({ snapshot }) => {
  const metadata = snapshot.daemonSets?.[0]?.metadata;
  return metadata && ['describe', '-n', metadata.namespace ?? '', `daemonset/${metadata.name}`];
};
// An entry's node name and clique ID are free text, and must not turn into a flag or a second selector.
const describeNode: Lookup = ({ node }) =>
  node && isDnsSubdomain(node.name) ? ['describe', `node/${node.name}`] : undefined;
const getClique: Lookup = ({ snapshot, node }) => {
  if (!node?.pod || !node.cliqueID || !/^[\w.-]+$/.test(node.cliqueID)) return undefined;
  const selector = `${DOMAIN_LABEL}=${snapshot.domain.metadata.uid},${CLIQUE_LABEL}=${node.cliqueID}`;
  return ['get', '-n', node.pod.namespace, CLIQUES.plural, '-l', selector, '-o', 'yaml'];
};

const NOTHING = ['Nothing to do.', none] as const;

const STEPS: Readonly<Record<DomainReason, readonly [text: string, lookup: Lookup]>> = {
  AllNodesReady: NOTHING,
  NoNodesRequired: NOTHING,
  HostManaged: NOTHING,
  StatusTooLarge: NOTHING,
  Deleting: [
    'It goes once nothing holds it: see to the pods or finalizers that are named. It cannot be brought back.',
    describeDomain,
  ],
  InvalidSpec: ['The spec cannot be changed: delete the domain and create it again.', describeDomain],
  UnsupportedSpec: [
    "Correct a mistyped field by creating the domain again. A newer NVIDIA feature needs NVIDIA's controller.",
    describeDomain,
  ],
  UnsupportedDaemons: ['Let its jobs end. The domain is then taken over by itself.', describeDomain],
  TemplateNameConflict: [
    'Delete that template if nothing uses it, or create the domain again with another template name.',
    describeTemplate,
  ],
  ChildRefused: [
    'Lift the quota, policy or missing permission that is named. The controller tries again.',
    describeDomain,
  ],
  Provisioning: ['Wait a few seconds. If it stays, check the controller.', doctor],
  NoNodesJoined: [
    "A node joins when a pod that claims the domain's template lands on it. Start the workload, or see why it waits.",
    inNamespace('get', 'pods', '-o', 'wide'),
  ],
  WaitingForNodes: [
    'The workload must run on as many different nodes as are expected. See where its pods are.',
    inNamespace('get', 'pods', '-o', 'wide'),
  ],
  NodesNotReady: ['Wait if they are starting. Otherwise the logs of their daemon pods say more.', none],
  DaemonPodRefused: ['Lift the quota or the Pod Security level that is named.', describeDaemonSet],
  DaemonPodUnschedulable: [
    "Free room on the node, or check that NVIDIA's kubelet plugin publishes its daemon device there.",
    describePod,
  ],
  DaemonImagePullFailed: [
    "Correct the image name or the pull secret, or the node's path to the registry.",
    describePod,
  ],
  DaemonPodFailing: ['Read why the daemon ends.', podCommand('logs', '--previous')],
  CliqueFull: [
    'Place fewer nodes in this clique, or raise imex.maxNodesPerClique and create the domain again.',
    getClique,
  ],
  IMEXStarting: ['Wait: IMEX usually takes a few seconds.', logs],
  IMEXExited: [
    'The daemon restarts IMEX by itself. If it keeps ending, read its log; NV_ERR_IN_USE means that the host runs an IMEX too.',
    logs,
  ],
  IMEXNotReady: ["IMEX runs but is not READY. Check the node's GPUs, and that its peers reach it on port 50000.", logs],
  ProbeFailed: ['nvidia-imex-ctl gets no answer. Check the driver on the node; deleting the pod restarts IMEX.', logs],
  ShuttingDown: ['The daemon is stopping, as it does when its workload has left the node.', describePod],
  DaemonDown: ['See why its container is down, and whether the node is up.', describePod],
  DaemonNotReady: ["The cause is not recorded where you can read it; the daemon's log has it.", logs],
  DaemonPodMissing: [
    "Wait a few seconds. If it stays, the DaemonSet's events say why it cannot create the pod.",
    (subject) => describeDaemonSet(subject) ?? describeNode(subject),
  ],
  DaemonPodStarting: ["Wait. If it stays, the pod's events say what holds it up.", describePod],
  DaemonPodNotReady: [
    'The kubelet has not marked the pod Ready. If it stays so, check that the node is up.',
    describeNode,
  ],
  DaemonPodTerminating: ['Wait for the pod to go. On a dead node it stays until the Node is deleted.', describeNode],
  InvalidEntry: ['Delete the daemon pod, so that it joins again. That restarts IMEX on this node.', getClique],
  VersionMismatch: [
    'Peers on different driver versions refuse each other: bring the clique to one version.',
    describeNode,
  ],
  PeersDisconnected: ["Read IMEX's lines in the daemon's log.", logs],
  PeerLinksUnknown: [
    'The links may be sound. Ask IMEX yourself.',
    (subject) => {
      const command = ['--', 'nvidia-imex-ctl', '-c', '/imexd/imexd.cfg', '-N'];
      return podCommand('exec', ...command)(subject);
    },
  ],
  ErrorWhileReady: ['IMEX still answers READY. If the job fails, start from this error.', logs],
  IMEXRestarted: [
    "A restart ends the node's memory exports, so a job that was running then has probably failed or hung: restart it.",
    logs,
  ],
  SplitOverRacks: [
    'Traffic between racks does not use NVLink. Annotate labelled pods with compute-domains/same-rack; give others an affinity for each other on nvidia.com/gpu.clique.',
    () => ['computedomain', 'racks'],
  ],
  InvalidKeepWarm: ['Give the annotation a duration such as 30s or 5m. Until then the default applies.', none],
  PodsRunning: ['Nothing to do: a daemon is brought up to date when the workload has left its node.', none],
  StatusMissing: ['Wait a few seconds. If it stays, check the controller.', doctor],
  StatusStale: ['The controller catches up within seconds. If it does not, check it.', doctor],
  ControllerDown: ['Running jobs carry on, but no status changes until a controller leads again.', doctor],
  ReasonUnknown: ["Ask someone who may read the driver's namespace to run this command.", describeDomain],
};

export function nextStepFor(reason: DomainReason, subject: StepSubject): NextStep {
  const [text, lookup] = STEPS[reason];
  const args = lookup(subject);
  return { text, command: args ? kubectlCommand(subject.kubectl, args) : null };
}

/** kubectl finds a plugin only by its first argument, and gives whatever follows `--` to the container. */
export function kubectlCommand([program = 'kubectl', ...flags]: readonly string[], args: readonly string[]): string[] {
  const end = args.includes('--') ? args.indexOf('--') : args.length;
  return [program, ...args.slice(0, end), ...flags, ...args.slice(end)];
}
