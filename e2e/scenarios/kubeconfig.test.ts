import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import * as https from 'node:https';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { pipeline } from 'node:stream';
import { DOMAINS } from '@compute-domains/api/names';
import { dump } from 'js-yaml';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { CONTROLLER_ACCOUNT, DRIVER_NAMESPACE, startCluster } from '../harness/control-plane/cluster.ts';
import { API_PORT, type ControlPlane } from '../harness/control-plane/control-plane.ts';
import { Relay } from '../harness/network/relay.ts';
import { BASE_PATH, tool } from '../harness/paths.ts';
import { Child, capture, outputOf } from '../harness/processes/child.ts';
import { ControllerProcess } from '../harness/processes/controller-process.ts';
import { kubeconfigOf } from '../harness/processes/sandbox.ts';
import { until } from '../harness/wait.ts';
import { TestProxy } from '../operator/proxies.ts';

// A service account's user name is too long for a certificate.
const CERTIFICATE_USER = 'certified';
const dir = mkdtempSync(path.join(tmpdir(), 'compute-domains-kubeconfig-'));
const file = (name) => path.join(dir, name);
let plane: ControlPlane;
let token = '';
let count = 0;

beforeAll(async () => {
  const subject = `/CN=${CERTIFICATE_USER}`;
  const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', file('client.key')];
  const args = ['req', '-x509', ...key, '-subj', subject, '-out', file('client.crt')];
  await outputOf({ command: 'openssl', args, env: { PATH: BASE_PATH } });
  plane = await startCluster({ apiServerFlags: [`--client-ca-file=${file('client.crt')}`], controllerManager: false });
  token = await plane.api.token(DRIVER_NAMESPACE, CONTROLLER_ACCOUNT);
  const addSubject = JSON.stringify([
    { op: 'add', path: '/subjects/-', value: { kind: 'User', name: CERTIFICATE_USER } },
  ]);
  const bindings = [`clusterrolebinding/${CONTROLLER_ACCOUNT}`, `rolebinding/${CONTROLLER_ACCOUNT}`];
  await plane.mustKubectl(['patch', '-n', DRIVER_NAMESPACE, ...bindings, '--type=json', '-p', addSubject]);
});
afterAll(async () => {
  await plane?.stop();
  rmSync(dir, { recursive: true, force: true });
});

function config({ cluster, user = { token } } = {}) {
  return kubeconfigOf({ cluster: { server: plane.server, 'certificate-authority': plane.caFile, ...cluster }, user });
}

function save(content, name = `kubeconfig-${++count}`) {
  writeFileSync(file(name), typeof content === 'string' || Buffer.isBuffer(content) ? content : dump(content));
  return file(name);
}

async function startController(KUBECONFIG) {
  const controller = await ControllerProcess.start(plane, { name: 'c', server: plane.server, env: { KUBECONFIG } });
  onTestFinished(() => controller.kill());
  return controller;
}

/** A domain that is created after the first lists takes a watch to be seen, and writes to come and go. */
async function expectDomainToComeAndGo() {
  const name = `domain-${++count}`;
  const domains = { resource: DOMAINS, namespace: 'default' };
  await plane.api.create(domains, { metadata: { name }, spec: { channel: { resourceClaimTemplate: { name } } } });
  await expect.poll(async () => (await plane.api.get({ ...domains, name })).status?.status).toBe('Ready');
  await plane.api.delete({ ...domains, name });
  await expect.poll(() => plane.api.list(domains)).toEqual([]);
}

async function expectToWork(KUBECONFIG) {
  const controller = await startController(KUBECONFIG);
  await controller.untilReady();
  await expectDomainToComeAndGo();
  expect(await controller.stop()).toMatchObject({ code: 0 });
  expect(controller.lines.filter((line) => /^\S+ (WARN|ERROR) /.test(line))).toEqual([]);
}

