import { DOMAIN_LABEL } from '@compute-domains/api/names';
import { expect, test } from 'vitest';
import { servicesOf } from '../harness/history/services.ts';

const labelling = { at: 1000, podPatch: JSON.stringify({ metadata: { labels: { [DOMAIN_LABEL]: 'uid' } } }) };
const imexRuns = [{ startedAt: 1100, sigtermAt: 33_000 }, { startedAt: 37_000 }];
/** The first job ends after 10 s. The next comes 2 s before IMEX is stopped. */
const needs = () => [
  { from: 900, to: 10_000 },
  { from: 31_000, to: Infinity },
];

test.each([
  ['before the next job came, may leave', [30_000], [10_000, undefined]],
  ['after the next job came, had to stay', [30_000, 32_000], [undefined]],
  ['long ago, had to stay', [12_000], [undefined]],
  ['at no time, had to stay', [], [undefined]],
])('a daemon that last read its Node %s', (_, looks, dismissals) => {
  const requests = [labelling, ...looks.map((at) => ({ at, path: '/api/v1/nodes/node' }))];
  const services = servicesOf({ node: 'node', startedAt: 0, imexRuns }, requests, needs);
  expect(services.map(({ dismissedAt }) => dismissedAt)).toEqual(dismissals);
});
