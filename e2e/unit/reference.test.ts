import { readFileSync } from 'node:fs';
import { CONTROLLER_FLAGS } from '@compute-domains/controller/flags';
import { DAEMON_FLAGS } from '@compute-domains/daemon/flags';
import { expect, test } from 'vitest';
import { OPERATIONS, refreshCauses } from '../../hack/reference/causes.ts';
import { REFERENCE, refresh } from '../../hack/reference/page.ts';

const page = readFileSync(REFERENCE, 'utf8');

test('docs/reference.md is in step with the flags, the chart and the CRDs', () => {
  expect(page, 'run `make docs`').toBe(refresh(page));
});

test('the table of causes is in step with the analyzers', () => {
  const operations = readFileSync(OPERATIONS, 'utf8');
  expect(operations, 'run `make docs`').toBe(refreshCauses(operations));
});

test('it names every flag of both programs', () => {
  const names = [...Object.values(CONTROLLER_FLAGS), ...Object.values(DAEMON_FLAGS)].map(({ name }) => name);
  expect(names.filter((name) => !new RegExp(`\`--?${name}\``).test(page))).toEqual([]);
});

test.each(['--pod-ip', 'imex.mode', 'spec.numNodes', 'daemons[].index'])('a lost row of %s is put back', (name) => {
  const stale = page
    .split('\n')
    .filter((line) => !line.startsWith(`| \`${name}\``))
    .join('\n');
  expect(stale).not.toBe(page);
  expect(refresh(stale)).toBe(refresh(page));
});

test('a table whose markers are lost is an error, and not left to go stale', () => {
  expect(() => refresh(page.replace('<!-- chart-values -->', ''))).toThrow('no marker for chart-values');
});
