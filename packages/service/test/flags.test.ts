import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { UsageError } from '../src/errors.ts';
import { anyText, integerIn, listOf, parseCommandLine, positiveDuration, positiveNumber } from '../src/flags.ts';
import { parseListenAddress, SERVICE_FLAGS } from '../src/service-flags.ts';
import { holds, textOf, unlessRefused } from './property.ts';

const flags = {
  size: { name: 'max-size', description: '', default: '18', parse: integerIn(1, 1024) },
  owner: { name: 'owner', description: '', parse: anyText },
  names: { name: 'names', description: '', default: '', kind: 'list', parse: listOf(anyText) },
  fast: { name: 'fast', description: '', default: 'false', kind: 'switch', parse: anyText },
  ...SERVICE_FLAGS,
};
const program = { name: 'program', description: '', flags, commands: { run: '', check: '' } };
const read = (args, env = { OWNER: 'me' }) => parseCommandLine(program, args, env).read(flags);

describe('flags', () => {
  test('an argument beats a variable, which beats the default; an empty variable is unset', () => {
    expect(read(['run', '--max-size=3'], { OWNER: 'me', MAX_SIZE: '2' }).size).toBe(3);
    expect(read(['run'], { OWNER: 'me', MAX_SIZE: ' 2\n' }).size).toBe(2);
    expect(read(['run'], { OWNER: 'me', MAX_SIZE: '' }).size).toBe(18);
  });

  test("each of Go's spellings reads the same, before or after the command", () =>
    holds(
      fc.tuple(fc.constantFrom('-', '--'), fc.boolean(), fc.boolean(), fc.nat(1000)),
      ([dashes, joined, before, level]) => {
        const flag = joined ? [`${dashes}v=${level}`] : [`${dashes}v`, String(level)];
        expect(read(before ? [...flag, 'run'] : ['run', ...flag]).verbosity).toBe(level);
      },
      50,
    ));

  test('a switch does not swallow the command', () => {
    expect(parseCommandLine(program, ['--fast', 'check'], {}).command).toBe('check');
    expect(read(['--fast', 'run']).fast).toBe('true');
  });

  test('a list may be repeated, and keeps each item once', () => {
    expect(read(['run', '--names=a, b,', '--names', 'b,c']).names).toEqual(['a', 'b', 'c']);
  });

  test.each([
    [[], 'a command is missing: run or check'],
    [['run', '--max-size=0'], '--max-size (MAX_SIZE): "0" is not a whole number from 1 to 1024'],
    [['run', '--max-size=1e2'], 'not a whole number'],
    [['run', '--max-size'], 'argument missing'],
    [['run', '--max-sise=1'], 'did you mean --max-size?'],
    [['run', '--metrics-path=readyz'], 'not a free URL path'],
    [['run', 'extra'], 'too many arguments'],
  ])('%j is refused by name', (args, message) => expect(() => read(args)).toThrow(message));

  test('a required flag is missed only by the command that reads it', () => {
    const invocation = parseCommandLine(program, ['check'], {});
    expect(invocation.read({ size: flags.size })).toEqual({ size: 18 });
    expect(() => invocation.read(flags)).toThrow('--owner (OWNER) is missing');
  });

  test('any command line is read or refused as bad usage', () => {
    const words = [
      'run',
      'check',
      '--',
      '-',
      '-v',
      '--max-size',
      '--max-size=',
      '--http-endpoint=',
      '--names',
      '7',
      '=',
    ];
    const word = fc
      .oneof(fc.constantFrom(...words), textOf(...words))
      .filter((text) => !/^-+h|^help|version/.test(text));
    return holds(fc.array(word, { maxLength: 4 }), (args) => {
      let size = 1;
      try {
        size = read(args).size;
      } catch (error) {
        expect(error).toBeInstanceOf(UsageError);
      }
      expect(Number.isInteger(size) && size >= 1 && size <= 1024).toBe(true);
    });
  });

  test.each(['0', '-1', 'Infinity', 'NaN', 'ten'])('%j is no rate', (text) =>
    expect(() => positiveNumber(text)).toThrow('not a number above 0'),
  );

  test.each(['0', '-1s'])('%j is no interval', (text) => expect(() => positiveDuration(text)).toThrow('not above 0'));
});

describe('a listen address', () => {
  test('keeps its host and port', () => {
    const host = fc.oneof(fc.ipV4(), fc.ipV6(), fc.domain());
    return holds(fc.tuple(host, fc.nat(65_535), fc.boolean()), ([host, port, bracketed]) => {
      // The DaemonSet brackets the pod's address without knowing its family.
      const mustBracket = host.includes(':') || (bracketed && /^[\d.]+$/.test(host));
      expect(parseListenAddress(mustBracket ? `[${host}]:${port}` : `${host}:${port}`)).toEqual({ host, port });
    });
  });

  test('without a host means every interface', () => {
    expect(parseListenAddress(':8080')).toEqual({ host: undefined, port: 8080 });
  });

  test.each(['8080', 'host', ':65536', '::1:80', 'http://host:80', '[$(POD_IP)]:80'])('%j is refused', (text) =>
    expect(() => parseListenAddress(text)).toThrow('is not an address'),
  );

  test('from any text has a valid port or is refused', () =>
    holds(textOf(':', '[', ']', '8', '99', 'a', '.'), (text) => {
      expect(unlessRefused(() => parseListenAddress(text), /is not an address/)?.port ?? 0).toBeLessThan(65_536);
    }));
});
