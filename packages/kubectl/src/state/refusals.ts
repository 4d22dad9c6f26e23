/** The scheduler says "cannot allocate all claims" and no more, so what keeps a pod off each node is worked out here. */

import { isDevice } from '@compute-domains/api/devices';
import { countGpus } from '@compute-domains/api/gpus';
import { RACK_LABEL } from '@compute-domains/api/names';
import { type Exclusion, exclusionOf, meets, verdictIn } from '@compute-domains/api/placement';
import type { NodeRoom } from '@compute-domains/api/room';
import { firstFew } from '@compute-domains/api/text';
import { groupBy } from '../group.ts';
import { claimResolver, isChannel } from './channels.ts';
import type { Claim } from './claim.ts';
import { type Detail, describeChannelHolders, holdersOf, isGpuNode, PUBLISHES_NOTHING, roomsOf } from './holders.ts';
import type { JobPod } from './job-pod.ts';
import { hasEnded, type Pod } from './pod.ts';
import type { State } from './state.ts';

/** The pods of one template that the scheduler has refused with one verdict. */
export interface Refusal {
  readonly pod: JobPod;
  readonly pods: readonly JobPod[];
  /** The scheduler's words. */
  readonly message: string;
  /** The live pods with a channel that must share its rack. It is usually among them. */
  readonly mates: readonly Pod[];
  /** The racks that its affinity confines it to. Empty when it has none, or is the first of its job to be placed. */
  readonly racks: readonly string[];
  readonly gpus: number;
  readonly blamesClaims: boolean;
  /** No node that it may use has a channel to give, as far as the user can tell. */
  readonly lacksChannel: boolean;
  /** The claims that hold the channels of the nodes that it may use. */
  readonly held: readonly Claim[];
  /** Undefined when the user may not read the fleet. */
  readonly survey: Survey | undefined;
}

export interface Survey {
  /** The GPU nodes that it may use. */
  readonly usable: readonly NodeRoom[];
  /** Of those, the ones that publish no channel, and the ones whose channel is free. */
  readonly bare: readonly string[];
  readonly free: readonly string[];
  /** The nodes whose channel is free and that it may not use. Without an exclusion, the node is in another rack. */
  readonly closed: readonly { readonly room: NodeRoom; readonly exclusion: Exclusion | undefined }[];
}

const known = new WeakMap<State, Refusal[]>();

export function refusalsIn(state: State): Refusal[] {
  const refusals = known.get(state) ?? findRefusals(state);
  known.set(state, refusals);
  return refusals;
}

function findRefusals(state: State): Refusal[] {
  const { local, extras } = state;
  const refused = state.pods.filter(({ stage, unschedulable }) => stage === 'unplaced' && unschedulable !== undefined);
  const keyOf = ({ unschedulable, placement, rackMates, requests, priority, uses }: JobPod): string => {
    const claims = uses.map((use) => [use.templateName ?? use.claimName, use.domainUID, use.claim?.nodeName]);
    return JSON.stringify([unschedulable, placement, rackMates, requests, priority, claims]);
  };
  const rooms = refused.length > 0 && extras.nodes && extras.devices && extras.claims ? roomsOf(extras) : undefined;
  const resolve = claimResolver(local);
  return [...groupBy(refused, keyOf).values()].flatMap((pods) => {
    const [pod] = pods;
    if (!pod?.unschedulable) return [];
    // Preemption never frees a claim.
    const verdict = verdictIn(pod.unschedulable);
    const peers = local.pods?.filter(
      (other) => !hasEnded(other) && pod.rackMates?.every((each) => meets(other.labels, each)),
    );
    // A tenant may not read the Node, but its domain's status has the same ID.
    const rackOf = (name: string): string | null | undefined =>
      extras.nodes ? extras.nodes.get(name)?.labels[RACK_LABEL] : pod.domain?.nodesByName.get(name)?.cliqueID;
    const racks = [...new Set(peers?.flatMap(({ nodeName }) => (nodeName && rackOf(nodeName)) || []))];
    const survey = rooms && surveyNodes(pod, racks, rooms, state);
    const names = survey?.usable.map(({ node }) => node.name) ?? [...state.claimsByNode.keys()];
    const gpus = countGpus(pod.requests, extras.deviceClasses);
    const blamesClaims = verdict.includes('cannot allocate all claims');
    // The scheduler does not say which claim it could not allocate. GPUs that DRA serves are a claim too.
    const mayBeGpus = gpus > 0 && (survey?.usable.some(({ node }) => !countGpus(node.allocatable)) ?? false);
    const blamesChannel = blamesClaims && pod.uses.length === 1 && !mayBeGpus;
    const isShort = survey
      ? survey.free.length < survey.usable.length && (blamesChannel || survey.free.length === 0)
      : blamesChannel;
    return {
      ...{ pod, pods, racks, gpus, blamesClaims, survey },
      message: `the scheduler says: ${verdict}`,
      mates: peers?.filter((mate) => !mate.terminating && resolve(mate).some(isChannel)) ?? [],
      // A claim that is allocated already ties the pod to that node, whatever the others have.
      lacksChannel: isShort && pod.channel !== undefined && !pod.channel.claim?.nodeName,
      held: names.flatMap((name) => holdersOf('channel', name, state)),
    };
  });
}

function surveyNodes({ placement }: Pod, racks: readonly string[], rooms: readonly NodeRoom[], state: State): Survey {
  const [usable, bare, free, closed]: [NodeRoom[], string[], string[], Survey['closed'][number][]] = [[], [], [], []];
  for (const room of rooms) {
    const { name, labels } = room.node;
    const channels = state.extras.devices?.get(name)?.filter((device) => isDevice('channel', device)).length ?? 0;
    if (channels === 0 && !isGpuNode(room.node)) continue;
    const isFree = holdersOf('channel', name, state).length < channels;
    const isInRack = racks.length === 0 || racks.includes(labels[RACK_LABEL] ?? '');
    const exclusion = exclusionOf(placement, room.node);
    if (isInRack && !exclusion) {
      usable.push(room);
      if (channels === 0 || isFree) (isFree ? free : bare).push(name);
    } else if (isFree && (isInRack || !exclusion)) closed.push({ room, exclusion });
  }
  return { usable, bare, free, closed };
}

/** Who has the channels that a pod could use, and what keeps it from the free ones. */
export function describeChannels({ pod, racks, held, survey }: Refusal, state: State): Detail[] {
  const holders = describeChannelHolders(held, pod.channel?.domain?.metadata.uid, state);
  const confined = `the pod's affinity keeps it in rack ${firstFew(racks)}`;
  if (!survey) {
    const rest = 'an administrator can see what the nodes publish, and who holds their other channels';
    return [...holders, ...[...(racks.length > 0 ? [confined] : []), rest].map((message) => ({ message, nodes: [] }))];
  }
  const why = ({ exclusion }: Survey['closed'][number]): string => {
    if (exclusion?.by === 'taint') return `the pod does not tolerate the node's taint ${exclusion.taint.key}`;
    if (!exclusion) return confined;
    return exclusion.by === 'cordon'
      ? 'the node is cordoned'
      : "the pod's node selector or affinity rules the node out";
  };
  const closed = [...groupBy(survey.free.length === 0 ? survey.closed : [], why)].map(([reason, alike]) => ({
    message: `the channel is free, but ${reason}`,
    nodes: alike.map(({ room }) => room.node.name),
  }));
  return [
    ...(survey.bare.length > 0 ? [{ message: PUBLISHES_NOTHING, nodes: survey.bare }] : []),
    ...holders,
    ...closed,
  ];
}
