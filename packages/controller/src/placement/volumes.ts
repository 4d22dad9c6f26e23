/** Which nodes can reach a pod's persistent volumes. */
import { isDnsSubdomain } from '@compute-domains/api/names';
import { type Placement, termsSchema } from '@compute-domains/api/placement';
import type { CallOptions, Client } from '@compute-domains/kube/client/client';
import type { Resource } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import { getIfPresent } from '../automatic/owners.ts';

const CLAIMS: Resource = { apiVersion: 'v1', kind: 'PersistentVolumeClaim', plural: 'persistentvolumeclaims' };
const VOLUMES: Resource = { apiVersion: 'v1', kind: 'PersistentVolume', plural: 'persistentvolumes' };

const podVolumeSchema = v.object({
  name: v.string(),
  persistentVolumeClaim: v.optional(v.object({ claimName: v.string() })),
  ephemeral: v.optional(v.object({})),
});
const podSpecSchema = v.object({ volumes: v.optional(v.array(podVolumeSchema), []) });
const claimSchema = v.object({
  metadata: v.object({ annotations: v.optional(v.record(v.string(), v.string()), {}) }),
  spec: v.object({ volumeName: v.optional(v.string()) }),
});
const volumeSchema = v.object({
  spec: v.object({ nodeAffinity: v.object({ required: v.object({ nodeSelectorTerms: termsSchema }) }) }),
});

/** Each costs two reads. The scheduler still enforces the rest. */
const MOST_CLAIMS = 16;

/** The scheduler has picked this node for a pod, and waits for the claim's volume to be made there. */
const SELECTED_NODE = 'volume.kubernetes.io/selected-node';

export interface Reach {
  /** As in a node affinity. Empty if any node will do. */
  readonly terms: Placement['terms'];
  /** The claim has its volume, and keeps it. */
  readonly isFinal: boolean;
}

export function volumeClaimsOf(podName: string, podSpec: unknown): string[] {
  const { volumes } = v.parse(podSpecSchema, podSpec);
  const names = volumes.flatMap(({ name, ephemeral, persistentVolumeClaim }) =>
    ephemeral ? `${podName}-${name}` : (persistentVolumeClaim?.claimName ?? []),
  );
  // The API server stores a pod whose claim has an impossible name.
  return names.filter(isDnsSubdomain).slice(0, MOST_CLAIMS);
}

export async function readReach(
  client: Client,
  namespace: string | undefined,
  name: string,
  call: CallOptions,
): Promise<Reach> {
  const claim = v.parse(
    v.optional(claimSchema),
    await getIfPresent(client, { resource: CLAIMS, namespace, name }, call),
  );
  if (!claim?.spec.volumeName || !isDnsSubdomain(claim.spec.volumeName)) {
    const node = claim?.metadata.annotations[SELECTED_NODE];
    const matchFields = node ? [{ key: 'metadata.name', operator: 'In', values: [node] }] : undefined;
    return { terms: matchFields ? [{ matchExpressions: [], matchFields }] : [], isFinal: false };
  }
  const raw = await getIfPresent(client, { resource: VOLUMES, name: claim.spec.volumeName }, call);
  const volume = v.safeParse(volumeSchema, raw);
  return { terms: volume.success ? volume.output.spec.nodeAffinity.required.nodeSelectorTerms : [], isFinal: true };
}
