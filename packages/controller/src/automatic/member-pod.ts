import { metaSchema } from '@compute-domains/api/meta';
import { AUTOMATIC_CLAIM, RACK_GATE } from '@compute-domains/api/names';
import { asksForRack, otherPlacerOf } from '@compute-domains/api/rack-choice';
import type { KubeObject } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import { type GangFacts, gangFactsOf, isAutomaticName } from './gang.ts';
import { gatesSchema, podClaimsSchema, podMetaSchema } from './labelled-pod.ts';

/** A stored pod with the group label, reduced to what its domain's lifetime depends on. */
export interface MemberPod extends KubeObject {
  /** Undefined for a pod that the webhook has left alone. */
  readonly domainName: string | undefined;
  readonly gang: GangFacts;
  readonly createdAt: string;
  readonly nodeName: string | undefined;
  /** A pod that is told to stop may exit with 0, so one that is being deleted is `terminating` whatever its phase. */
  readonly state: 'active' | 'terminating' | 'succeeded' | 'failed';
  /**
   * It awaits a `rack` when ours is its last gate, and a `node` when it has been released and is not bound. It awaits only its
   * `release` when another has placed it behind our gate, as Kueue does if it admits the pod to a flavor with a topology.
   */
  readonly awaits: 'rack' | 'release' | 'node' | undefined;
}

const podSchema = v.object({
  metadata: v.object({ ...metaSchema.entries, ...podMetaSchema.entries }),
  spec: v.object({
    resourceClaims: podClaimsSchema,
    schedulingGates: gatesSchema,
    schedulerName: v.optional(v.string(), ''),
    nodeName: v.optional(v.string()),
  }),
  status: v.optional(v.object({ phase: v.optional(v.string()) }), {}),
});

export function projectMemberPod(raw: unknown): MemberPod {
  const { metadata, spec, status } = v.parse(podSchema, raw);
  const { name, namespace, uid, resourceVersion, creationTimestamp = '', deletionTimestamp } = metadata;
  const template = spec.resourceClaims.find((claim) => claim.name === AUTOMATIC_CLAIM)?.resourceClaimTemplateName;
  const ending = status.phase === 'Succeeded' ? 'succeeded' : 'failed';
  const hasEnded = status.phase === 'Succeeded' || status.phase === 'Failed';
  const gates = spec.schedulingGates.map((gate) => gate.name);
  const { annotations } = metadata;
  const hasOtherPlacer = otherPlacerOf({ ...spec, annotations }) !== undefined;
  const isOurs = asksForRack(annotations) && !hasOtherPlacer;
  const atGate = hasOtherPlacer ? 'release' : 'rack';
  const awaits = gates.join() === RACK_GATE ? atGate : gates.length === 0 && isOurs ? 'node' : undefined;
  return {
    awaits: spec.nodeName || deletionTimestamp || hasEnded ? undefined : awaits,
    metadata: { name, namespace, uid, resourceVersion },
    domainName: template && isAutomaticName(template) ? template : undefined,
    gang: gangFactsOf(metadata),
    createdAt: creationTimestamp,
    nodeName: spec.nodeName,
    state: deletionTimestamp ? 'terminating' : hasEnded ? ending : 'active',
  };
}
