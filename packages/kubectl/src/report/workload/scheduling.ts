/** Why the scheduler finds no node. It says "cannot allocate all claims" and no more, so the rest is worked out here. */
import { CHANNEL_DEVICE_CLASS, RACK_LABEL } from '@compute-domains/api/names';
import { countOf, firstFew } from '@compute-domains/api/text';
import { groupBy } from '../group.ts';
import { isChannel, type ResolvedClaim } from './channels.ts';
import { type Detail, DOCTOR, podsOnNode, type WorkloadFinding } from './findings.ts';
import { describeChannelHolders, describeUsers, holdersOf, PUBLISHES_NOTHING } from './holders.ts';
import { isGpuNode, mayRunOn, rackMatesOf, requiredRacks, selects } from './placement.ts';
import type { Scene } from './scene.ts';
import { type Claim, lacksGpus, type Node, type Pod } from './surroundings.ts';

export function schedulingFinding(pod: Pod, claims: readonly ResolvedClaim[], scene: Scene): WorkloadFinding {
  if (pod.unschedulable === undefined) {
    return { reason: 'NotScheduled', message: `${pod.schedulerName} has given no verdict yet` };
  }
  // What follows is about preemption, which never frees a claim.
  const verdict = pod.unschedulable.replace(
    /\s*(no new claims to deallocate|still not schedulable|preemption:).*/s,
    '',
  );
  const message = `the scheduler says: ${verdict}`;
  const channel = claims.find(isChannel);
  const classes = [...(channel ? [CHANNEL_DEVICE_CLASS] : []), ...otherClasses(claims)];
  const { deviceClasses } = scene.cluster;
  const absent = classes.filter((name) => deviceClasses?.includes(name) === false);
  if (deviceClasses ? absent.length > 0 : /device class \S+ does not exist/.test(verdict)) {
    const details = absent.map((name) => ({ message: `there is no DeviceClass ${name}`, nodes: [] }));
    return { reason: 'DeviceClassMissing', message, details, command: DOCTOR };
  }
  const tooLarge = tooManyGpus(pod, scene) ?? (channel && tooManyForARack(pod, scene));
  if (tooLarge) return { reason: 'Unschedulable', message, ...tooLarge };
  if (!channel) return { reason: 'Unschedulable', message };
  const tiedTo = channel.claim?.nodeName;
  if (tiedTo) {
    const details = [
      { message: `its claim ${channel.claimName} is allocated there, so it can run nowhere else`, nodes: [tiedTo] },
    ];
    return { reason: 'Unschedulable', message, details };
  }
  return { message, ...judgeChannels(pod, claims, channel, scene) };
}

type TooLarge = Pick<WorkloadFinding, 'details' | 'nextStep' | 'command'>;

/** No waiting helps such a pod, so who holds what is beside the point. */
function tooManyGpus(pod: Pod, { cluster }: Scene): TooLarge | undefined {
  if (!lacksGpus(pod)) return undefined;
  const nodes = [...(cluster.nodes?.values() ?? [])].filter((node) => mayRunOn(pod.placement, node));
  const most = nodes.reduce((max, { gpus }) => Math.max(max, gpus), 0);
  // With none at all it is the device plugin that is at fault, and not the pod.
  if (most === 0 || pod.gpus <= most) return undefined;
  const message = `it asks for ${pod.gpus} GPUs, and no node that it may use has more than ${most}`;
  return { details: [{ message, nodes: [] }], nextStep: 'Ask for fewer GPUs in each pod, and run more pods.' };
}

function tooManyForARack(pod: Pod, scene: Scene): TooLarge | undefined {
  const mates = rackMatesOf(pod, scene).filter((mate) => !mate.terminating && scene.resolve(mate).some(isChannel));
  // A node that is cordoned or down may come back, so it counts.
  const nodes = [...(scene.cluster.nodes?.values() ?? [])].filter(
    (node) => RACK_LABEL in node.labels && selects(pod.placement, node),
  );
  const largest = Math.max(0, ...[...groupBy(nodes, ({ labels }) => labels[RACK_LABEL]).values()].map((r) => r.length));
  if (largest === 0 || mates.length <= largest) return undefined;
  const message = `the job needs ${mates.length} nodes in one rack, and the largest that it may use has ${largest}`;
  const nextStep = 'Run fewer pods, or let them span racks, as with compute-domains/same-rack: preferred.';
  return { details: [{ message, nodes: [] }], nextStep, command: RACKS };
}

/** The same for every pod of one template with one verdict, so that it is worked out once for them all. */
export function schedulingKey(pod: Pod, claims: readonly ResolvedClaim[]): string {
  const uses = claims.map((use) => [use.templateName ?? use.claimName, use.domainUID, use.claim?.nodeName]);
  return JSON.stringify([pod.unschedulable, pod.schedulerName, pod.placement, pod.rackMates, pod.gpus, uses]);
}

function otherClasses(claims: readonly ResolvedClaim[]): string[] {
  return [...new Set(claims.flatMap((use) => (isChannel(use) ? [] : (use.claim?.deviceClasses ?? []))))];
}

