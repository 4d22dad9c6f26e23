import { readdirSync, readFileSync } from 'node:fs';
import * as reasons from '@compute-domains/api/reasons';
import { expect, test } from 'vitest';
import { ANALYZERS, MEANINGS } from '../src/analyzers/all.ts';
import { COMMANDS } from '../src/commands/program.ts';
import { diagnose } from '../src/doctor/checks.ts';

const page = (name) => readFileSync(new URL(`../../../docs/${name}.md`, import.meta.url), 'utf8');

test('the manual explains every reason and condition of the API', () => {
  const lists = Object.entries(reasons).filter(([name]) => name.endsWith('_REASONS'));
  const unexplained = lists.flatMap(([, list]) => list).filter((reason) => !MEANINGS.has(reason));
  for (const reason of unexplained) expect(page('monitoring')).toContain(`\n| \`${reason}\` | `);
  for (const type of reasons.CONDITION_TYPES) expect(page('monitoring')).toContain(`\`${type}\``);
});

test('the manual has a row for every command and every check', () => {
  const { checks } = diagnose({ controllers: { deployments: [], leases: [] }, webhook: {} }, []);
  for (const { name } of [...COMMANDS, ...checks])
    expect(page('kubectl')).toMatch(new RegExp(`^\\| \`${name}[\` ]`, 'm'));
});

test('every analyzer is listed, has a place of its own, and gives only reasons that are explained once', () => {
  const folder = new URL('../src/analyzers/', import.meta.url);
  const source = readdirSync(folder)
    .map((file) => readFileSync(new URL(file, folder), 'utf8'))
    .join('');
  const orders = [...source.matchAll(/^ {2}order: (\d+),$/gm)].map(([, order]) => Number(order));
  expect([...new Set(ANALYZERS.map(({ order }) => order))]).toEqual(orders.sort((a, b) => a - b));
  expect([...source.matchAll(/reason: '(\w+)'/g)].filter(([, reason]) => !MEANINGS.has(reason))).toEqual([]);
  expect(ANALYZERS.flatMap((analyzer) => Object.keys(analyzer.reasons ?? {}))).toEqual([...MEANINGS.keys()]);
});
