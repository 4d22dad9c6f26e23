import { readFileSync } from 'node:fs';
import { load } from 'js-yaml';
import { expect, test } from 'vitest';
import { entrySchema } from '../src/clique.ts';
import { crdFlavor, specSchema, statusSchema } from '../src/domain.ts';
import { CLIQUES, DOMAINS } from '../src/names.ts';
import { MAX_ENTRY_MESSAGE_LENGTH } from '../src/reasons.ts';

const crdOf = ({ plural }) =>
  load(readFileSync(new URL(`../../../charts/compute-domains/crds/${plural}.yaml`, import.meta.url), 'utf8'));
const fieldsOf = (crd) => crd.spec.versions[0].schema.openAPIV3Schema.properties;
const [domain, clique] = [fieldsOf(crdOf(DOMAINS)), fieldsOf(crdOf(CLIQUES))];
const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]));

/** A field with a default is never missing, whether or not it is also listed as required. */
function shapeOfCrd(schema, required = true) {
  const presence = schema.default === undefined ? { required } : { default: schema.default };
  if (schema.enum) return { ...presence, choices: schema.enum };
  if (schema.type === 'array') return { ...presence, items: shapeOfCrd(schema.items) };
  if (schema.type !== 'object') return { ...presence, type: schema.type === 'integer' ? 'number' : schema.type };
  const fields = mapValues(schema.properties, (field, name) =>
    shapeOfCrd(field, schema.required?.includes(name) ?? false),
  );
  return { ...presence, fields };
}

function shapeOfType(schema, presence = { required: true }) {
  if (schema.type === 'optional') {
    return shapeOfType(
      schema.wrapped,
      schema.default === undefined ? { required: false } : { default: schema.default },
    );
  }
  if (schema.options) return { ...presence, choices: schema.options };
  if (schema.item) return { ...presence, items: shapeOfType(schema.item) };
  if (schema.entries) return { ...presence, fields: mapValues(schema.entries, (field) => shapeOfType(field)) };
  return { ...presence, type: schema.type };
}

test.each([
  // The CRD stores a spec without a channel, which the code reports as unsupported.
  ['spec', { ...domain.spec, required: ['channel'] }, specSchema],
  ['status', domain.status, statusSchema],
  ['clique entry', clique.daemons.items, entrySchema],
])('the %s has the same fields, types, defaults and choices in the CRD and in the code', (_, crd, schema) => {
  expect(shapeOfType(schema)).toEqual(shapeOfCrd(crd));
});

test.each([DOMAINS, CLIQUES])('$kind has the names that the code asks for', (resource) => {
  const { group, names, versions, scope } = crdOf(resource).spec;
  expect({ apiVersion: `${group}/${versions[0].name}`, kind: names.kind, plural: names.plural }).toEqual(resource);
  expect(scope).toBe('Namespaced');
});

test('a clique has nothing but its entries', () => {
  expect(Object.keys(clique)).toEqual(['apiVersion', 'kind', 'metadata', 'daemons']);
});

test("the spec has no field that NVIDIA's controller would drop after a rollback", () => {
  expect(Object.keys(domain.spec.properties)).toEqual(['numNodes', 'channel']);
  expect(Object.keys(domain.spec.properties.channel.properties)).toEqual(['resourceClaimTemplate', 'allocationMode']);
});

test('lists with several writers are maps, and the list with one is atomic', () => {
  const keysOf = (list) => list['x-kubernetes-list-map-keys'] ?? list['x-kubernetes-list-type'];
  const { conditions, nodes } = domain.status.properties;
  expect([clique.daemons, conditions, nodes].map(keysOf)).toEqual([['nodeName'], ['type'], 'atomic']);
});

test('the longest message that a daemon writes fits its entry', () => {
  const { message, peerMessage } = clique.daemons.items.properties;
  expect([message.maxLength, peerMessage.maxLength]).toEqual([MAX_ENTRY_MESSAGE_LENGTH, MAX_ENTRY_MESSAGE_LENGTH]);
});

test('a CRD counts as ours only if its status has conditions and counts', () => {
  const crd = crdOf(DOMAINS);
  expect(crdFlavor(crd)).toBe('extended');
  delete fieldsOf(crd).status.properties.joinedNodes;
  expect(crdFlavor(crd)).toBe('stock');
});
