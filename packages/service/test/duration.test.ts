import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseDuration } from '../src/duration.ts';
import { holds, textOf, unlessRefused } from './property.ts';

test.each([
  ['0', 0],
  ['1m30s', 90_000],
  ['1.5h', 5_400_000],
  ['.5s', 500],
  ['+2s', 2000],
  ['-2s', -2000],
  ['1000µs', 1],
])('%s is %d ms', (text, ms) => expect(parseDuration(text)).toBe(ms));

test.each(['', '15', 's', '1d', '1 s', '1s ', '1S', '1s2', '--1s', '1e3s', '1,5s', '2562048h'])(
  '%j is refused',
  (text) => expect(() => parseDuration(text)).toThrow(`${JSON.stringify(text)} is not a duration`),
);

test('terms add up, in any order', () => {
  const unit = fc.constantFrom(['ms', 1], ['s', 1000], ['m', 60_000], ['h', 3_600_000]);
  return holds(fc.array(fc.tuple(fc.nat(9999), unit), { minLength: 1 }), (terms) => {
    const text = terms.map(([amount, [name]]) => amount + name).join('');
    expect(parseDuration(text)).toBe(terms.reduce((sum, [amount, [, ms]]) => sum + amount * ms, 0));
  });
});

test('any text is a finite duration or is refused', () =>
  holds(textOf('1', '0', '.', '-', 's', 'm', 'h', '9'.repeat(400)), (text) => {
    expect(Number.isFinite(unlessRefused(() => parseDuration(text), /is not a duration/) ?? 0)).toBe(true);
  }));
