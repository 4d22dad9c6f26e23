import * as fc from 'fast-check';
import * as v from 'valibot';
import { expect, test } from 'vitest';
import { holds } from '../../service/test/property.ts';
import { cliqueSchema, entrySchema, parseClique } from '../src/clique.ts';

const sound = () => ({
  metadata: {
    name: 'u.c',
    uid: 'k',
    resourceVersion: '1',
    labels: {},
    ownerReferences: [{ uid: 'p' }],
    managedFields: [{ operation: 'Update' }],
  },
  daemons: [{ nodeName: 'n', ipAddress: '10.0.0.1', cliqueID: 'c', index: 0, status: 'Ready' }],
});
const paths = [
  ['metadata'],
  ['daemons'],
  ['daemons', 0],
  ['metadata', 'ownerReferences', 0],
  ['metadata', 'ownerReferences', 0, 'uid'],
  ['metadata', 'managedFields', 0, 'operation'],
  ...Object.keys(sound().metadata).map((field) => ['metadata', field]),
  ...Object.keys(entrySchema.entries).map((field) => ['daemons', 0, field]),
];

test('a sound clique is taken without a copy', () => {
  const raw = sound();
  expect(parseClique(raw)).toBe(raw);
});

test('whatever one field holds, the quick check and the schema agree', () => {
  const value = fc.oneof(fc.constantFrom(undefined, null, 'NotReady', 1.5, 3, [], {}), fc.jsonValue({ maxDepth: 1 }));
  const agree = ([path, spoiled]) => {
    const raw = sound();
    path.slice(0, -1).reduce((object, key) => object[key], raw)[path.at(-1)] = spoiled;
    const verdict = v.safeParse(cliqueSchema, raw);
    if (verdict.success) expect(parseClique(raw)).toEqual(verdict.output);
    else expect(() => parseClique(raw)).toThrow();
  };
  return holds(fc.tuple(fc.constantFrom(...paths), value), agree, 2000);
});