async function listen(server) {
  await once(server.listen(0, plane.subnet.host), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return `${plane.subnet.host}:${server.address().port}`;
}

test('a server that speaks only HTTP/1.1, under a path prefix', async () => {
  const seen = new Set();
  const ca = readFileSync(plane.caFile);
  const front = https.createServer({ cert: ca, key: readFileSync(plane.keyFile) }, (request, response) => {
    const { method, headers, url, httpVersion } = request;
    seen.add(`${httpVersion} ${url.slice(0, '/clusters/one/'.length)}`);
    const upstream = https.request(
      plane.server + url.replace('/clusters/one', ''),
      { method, headers, ca },
      (reply) => {
        response.writeHead(reply.statusCode, reply.headers).flushHeaders();
        reply.on('error', () => response.destroy()).pipe(response);
      },
    );
    response.on('close', () => response.writableFinished || upstream.destroy());
    request.pipe(upstream.on('error', () => response.destroy()));
  });

  await expectToWork(save(config({ cluster: { server: `https://${await listen(front)}/clusters/one/` } })));

  expect([...seen]).toEqual(['1.1 /clusters/one/']);
});

async function startKubectlProxy() {
  const args = ['proxy', '--port=0', `--kubeconfig=${save(config())}`];
  const proxy = new Child({ command: tool('kubectl'), args, env: plane.env });
  onTestFinished(() => proxy.kill());
  const [, port] = await until('the proxy', () => /127\.0\.0\.1:(\d+)/.exec(proxy.lines.join()));
  return { host: '127.0.0.1', port: Number(port) };
}

const plainHttp = ({ port }) => save(kubeconfigOf({ cluster: { server: `http://127.0.0.1:${port}` }, user: {} }));

test('kubectl proxy: plain HTTP and no credentials', async () => {
  await expectToWork(plainHttp(await startKubectlProxy()));
});

test('connections go silent over HTTP/1.1, which has no pings: they are replaced within 30 s', async () => {
  const relay = await Relay.start(await startKubectlProxy());
  onTestFinished(() => relay.close());
  const controller = await startController(plainHttp(relay));
  await controller.untilReady();

  const resourcesIn = async (series) =>
    [...new Set([...(await controller.metrics()).matchAll(series)].map(([, resource]) => resource))].sort();
  const askedFor = (verb) =>
    resourcesIn(new RegExp(`^compute_domains_api_requests_total\\{verb="${verb}",resource="(\\w+)"`, 'gm'));
  // The controller is ready before its watches are open, and one that opened after the fault would never be replaced.
  const watched = await until('the watches to be open', async () => {
    const [listed, open] = [await askedFor('list'), await askedFor('watch')];
    return listed.join() === open.join() && open;
  });
  relay.silence();
  relay.open();
  const restarted = () => resourcesIn(/^compute_domains_watch_restarts_total\{resource="(\w+)"/gm);
  expect(watched).toContain('computedomains');
  await expect.poll(restarted, { timeout: 30_000 }).toEqual(watched);
  await expectDomainToComeAndGo();
});

async function startProxy(scheme, options) {
  const { host } = plane.subnet;
  const tls = { cert: readFileSync(plane.caFile), key: readFileSync(plane.keyFile) };
  const proxy = await TestProxy.start({ scheme, host, target: { host, port: API_PORT }, tls, ...options });
  onTestFinished(() => proxy.close());
  return proxy;
}

test('a proxy-url', async () => {
  const proxy = await startProxy('http');

  await expectToWork(save(config({ cluster: { 'proxy-url': `http://${proxy.address}` } })));

  expect([...proxy.asked]).toEqual([`${plane.subnet.host}:${API_PORT}`]);
});

describe.each([
  ['that expires', { expirationTimestamp: new Date(Date.now() + 3_600_000).toISOString() }],
  ['that does not expire', {}],
])('an exec credential plugin with a token %s', (_, expiry) => {
  const apiVersion = 'client.authentication.k8s.io/v1';
  const credential = (token) => JSON.stringify({ apiVersion, kind: 'ExecCredential', status: { token, ...expiry } });

  /** The plugin prints one file, and counts its runs in another. */
  function plugin(firstToken) {
    const [runs, answer] = [save(''), save(credential(firstToken))];
    const args = ['-c', 'cat "$1"; echo run >> "$0"', runs, answer];
    const kubeconfig = save(config({ user: { exec: { apiVersion, command: 'sh', args, interactiveMode: 'Never' } } }));
    return { kubeconfig, answer, runs: () => readFileSync(runs, 'utf8') };
  }

  test('is run once', async () => {
    const { kubeconfig, runs } = plugin(token);

    await expectToWork(kubeconfig);

    expect(runs()).toBe('run\n');
  });

  test('is run again when the server turns the token down', async () => {
    const { kubeconfig, answer, runs } = plugin('revoked');
    const controller = await startController(kubeconfig);
    await until('the first run', runs);

    writeFileSync(answer, credential(token));

    await controller.untilReady();
    await expect.poll(() => controller.lines.join('\n')).toContain('Unauthorized');
  });
});

test('a client certificate in files beside the kubeconfig', async () => {
  await expectToWork(save(config({ user: { 'client-certificate': 'client.crt', 'client-key': 'client.key' } })));
});

test('an embedded client certificate and authority, in a file with a BOM and CRLF', async () => {
  const embed = (name) => readFileSync(name, 'base64');
  const cluster = { 'certificate-authority': undefined, 'certificate-authority-data': embed(plane.caFile) };
  const user = { 'client-certificate-data': embed(file('client.crt')), 'client-key-data': embed(file('client.key')) };

  await expectToWork(save(`\uFEFF${dump(config({ cluster, user })).replaceAll('\n', '\r\n')}`));
});

test('a list of files: one absent, one with the context, one in UTF-16 with the user', async () => {
  const { users, ...rest } = config();
  const second = Buffer.from(`\uFEFF${dump({ apiVersion: 'v1', kind: 'Config', users })}`, 'utf16le');

  await expectToWork([file('absent'), save(rest), save(second)].join(path.delimiter));
});

describe('the plugin reaches what kubectl reaches', () => {
  const NAMESPACE = 'kube-public';
  const FOUND = 'computedomain.resource.nvidia.com/reached\n';
  const COMMANDS = [
    ['get', 'computedomains'],
    ['computedomain', 'list'],
  ].map((words) => [...words, '-n', NAMESPACE, '-o', 'name']);
  /** Go uses no proxy from the environment for a loopback address. Only the tests' proxies know this name. */
  const BY_NAME = { server: 'https://api.cluster.invalid', 'tls-server-name': 'kubernetes' };
  const LOGIN = 'me:p@ss/wörd';
  const ENCODED_LOGIN = 'me:p%40ss%2Fw%C3%B6rd';
  const admin = { token: '' };

  beforeAll(async () => {
    admin.token = readFileSync(`${plane.kubeconfig}.token`, 'utf8');
    const spec = { channel: { resourceClaimTemplate: { name: 'channel' } } };
    await plane.api.create({ resource: DOMAINS, namespace: NAMESPACE }, { metadata: { name: 'reached' }, spec });
    const create = (...words) => plane.mustKubectl(['create', '-n', NAMESPACE, ...words]);
    await create('role', 'reader', '--verb=list', '--resource=computedomains');
    await create('rolebinding', 'reader', '--role=reader', '--group=lecteurs, équipe');
  });

  /** Runs kubectl's own command and then the plugin's, and expects the same of both. */
  async function expectOfBoth(expected, KUBECONFIG, { env, flags = [], afterEach } = {}) {
    for (const words of COMMANDS) {
      const command = {
        command: tool('kubectl'),
        args: [...words, ...flags],
        env: { ...plane.env, KUBECONFIG, ...env },
      };
      const output = await capture(command);
      expect(output, `${words[0]}: ${output.stderr}`).toMatchObject(expected);
      afterEach?.();
    }
  }
  const reached = { code: 0, stdout: FOUND };
  const refused = (message) => ({ stdout: '', stderr: expect.stringMatching(message) });
  const through =
    (proxy, ...asked) =>
    () => {
      expect([...proxy.asked]).toEqual(asked);
      proxy.asked.clear();
    };

  test('beside a context with no cluster, a cluster with no server, and an empty file', async () => {
    const whole = config();
    whole.contexts.unshift({ name: 'unrelated', context: { cluster: '', user: '' } });
    whole.clusters.unshift({ name: 'unrelated', cluster: { server: '' } });
    await expectOfBoth(reached, [save(''), save(whole)].join(path.delimiter));
  });

  test('with --cluster and --user in place of those of the context', async () => {
    const whole = config({ cluster: { server: undefined }, user: { token: 'wrong' } });
    for (const list of ['clusters', 'users']) whole[list].push({ ...config()[list][0], name: 'other' });
    await expectOfBoth(reached, save(whole), { flags: ['--cluster=other', '--user=other'] });
  });

  test('as a member of groups, from the kubeconfig or from flags', async () => {
    const groups = ['lecteurs, équipe', 'others'];
    const member = save(config({ user: { ...admin, as: 'zoë', 'as-groups': groups } }));
    await expectOfBoth(reached, member);
    await expectOfBoth(refused(/User "zoë" cannot list/), member, { flags: ['--as-group=others'] });
    const flags = ['--as=bob', '--as-uid=7', ...groups.map((group) => `--as-group=${group}`)];
    await expectOfBoth(reached, save(config({ user: admin })), { flags });
  });

  test.each(['0', '10'])('with --request-timeout=%s', async (timeout) => {
    await expectOfBoth(reached, save(config()), { flags: [`--request-timeout=${timeout}`] });
  });

  test.each(['http', 'https', 'socks5'])('through HTTPS_PROXY=%s://user:password@…', async (scheme) => {
    const proxy = await startProxy(scheme, { login: LOGIN });
    const env = { HTTPS_PROXY: `${scheme}://${ENCODED_LOGIN}@${proxy.address}` };
    const afterEach = through(proxy, 'api.cluster.invalid:443');
    await expectOfBoth(reached, save(config({ cluster: BY_NAME })), { env, afterEach });
  });

  test('through HTTP_PROXY, to a server without TLS', async () => {
    const proxy = await startProxy('http', { target: await startKubectlProxy(), login: LOGIN });
    const kubeconfig = save(kubeconfigOf({ cluster: { server: 'http://api.cluster.invalid:8001' }, user: {} }));
    const env = { http_proxy: `${ENCODED_LOGIN}@${proxy.address}` };
    await expectOfBoth(reached, kubeconfig, { env, afterEach: through(proxy, 'api.cluster.invalid:8001') });
  });

  test('past the proxy when NO_PROXY has the range of the server', async () => {
    const proxy = await startProxy('http');
    const front = createServer((client) => pipeline(client, connect(API_PORT, plane.subnet.host), client, () => {}));
    await once(front.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void front.close());
    // A connection to 0.0.0.0 goes to 127.0.0.1, but Go does not count that address as loopback.
    const address = `0.0.0.0:${front.address().port}`;
    const kubeconfig = save(config({ cluster: { ...BY_NAME, server: `https://${address}` } }));
    const env = (NO_PROXY) => ({ HTTPS_PROXY: proxy.address, NO_PROXY });
    await expectOfBoth(reached, kubeconfig, { env: env('.invalid'), afterEach: through(proxy, address) });
    await expectOfBoth(reached, kubeconfig, { env: env('.invalid, 0.0.0.0/8'), afterEach: through(proxy) });
  });

  test('through a socks5 proxy-url, to a server given by its address', async () => {
    const proxy = await startProxy('socks5');
    const kubeconfig = save(config({ cluster: { 'proxy-url': `socks5://${proxy.address}` } }));
    await expectOfBoth(reached, kubeconfig, { afterEach: through(proxy, `${plane.subnet.host}:${API_PORT}`) });
  });

  test("but not past a proxy's refusal, or a certificate for another name", async () => {
    const proxy = await startProxy('http', { login: LOGIN });
    const kubeconfig = save(config({ cluster: { server: BY_NAME.server } }));
    await expectOfBoth(refused(/Proxy Authentication Required/), kubeconfig, { env: { HTTPS_PROXY: proxy.address } });
    const env = { HTTPS_PROXY: `${ENCODED_LOGIN}@${proxy.address}` };
    await expectOfBoth(refused(/certificate.*api\.cluster\.invalid/), kubeconfig, { env });
  });

  const apiVersion = 'client.authentication.k8s.io/v1';

  /** A kubeconfig whose credential plugin lies beside it. The script sets `status`. */
  function withPlugin(script, exec, cluster) {
    const name = `plugin-${++count}`;
    const answer = `printf '{"apiVersion":"${apiVersion}","kind":"ExecCredential","status":%s}' "$status"`;
    writeFileSync(file(name), `#!/bin/sh\n${script}\n${answer}\n`, { mode: 0o755 });
    const user = { exec: { apiVersion, command: `./${name}`, interactiveMode: 'IfAvailable', ...exec } };
    return save(config({ cluster, user }));
  }

  test('with a credential plugin at a relative path, which needs KUBERNETES_EXEC_INFO and writes to stderr', async () => {
    const [info, seen] = [save(''), []];
    const status = {
      clientCertificateData: readFileSync(file('client.crt'), 'utf8'),
      clientKeyData: readFileSync(file('client.key'), 'utf8'),
    };
    const kubeconfig = withPlugin(
      'echo "Open the link to log in" >&2; echo "$KUBERNETES_EXEC_INFO" > "$1"',
      { args: [info], env: [{ name: 'status', value: JSON.stringify(status) }], provideClusterInfo: true },
      { extensions: [{ name: 'client.authentication.k8s.io/exec', extension: { audience: 'training' } }] },
    );
    const afterEach = () => seen.push(JSON.parse(readFileSync(info, 'utf8')));
    await expectOfBoth({ ...reached, stderr: 'Open the link to log in\n' }, kubeconfig, { afterEach });
    expect(seen[1]).toEqual(seen[0]);
    expect(seen[1].spec).toMatchObject({ interactive: false, cluster: { config: { audience: 'training' } } });
  });

  test('with a credential plugin that prompts and reads the terminal, but not without one', async () => {
    const script = 'printf "Token: " >&2; read -r typed; status="{\\"token\\":\\"$typed\\"}"';
    const KUBECONFIG = withPlugin(script, { interactiveMode: 'Always' });
    for (const words of COMMANDS) {
      const args = ['--quiet', '--return', '--command', `exec "$KUBECTL" ${words.join(' ')}`, '/dev/null'];
      const env = { ...plane.env, KUBECONFIG, SHELL: '/bin/sh', KUBECTL: tool('kubectl') };
      const { code, stdout } = await capture({ command: 'script', args, env }, `${admin.token}\n`);
      expect({ code, stdout }).toEqual({ code: 0, stdout: expect.stringMatching(/Token: .*\/reached/s) });
    }
    await expectOfBoth(refused(/not a terminal/), KUBECONFIG);
  });
});
