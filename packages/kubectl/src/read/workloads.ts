/** The workloads that create pods through other objects. Their pods are found without them, but a workload may have none. */
import { metaSchema } from '@compute-domains/api/meta';
import type { Client } from '@compute-domains/kube/client/client';
import { PODS, type Resource } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import type { WorkloadObject } from '../report/explanation.ts';
import { ifAllowed } from './access.ts';
import { mentionsGroup } from './pods.ts';
import { POD_OWNERS } from './surroundings.ts';

const API_VERSIONS: Readonly<Record<string, string>> = {
  Deployment: 'apps/v1',
  JobSet: 'jobset.x-k8s.io/v1alpha2',
  LeaderWorkerSet: 'leaderworkerset.x-k8s.io/v1',
  MPIJob: 'kubeflow.org/v2beta1',
  PyTorchJob: 'kubeflow.org/v1',
  RayCluster: 'ray.io/v1',
  RayJob: 'ray.io/v1',
  TrainJob: 'trainer.kubeflow.org/v1alpha1',
};

const suspend = v.optional(v.boolean(), false);
const words = v.optional(v.string(), '');
const workloadSchema = v.object({
  metadata: metaSchema,
  spec: v.optional(v.object({ suspend, runPolicy: v.optional(v.object({ suspend }), {}) }), {}),
  status: v.nullish(
    v.object({
      conditions: v.nullish(v.array(v.object({ type: words, status: words, reason: words, message: words })), []),
    }),
    {},
  ),
});

/** A pod, or any kind of workload whose API is known. */
export function namespacedResource(lowerCaseKind: string): Resource | undefined {
  const builtIn = [PODS, ...POD_OWNERS].find(({ kind }) => kind.toLowerCase() === lowerCaseKind);
  return builtIn ?? workloadResource(lowerCaseKind);
}

/** The kinds of workload, in lower case, of which the user can see one with this name. */
export async function kindsNamed(client: Client, namespace: string, name: string): Promise<string[]> {
  const kinds = [...Object.keys(API_VERSIONS), 'Job', 'StatefulSet', 'Pod'].map((kind) => kind.toLowerCase());
  const found = await Promise.all(
    kinds.map((kind) => {
      const resource = namespacedResource(kind);
      return resource && ifAllowed(client.get({ resource, namespace, name }));
    }),
  );
  return kinds.filter((_, position) => found[position] !== undefined);
}

function workloadResource(lowerCaseKind: string): Resource | undefined {
  const [kind, apiVersion] =
    Object.entries(API_VERSIONS).find(([known]) => known.toLowerCase() === lowerCaseKind) ?? [];
  return kind && apiVersion ? { apiVersion, kind, plural: `${lowerCaseKind}s` } : undefined;
}

/** Undefined when there is none, when the user may not read it, and for a kind that is not listed above. */
export async function readWorkload(
  client: Client,
  namespace: string,
  lowerCaseKind: string,
  name: string,
): Promise<WorkloadObject | undefined> {
  const resource = workloadResource(lowerCaseKind);
  if (!resource) return undefined;
  const raw = await ifAllowed(client.get({ resource, namespace, name }));
  if (raw === undefined) return undefined;
  const { metadata, spec, status } = v.parse(workloadSchema, raw);
  const holding = status.conditions.filter((condition) => condition.status === 'True');
  const failed = holding.find(({ type }) => type === 'Failed');
  return {
    uid: metadata.uid,
    kind: resource.kind,
    mentionsGroup: mentionsGroup(metadata),
    suspended: spec.suspend || spec.runPolicy.suspend,
    hasSucceeded: holding.some(({ type }) => ['Complete', 'Completed', 'Succeeded'].includes(type)),
    failure: failed && (failed.message || failed.reason),
  };
}
