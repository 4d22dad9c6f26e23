/** Any pod of the cluster, reduced to what the choice of a rack depends on. */
import { createHash } from 'node:crypto';
import { type Amounts, countGpus } from '@compute-domains/api/gpus';
import { metaSchema } from '@compute-domains/api/meta';
import { AUTOMATIC_CLAIM, RACK_GATE, SEGMENT_ANNOTATION, SIZE_ANNOTATION } from '@compute-domains/api/names';
import { type Placement, parsePlacement, verdictIn } from '@compute-domains/api/placement';
import { asksForRack, otherPlacerOf, partOf } from '@compute-domains/api/rack-choice';
import { requestsOf } from '@compute-domains/api/requests';
import type { KubeObject } from '@compute-domains/kube/client/resource';
import { LRUCache } from 'lru-cache';
import * as v from 'valibot';
import { type GangFacts, gangFactsOf } from '../automatic/gang.ts';
import {
  controllerOf,
  countIn,
  gatesSchema,
  podClaimsSchema,
  podMetaSchema,
  requiresRack,
} from '../automatic/labelled-pod.ts';
import { hasSpareTerms, type Pin, preferencesOf, unpin } from './pin.ts';
import { type PodTerm, podTermsOf } from './pod-terms.ts';
import { type Rank, rankOf } from './ranks.ts';
import { volumeClaimsOf } from './volumes.ts';

/** All that decides which nodes can take a pod. Pods with the same `id` are alike in it. */
export interface Shape {
  readonly id: string;
  readonly placement: Placement;
  /** In thousandths. */
  readonly requests: Amounts;
  /** It has a claim of its own and asks for GPUs in no other way, so the claim may be for all GPUs of a node. */
  readonly mayClaimGpus: boolean;
  readonly podTerms: readonly PodTerm[];
  /** For a pod that is to be held to its rack: the scheduler makes room for it by evicting pods of a lower priority than this. */
  readonly evictsBelow?: number | undefined;
}

/** Of a pod that has an automatic domain and asks the controller for a rack. */
export interface Membership {
  readonly domainName: string;
  readonly part: string;
  readonly facts: GangFacts;
  readonly isRequired: boolean;
  readonly segment: number | undefined;
  readonly statedSize: number | undefined;
  /** Which scheduling gates it still has. `others` may include ours. */
  readonly gates: 'none' | 'ours' | 'others';
  /** Once it is past its gates. */
  readonly pin: Pin | undefined;
  readonly canScout: boolean;
  /** Its own preferred node affinity, while it is gated. */
  readonly preferences: readonly unknown[];
  readonly volumeClaims: readonly string[];
  /** The scheduler's words, when it has found no node for the pod and is not making room on one. */
  readonly refusal: string | undefined;
  readonly rank: Rank | undefined;
  readonly createdAt: string;
}

export interface ClusterPod extends KubeObject {
  readonly nodeName: string | undefined;
  readonly requests: Amounts;
  readonly priority: number;
  readonly isTerminating: boolean;
  readonly hasChannel: boolean;
  /** Only for a member, and for another pod that the scheduler may put on a GPU node at any moment. */
  readonly shape?: Shape;
  readonly member?: Membership;
}

export type Member = ClusterPod & { readonly member: Membership; readonly shape: Shape };

const DEFAULT_SCHEDULER = 'default-scheduler';
/** The coscheduling plugin's, which can run under the default scheduler's name. */
const POD_GROUP_LABELS = ['scheduling.x-k8s.io/pod-group', 'pod-group.scheduling.sigs.k8s.io/name'];

const words = v.optional(v.string(), '');
const statusSchema = v.object({
  nominatedNodeName: words,
  conditions: v.optional(v.array(v.object({ type: v.string(), reason: words, message: words })), []),
});
const podSchema = v.object({
  metadata: v.object({ ...metaSchema.entries, ...podMetaSchema.entries }),
  spec: v.looseObject({
    nodeName: v.optional(v.string()),
    schedulerName: v.optional(v.string(), DEFAULT_SCHEDULER),
    priority: v.optional(v.number(), 0),
    schedulingGates: gatesSchema,
    resourceClaims: podClaimsSchema,
  }),
  status: v.optional(v.unknown(), {}),
});
type Pod = v.InferOutput<typeof podSchema>;

/** A cluster has many pods and few kinds of them, so equal values are kept once. */
function sharing<T extends object>(): (value: T) => T & { readonly id: string } {
  const known = new LRUCache<string, T & { readonly id: string }>({ max: 500 });
  return (value) => {
    const id = createHash('sha256').update(JSON.stringify(value)).digest('base64');
    const shared = known.get(id) ?? { ...value, id };
    known.set(id, shared);
    return shared;
  };
}

