import { writeFileSync } from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { UsageError } from '../../service/src/errors.ts';
import { temporaryFolder } from '../../service/test/temporary-folder.ts';
import { loadCredentials } from '../src/client/credentials.ts';

const kubeconfig = ({ server = 'https://127.0.0.1:1', cluster = '', user = 'token: secret' } = {}) => `apiVersion: v1
kind: Config
current-context: main
contexts:
  - name: main
    context: { cluster: test, user: me, namespace: team }
clusters:
  - name: test
    cluster:
      server: ${server}
      ${cluster}
users:
  - name: me
    user:
      ${user}
`;
const loadFrom = (folder, ...files) =>
  loadCredentials({ kubeconfig: files.map((file) => path.join(folder, file)).join(path.delimiter), env: {} });
const load = (config) => loadFrom(temporaryFolder({ config }), 'config');
const bearerOf = async (credentials) => (await credentials.authorize()).headers.Authorization;

test.each([
  ['as written', (text) => text],
  ['with CRLF', (text) => text.replaceAll('\n', '\r\n')],
  ['with a BOM', (text) => `\uFEFF${text}`],
  ['in UTF-16', (text) => Buffer.from(`\uFEFF${text}`, 'utf16le')],
  ['in big-endian UTF-16', (text) => Buffer.from(`\uFEFF${text}`, 'utf16le').swap16()],
  ['without its last newline', (text) => text.trimEnd()],
])('a kubeconfig %s gives its server, namespace and token', async (_, save) => {
  const credentials = await load(save(kubeconfig()));
  const read = [credentials.server.host, credentials.namespace, await bearerOf(credentials)];
  expect(read).toEqual(['127.0.0.1:1', 'team', 'Bearer secret']);
});

test('a tokenFile is found beside its kubeconfig, follows rotation, and is not lost in mid-rewrite', async () => {
  const folder = temporaryFolder({ config: kubeconfig({ user: 'tokenFile: token' }), token: 'first\n' });
  const credentials = await loadFrom(folder, 'config');
  const seen = [await bearerOf(credentials)];
  for (const token of ['', 'second']) {
    writeFileSync(path.join(folder, 'token'), token);
    seen.push(await bearerOf(credentials));
  }
  expect(seen).toEqual(['Bearer first', 'Bearer first', 'Bearer second']);
});

test('of several files the first to define a name wins, and a missing one is skipped', async () => {
  const other = kubeconfig({ server: 'https://127.0.0.1:2', user: 'tokenFile: absent' });
  const credentials = await loadFrom(temporaryFolder({ one: kubeconfig(), other }), 'missing', 'one', 'other');
  expect([credentials.server.port, await bearerOf(credentials)]).toEqual(['1', 'Bearer secret']);
});

test.each(['', '# Nothing yet.\n', '---\n'])('a file that holds only %j is skipped in a list', async (empty) => {
  const credentials = await loadFrom(temporaryFolder({ empty, config: kubeconfig() }), 'empty', 'config');
  expect(await bearerOf(credentials)).toBe('Bearer secret');
});

test('with neither a kubeconfig nor a pod there is no fallback to localhost', async () => {
  await expect(loadCredentials({ kubeconfig: '', env: {} })).rejects.toThrow(
    'no kubeconfig and no in-cluster credentials',
  );
  await expect(loadFrom(temporaryFolder(), 'absent')).rejects.toThrow(/absent: no such file/);
});

test.each([
  ['text', 'hello', 'not a kubeconfig'],
  ['broken YAML', 'a: [', 'kubeconfig'],
  ['an empty file', '', 'it is empty'],
  ['no current context', kubeconfig().replace('current-context: main', ''), 'no current-context'],
  ['an unknown cluster', kubeconfig().replace('cluster: test', 'cluster: typo'), 'no cluster "typo"'],
  ['an unknown user', kubeconfig().replace('user: me', 'user: typo'), 'no user "typo"'],
  ['a server without a scheme', kubeconfig({ server: '127.0.0.1:1' }), 'not an http or https URL'],
  ['a missing token file', kubeconfig({ user: 'tokenFile: absent' }), 'absent'],
  ['an authority that is not PEM', kubeconfig({ cluster: 'certificate-authority-data: aGVsbG8=' }), 'not in PEM form'],
])('%s is refused in one line that names the file', async (_, config, fault) => {
  const error = await load(config).catch((refusal) => refusal);
  expect(error).toBeInstanceOf(UsageError);
  expect(error.message).toMatch(/^kubeconfig \S+config: [^\n]+$/);
  expect(error.message).toContain(fault);
});
