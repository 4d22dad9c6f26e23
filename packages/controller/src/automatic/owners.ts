/** The objects that own labelled pods. The chart's role allows a `get` of each kind in this file. */
import type { ComputeDomain } from '@compute-domains/api/domain';
import { OWNER_ANNOTATION } from '@compute-domains/api/names';
import { hasCode, isAbsent } from '@compute-domains/kube/client/api-error';
import type { CallOptions, Client } from '@compute-domains/kube/client/client';
import {
  JOBS,
  type ObjectRef,
  PODS,
  REPLICA_SETS,
  type Resource,
  STATEFUL_SETS,
} from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import { controllerOf, type Owner, ownersSchema } from './labelled-pod.ts';

/** The kinds that stand between a pod and its job. */
const INTERMEDIATE_OWNERS: readonly Resource[] = [
  PODS,
  JOBS,
  REPLICA_SETS,
  STATEFUL_SETS,
  { apiVersion: 'apps/v1', kind: 'Deployment', plural: 'deployments' },
];

/** These can succeed through one pod and then delete the others, whose end looks like a failure. */
const SUCCESS_CONDITIONS: readonly (readonly [Resource, string])[] = [
  [JOBS, 'SuccessCriteriaMet'],
  [{ apiVersion: 'jobset.x-k8s.io/v1alpha2', kind: 'JobSet', plural: 'jobsets' }, 'Completed'],
  [{ apiVersion: 'kubeflow.org/v2beta1', kind: 'MPIJob', plural: 'mpijobs' }, 'Succeeded'],
  [{ apiVersion: 'kubeflow.org/v1', kind: 'PyTorchJob', plural: 'pytorchjobs' }, 'Succeeded'],
];

/** A LeaderWorkerSet's workers have up to five. The limit also ends a chain that someone has made circular. */
export const MOST_OWNERS = 5;

const ownedSchema = v.object({
  metadata: v.object({ uid: v.string(), deletionTimestamp: v.optional(v.string()), ownerReferences: ownersSchema }),
});
const conditionsSchema = v.object({
  status: v.object({ conditions: v.array(v.object({ type: v.string(), status: v.string() })) }),
});

export interface StoredOwner {
  readonly controller: Owner | undefined;
  readonly isTerminating: boolean;
}

/** Undefined only when the API server says that there is no such object. A proxy with no backend answers 404 too. */
export function getIfPresent(client: Client, ref: ObjectRef, call: CallOptions): Promise<unknown> {
  return client.getOrThrow(ref, call).catch((error: unknown) => {
    if (!isAbsent(error)) throw error;
  });
}

/** Undefined for an owner of any other kind. */
export function refToIntermediate(namespace: string, { apiVersion, kind, name }: Owner): ObjectRef | undefined {
  const resource = INTERMEDIATE_OWNERS.find((each) => each.apiVersion === apiVersion && each.kind === kind);
  return resource && { resource, namespace, name };
}

/** Undefined when the owner is gone. Another UID means just that, and that a newer job has an object of the same name. */
export function parseOwner(raw: unknown, uid: string): StoredOwner | undefined {
  const metadata = raw === undefined ? undefined : v.parse(ownedSchema, raw).metadata;
  if (metadata?.uid !== uid) return undefined;
  return {
    controller: controllerOf(metadata.ownerReferences),
    isTerminating: metadata.deletionTimestamp !== undefined,
  };
}

/** Whether the garbage collector is about to delete a pod, because an owner above it is gone or going. */
export async function isAbandoned(
  client: Client,
  namespace: string,
  podOwner: Owner | undefined,
  call: CallOptions,
): Promise<boolean> {
  for (let [owner, count] = [podOwner, 0]; owner && count < MOST_OWNERS; count++) {
    const ref = refToIntermediate(namespace, owner);
    if (!ref) break;
    const stored = parseOwner(await getIfPresent(client, ref, call), owner.uid);
    if (!stored || stored.isTerminating) return true;
    owner = stored.controller;
  }
  return false;
}

/** Whether the job that owns a domain says that it has succeeded. */
export async function hasOwnerSucceeded(
  client: Client,
  { metadata }: ComputeDomain,
  call: CallOptions,
): Promise<boolean> {
  const [kind, name] = metadata.annotations?.[OWNER_ANNOTATION]?.split('/') ?? [];
  const [resource, success] = SUCCESS_CONDITIONS.find(([each]) => each.kind === kind) ?? [];
  if (!resource || !name) return false;
  const job = await client.get({ resource, namespace: metadata.namespace, name }, call).catch((error: unknown) => {
    // Without the right to ask, the worst outcome is half a minute of warm daemons.
    if (!hasCode(error, 403)) throw error;
  });
  return (
    v.is(conditionsSchema, job) &&
    job.status.conditions.some(({ type, status }) => type === success && status === 'True')
  );
}
