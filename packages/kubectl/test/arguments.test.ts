import { expect, test } from 'vitest';
import { declareProgram, parseArguments } from '../src/arguments.ts';
import { complete } from '../src/completion.ts';
import { EXAMPLES } from '../src/examples.ts';

const parse = (line) => parseArguments(line.split(' '), () => {});

test.each(['why a -n team -o json', '-n=team why -o=json a', 'why -nteam -ojson computedomain.resource.nvidia.com/a'])(
  "kubectl's spellings are read: %s",
  (line) => {
    expect(parse(line)).toEqual({
      request: { command: 'why', subject: { kind: 'domain', name: 'a' } },
      options: { namespace: 'team', output: 'json' },
    });
  },
);

test.each(['list -l a=b -w --no-headers', 'ls -l=a=b --watch=true --no-headers=true', 'list -wla=b --no-headers'])(
  'the flags of list are read: %s',
  (line) => {
    expect(parse(line).request).toEqual({ command: 'list', selector: 'a=b', watch: true, headers: false });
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

test('wait has a time-out unless it is negative', () => {
  expect(parse('wait a').request).toMatchObject({ nodes: 0, timeoutMs: 300_000 });
  expect(parse('wait a --nodes 3 --timeout=-1s').request).toMatchObject({ nodes: 3, timeoutMs: Infinity });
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

test.each(declareProgram().commands.map((command) => command.name()))(
  'the help of %s has examples that parse',
  (name) => {
    let help = '';
    parseArguments([name, '--help'], (text) => {
      help += text;
    });
    const examples = [...help.matchAll(/^ {2}kubectl computedomain (.+)$/gm)].map(([, line]) => line);
    expect(examples.map((line) => parse(line).request.command)).toEqual(EXAMPLES[name].map(() => name));
  },
);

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
