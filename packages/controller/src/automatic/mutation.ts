/** The patch that gives a pod its domain's channel. Applied to its own result, it is empty. */
import {
  countGpus,
  type DeviceClass,
  extendedAmounts,
  extendedRequestsOf,
  isGpuResource,
} from '@compute-domains/api/gpus';
import { AUTOMATIC_CLAIM, AUTOMATIC_LABEL, RACK_GATE } from '@compute-domains/api/names';
import { asksForRack, otherPlacerOf } from '@compute-domains/api/rack-choice';
import { type PatchOperation, pointer } from '@compute-domains/kube/client/write';
import * as v from 'valibot';
import { preferHealthy } from '../health/preference.ts';
import { withSpareTerms } from '../placement/pin.ts';
import { gatesSchema, podClaimsSchema, podMetaSchema, requiresRack } from './labelled-pod.ts';
import type { ClaimPurpose } from './lookups.ts';

const quantities = v.optional(v.record(v.string(), v.unknown()), {});
const containersSchema = v.optional(
  v.array(
    v.object({
      // The API server always sends this field, empty or not.
      resources: v.object({
        limits: quantities,
        requests: quantities,
        claims: v.optional(v.array(v.object({ name: v.string() })), []),
      }),
    }),
  ),
  [],
);
type Container = v.InferOutput<typeof containersSchema>[number];

export const admittedPodSchema = v.object({
  metadata: podMetaSchema,
  spec: v.object({
    containers: containersSchema,
    initContainers: containersSchema,
    resourceClaims: podClaimsSchema,
    affinity: v.optional(v.looseObject({})),
    nodeName: v.optional(v.string()),
    schedulerName: v.optional(v.string(), ''),
    schedulingGates: gatesSchema,
  }),
});
export type AdmittedPod = v.InferOutput<typeof admittedPodSchema>;

/** Whether it takes the cluster's DeviceClasses to tell which of a pod's extended resources are GPUs. */
export function hasUnknownResources({ spec }: AdmittedPod): boolean {
  return Object.keys(extendedRequestsOf(spec)).some((name) => !isGpuResource(name));
}

export interface MutationSettings {
  readonly prefersHealthy?: boolean;
  readonly rackPlacement?: boolean;
}

/** `purposes` is by the name that a claim has within the pod. */
export function planMutation(
  pod: AdmittedPod,
  domainName: string,
  purposes: ReadonlyMap<string, ClaimPurpose>,
  classes: readonly DeviceClass[],
  { prefersHealthy = false, rackPlacement = true }: MutationSettings = {},
): PatchOperation[] {
  const isGated = asksForRack(pod.metadata.annotations) && !whyNotPlaced(pod, rackPlacement);
  const healthy = prefersHealthy ? preferHealthy(pod.spec.affinity) : undefined;
  const spare = isGated && requiresRack(pod.metadata) ? withSpareTerms(healthy ?? pod.spec.affinity) : undefined;
  const affinity = spare ?? healthy;
  return [
    ...(affinity ? [{ op: 'add', path: pointer('spec', 'affinity'), value: affinity } as const] : []),
    ...claimForPod(pod, domainName),
    ...claimForContainers(pod, purposes, classes),
    ...domainLabel(pod, domainName),
    ...rackGate(pod, isGated),
  ];
}

function claimForPod({ spec: { resourceClaims } }: AdmittedPod, domainName: string): PatchOperation[] {
  const claim = { name: AUTOMATIC_CLAIM, resourceClaimTemplateName: domainName };
  const index = resourceClaims.findIndex(({ name }) => name === AUTOMATIC_CLAIM);
  if (index < 0) return [append(['spec', 'resourceClaims'], resourceClaims, claim)];
  if (resourceClaims[index]?.resourceClaimTemplateName === domainName) return [];
  // This pod was copied from one of another gang, and must not join that gang's domain.
  return [{ op: 'replace', path: pointer('spec', 'resourceClaims', index), value: claim }];
}

function claimForContainers(
  { spec }: AdmittedPod,
  purposes: ReadonlyMap<string, ClaimPurpose>,
  classes: readonly DeviceClass[],
): PatchOperation[] {
  const claims = ({ resources }: Container, purpose: ClaimPurpose): boolean =>
    resources.claims.some(({ name }) => purposes.get(name) === purpose);
  const asksForGpu = (container: Container): boolean => {
    const amounts = extendedAmounts({ ...container.resources.requests, ...container.resources.limits });
    return claims(container, 'gpu') || countGpus(amounts, classes) > 0;
  };
  // An init container that checks the GPUs says nothing about which of the others will use them.
  const forAll = !spec.containers.some(asksForGpu);
  return (['initContainers', 'containers'] as const).flatMap((list) =>
    spec[list].flatMap((container, index) => {
      const { claims: existing } = container.resources;
      // A claim whose template does not exist yet may be for GPUs. A spare channel does no harm, and a missing one does.
      const needsChannel = asksForGpu(container) || claims(container, 'unknown') || (forAll && list === 'containers');
      if (!needsChannel || existing.some(({ name }) => name === AUTOMATIC_CLAIM)) return [];
      return [append(['spec', list, index, 'resources', 'claims'], existing, { name: AUTOMATIC_CLAIM })];
    }),
  );
}

/** No existing label fits every kind of gang. This one selects a domain's pods, as before its deletion. */
function domainLabel({ metadata }: AdmittedPod, domainName: string): PatchOperation[] {
  if (metadata.labels[AUTOMATIC_LABEL] === domainName) return [];
  return [{ op: 'add', path: pointer('metadata', 'labels', AUTOMATIC_LABEL), value: domainName }];
}

/** Why a pod that asks for a rack does not get the gate, if it does not. */
export function whyNotPlaced({ metadata, spec }: AdmittedPod, rackPlacement: boolean): string | undefined {
  const placer = otherPlacerOf({ annotations: metadata.annotations, schedulerName: spec.schedulerName });
  if (placer) return `${placer} places this pod`;
  if (spec.nodeName) return 'the pod names its node';
  return rackPlacement ? undefined : 'the chart value automaticDomains.rackPlacement is false in this cluster';
}

/** A webhook that runs after ours may hand the pod to another placer. We are then called again, and take our gate back. */
function rackGate({ spec: { schedulingGates } }: AdmittedPod, isGated: boolean): PatchOperation[] {
  const index = schedulingGates.findIndex(({ name }) => name === RACK_GATE);
  if (isGated) return index < 0 ? [append(['spec', 'schedulingGates'], schedulingGates, { name: RACK_GATE })] : [];
  return index < 0 ? [] : [{ op: 'remove', path: pointer('spec', 'schedulingGates', index) }];
}

/** The API server leaves an empty list out, and JSON Patch cannot append to a list that is absent. */
function append(path: readonly (string | number)[], existing: readonly unknown[], value: unknown): PatchOperation {
  return existing.length > 0
    ? { op: 'add', path: pointer(...path, '-'), value }
    : { op: 'add', path: pointer(...path), value: [value] };
}
