import { readdirSync, readFileSync } from 'node:fs';
import path from 'node:path';
import { DETAIL_FIELDS } from '@compute-domains/api/clique';
import { CLIQUES, DOMAINS } from '@compute-domains/api/names';
import { CRDS } from '@compute-domains/kube/client/resource';
import type { V1CustomResourceDefinition, V1JSONSchemaProps } from '@kubernetes/client-node';
import { parse } from 'yaml';
import { CHART } from '../paths.ts';
import { until } from '../wait.ts';
import type { Api } from './api.ts';

/** Ours, NVIDIA's shape derived from ours, or the CRDs in a folder. */
export type CrdChoice = 'ours' | 'stock' | { readonly folder: string };

export function readCrds(choice: CrdChoice): V1CustomResourceDefinition[] {
  const folder = typeof choice === 'string' ? path.join(CHART, 'crds') : choice.folder;
  const crds = readdirSync(folder).map(
    (file): V1CustomResourceDefinition => parse(readFileSync(path.join(folder, file), 'utf8')),
  );
  return choice === 'stock' ? crds.map(toStock) : crds;
}

/** Takes out all that this project adds, and makes `status.nodes` a map-list again. */
function toStock(crd: V1CustomResourceDefinition): V1CustomResourceDefinition {
  crd.spec.names.shortNames = undefined;
  for (const version of crd.spec.versions) {
    version.additionalPrinterColumns = undefined;
    const { status, daemons } = version.schema?.openAPIV3Schema?.properties ?? {};
    if (status?.properties) {
      const nodes = {
        ...status.properties.nodes,
        'x-kubernetes-list-type': 'map',
        'x-kubernetes-list-map-keys': ['name'],
      };
      status.properties = { status: status.properties.status ?? {}, nodes };
    }
    for (const field of DETAIL_FIELDS) delete (daemons?.items as V1JSONSchemaProps | undefined)?.properties?.[field];
  }
  return crd;
}

/** Creates or swaps the CRDs, and waits until both kinds are served. */
export async function installCrds(api: Api, choice: CrdChoice): Promise<void> {
  for (const crd of readCrds(choice)) {
    const ref = { resource: CRDS, name: crd.metadata?.name ?? '' };
    if (await api.get(ref))
      await api.edit<V1CustomResourceDefinition>(ref, (stored) => Object.assign(stored, { spec: crd.spec }));
    else await api.create({ resource: CRDS }, crd);
  }
  for (const resource of [DOMAINS, CLIQUES])
    await until(`${resource.plural} to be served`, () => api.list({ resource }));
}
