import { expect, test } from 'vitest';
import { complete } from '../src/commands/completion.ts';
import { COMMANDS, parseArguments } from '../src/commands/program.ts';

const parse = (line) => parseArguments(line.split(' '), () => {});

test.each(['why a -n team -o json', '-n=team why -o=json a', 'why -nteam -ojson computedomain.resource.nvidia.com/a'])(
  "kubectl's spellings are read: %s",
  (line) => {
    expect(parse(line)).toEqual({
      command: expect.objectContaining({ name: 'why' }),
      flags: { subject: { kind: 'domain', name: 'a' } },
      options: { namespace: 'team', output: 'json' },
    });
  },
);

test.each(['list -l a=b -w --no-headers', 'ls -l=a=b --watch=true --no-headers=true', 'list -wla=b --no-headers'])(
  'the flags of list are read: %s',
  (line) => {
    expect(parse(line).flags).toEqual({ selector: 'a=b', watch: true, headers: false });
  },
);

test.each([
  ['0', Infinity],
  ['0s', Infinity],
  ['10', 10_000],
  ['1m', 60_000],
])('--request-timeout=%s is %d ms', (text, ms) => {
  expect(parse(`list --request-timeout=${text}`).options.requestTimeout).toBe(ms);
});

test('--as-group may be repeated, and a comma is part of a name', () => {
  expect(parse('list --as bob --as-group cn=a,ou=b --as-group=c').options).toEqual({
    as: 'bob',
    asGroup: ['cn=a,ou=b', 'c'],
  });
});

test('the flags of wait are read', () => {
  expect(parse('wait a --nodes 3 --timeout=-1s').flags).toMatchObject({ nodes: 3, timeout: -1000 });
});

test.each([
  ['why', "missing required argument 'subject'"],
  ['why a b', 'too many arguments'],
  ['why ../a', 'is not a valid name'],
  ['status a,metadata.namespace=b', 'is not a valid name'],
  ['bundle ../a', 'is not a valid name'],
  ['list -n ..', '-n: ".." is not a valid namespace'],
  ['why a -o name', '-o: "name" is not one of json, yaml, wide'],
  ['why a -w', "unknown option '-w'"],
  ['list --request-timeout=-1s', 'is negative'],
  ['wait a --timeout 30', 'is not a duration'],
  ['wait a --nodes 1.5', 'is not a whole number'],
  ['stauts a', 'did you mean status?'],
  ['-A', 'give a command'],
])('%s is refused in one line', (line, complaint) => {
  expect(() => parse(line)).toThrow(complaint);
  expect(() => parse(line)).not.toThrow('\n');
});

test.each(COMMANDS)('the help of $name has examples that parse', ({ name, examples: declared }) => {
  let help = '';
  parseArguments([name, '--help'], (text) => {
    help += text;
  });
  const examples = [...help.matchAll(/^ {2}kubectl computedomain (.+)$/gm)].map(([, line]) => line);
  expect(examples.map((line) => parse(line).command.name)).toEqual(declared.map(() => name));
  expect(Math.max(...help.split('\n').map(({ length }) => length))).toBeLessThanOrEqual(80);
});

test.each([
  ['w', ['why', 'wait', ':4']],
  ['-n team ra', ['racks', ':4']],
  ['help bu', ['bundle', ':4']],
  ['wait a --n', ['--nodes', '--namespace', ':4']],
  ['list -o ', ['json', 'yaml', 'wide', 'name', ':4']],
  ['why a --output=', ['json', 'yaml', 'wide', ':4']],
  ['why jo', ['job/', 'jobset/', ':6']],
  ['bundle a --file ', [':0']],
  ['wait --nodes ', [':4']],
  ['status ', [':4']],
  ['-n .. ', [':4']],
])('without a cluster, %j completes to %j', async (line, expected) => {
  const answer = await complete(line.split(' '), { KUBECONFIG: '/dev/null' });
  expect(answer.match(/^[^\t\n]+/gm)).toEqual(expected);
});
