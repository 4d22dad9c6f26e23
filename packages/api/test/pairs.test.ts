import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { holds, textOf, unlessRefused } from '../../service/test/property.ts';
import { formatPairs, parseFeatureGates } from '../src/gates.ts';
import { parseImexOverrides } from '../src/overrides.ts';

const key = fc.stringMatching(/^[A-Z][A-Za-z_]{0,8}$/);
const mapOf = (value) => fc.array(fc.tuple(key, value)).map((pairs) => new Map(pairs));

describe('feature gates', () => {
  test('survive the trip from the controller to a daemon', () =>
    holds(mapOf(fc.boolean()), (gates) => expect(parseFeatureGates(formatPairs(gates))).toEqual(gates)));

  test("take spaces, stray commas and Go's booleans, and the last value wins", () => {
    expect(Object.fromEntries(parseFeatureGates(' A = T ,, B=1,B=False,'))).toEqual({ A: true, B: false });
  });

  test.each([
    ['A', '"A" is not of the form Name=value'],
    ['A=yes', 'gate A must be true or false, not "yes"'],
    ['IMEXDaemonsWithDNSNames=false', 'driver 570.158.01'],
  ])('%j is refused', (text, message) => expect(() => parseFeatureGates(text)).toThrow(message));

  test('from any text read the same when written out again, or are refused', () =>
    holds(textOf('A', 'B=true', '=', ',', ' ', '0', '\n'), (text) => {
      const gates = unlessRefused(() => parseFeatureGates(text), /not of the form|must be true or false/) ?? new Map();
      expect(parseFeatureGates(formatPairs(gates))).toEqual(gates);
    }));
});

describe('IMEX overrides', () => {
  test('survive the trip from the controller to a daemon', () =>
    holds(mapOf(fc.stringMatching(/^[\w=/.#$-]*$/)), (overrides) => {
      expect(parseImexOverrides(formatPairs(overrides))).toEqual(overrides);
    }));

  test.each([
    ['A=1\nB=2', 'newline'],
    ['A=1\r', 'newline'],
    ['IMEX_NODE_CONFIG_FILE=/x', 'cannot be overridden'],
    ['A=1, imex_cmd_bind_interface_ip =::', 'cannot be overridden'],
  ])('%j is refused', (text, message) => expect(() => parseImexOverrides(text)).toThrow(message));

  test('from any text are one config line each, none of them reserved, or are refused', () =>
    holds(textOf('A', 'B=1', '=', ',', ' ', '\n', '\r', 'IMEX_NODE_CONFIG_FILE='), (text) => {
      const overrides = unlessRefused(() => parseImexOverrides(text), /not of the form|newline|cannot be overridden/);
      for (const [name, value] of overrides ?? []) {
        expect(`${name}=${value}`).toMatch(/^(?!IMEX_NODE_CONFIG_FILE=)\w+=[^\r\n\0]*$/);
      }
    }));
});
