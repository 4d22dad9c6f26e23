import { CLIQUES, DOMAINS } from '@compute-domains/api/names';
import { loadCrds, toStock } from '@compute-domains/hack/crds';
import { CRDS } from '@compute-domains/kube/client/resource';
import type { V1CustomResourceDefinition } from '@kubernetes/client-node';
import { until } from '../wait.ts';
import type { Api } from './api.ts';

/** Ours, NVIDIA's shape derived from ours, or the CRDs in a folder. */
export type CrdChoice = 'ours' | 'stock' | { readonly folder: string };

export function readCrds(choice: CrdChoice): V1CustomResourceDefinition[] {
  if (typeof choice !== 'string') return loadCrds(choice.folder);
  return choice === 'stock' ? loadCrds().map(toStock) : loadCrds();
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
