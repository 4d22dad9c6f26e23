/** What can go wrong between a workload's creation and the start of its containers. */
import type { WorkloadReason } from '../documents.ts';

/** A fact about some nodes, or about the cluster, that goes with a finding. */
export interface Detail {
  readonly message: string;
  readonly nodes: readonly string[];
}

export interface WorkloadFinding {
  readonly reason: WorkloadReason;
  /** It leaves out the pod's name and node, so that alike pods share one line. */
  readonly message: string;
  readonly details?: readonly Detail[];
  /** The arguments to kubectl for the next step. By default it describes the pod. */
  readonly command?: readonly string[];
  /** Takes the place of the reason's usual next step, where more is known. */
  readonly nextStep?: string;
}

/** A `fault` lasts until someone acts, a `wait` usually passes by itself, a `fatal` one lets pods start and then fails their job, and a `note` is no fault. */
export type Effect = 'fault' | 'fatal' | 'wait' | 'note';

export const MEANINGS: Readonly<Record<WorkloadReason, readonly [effect: Effect, nextStep: string]>> = {
  PodCreationRefused: ['fault', 'Lift the quota or policy that is named, or correct the pod template.'],
  PodsNotCreated: [
    'wait',
    'Wait: after failures, pods are replaced with a growing pause. If it stays, read its events.',
  ],
  Suspended: ['note', 'It starts when it is resumed, as by a queue such as Kueue.'],
  SizeUnknown: ['note', 'Count its pods yourself, or give "wait" the number of nodes with --nodes.'],
  WorkloadDeleted: ['fault', 'Create it again if you still want it to run.'],
  JobFailed: ['fault', 'Read the logs of its pods, then create it again.'],
  TemplateNotFound: ['fault', 'Correct resourceClaimTemplateName and create the pods again, or create the domain.'],
  ClaimNotCreated: [
    'wait',
    "Wait a few seconds. This project's controller makes the template, and kube-controller-manager the claim.",
  ],
  ClaimRefused: ['fault', 'Lift the quota or policy that is named. It is tried again without your help.'],
  ClaimNotFound: ['fault', 'Create the claim, or correct resourceClaims and create the pods again.'],
  DomainNotFound: [
    'fault',
    "A claim cannot be changed. Delete the pod, and its claim if that is hand-made; new ones must name a domain of the pod's namespace.",
  ],
  SeveralChannels: ['fault', 'A node has one channel. Leave one channel claim in the pod spec.'],
  ChannelNotInjected: ['fatal', 'Turn automaticDomains on in the chart, then create the pods again.'],
  ChannelUnused: ['fatal', 'List the claim under resources.claims of each container that uses the GPUs.'],
  SchedulingGated: ['note', 'The pod is scheduled once the owner of each gate, such as Kueue, removes it.'],
  NotScheduled: ['wait', 'Wait a few seconds. If it stays, check that this scheduler is running.'],
  DeviceClassMissing: ['fault', 'Install the DRA driver that brings the class, or correct its name in the claim.'],
  NoDevices: ['fault', "See why NVIDIA's kubelet plugin does not run there, or read its log."],
  NoFreeChannel: [
    'fault',
    'A node has one channel, so each pod needs a node of its own. Wait for the holders to end, run fewer pods, or add nodes.',
  ],
  Unschedulable: ['fault', 'Free what the scheduler asks for, or loosen what the pod asks for.'],
  ClaimNotAllocated: ['fault', 'Only the scheduler allocates claims. Use node affinity in place of spec.nodeName.'],
  NodeNotReady: ['fault', 'Bring the node back, or delete the pod so that it is placed again.'],
  NodeInOtherDomain: [
    'fault',
    "NVIDIA's plugin refuses a node that has another domain's label. It removes the label when that domain's pod leaves. Remove one that is left over by hand.",
  ],
  NodeLabelLeftOver: [
    'fault',
    "No other domain can use the node. NVIDIA's plugin removes the label just after a pod has left; if it stays, remove it.",
  ],
  PrepareFailed: [
    'fault',
    "Check that NVIDIA's kubelet plugin runs on that node, and read its log. The kubelet tries again by itself.",
  ],
  WaitingForDaemon: [
    'wait',
    "It starts once its node is ready. If the node has not joined, the plugin's log there says why.",
  ],
  PrepareTimedOut: [
    'fault',
    "The kubelet asks again after a minute or more, or at once when the pod changes. If it times out again, only the log of NVIDIA's plugin on that node says why.",
  ],
  PodSetupFailed: ['fault', 'Mend the volume or the network that is named. The kubelet tries again by itself.'],
  PodStarting: ['wait', "Wait. NVIDIA's plugin can hold a pod for 45 s before the kubelet records an error."],
  ImagePullFailed: ['fault', "Correct the image name or the pull secret, or the node's path to the registry."],
  ContainerFailing: ['fault', 'Read why the container ends or cannot be created.'],
  PodFailed: ['note', 'Read why it ended.'],
};

export function isWorkloadReason(reason: string): reason is WorkloadReason {
  return Object.hasOwn(MEANINGS, reason);
}

export function effectOf(reason: WorkloadReason): Effect {
  return MEANINGS[reason][0];
}

export const DOCTOR = ['computedomain', 'doctor'];

/** NVIDIA's plugin is among them, in whichever namespace it was installed. */
export function podsOnNode(nodeName: string): string[] {
  return ['get', 'pods', '-A', `--field-selector=spec.nodeName=${nodeName}`];
}
