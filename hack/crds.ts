/** The chart's CRDs, and NVIDIA's stock CRDs derived from them. The reference page and the tests both need the two. */
import { readdirSync, readFileSync } from 'node:fs';
import path from 'node:path';
import type { V1CustomResourceDefinition, V1JSONSchemaProps } from '@kubernetes/client-node';
import { load } from 'js-yaml';
import { CHART } from './paths.ts';

const STOCK_ENTRY_FIELDS = ['nodeName', 'ipAddress', 'cliqueID', 'index', 'status'];

export function loadCrds(folder: string = path.join(CHART, 'crds')): V1CustomResourceDefinition[] {
  return readdirSync(folder).map(
    (file) => load(readFileSync(path.join(folder, file), 'utf8')) as V1CustomResourceDefinition,
  );
}

function pruneUnknownFields(schema: V1JSONSchemaProps | undefined): void {
  if (!schema) return;
  Reflect.deleteProperty(schema, 'x-kubernetes-preserve-unknown-fields');
  [...Object.values(schema.properties ?? {}), schema.items].forEach(pruneUnknownFields);
}

/** Changes one of our CRDs, in place, into NVIDIA's: without the fields we add, and with `status.nodes` as a map-list. */
export function toStock(crd: V1CustomResourceDefinition): V1CustomResourceDefinition {
  crd.spec.names.shortNames = undefined;
  for (const version of crd.spec.versions) {
    version.additionalPrinterColumns = undefined;
    const { spec, status, daemons } = version.schema?.openAPIV3Schema?.properties ?? {};
    for (const schema of [spec, status]) pruneUnknownFields(schema);
    if (spec) spec.required = ['channel'];
    if (status?.properties) {
      const nodes = {
        ...status.properties.nodes,
        'x-kubernetes-list-type': 'map',
        'x-kubernetes-list-map-keys': ['name'],
      };
      status.properties = { status: status.properties.status ?? {}, nodes };
    }
    const entry = (daemons?.items as V1JSONSchemaProps | undefined)?.properties ?? {};
    for (const field of Object.keys(entry)) if (!STOCK_ENTRY_FIELDS.includes(field)) delete entry[field];
  }
  return crd;
}
