/**
 * A pod on its node. The kubelet mounts its volumes, has its claims prepared, makes its sandbox, pulls its images and
 * starts its containers. Only the last two show in the pod's status; of the others there are only events.
 */
import { WAKE_ANNOTATION } from '@compute-domains/api/names';
import { PULL_FAILURES, START_FAILURES } from '@compute-domains/api/pod';
import { isChannel, type ResolvedClaim } from './channels.ts';
import { type Detail, podsOnNode, type WorkloadFinding } from './findings.ts';
import { describeUsers, labelCommand, labelOn, PUBLISHES_NOTHING } from './holders.ts';
import { eventsOf, type Scene } from './scene.ts';
import type { ContainerExit, ObjectEvent, Pod } from './surroundings.ts';

const PREPARE_FAILED = 'FailedPrepareDynamicResources';
const SETUP_FAILURES = [
  'FailedMount',
  'FailedAttachVolume',
  'FailedMapVolume',
  'FailedCreatePodSandBox',
  'NetworkNotReady',
];
/** The kubelet and NVIDIA's plugin both give up after 45 s. If the plugin is first, its reply leaves the claim out. */
const TIMED_OUT = /DeadlineExceeded|deadline exceeded|(left out|skipped) \d+/;
const PROGRESS = ['Pulling', 'Pulled', 'Created', 'Started'];
/** The kubelet gives these reasons for every container of a pod that has no sandbox yet. */
const NOT_BEGUN = ['ContainerCreating', 'PodInitializing'];

/** What the kubelet and NVIDIA's plugin put before the cause. It names the claim, so that no two pods would read alike. */
const PREAMBLE =
  /^(Failed to prepare dynamic resources: )?(prepare dynamic resources: )?(NodePrepareResources failed for (ResourceClaim|claim) \S+: )?(error preparing devices for claim '[^']*': )?/;

function lastStep(events: readonly ObjectEvent[]): ObjectEvent | undefined {
  return events.findLast(({ reason }) => [PREPARE_FAILED, ...SETUP_FAILURES, ...PROGRESS].includes(reason));
}

/** The kubelet's last error before a pod's containers, unless it has got further since. */
export function lastSetupError(events: readonly ObjectEvent[]): ObjectEvent | undefined {
  const last = lastStep(events);
  return last?.warning ? { ...last, message: last.message.replace(PREAMBLE, '') } : undefined;
}

export function isPrepared(pod: Pod, scene: Scene): boolean {
  return (
    pod.hasSandbox ||
    lastStep(eventsOf(scene, pod))?.warning === false ||
    pod.containers.some(
      ({ running, exit, waiting }) => running || exit || (waiting && !NOT_BEGUN.includes(waiting.reason)),
    )
  );
}

/** While a node is down, the statuses of its pods say what was last true. */
export function nodeFault(nodeName: string, { cluster: { nodes } }: Scene): WorkloadFinding | undefined {
  const node = nodes?.get(nodeName);
  if (nodes && !node) return { reason: 'NodeNotReady', message: 'the node does not exist' };
  if (node?.notReady === undefined) return undefined;
  const command = ['describe', `node/${nodeName}`];
  return { reason: 'NodeNotReady', message: `the node is not Ready: ${node.notReady}`, command };
}

