export interface Resource {
  readonly apiVersion: string;
  readonly kind: string;
  readonly plural: string;
}

export const PODS: Resource = { apiVersion: 'v1', kind: 'Pod', plural: 'pods' };
export const NODES: Resource = { apiVersion: 'v1', kind: 'Node', plural: 'nodes' };
export const EVENTS: Resource = { apiVersion: 'v1', kind: 'Event', plural: 'events' };
export const DAEMON_SETS: Resource = { apiVersion: 'apps/v1', kind: 'DaemonSet', plural: 'daemonsets' };
export const REPLICA_SETS: Resource = { apiVersion: 'apps/v1', kind: 'ReplicaSet', plural: 'replicasets' };
export const STATEFUL_SETS: Resource = { apiVersion: 'apps/v1', kind: 'StatefulSet', plural: 'statefulsets' };
export const JOBS: Resource = { apiVersion: 'batch/v1', kind: 'Job', plural: 'jobs' };
export const WEBHOOK_CONFIGURATIONS: Resource = {
  apiVersion: 'admissionregistration.k8s.io/v1',
  kind: 'MutatingWebhookConfiguration',
  plural: 'mutatingwebhookconfigurations',
};
export const LEASES: Resource = { apiVersion: 'coordination.k8s.io/v1', kind: 'Lease', plural: 'leases' };
export const CRDS: Resource = {
  apiVersion: 'apiextensions.k8s.io/v1',
  kind: 'CustomResourceDefinition',
  plural: 'customresourcedefinitions',
};

/** Without a namespace it means all namespaces, or a resource that has none. */
export interface Collection {
  readonly resource: Resource;
  readonly namespace?: string | undefined;
}

export interface ObjectRef extends Collection {
  readonly name: string;
  readonly subresource?: string | undefined;
}

export interface Identity {
  readonly name: string;
  readonly namespace?: string | undefined;
  readonly uid: string;
  readonly resourceVersion: string;
}

export interface KubeObject {
  readonly metadata: Identity;
}

export type Query = Readonly<Record<string, string | number | boolean | undefined>>;

export function refTo(resource: Resource, { metadata }: KubeObject, subresource?: string): ObjectRef {
  return { resource, namespace: metadata.namespace, name: metadata.name, subresource };
}

export function describeRef({ resource, namespace, name }: ObjectRef): string {
  return `${resource.kind} ${namespace ? `${namespace}/` : ''}${name}`;
}

export function pathOf(target: Collection | ObjectRef, query: Query = {}): string {
  const { resource, namespace } = target;
  const segments = [
    ...(namespace === undefined ? [] : ['namespaces', namespace]),
    resource.plural,
    ...('name' in target ? [target.name] : []),
    ...('name' in target && target.subresource ? [target.subresource] : []),
  ];
  const unsafe = segments.find((segment) => ['', '.', '..'].includes(segment) || segment.includes('/'));
  if (unsafe !== undefined) throw new Error(`${JSON.stringify(unsafe)} is not a valid name`);
  const parameters = Object.entries(query)
    .filter(([, value]) => value !== undefined)
    .map(([key, value]) => `${key}=${encodeURIComponent(String(value))}`);
  const root = resource.apiVersion.includes('/') ? '/apis' : '/api';
  const path = `${root}/${resource.apiVersion}/${segments.map(encodeURIComponent).join('/')}`;
  return parameters.length > 0 ? `${path}?${parameters.join('&')}` : path;
}

/** A field selector that matches the value literally. */
export function fieldEquals(field: string, value: string): string {
  return `${field}=${value.replace(/[\\,=]/g, '\\$&')}`;
}

/** Resource versions of one resource are decimal integers that only grow. */
export function isNewer(version: string, than: string): boolean {
  return version.length === than.length ? version > than : version.length > than.length;
}
