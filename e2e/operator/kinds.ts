import { CRDS, type Resource } from '@compute-domains/kube/client/resource';
import type { Api } from '../harness/control-plane/api.ts';
import { until } from '../harness/wait.ts';

/** Serves another project's kind, with any fields. No operator acts on it, so the test writes what that would. */
export async function installKind(api: Api, apiVersion: string, kind: string): Promise<Resource> {
  const [group, name] = apiVersion.split('/');
  const resource = { apiVersion, kind, plural: `${kind.toLowerCase()}s` };
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  const versions = [{ name, served: true, storage: true, schema }];
  const spec = { group, scope: 'Namespaced', names: { kind, plural: resource.plural }, versions };
  await api.create({ resource: CRDS }, { metadata: { name: `${resource.plural}.${group}` }, spec });
  await until(`${kind} to be served`, () => api.list({ resource }));
  return resource;
}
