/** The patch that gives a pod its domain's channel. Applied to its own result, it is empty. */
import {
  countGpus,
  type DeviceClass,
  extendedAmounts,
  extendedRequestsOf,
  isGpuResource,
} from '@compute-domains/api/gpus';
import { AUTOMATIC_CLAIM, AUTOMATIC_LABEL, RACK_LABEL } from '@compute-domains/api/names';
import { type PatchOperation, pointer } from '@compute-domains/kube/client/write';
import * as v from 'valibot';
import { preferHealthy } from '../health/preference.ts';
import { podClaimsSchema, podMetaSchema, type SameRack, sameRackOf } from './labelled-pod.ts';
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

const termsSchema = v.optional(v.array(v.unknown()), []);
const REQUIRED = 'requiredDuringSchedulingIgnoredDuringExecution';
const PREFERRED = 'preferredDuringSchedulingIgnoredDuringExecution';

export const admittedPodSchema = v.object({
  metadata: podMetaSchema,
  spec: v.object({
    containers: containersSchema,
    initContainers: containersSchema,
    resourceClaims: podClaimsSchema,
    affinity: v.optional(
      v.looseObject({ podAffinity: v.optional(v.looseObject({ [REQUIRED]: termsSchema, [PREFERRED]: termsSchema })) }),
    ),
  }),
});
export type AdmittedPod = v.InferOutput<typeof admittedPodSchema>;

/** Whether it takes the cluster's DeviceClasses to tell which of a pod's extended resources are GPUs. */
export function hasUnknownResources({ spec }: AdmittedPod): boolean {
  return Object.keys(extendedRequestsOf(spec)).some((name) => !isGpuResource(name));
}

/** `purposes` is by the name that a claim has within the pod. */
export function planMutation(
  pod: AdmittedPod,
  domainName: string,
  purposes: ReadonlyMap<string, ClaimPurpose>,
  classes: readonly DeviceClass[],
  prefersHealthy = false,
): PatchOperation[] {
  const affinity = prefersHealthy ? preferHealthy(pod.spec.affinity) : undefined;
  if (affinity) {
    const rest = planMutation({ ...pod, spec: { ...pod.spec, affinity } }, domainName, purposes, classes);
    return [{ op: 'add', path: pointer('spec', 'affinity'), value: affinity }, ...rest];
  }
  const sameRack = sameRackOf(pod.metadata);
  return [
    ...claimForPod(pod, domainName),
    ...claimForContainers(pod, purposes, classes),
    ...domainLabel(pod, domainName),
    ...(sameRack ? rackAffinity(pod, domainName, sameRack) : []),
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

/** No existing label fits every kind of gang. This one selects a domain's pods, for their affinity and before its deletion. */
function domainLabel({ metadata }: AdmittedPod, domainName: string): PatchOperation[] {
  if (metadata.labels[AUTOMATIC_LABEL] === domainName) return [];
  return [{ op: 'add', path: pointer('metadata', 'labels', AUTOMATIC_LABEL), value: domainName }];
}

const ownTermSchema = v.object({
  labelSelector: v.object({ matchLabels: v.object({ [AUTOMATIC_LABEL]: v.string() }) }),
});
const isOwnTerm = (term: unknown): boolean =>
  v.is(ownTermSchema, term) || v.is(v.object({ podAffinityTerm: ownTermSchema }), term);

function rackAffinity({ metadata, spec }: AdmittedPod, domainName: string, sameRack: SameRack): PatchOperation[] {
  const podAffinity = spec.affinity?.podAffinity;
  const field = sameRack === 'required' ? REQUIRED : PREFERRED;
  if (metadata.labels[AUTOMATIC_LABEL] === domainName && podAffinity?.[field].some(isOwnTerm)) return [];
  const othersIn = (name: typeof field): unknown[] => podAffinity?.[name].filter((each) => !isOwnTerm(each)) ?? [];
  const term = { topologyKey: RACK_LABEL, labelSelector: { matchLabels: { [AUTOMATIC_LABEL]: domainName } } };
  const terms = { ...podAffinity, [REQUIRED]: othersIn(REQUIRED), [PREFERRED]: othersIn(PREFERRED) };
  terms[field].push(sameRack === 'required' ? term : { weight: 100, podAffinityTerm: term });
  return [{ op: 'add', path: pointer('spec', 'affinity'), value: { ...spec.affinity, podAffinity: terms } }];
}

/** The API server leaves an empty list out, and JSON Patch cannot append to a list that is absent. */
function append(path: readonly (string | number)[], existing: readonly unknown[], value: unknown): PatchOperation {
  return existing.length > 0
    ? { op: 'add', path: pointer(...path, '-'), value }
    : { op: 'add', path: pointer(...path), value: [value] };
}
