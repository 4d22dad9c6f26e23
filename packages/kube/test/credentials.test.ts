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

test.each([
  ['a context with no cluster', 'contexts:\n', '  - { name: other, context: {} }\n  - { name: bare }\n'],
  ['a cluster with no server', 'clusters:\n', '  - { name: other, cluster: { insecure-skip-tls-verify: 3 } }\n'],
  ['a user whose files are missing', 'users:\n', '  - { name: other, user: { token-file: absent, exec: {} } }\n'],
])('%s does no harm while it is not in use', async (_, list, entry) => {
  expect(await bearerOf(await load(kubeconfig().replace(list, list + entry)))).toBe('Bearer secret');
});

test('YAML is read as Go reads it: merge keys, `yes`, and the last of two equal keys', async () => {
  const cluster = '<<: { insecure-skip-tls-verify: yes }';
  const credentials = await load(kubeconfig({ cluster, user: 'token: old\n      token: new' }));
  expect(await credentials.authorize()).toMatchObject({
    rejectUnauthorized: false,
    headers: { Authorization: 'Bearer new' },
  });
});

test('impersonation comes from the kubeconfig, and a flag replaces its own field only', async () => {
  const user = '{ as: alice, as-uid: "7", as-groups: [a, b], as-user-extra: { acme.com/team: [x, z] } }';
  const file = path.join(temporaryFolder({ config: kubeconfig({ user }) }), 'config');
  const credentials = await loadCredentials({ kubeconfig: file, env: {}, impersonate: { groups: ['c'] } });
  expect((await credentials.authorize()).headers).toEqual({
    'Impersonate-User': ['alice'],
    'Impersonate-Uid': ['7'],
    'Impersonate-Group': ['c'],
    'Impersonate-Extra-acme.com%2Fteam': ['x', 'z'],
  });
});

test('an oidc auth-provider gives its ID token', async () => {
  const part = (fields) => Buffer.from(JSON.stringify(fields)).toString('base64url');
  const token = `${part({})}.${part({ exp: 2 ** 33 })}.signature`;
  const user = `auth-provider: { name: oidc, config: { id-token: ${token} } }`;
  expect(await bearerOf(await load(kubeconfig({ user })))).toBe(`Bearer ${token}`);
});

test('a credential plugin runs again once its token has expired, and once for all who wait', async () => {
  const status = '{"token":"run-%s","expirationTimestamp":"2030-01-01T00:00:00Z"}';
  const script = `echo >> "$0"; printf '{"status":${status}}' $(wc -l < "$0")`;
  const exec = { command: 'sh', args: ['-c', script, path.join(temporaryFolder(), 'runs')] };
  const file = path.join(temporaryFolder({ config: kubeconfig({ user: JSON.stringify({ exec }) }) }), 'config');
  let now = new Date('2029-12-31');
  const credentials = await loadCredentials({ kubeconfig: file, env: process.env, clock: { date: () => now } });
  expect(await bearerOf(credentials)).toBe('Bearer run-1');
  now = new Date('2030-01-02');
  expect(await Promise.all([bearerOf(credentials), bearerOf(credentials)])).toEqual(['Bearer run-2', 'Bearer run-2']);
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
  ['a cluster with no server', kubeconfig({ server: '' }), 'the cluster "test" has no server'],
  ['a context with no cluster', kubeconfig().replace('cluster: test, ', ''), 'the context "main" names no cluster'],
  ['a field of the wrong type', kubeconfig({ user: 'token: [secret]' }), 'in the user "me", token is not text'],
  ['a group to impersonate without a user', kubeconfig({ user: 'as-groups: [a]' }), 'name a user too'],
  ['a proxy of another protocol', kubeconfig({ cluster: 'proxy-url: ftp://me:secret@proxy' }), 'proxy-url is not'],
  ['a plugin that is missing', kubeconfig({ user: 'exec: { command: ./gone, installHint: "Ask\\nIT." }' }), 'Ask IT.'],
  [
    'a plugin that prints a bare token',
    kubeconfig({ user: 'exec: { command: /bin/echo, args: [secret] }' }),
    'no Exec',
  ],
  ['a missing token file', kubeconfig({ user: 'tokenFile: absent' }), 'absent'],
  ['an authority that is not PEM', kubeconfig({ cluster: 'certificate-authority-data: aGVsbG8=' }), 'not in PEM form'],
])('%s is refused in one line that names the file', async (_, config, fault) => {
  const error = await load(config).catch((refusal) => refusal);
  expect(error).toBeInstanceOf(UsageError);
  expect(error.message).toMatch(/^kubeconfig \S+config: [^\n]+$/);
  expect(error.message).toContain(fault);
  expect(error.message).not.toContain('secret');
});