function judgeChannels(
  pod: Pod,
  claims: readonly ResolvedClaim[],
  channel: ResolvedClaim,
  scene: Scene,
): Omit<WorkloadFinding, 'message'> {
  const { nodes, devices } = scene.cluster;
  const ownUID = channel.domain?.metadata.uid;
  const blamesClaims = pod.unschedulable?.includes('cannot allocate all claims') ?? false;
  // The scheduler does not say which claim it could not allocate, unless there is only one.
  const blamesChannel = blamesClaims && claims.length === 1;
  if (devices?.size === 0) {
    const details = [{ message: "NVIDIA's kubelet plugin publishes devices on no node of the cluster", nodes: [] }];
    return { reason: 'NoDevices', details, command: DOCTOR };
  }
  const racks = requiredRacks(pod, scene);
  if (!nodes || !devices || !scene.cluster.claims) {
    const known = [...scene.claimsByNode.keys()].filter((name) => {
      const node = nodes?.get(name ?? '');
      return !node || mayRunOn(pod.placement, node);
    });
    const held = known.flatMap((name) => holdersOf('channel', name ?? '', scene));
    const rest = 'an administrator can see what the nodes publish, and who holds their other channels';
    const details = [...describeChannelHolders(held, ownUID, scene), { message: rest, nodes: [] }];
    const reason = blamesChannel ? 'NoFreeChannel' : 'Unschedulable';
    if (racks.length === 0 || !pod.unschedulable?.includes('pod affinity rules')) {
      return { reason, details: blamesClaims ? details : [] };
    }
    const confined = { message: `the pod's affinity keeps it in rack ${firstFew(racks)}`, nodes: [] };
    return { reason, details: [confined, ...details], nextStep: RACK_IS_FULL };
  }

  const relevant = [...nodes.values()].filter((node) => devices.has(node.name) || isGpuNode(node));
  const isInRack = ({ labels }: Node): boolean => racks.length === 0 || racks.includes(labels[RACK_LABEL] ?? '');
  const candidates = relevant.filter((node) => mayRunOn(pod.placement, node) && isInRack(node)).map(({ name }) => name);
  const [bare, free, held]: [string[], string[], Claim[]] = [[], [], []];
  for (const name of candidates) {
    const published = devices.get(name)?.filter((type) => type === 'channel').length ?? 0;
    const holders = holdersOf('channel', name, scene);
    if (published === 0) bare.push(name);
    else if (holders.length < published) free.push(name);
    else held.push(...holders);
  }
  // When the pod has no free channel to go to, it is worth knowing which ones it may not use.
  const unused = relevant.filter(
    ({ name }) => free.length === 0 && devices.has(name) && holdersOf('channel', name, scene).length === 0,
  );
  const excluded = unused.filter((node) => !mayRunOn(pod.placement, node)).map(({ name }) => name);
  const elsewhere = unused.filter((node) => mayRunOn(pod.placement, node) && !isInRack(node)).map(({ name }) => name);
  const channelIsShort = free.length < candidates.length && (blamesChannel || free.length === 0);
  const ofChannels = [{ message: PUBLISHES_NOTHING, nodes: bare }, ...describeChannelHolders(held, ownUID, scene)];
  const details = [
    ...(channelIsShort || blamesClaims || lacksGpus(pod) ? ofChannels : []),
    ...describeFreeNodes(pod, claims, free, scene),
    { message: RULED_OUT, nodes: excluded },
    { message: `the channel is free, but the pod's affinity keeps it in rack ${firstFew(racks)}`, nodes: elsewhere },
  ].filter((detail) => detail.nodes.length > 0);
  if (!channelIsShort) return { reason: 'Unschedulable', details };
  const [firstBare] = bare;
  if (firstBare !== undefined && held.every(({ domainUID }) => domainUID === ownUID)) {
    return { reason: 'NoDevices', details, command: podsOnNode(firstBare) };
  }
  if (racks.length === 0) return { reason: 'NoFreeChannel', details };
  return { reason: 'NoFreeChannel', details, nextStep: RACK_IS_FULL, command: RACKS };
}

const RACKS = ['computedomain', 'racks'];
const RACK_IS_FULL =
  'The pods must share a rack, and the one that the first picked has no room for the rest. Wait for other jobs to leave it, or create the job again: smaller, or with a node selector for a rack that has room.';
const RULED_OUT = "the channel is free, but a taint, a cordon or the pod's node selector rules the node out";

/** On a node whose channel is free, the pod may be waiting for GPUs. */
function describeFreeNodes(
  pod: Pod,
  claims: readonly ResolvedClaim[],
  free: readonly string[],
  scene: Scene,
): Detail[] {
  const isFree = new Set<string | undefined>(free);
  const gpuPods = lacksGpus(pod) ? (scene.cluster.gpuPods ?? []).filter(({ nodeName }) => isFree.has(nodeName)) : [];
  const gpuUsers = firstFew(gpuPods.map(({ namespace, name }) => `${namespace}/${name}`));
  const nodesOf = (items: readonly { readonly nodeName: string | undefined }[]): string[] => [
    ...new Set(items.flatMap(({ nodeName }) => nodeName ?? [])),
  ];
  const rivals = otherClasses(claims).map((name) => {
    const alike = free
      .flatMap((node) => scene.claimsByNode.get(node) ?? [])
      .filter((c) => c.deviceClasses.includes(name));
    return { message: `devices of class ${name} are held by ${describeUsers(alike, scene)}`, nodes: nodesOf(alike) };
  });
  return [
    { message: 'the channel is free, so at that attempt something else was lacking', nodes: free },
    { message: `GPUs are held by ${countOf(gpuPods.length, 'pod')}: ${gpuUsers}`, nodes: nodesOf(gpuPods) },
    ...rivals,
  ];
}
