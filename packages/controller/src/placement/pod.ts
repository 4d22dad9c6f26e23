/** Any pod of the cluster, reduced to what the choice of a rack depends on. */
import { createHash } from 'node:crypto';
import { type Amounts, countGpus } from '@compute-domains/api/gpus';
import { metaSchema } from '@compute-domains/api/meta';
import {
  AUTOMATIC_CLAIM,
  RACK_GATE,
  RACK_LABEL,
  SEGMENT_ANNOTATION,
  SIZE_ANNOTATION,
} from '@compute-domains/api/names';
import { type Placement, parsePlacement } from '@compute-domains/api/placement';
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
  sameRackOf,
} from '../automatic/labelled-pod.ts';
import { type PodTerm, podTermsOf } from './pod-terms.ts';
import { type Rank, rankOf } from './ranks.ts';

/** All that decides which nodes can take a pod. Pods with the same `id` are alike in it. */
export interface Shape {
  readonly id: string;
  readonly placement: Placement;
  /** In thousandths. */
  readonly requests: Amounts;
  /** It has a claim of its own and asks for GPUs in no other way, so the claim may be for all GPUs of a node. */
  readonly mayClaimGpus: boolean;
  readonly podTerms: readonly PodTerm[];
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
  /** The rack in its node selector, once it is past its gates. */
  readonly rack: string | undefined;
  readonly rank: Rank | undefined;
  readonly priority: number;
  readonly createdAt: string;
}

export interface ClusterPod extends KubeObject {
  readonly nodeName: string | undefined;
  readonly requests: Amounts;
  readonly isTerminating: boolean;
  readonly hasChannel: boolean;
  /** Only for a member, and for another pod that the scheduler may put on a GPU node at any moment. */
  readonly shape?: Shape;
  readonly member?: Membership;
}

const podSchema = v.object({
  metadata: v.object({ ...metaSchema.entries, ...podMetaSchema.entries }),
  spec: v.looseObject({
    nodeName: v.optional(v.string()),
    schedulerName: v.optional(v.string(), ''),
    priority: v.optional(v.number(), 0),
    schedulingGates: gatesSchema,
    resourceClaims: podClaimsSchema,
  }),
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
      isTerminating,
      hasChannel,
    };
    const gates = spec.schedulingGates.map((gate) => gate.name);
    const { annotations } = metadata;
    const isMember =
      hasChannel &&
      (gates.includes(RACK_GATE) ||
        (asksForRack(annotations) && !otherPlacerOf({ annotations, gates, schedulerName: spec.schedulerName })));
    const asksForGpus = countGpus(requests) > 0;
    // The claim of a DaemonSet's pod, such as our daemon's, is for no channel.
    const mayClaim = spec.resourceClaims.length > 0 && controllerOf(metadata.ownerReferences)?.kind !== 'DaemonSet';
    const isRival = !nodeName && gates.length === 0 && (asksForGpus || mayClaim);
    if (isTerminating || !(isMember || isRival)) return projected;

    const placement = parsePlacement(spec);
    const { [RACK_LABEL]: rack, ...otherLabels } = placement.nodeSelector;
    const isReleased = isMember && gates.length === 0;
    const shape = shareShape({
      // A pod that has yet to be created is taken to be like one that exists, and it may belong in another rack.
      placement: isReleased ? { ...placement, nodeSelector: otherLabels } : placement,
      requests,
      mayClaimGpus: !asksForGpus && spec.resourceClaims.some((claim) => claim.name !== AUTOMATIC_CLAIM),
      podTerms: isMember ? podTermsOf(spec, namespace) : [],
    });
    if (!isMember) return { ...projected, shape };
    return { ...projected, shape, member: membershipOf(pod, domainName, isReleased ? rack : undefined) };
  };
}

function membershipOf({ metadata, spec }: Pod, domainName: string, rack: string | undefined): Membership {
  const gates = spec.schedulingGates;
  const segment = countIn(metadata.annotations[SEGMENT_ANNOTATION]);
  return {
    domainName,
    part: partOf(metadata.labels),
    facts: gangFactsOf(metadata),
    isRequired: segment !== undefined || sameRackOf(metadata) === 'required',
    segment,
    statedSize: countIn(metadata.annotations[SIZE_ANNOTATION]),
    gates: gates.length === 0 ? 'none' : gates.every(({ name }) => name === RACK_GATE) ? 'ours' : 'others',
    rack,
    rank: segment === undefined ? undefined : rankOf(metadata),
    priority: spec.priority,
    createdAt: metadata.creationTimestamp ?? '',
  };
}