/** Returns the parser for one watch of the pods. What it remembers goes with it. */
export function podProjection(): (raw: unknown) => ClusterPod {
  const shareRequests = sharing<{ requests: Amounts }>();
  const shareShape = sharing<Omit<Shape, 'id'>>();
  return (raw) => {
    const pod = v.parse(podSchema, raw);
    const { metadata, spec } = pod;
    const { name, namespace = '', uid, resourceVersion } = metadata;
    const { requests } = shareRequests({ requests: requestsOf(spec) });
    const domainName = spec.resourceClaims.find((claim) => claim.name === AUTOMATIC_CLAIM)?.resourceClaimTemplateName;
    const isTerminating = metadata.deletionTimestamp !== undefined;
    const { nodeName } = spec;
    const hasChannel = domainName !== undefined;
    const projected = {
      metadata: { name, namespace, uid, resourceVersion },
      nodeName,
      requests,
      priority: spec.priority,
      isTerminating,
      hasChannel,
    };
    const gates = spec.schedulingGates.map((gate) => gate.name);
    const { annotations } = metadata;
    const isMember =
      hasChannel &&
      (gates.includes(RACK_GATE) || asksForRack(annotations)) &&
      !otherPlacerOf({ annotations, schedulerName: spec.schedulerName });
    const asksForGpus = countGpus(requests) > 0;
    // The claim of a DaemonSet's pod, such as our daemon's, is for no channel.
    const mayClaim = spec.resourceClaims.length > 0 && controllerOf(metadata.ownerReferences)?.kind !== 'DaemonSet';
    const isRival = !nodeName && gates.length === 0 && (asksForGpus || mayClaim);
    if (isTerminating || !(isMember || isRival)) return projected;

    const [stored, preferences] = [parsePlacement(spec), preferencesOf(spec.affinity)];
    // A pod that has yet to be created is taken to be like one that exists, and it may belong in another rack.
    const { placement, pin } =
      isMember && gates.length === 0 ? unpin(stored, preferences, uid) : { placement: stored, pin: undefined };
    const member = isMember ? membershipOf(pod, domainName, placement, pin) : undefined;
    const shape = shareShape({
      placement,
      requests,
      mayClaimGpus: !asksForGpus && spec.resourceClaims.some((claim) => claim.name !== AUTOMATIC_CLAIM),
      podTerms: isMember ? podTermsOf(spec, namespace) : [],
      evictsBelow: member?.isRequired && spec.preemptionPolicy !== 'Never' ? spec.priority : undefined,
    });
    return { ...projected, shape, ...(member && { member }) };
  };
}

/** A scheduler that binds a whole group or none of it would keep a scout waiting for the pods that wait for the scout. */
function isScheduledAlone({ metadata, spec }: Pod): boolean {
  const isGrouped = POD_GROUP_LABELS.some((key) => key in metadata.labels) || spec.workloadRef || spec.schedulingGroup;
  return spec.schedulerName === DEFAULT_SCHEDULER && !isGrouped;
}

function refusalOf({ status }: Pod): string | undefined {
  const { nominatedNodeName, conditions } = v.parse(statusSchema, status);
  const refused = conditions.find(({ type, reason }) => type === 'PodScheduled' && reason === 'Unschedulable');
  return nominatedNodeName ? undefined : refused && verdictIn(refused.message);
}

function membershipOf(pod: Pod, domainName: string, { terms }: Placement, pin: Pin | undefined): Membership {
  const { metadata, spec } = pod;
  const gates = spec.schedulingGates;
  const segment = countIn(metadata.annotations[SEGMENT_ANNOTATION]);
  return {
    domainName,
    part: partOf(metadata.labels),
    facts: gangFactsOf(metadata),
    isRequired: requiresRack(metadata),
    segment,
    statedSize: countIn(metadata.annotations[SIZE_ANNOTATION]),
    gates: gates.length === 0 ? 'none' : gates.every(({ name }) => name === RACK_GATE) ? 'ours' : 'others',
    pin,
    canScout: isScheduledAlone(pod) && hasSpareTerms(terms),
    preferences: gates.length > 0 ? preferencesOf(spec.affinity) : [],
    volumeClaims: spec.nodeName ? [] : volumeClaimsOf(metadata.name, spec),
    refusal: refusalOf(pod),
    rank: segment === undefined ? undefined : rankOf(metadata),
    createdAt: metadata.creationTimestamp ?? '',
  };
}

/** A pod that only prefers a rack, and that the scheduler has refused everywhere, will take whichever node comes first. */
export function heldRackOf({ pin, refusal }: Membership): string | undefined {
  return pin?.kind === 'preference' && refusal !== undefined ? undefined : pin?.rack;
}
