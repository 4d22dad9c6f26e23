import { expect, test } from 'vitest';
import { parseArguments } from '../src/arguments.ts';

const parse = (line) => parseArguments(line.split(' '), () => {});

test.each(['why a -n team -o json', '-n=team why -o=json a', 'why -nteam -ojson computedomain.resource.nvidia.com/a'])(
  "kubectl's spellings are read: %s",
  (line) => {
    expect(parse(line)).toEqual({
      request: { command: 'why', name: 'a' },
      options: { namespace: 'team', output: 'json' },
    });
  },
);

test('wait has a time-out unless it is negative', () => {
  expect(parse('wait a').request).toMatchObject({ nodes: 0, timeoutMs: 300_000 });
  expect(parse('wait a --nodes 3 --timeout=-1s').request).toMatchObject({ nodes: 3, timeoutMs: Infinity });
});

test.each([
  ['why', "missing required argument 'name'"],
  ['why a b', 'too many arguments'],
  ['why ../a', 'is not a valid name'],
  ['why a,metadata.namespace=b', 'is not a valid name'],
  ['list -n ..', '-n: ".." is not a valid namespace'],
  ['list -o name', '-o: "name" is not one of json, yaml, wide'],
  ['wait a --timeout 30', 'is not a duration'],
  ['wait a --nodes 1.5', 'is not a whole number'],
  ['stauts a', 'did you mean status?'],
  ['-A', 'give a command'],
])('%s is refused in one line', (line, complaint) => {
  expect(() => parse(line)).toThrow(complaint);
  expect(() => parse(line)).not.toThrow('\n');
});
