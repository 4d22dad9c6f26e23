import { load, YAML11_SCHEMA } from 'js-yaml';
import { expect, test } from 'vitest';
import { toYaml } from '../src/render/yaml.ts';
import { exited, report, seen } from './fixtures.ts';

test.each([
  ...['no', 'on', 'y', 'N', 'Off', 'true', 'null', '~', '', '<<'],
  ...['1e3', '12e03456', '0o7', '017', '08', '0x1f', '0X1F', '0b1', '1_000', '0_8', '1_e3', '.5', '1:20', '.inf'],
  ...['2026-01-01', '2026-01-01T00:00:00Z'],
])("the string %j is quoted, since Go's parsers would read it as something else", (name) => {
  expect(toYaml({ name })).toBe(`name: "${name}"\n`);
});

test('numbers, addresses and ordinary names stay bare', () => {
  expect(toYaml([7, '10.0.0.1', 'node-1', null])).toBe('- 7\n- 10.0.0.1\n- node-1\n- null\n');
});

test('a report reads back the same, with a long message on one line', () => {
  const message = 'IMEX said more than fits on a line. '.repeat(5).trim();
  const document = report(seen({ entries: [exited(message)] }));
  const text = toYaml(document);
  expect(text).toContain(`message: ${message}\n`);
  expect(load(text, { schema: YAML11_SCHEMA })).toEqual(document);
});

test('a value that occurs twice is written twice', () => {
  const nodes = ['a'];
  expect(toYaml({ first: nodes, second: nodes })).toBe('first:\n  - a\nsecond:\n  - a\n');
});
