import type { Resource } from '@compute-domains/kube/client/resource';

/** `apiVersion` is the version of resource.k8s.io that the cluster serves. */
export function resourceClaims(apiVersion: string): Resource {
  return { apiVersion, kind: 'ResourceClaim', plural: 'resourceclaims' };
}

export function claimTemplates(apiVersion: string): Resource {
  return { apiVersion, kind: 'ResourceClaimTemplate', plural: 'resourceclaimtemplates' };
}
