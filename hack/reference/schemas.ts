/** Tables of the chart's values and of the API's fields, both of which a JSON Schema describes. */
import { readFileSync } from 'node:fs';
import path from 'node:path';
import type { V1CustomResourceDefinition } from '@kubernetes/client-node';
import { load } from 'js-yaml';
import { loadCrds, toStock } from '../crds.ts';
import { CHART } from '../paths.ts';
import { code, table } from './markdown.ts';

interface Schema {
  readonly type?: string | readonly string[];
  readonly description?: string;
  readonly enum?: readonly unknown[];
  readonly minimum?: number;
  readonly maximum?: number;
  readonly default?: unknown;
  readonly required?: readonly string[];
  readonly properties?: Readonly<Record<string, Schema>>;
  readonly items?: Schema;
}

interface Field {
  readonly name: string;
  readonly schema: Schema;
  readonly required: boolean;
}

const ENVELOPE = ['apiVersion', 'kind', 'metadata'];

/** Depth first, each object before its fields. */
function fieldsOf({ properties = {}, required = [] }: Schema, prefix = ''): Field[] {
  return Object.entries(properties).flatMap(([key, schema]) => [
    { name: prefix + key, schema, required: required.includes(key) },
    ...fieldsOf(schema.items ?? schema, `${prefix}${key}${schema.items ? '[]' : ''}.`),
  ]);
}

function typeOf({ type: types = '', enum: choices, minimum, maximum }: Schema): string {
  const type = [types].flat().join(' or ');
  if (choices) return choices.map((choice) => code(String(choice))).join(', ');
  if (minimum === undefined) return type;
  return maximum === undefined ? `${type}, ${minimum} or more` : `${type}, ${minimum} to ${maximum}`;
}

function meaningOf({ name, schema }: Field): string {
  if (!schema.description) throw new Error(`${name} has no description`);
  return schema.description;
}

function literal(value: unknown): string {
  if (value === undefined) return '';
  return code(typeof value === 'string' ? value : JSON.stringify(value));
}

function chartTable(): string {
  const read = (file: string): string => readFileSync(path.join(CHART, file), 'utf8');
  const defaults = load(read('values.yaml'));
  const defaultOf = (name: string): unknown =>
    name.split('.').reduce((value, key) => (value as Record<string, unknown> | undefined)?.[key], defaults);
  // The chart's lists hold Kubernetes' own types, such as tolerations, so the fields of their items are left out.
  const rows = fieldsOf(JSON.parse(read('values.schema.json')))
    .filter(({ name, schema }) => !schema.properties && !name.includes('[]'))
    .map((field) => [code(field.name), typeOf(field.schema), literal(defaultOf(field.name)), meaningOf(field)]);
  return table(['Value', 'Type', 'Default', 'Meaning'], rows);
}

function apiTable(kind: string, ours = loadCrds(), nvidias = loadCrds().map(toStock)): string {
  const fieldsIn = (crds: readonly V1CustomResourceDefinition[]): Field[] => {
    const schema = crds.find(({ spec }) => spec.names.kind === kind)?.spec.versions[0]?.schema;
    if (!schema?.openAPIV3Schema) throw new Error(`no CRD describes ${kind}`);
    return fieldsOf(schema.openAPIV3Schema as Schema).filter(({ name }) => !ENVELOPE.includes(name));
  };
  const stock = new Set(fieldsIn(nvidias).map(({ name }) => name));
  const rows = fieldsIn(ours).map((field) => [
    `${code(field.name)}${stock.has(field.name) ? '' : ' †'}`,
    typeOf(field.schema),
    literal(field.schema.default) || (field.required ? 'required' : ''),
    meaningOf(field),
  ]);
  return table(['Field', 'Type', 'Default', 'Meaning'], rows);
}

export function schemaParts(): Record<string, string> {
  // NVIDIA has no such kind, so none of its fields is marked as an addition.
  const records = [load(readFileSync(path.join(CHART, 'files/jobrecords.yaml'), 'utf8')) as V1CustomResourceDefinition];
  return {
    'record-fields': apiTable('JobRecord', records, records),
    'chart-values': chartTable(),
    'domain-fields': apiTable('ComputeDomain'),
    'clique-fields': apiTable('ComputeDomainClique'),
  };
}
