/** Answers the API server's AdmissionReview of a labelled pod. It reads the cluster and writes nothing. */
import { AUTOMATIC_CLAIM, GROUP_LABEL, POD_ANNOTATIONS } from '@compute-domains/api/names';
import { asksForRack, describeIgnoredWish } from '@compute-domains/api/rack-choice';
import { messageOf } from '@compute-domains/service/errors';
import * as v from 'valibot';
import type { ClosingGate } from './closing.ts';
import { gangFactsOf } from './gang.ts';
import { findBadValue, findIdleAnnotations } from './labelled-pod.ts';
import type { Lookups } from './lookups.ts';
import {
  type AdmittedPod,
  admittedPodSchema,
  hasUnknownResources,
  type MutationSettings,
  planMutation,
  whyNotPlaced,
} from './mutation.ts';

export const reviewSchema = v.object({
  request: v.object({ uid: v.string(), namespace: v.string(), object: admittedPodSchema }),
});
export type Review = v.InferOutput<typeof reviewSchema>;

/** Each reason for a refusal, with its HTTP code. A 400 is the sender's fault. */
export const REFUSAL_CODES = {
  BadValue: 400,
  TooManyClaims: 400,
  BadRequest: 400,
  LookupFailed: 503,
  DomainTerminating: 503,
} as const;
export type RefusalReason = keyof typeof REFUSAL_CODES;

export interface AdmissionResponse {
  readonly allowed: boolean;
  readonly status?: { readonly code: number; readonly reason: RefusalReason; readonly message: string };
  readonly warnings?: readonly string[];
  readonly patchType?: 'JSONPatch';
  readonly patch?: string;
}

/** Each costs a read. A node has far fewer devices. */
const MOST_CLAIMS = 64;

export type PodLookups = Pick<Lookups, 'gang' | 'purpose' | 'deviceClasses'> &
  Pick<ClosingGate, 'pass'> &
  MutationSettings;

export interface Answer {
  readonly apiVersion: string;
  readonly kind: string;
  readonly response: AdmissionResponse & { readonly uid: string };
}

export async function review({ request }: Review, lookups: PodLookups): Promise<Answer> {
  // A pod admitted without its channel would start, and fail only at its first exchange of memory.
  const response = await admit(request.object, request.namespace, lookups).catch((error: unknown) =>
    refuse('LookupFailed', `cannot read what the pod refers to, so try again: ${messageOf(error)}`),
  );
  return { apiVersion: 'admission.k8s.io/v1', kind: 'AdmissionReview', response: { uid: request.uid, ...response } };
}

async function admit(pod: AdmittedPod, namespace: string, lookups: PodLookups): Promise<AdmissionResponse> {
  if (!(GROUP_LABEL in pod.metadata.labels)) return { allowed: true };
  const badValue = findBadValue(pod.metadata);
  if (badValue) return refuse('BadValue', badValue);

  const ownClaims = pod.spec.resourceClaims.filter(({ name }) => name !== AUTOMATIC_CLAIM);
  if (ownClaims.length > MOST_CLAIMS) {
    return refuse(
      'TooManyClaims',
      `a pod with ${GROUP_LABEL} may have ${MOST_CLAIMS} resourceClaims, and this has ${ownClaims.length}`,
    );
  }
  const [gang, purposes, classes] = await Promise.all([
    lookups.gang(namespace, gangFactsOf(pod.metadata)),
    Promise.all(ownClaims.map(async (claim) => [claim.name, await lookups.purpose(namespace, claim)] as const)),
    hasUnknownResources(pod) ? lookups.deviceClasses() : [],
  ]);
  const channel = purposes.find(([, purpose]) => purpose === 'channel')?.[0];
  if (channel) {
    return {
      allowed: true,
      warnings: [`${GROUP_LABEL} has no effect: the pod's claim "${channel}" is a channel already`],
    };
  }
  if (!(await lookups.pass(namespace, gang.domainName))) {
    return refuse('DomainTerminating', `ComputeDomain ${gang.domainName} is still being deleted, so try again`);
  }
  const patch = planMutation(pod, gang.domainName, new Map(purposes), classes, lookups);
  const warnings = findIdleAnnotations(pod.metadata).map(
    (key) => `annotation ${key} has no effect; a pod takes ${POD_ANNOTATIONS.join(', ')}`,
  );
  const { annotations } = pod.metadata;
  const cause = whyNotPlaced(pod, lookups.rackPlacement ?? true);
  if (asksForRack(annotations) && cause) warnings.push(describeIgnoredWish(annotations, cause));
  const allowed = { allowed: true, ...(warnings.length > 0 && { warnings }) };
  if (patch.length === 0) return allowed;
  return { ...allowed, patchType: 'JSONPatch', patch: Buffer.from(JSON.stringify(patch)).toString('base64') };
}

function refuse(reason: RefusalReason, message: string): AdmissionResponse {
  return { allowed: false, status: { code: REFUSAL_CODES[reason], reason, message } };
}
