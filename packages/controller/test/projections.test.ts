import { expect, test } from 'vitest';
import { parseMetadata } from '../src/cache/projections.ts';

test("the cache keeps none of a tenant's own labels and annotations", () => {
  const ours = { 'compute-domains/a': '1', 'resource.nvidia.com/b': '2' };
  const all = { ...ours, 'example.com/filler': 'x' };
  const { metadata } = parseMetadata({
    metadata: { name: 'template', uid: 'uid', resourceVersion: '1', labels: all, annotations: all },
  });
  expect([metadata.labels, metadata.annotations]).toEqual([ours, ours]);
});
