/** What a pod's labels and annotations ask for. The webhook and the reconciler both read it. */
import {
  GANG_ANNOTATION,
  GANG_PER_ANNOTATION,
  GROUP_LABEL,
  isDnsLabel,
  isDnsSubdomain,
  POD_ANNOTATIONS,
  PREFIX,
  SAME_RACK_ANNOTATION,
  SEGMENT_ANNOTATION,
  SIZE_ANNOTATION,
  WAKE_ANNOTATION,
} from '@compute-domains/api/names';
import * as v from 'valibot';

const textMap = v.optional(v.record(v.string(), v.string()), {});

const ownerSchema = v.object({
  apiVersion: v.string(),
  kind: v.string(),
  name: v.string(),
  uid: v.string(),
  controller: v.optional(v.boolean()),
});
export type Owner = Omit<v.InferOutput<typeof ownerSchema>, 'controller'>;

export const ownersSchema = v.optional(v.array(ownerSchema), []);

export function controllerOf(owners: v.InferOutput<typeof ownersSchema>): Owner | undefined {
  const owner = owners.find(({ controller }) => controller);
  return owner && { apiVersion: owner.apiVersion, kind: owner.kind, name: owner.name, uid: owner.uid };
}

/** A pod that has `generateName` has no name yet when it is admitted. */
export const podMetaSchema = v.object({
  name: v.optional(v.string(), ''),
  labels: textMap,
  annotations: textMap,
  ownerReferences: ownersSchema,
});
export type PodMeta = v.InferOutput<typeof podMetaSchema>;

export const podClaimsSchema = v.optional(
  v.array(
    v.object({
      name: v.string(),
      resourceClaimName: v.optional(v.string()),
      resourceClaimTemplateName: v.optional(v.string()),
    }),
  ),
  [],
);
export type PodClaim = v.InferOutput<typeof podClaimsSchema>[number];

const SAME_RACK_VALUES: readonly string[] = ['preferred', 'required'];

/** Whether it would rather wait than be split over racks. */
export function requiresRack({ annotations }: PodMeta): boolean {
  return SEGMENT_ANNOTATION in annotations || annotations[SAME_RACK_ANNOTATION] === 'required';
}

export const gatesSchema = v.optional(v.array(v.object({ name: v.string() })), []);

/** Undefined unless the text is a whole number from 1 to 99,999. */
export function countIn(text: string | undefined): number | undefined {
  return /^[1-9]\d{0,4}$/.test(text ?? '') ? Number(text) : undefined;
}

/** Annotations with our prefix that mean nothing on a pod, such as a mistyped one, or one that belongs on a domain. */
export function findIdleAnnotations({ annotations }: PodMeta): string[] {
  const known = [...POD_ANNOTATIONS, WAKE_ANNOTATION];
  return Object.keys(annotations).filter((key) => key.startsWith(`${PREFIX}/`) && !known.includes(key));
}

/** The first value that cannot be used, in words for whoever submitted the pod. */
export function findBadValue(pod: PodMeta): string | undefined {
  const group = pod.labels[GROUP_LABEL] ?? '';
  const { [GANG_ANNOTATION]: gang, [SAME_RACK_ANNOTATION]: sameRack } = pod.annotations;
  if (!isDnsLabel(group)) {
    return `label ${GROUP_LABEL}: ${JSON.stringify(group)} is not a name of lower-case letters, digits and -`;
  }
  if (gang !== undefined && !isDnsSubdomain(gang)) {
    return `annotation ${GANG_ANNOTATION}: ${JSON.stringify(gang)} is not a name of lower-case letters, digits, - and .`;
  }
  if (sameRack !== undefined && !SAME_RACK_VALUES.includes(sameRack)) {
    return `annotation ${SAME_RACK_ANNOTATION}: ${JSON.stringify(sameRack)} is not one of ${SAME_RACK_VALUES.join(', ')}`;
  }
  for (const key of [SEGMENT_ANNOTATION, SIZE_ANNOTATION]) {
    const text = pod.annotations[key];
    if (text !== undefined && !countIn(text)) {
      return `annotation ${key}: ${JSON.stringify(text)} is not a whole number from 1 to 99999`;
    }
  }
  const per = pod.annotations[GANG_PER_ANNOTATION];
  if (per !== undefined && per !== 'job') {
    return `annotation ${GANG_PER_ANNOTATION}: ${JSON.stringify(per)} is not job, which is its only value`;
  }
  return undefined;
}
