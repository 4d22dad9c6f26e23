import { once } from 'node:events';
import { existsSync, readFileSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import path from 'node:path';
import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { IMEX_CONFIG_TEMPLATE } from '../harness/nodes/imex-template.ts';
import { Child } from '../harness/processes/child.ts';
import { kubeconfigOf, SANDBOX_SERVER, Sandbox } from '../harness/processes/sandbox.ts';
import { until } from '../harness/wait.ts';

const TEMPLATE = 'imexd/imexd.cfg.tmpl';

let box: Sandbox;
beforeEach(() => {
  box = new Sandbox();
  // Registered first, so it runs after the test's programs have ended.
  onTestFinished(() => box.remove());
});

/** Runs a program until it ends or reaches for the API server, which it does once it has accepted its input. */
async function start(command) {
  const child = new Child(command);
  onTestFinished(() => child.kill());
  await until('the program to end or to connect', () => child.exit || box.connections().length > 0, { intervalMs: 10 });
  return child;
}

async function expectRefusal(command, cause) {
  const before = box.snapshot();
  const { lines, exit } = await start(command);

  expect(box.connections()).toEqual([]);
  expect(lines).toEqual([expect.stringMatching(`^${path.basename(command.command)}: `)]);
  expect(lines[0]).toMatch(cause);
  expect(lines[0]).not.toMatch(/\p{Cc}|\bat .*:\d+:\d+|undefined|\[object /u);
  expect(exit).toEqual({ code: 1, signal: null });
  expect(box.snapshot()).toEqual(before);
}

async function expectAcceptance(command) {
  const child = await start(command);
  expect(child.exit && child.lines).toBeUndefined();
  expect(box.connections()[0]).toBe(SANDBOX_SERVER);
}

describe.each(['daemon', 'controller'])('the %s', (program) => {
  test.each(['1', '1024'])('accepts %s slots in a clique', async (slots) => {
    await expectAcceptance(box[program]({ MAX_NODES_PER_IMEX_DOMAIN: slots }));
  });

  test.each([
    ['MAX_NODES_PER_IMEX_DOMAIN', '0', 'from 1 to 1024'],
    ['MAX_NODES_PER_IMEX_DOMAIN', '1025', 'from 1 to 1024'],
    ['MAX_NODES_PER_IMEX_DOMAIN', '18.5', '"18.5"'],
    ['POD_NAME', undefined, 'is missing'],
    ['FEATURE_GATES', 'MPSSupport=maybe,', 'MPSSupport'],
    ['FEATURE_GATES', 'IMEXDaemonsWithDNSNames=false,', '570.158.01'],
    ['IMEX_CONFIG_OVERRIDES', 'LOG_LEVEL=4\nDAEMONIZE=1', 'newline'],
    ['IMEX_CONFIG_OVERRIDES', 'IMEX_NODE_CONFIG_FILE=/tmp/nodes', 'IMEX_NODE_CONFIG_FILE'],
    ['DNS_NAME_FORMAT', '\u001b[31mshort\nnames', 'hashed, plain'],
    ['HTTP_ENDPOINT', '8080', 'such as :8080'],
    ['KUBE_API_QPS', 'fast', '"fast"'],
  ])('refuses %s=%j', async (variable, value, cause) => {
    await expectRefusal(box[program]({ [variable]: value }), new RegExp(`\\(${variable}\\).*${cause}`));
  });

  test('refuses an HTTP endpoint that is in use', async () => {
    const server = createServer().listen(0, '127.0.0.1');
    onTestFinished(() => server.close());
    await once(server, 'listening');
    const HTTP_ENDPOINT = `127.0.0.1:${server.address().port}`;
    await expectRefusal(box[program]({ HTTP_ENDPOINT }), /--http-endpoint.*in use/);
  });

  test('without credentials says so, and does not turn to the kubeconfig in the home directory', async () => {
    box.write('.kube/config', JSON.stringify(kubeconfigOf()));
    await expectRefusal(box[program]({ KUBECONFIG: undefined }), 'no kubeconfig and no in-cluster credentials');
  });

  test.skipIf(existsSync('/var/run/secrets/kubernetes.io'))('in a pod without a token says so', async () => {
    const [KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT] = SANDBOX_SERVER.split(':');
    const env = { KUBECONFIG: undefined, KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT };
    await expectRefusal(box[program](env), 'no in-cluster credentials');
  });

  test('names a kubeconfig that does not exist', async () => {
    await expectRefusal(box[program]({ KUBECONFIG: box.file('absent') }), `kubeconfig ${box.file('absent')}`);
  });
});

describe('the daemon', () => {
  test.each([
    ['COMPUTE_DOMAIN_UUID', undefined, 'CDI'],
    ['COMPUTE_DOMAIN_UUID', '../other', 'not an ID'],
    ['CLIQUE_ID', 'rack 1', 'not an ID'],
    ['NODE_NAME', '', 'is missing'],
    ['POD_IP', '10.0.0.256', 'not an IP address'],
    ['POD_NAMESPACE', 'a/b', 'not a valid namespace'],
    ['FEATURE_GATES', 'ComputeDomainCliques=false,', 'writes only its clique'],
    ['PEER_CHECK_INTERVAL', '60', '"60"'],
  ])('refuses %s=%j', async (variable, value, cause) => {
    await expectRefusal(box.daemon({ [variable]: value }), new RegExp(`\\(${variable}\\).*${cause}`));
  });

  test.each([
    [[], 'a command is missing: run or check'],
    [['rn'], "unknown command 'rn'"],
    [['run', 'now'], 'too many arguments'],
    [['--pod-ipp=1', 'run'], /--pod-ipp.*did you mean --pod-ip/],
    [['run', '--node-name'], /--node-name.*missing/],
    [['-v', 'high', 'run'], /--v .*"high"/],
  ])('refuses the arguments %j', async (args, cause) => {
    await expectRefusal(box.daemon({}, args), cause);
  });

  test('fails its check in one line when IMEX has no config yet', async () => {
    await expectRefusal(box.daemon({}, ['check']), box.file('imexd/imexd.cfg'));
  });
});

describe('the controller', () => {
  test.each([
    [['--image-name='], /--image-name.*is missing/],
    [['--image-name', 'my image'], /--image-name.*"my image"/],
    [['--additional-namespaces=one,Two'], /--additional-namespaces.*"Two"/],
    [['--imex-mode=hostManaged'], 'HostManagedIMEXDaemon=true'],
    [['--imex-mode=host'], 'driverManaged, hostManaged'],
    [['--imex-isolation=channel'], 'channel isolation is not supported'],
    [['--leader-election-enabled=yes'], /--leader-election-enabled.*"yes"/],
    [['--leader-election-lease-duration=15'], /--leader-election-lease-duration.*"15"/],
    [['--leader-election-enabled', '--leader-election-renew-deadline=20s'], /lease-duration must be longer/],
    [['--cd-daemon-resources={requests'], '--cd-daemon-resources'],
    [['--cd-daemon-resources={"requests":{"cpu":"lots"}}'], /--cd-daemon-resources.*requests.cpu/],
    [['--cd-daemon-node-selector=pool=a'], '--cd-daemon-node-selector'],
    [['--cd-daemon-affinity={"podAffinity":{}}'], /--cd-daemon-affinity.*heeds only/],
    [['run'], 'too many arguments'],
  ])('refuses the arguments %j', async (args, cause) => {
    await expectRefusal(box.controller({}, args), cause);
  });
});

describe('a kubeconfig', () => {
  const base64 = (text) => Buffer.from(text).toString('base64');
  const withParts = (parts) => JSON.stringify(kubeconfigOf(parts));
  const plugin = (command) => ({ exec: { apiVersion: 'client.authentication.k8s.io/v1', command } });

  test.each([
    ['that is empty', '', /empty|not a kubeconfig/],
    ['that is not YAML', 'clusters: [\n  {name: a\n', /\(\d+:\d+\)/],
    ['that is some other text', 'hello\n', 'not a kubeconfig'],
    ['whose clusters are no list', JSON.stringify({ ...kubeconfigOf(), clusters: 3 }), 'no cluster'],
    ['without a current context', JSON.stringify({ ...kubeconfigOf(), 'current-context': '' }), 'no current-context'],
    ['that lacks its cluster', withParts({ context: { cluster: 'other' } }), 'no cluster "other"'],
    ['that lacks its user', withParts({ context: { user: 'other' } }), 'no user "other"'],
    ['without a server', withParts({ cluster: { server: undefined } }), 'server'],
    ['whose server is no URL', withParts({ cluster: { server: SANDBOX_SERVER } }), 'not an http or https URL'],
    ['whose proxy is no URL', withParts({ cluster: { 'proxy-url': 'nonsense' } }), 'proxy'],
    ['whose authority is missing', withParts({ cluster: { 'certificate-authority': 'ca.crt' } }), 'ca.crt'],
    ['whose authority is not PEM', withParts({ cluster: { 'certificate-authority-data': base64('x') } }), 'PEM'],
    ['whose token file is missing', withParts({ user: { tokenFile: 'token.txt' } }), 'token.txt'],
    [
      'whose client certificate is not PEM',
      withParts({ user: { 'client-certificate-data': base64('x'), 'client-key-data': base64('y') } }),
      'client certificate',
    ],
    ['whose credential plugin is missing', withParts({ user: plugin('no-such-plugin') }), 'no-such-plugin'],
    ['whose credential plugin fails', withParts({ user: plugin('false') }), 'credential plugin false'],
    ['whose credential plugin prints nothing', withParts({ user: plugin('true') }), 'credential plugin true'],
  ])('%s is refused', async (_, content, cause) => {
    box.write('kubeconfig', content);
    const detail = typeof cause === 'string' ? cause : cause.source;
    await expectRefusal(box.controller(), new RegExp(`kubeconfig \\S+/kubeconfig: .*(${detail})`));
  });
});

describe("IMEX's config template", () => {
  test('must exist', async () => {
    rmSync(box.file(TEMPLATE));
    await expectRefusal(box.daemon(), `cannot read ${box.file(TEMPLATE)}`);
  });

  test.each([
    [
      'with an unknown placeholder',
      `${IMEX_CONFIG_TEMPLATE}A={{ .NewField }}\n`,
      'line 9: unknown placeholder .*NewField',
    ],
    ['with an open placeholder', IMEX_CONFIG_TEMPLATE.replace('Path }}', 'Path'), 'line 5: .*closing'],
    ['with a stray line', `${IMEX_CONFIG_TEMPLATE}\u0000\u0001 stray\n`, 'line 9: expected KEY=value'],
    ['that is empty', '', 'IMEX_NODE_CONFIG_FILE'],
  ])('%s is refused', async (_, content, cause) => {
    box.write(TEMPLATE, content);
    await expectRefusal(box.daemon(), new RegExp(`imexd.cfg.tmpl: .*${cause}`));
  });

  const windows = IMEX_CONFIG_TEMPLATE.replaceAll('\n', '\r\n');
  test.each([
    ['as the plugin writes it', IMEX_CONFIG_TEMPLATE],
    ['with CRLF', windows],
    ['with a BOM', `\uFEFF${IMEX_CONFIG_TEMPLATE}`],
    ['without a final newline', IMEX_CONFIG_TEMPLATE.trimEnd()],
    ['without spaces in its placeholders', IMEX_CONFIG_TEMPLATE.replace(/\{\{ (\S+) \}\}/g, '{{$1}}')],
    ['with tabs and spaces in its placeholders', IMEX_CONFIG_TEMPLATE.replace(/\{\{ (\S+) \}\}/g, '{{ \t $1\t  }}')],
    ["with Go's trim markers", IMEX_CONFIG_TEMPLATE.replace(/\{\{ (\S+) \}\}/g, '{{- $1 }}')],
    ['in UTF-16 with CRLF and no final newline', Buffer.from(`\uFEFF${windows.trimEnd()}`, 'utf16le')],
  ])('%s gives the clean config', async (_, content) => {
    box.write(TEMPLATE, content);
    await expectAcceptance(box.daemon());

    const bound = IMEX_CONFIG_TEMPLATE.replace('{{ .IMEXCmdBindInterfaceIP }}', '127.0.0.9');
    const clean = bound.replace('{{ .IMEXDaemonNodesConfigPath }}', box.file('imexd/nodes.cfg'));
    await expect.poll(() => readFileSync(box.file('imexd/imexd.cfg'), 'latin1')).toBe(clean);
  });
});
