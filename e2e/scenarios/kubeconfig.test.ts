import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import * as http from 'node:http';
import * as https from 'node:https';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { DOMAINS } from '@compute-domains/api/names';
import { dump } from 'js-yaml';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { CONTROLLER_ACCOUNT, DRIVER_NAMESPACE, startCluster } from '../harness/control-plane/cluster.ts';
import { API_PORT, type ControlPlane } from '../harness/control-plane/control-plane.ts';
import { Relay } from '../harness/network/relay.ts';
import { BASE_PATH, tool } from '../harness/paths.ts';
import { Child, outputOf } from '../harness/processes/child.ts';
import { ControllerProcess } from '../harness/processes/controller-process.ts';
import { kubeconfigOf } from '../harness/processes/sandbox.ts';
import { until } from '../harness/wait.ts';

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

  relay.silence();
  relay.open();

  const restarts = async () => (await controller.metrics()).match(/^compute_domains_watch_restarts_total\{/gm)?.length;
  await expect.poll(restarts, { timeout: 30_000 }).toBe(7);
  await expectDomainToComeAndGo();
});

test('a proxy-url', async () => {
  const targets = new Set();
  const proxy = http.createServer().on('connect', ({ url }, client) => {
    targets.add(url);
    const server = connect(API_PORT, plane.subnet.host, () => client.write('HTTP/1.1 200 OK\r\n\r\n'));
    client.on('error', () => server.destroy()).pipe(server);
    server.on('error', () => client.destroy()).pipe(client);
  });

  await expectToWork(save(config({ cluster: { 'proxy-url': `http://${await listen(proxy)}` } })));

  expect([...targets]).toEqual([`${plane.subnet.host}:${API_PORT}`]);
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
    expect(controller.lines.join('\n')).toContain('Unauthorized');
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
