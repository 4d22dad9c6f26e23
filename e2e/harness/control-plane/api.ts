import { hasCode, isConflict } from '@compute-domains/kube/client/api-error';
import type { Selection } from '@compute-domains/kube/client/client';
import { loadCredentials } from '@compute-domains/kube/client/credentials';
import { HttpClient } from '@compute-domains/kube/client/http-client';
import type { Collection, ObjectRef, Resource } from '@compute-domains/kube/client/resource';
import { systemClock } from '@compute-domains/service/clock';
import * as v from 'valibot';

export const NAMESPACES: Resource = { apiVersion: 'v1', kind: 'Namespace', plural: 'namespaces' };
export const SERVICE_ACCOUNTS: Resource = { apiVersion: 'v1', kind: 'ServiceAccount', plural: 'serviceaccounts' };
export const JOBS: Resource = { apiVersion: 'batch/v1', kind: 'Job', plural: 'jobs' };
export const DEPLOYMENTS: Resource = { apiVersion: 'apps/v1', kind: 'Deployment', plural: 'deployments' };
export const REPLICA_SETS: Resource = { apiVersion: 'apps/v1', kind: 'ReplicaSet', plural: 'replicasets' };
export const STATEFUL_SETS: Resource = { apiVersion: 'apps/v1', kind: 'StatefulSet', plural: 'statefulsets' };

export async function clientFor(kubeconfig: string, name: string): Promise<HttpClient> {
  return new HttpClient({ credentials: await loadCredentials({ kubeconfig, env: {} }), clock: systemClock, name });
}

/** The harness's own requests, without a rate limit. */
export class Api {
  readonly client: HttpClient;

  constructor(client: HttpClient) {
    this.client = client;
  }

  get(ref: ObjectRef): Promise<unknown> {
    return this.client.get(ref);
  }

  async list(selection: Selection): Promise<unknown[]> {
    return (await this.client.list(selection, (raw) => raw)).items;
  }

  create(target: Collection | ObjectRef, body: object): Promise<unknown> {
    const typed =
      'name' in target ? body : { apiVersion: target.resource.apiVersion, kind: target.resource.kind, ...body };
    return this.client.write({ verb: 'create', target, body: typed });
  }

  merge(target: ObjectRef, body: object): Promise<unknown> {
    return this.client.write({ verb: 'merge', target, body });
  }

  /** Read, change in place and update, until no conflict is met. */
  async edit<T extends object>(target: ObjectRef, change: (object: T) => void): Promise<unknown> {
    for (;;) {
      const body = (await this.client.getOrThrow(target)) as T;
      change(body);
      try {
        return await this.client.write({ verb: 'update', target, body });
      } catch (error) {
        if (!isConflict(error)) throw error;
      }
    }
  }

  /** Whether or not it exists. */
  async delete(
    target: ObjectRef,
    options: { gracePeriodSeconds?: number; preconditions?: { uid: string }; propagationPolicy?: 'Background' } = {},
  ): Promise<void> {
    try {
      await this.client.write({ verb: 'delete', target, body: options as { preconditions: { uid: string } } });
    } catch (error) {
      if (!hasCode(error, 404, 409)) throw error;
    }
  }

  /** A token of a service account, bound to a pod as a kubelet would ask for it. */
  async token(namespace: string, account: string, pod?: { name: string; uid: string }): Promise<string> {
    const spec = {
      expirationSeconds: 86_400,
      boundObjectRef: pod && { apiVersion: 'v1', kind: 'Pod', name: pod.name, uid: pod.uid },
    };
    const reply = await this.create(
      { resource: SERVICE_ACCOUNTS, namespace, name: account, subresource: 'token' },
      { spec },
    );
    return v.parse(v.object({ status: v.object({ token: v.string() }) }), reply).status.token;
  }
}

/** Maps with a bounded number of calls under way. */
export async function inParallel<T>(
  items: Iterable<T>,
  work: (item: T) => Promise<unknown>,
  width = 16,
): Promise<void> {
  const pending = [...items].values();
  const worker = async (): Promise<void> => {
    for (const item of pending) await work(item);
  };
  await Promise.all(Array.from({ length: width }, worker));
}
