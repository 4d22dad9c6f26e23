/** What the plugin does when its output cannot be written, is not wanted, or is read slowly. */
import { statSync } from 'node:fs';
import path from 'node:path';
import { DOMAINS } from '@compute-domains/api/names';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { ControlPlane } from '../harness/control-plane/control-plane.ts';
import { installCrds } from '../harness/control-plane/crds.ts';
import { tool } from '../harness/paths.ts';
import { capture } from '../harness/processes/child.ts';

const PIPE_CAPACITY = 64 * 1024;
const CROWD = 150;
let plane: ControlPlane;

// No controller runs, so no domain is ever Ready.
beforeAll(async () => {
  plane = await ControlPlane.start();
  await installCrds(plane.api, 'ours');
  const spec = { numNodes: 2, channel: { resourceClaimTemplate: { name: 'channel' } } };
  const create = (namespace, name) => plane.api.create({ resource: DOMAINS, namespace }, { metadata: { name }, spec });
  await create('default', 'train');
  await plane.mustKubectl(['create', 'namespace', 'crowd']);
  for (let n = 0; n < CROWD; n++) await create('crowd', `domain-${n}-`.padEnd(250, 'x'));
});
afterAll(() => plane?.stop());

/** In the script, `plugin` stands for `kubectl computedomain`. */
function shell(script) {
  const args = ['-o', 'pipefail', '-c', `plugin() { "$KUBECTL" computedomain "$@"; }; ${script}`];
  return capture({ command: 'bash', args, env: { ...plane.env, KUBECTL: tool('kubectl') } });
}

const failure = (reason) => ({ code: 2, stdout: '', stderr: `error: cannot write to stdout: ${reason}\n` });

test.each([
  '--help',
  'why --help',
  '--version',
  'list',
  'status train -o yaml',
  'why train',
  'doctor -o json',
  // It has no time-out, so only the lost line of progress can end it.
  'wait train --timeout=-1s',
])('%s reports a full disk in one line', async (args) => {
  expect(await shell(`plugin ${args} >/dev/full`)).toEqual(failure('no space left on device'));
});

test('a descriptor that is not open for writing is reported', async () => {
  expect(await shell('plugin why train 1</dev/null')).toEqual(failure('bad file descriptor'));
});

test('a file that takes only the start of the output is reported', async () => {
  const file = path.join(plane.dir, 'cut-short.json');
  expect(await shell(`ulimit -f 1; plugin list -n crowd -o json >'${file}'`)).toEqual(failure('file too large'));
  expect(statSync(file).size).toBeGreaterThan(0);
});

test.each(['wait train --timeout=-1s -o json', 'why missing'])('%s exits with 2 when stderr is full', async (args) => {
  expect(await shell(`plugin ${args} 2>/dev/full`)).toEqual({ code: 2, stdout: '', stderr: '' });
});

test.each([
  ['--help', 0, ''],
  ['list -n crowd -o json', 0, ''],
  ['why train', 1, ''],
  ['wait train --timeout=1s', 1, 'timed out waiting for default/train\n'],
  ['wait train --timeout=1s -o json 2>&1', 1, ''],
])('%s keeps its own verdict when the pipe is closed', async (args, code, stderr) => {
  // `wait $!` returns once the pipe's only reader has gone.
  expect(await shell(`exec > >(true); wait $!; plugin ${args}`)).toEqual({ code, stdout: '', stderr });
});

test('a slow reader gets all of an output that is larger than the pipe', async () => {
  // The reader stalls after the first byte, for longer than a program waits for its streams at exit.
  const reader = '(dd bs=1 count=1 status=none; sleep 4; cat)';
  const { code, stdout, stderr } = await shell(`plugin list -n crowd -o json | ${reader}`);
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  expect(stdout.length).toBeGreaterThan(PIPE_CAPACITY);
  expect(JSON.parse(stdout).items).toHaveLength(CROWD);
});