export function preparationFinding(
  pod: Pod,
  nodeName: string,
  claims: readonly ResolvedClaim[],
  scene: Scene,
): WorkloadFinding {
  if (claims.some(({ claim }) => claim && !claim.pods.some(({ uid }) => uid === pod.uid))) {
    return { reason: 'ClaimNotAllocated', message: 'it has a node, but its claim was never reserved for it' };
  }
  const channel = claims.find(isChannel);
  const domainUID = channel?.domain?.metadata.uid;
  const members = scene.members.get(domainUID ?? '');
  const needsDaemon = members?.hasDaemons === true;
  const error = lastSetupError(eventsOf(scene, pod));
  const quote = `the kubelet's last attempt failed: ${error?.message}`;
  const isRefused = error?.reason === PREPARE_FAILED && !TIMED_OUT.test(error.message);
  const isBare = channel !== undefined && scene.cluster.devices?.has(nodeName) === false;
  // A user who may not read nodes will not be shown the plugin's pod either.
  const command = scene.cluster.nodes && podsOnNode(nodeName);

  const label = needsDaemon ? labelOn(nodeName, scene) : undefined;
  const foreign = label?.domainUID === domainUID ? undefined : label;
  if (isRefused) {
    const facts = [...aboutRefusal(error.message, nodeName, scene), ...(foreign ? [foreign.message] : [])];
    const details = facts.map((message): Detail => ({ message, nodes: [nodeName] }));
    return { reason: 'PrepareFailed', message: quote, details, command };
  }
  if (foreign)
    return { reason: 'NodeInOtherDomain', message: foreign.message, command: labelCommand(nodeName, foreign) };
  if (isBare) return { reason: 'NoDevices', message: PUBLISHES_NOTHING, command };

  const member = members?.nodes.get(nodeName);
  const isSetupError = error !== undefined && error.reason !== PREPARE_FAILED;
  if (needsDaemon && member && member.status !== 'Ready') {
    const details = isSetupError ? [{ message: quote, nodes: [nodeName] }] : [];
    return { reason: 'WaitingForDaemon', message: `its node is not ready in the domain (${member.reason})`, details };
  }
  if (isSetupError) return { reason: 'PodSetupFailed', message: quote };
  if (needsDaemon && !member && members.complete) {
    return {
      reason: 'WaitingForDaemon',
      message: `its node has not joined the domain${error ? `, and ${quote}` : ''}`,
    };
  }
  if (!error) return { reason: 'PodStarting', message: 'the kubelet has reported neither progress nor an error' };
  return {
    reason: 'PrepareTimedOut',
    message: member ? `its node is ready now, but ${quote}` : quote,
    command: [
      'annotate',
      '-n',
      pod.namespace,
      `pod/${pod.name}`,
      '--overwrite',
      `${WAKE_ANNOTATION}=${error.resourceVersion}`,
    ],
  };
}

/** What is true now of an error that may be minutes old. */
function aboutRefusal(message: string, nodeName: string, scene: Scene): string[] {
  const { devices, claims } = scene.cluster;
  if (
    devices &&
    /compute-domain\.nvidia\.com.* (is not registered|not found in the list of registered)/.test(message)
  ) {
    return [devices.has(nodeName) ? 'the node publishes devices, so the plugin may be back' : PUBLISHES_NOTHING];
  }
  const [, claimUID] = /already allocated by claim ([\w-]+)/.exec(message) ?? [];
  if (claimUID === undefined) return [];
  const holder = (claims ?? scene.local.claims)?.find(({ metadata }) => metadata.uid === claimUID);
  if (holder) return [`the claim that had the channel is that of ${describeUsers([holder], scene)}`];
  return claims ? ["the claim that had the channel no longer exists, but was still in the plugin's checkpoint"] : [];
}

export function containerFault({ namespace, name: podName, containers }: Pod): WorkloadFinding | undefined {
  for (const { name, waiting, exit, previousExit } of containers) {
    const said = `container ${name}: ${waiting?.message || waiting?.reason}`;
    if (waiting && PULL_FAILURES.includes(waiting.reason)) return { reason: 'ImagePullFailed', message: said };
    const crash = exit ?? (waiting?.reason === 'CrashLoopBackOff' ? previousExit : undefined);
    if (crash && crash.exitCode !== 0) {
      const command = ['logs', '-n', namespace, `pod/${podName}`, '-c', name, ...(exit ? [] : ['--previous'])];
      return { reason: 'ContainerFailing', message: `container ${name} ${describeExit(crash)}`, command };
    }
    if (waiting && START_FAILURES.includes(waiting.reason)) return { reason: 'ContainerFailing', message: said };
  }
  return undefined;
}

function describeExit({ exitCode, reason, message }: ContainerExit): string {
  const lastLine = message.trim().split('\n').at(-1);
  return `ended with exit code ${exitCode}${reason ? ` (${reason})` : ''}${lastLine ? `: ${lastLine}` : ''}`;
}
