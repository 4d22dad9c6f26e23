import { expect, test, vi } from 'vitest';
import { redact } from '../src/bundle/redaction.ts';
import { scrubber, secretsIn } from '../src/bundle/scrubbing.ts';

const inContainer = (fields) => ({ spec: { template: { spec: { initContainers: [{ name: 'main', ...fields }] } } } });

test.each([
  ['a variable of any name', inContainer({ env: [{ name: 'WANDB', value: 'hunter2' }] })],
  ["the daemons' extra variables", inContainer({ env: [{ name: 'CD_DAEMON_EXTRA_ENV', value: '["hunter2"]' }] })],
  [
    'the same as a flag',
    inContainer({ args: ['--cd-daemon-extra-env=["hunter2"]', '--cd-daemon-extra-env', 'hunter2'] }),
  ],
  ['a script', inContainer({ command: ['sh', '-c', 'compute-domain-daemon --token hunter2'] })],
  ['a joined short flag', inContainer({ args: ['-phunter2', '-v', 'hunter2'] })],
  ['a hook', inContainer({ lifecycle: { preStop: { exec: { command: ['login', 'hunter2'] } } } })],
  ["a probe's header", inContainer({ livenessProbe: { httpGet: { httpHeaders: [{ name: 'X', value: 'hunter2' }] } } })],
  ["a probe's query", inContainer({ livenessProbe: { httpGet: { path: '/live?key=hunter2' } } })],
  ['last-applied', { metadata: { annotations: { 'kubectl.kubernetes.io/last-applied-configuration': 'hunter2' } } }],
  [
    "another tool's copy",
    { spec: { template: { metadata: { annotations: { 'kapp.k14s.io/original': 'hunter2' } } } } },
  ],
  [
    'a volume',
    { volumes: [{ csi: { volumeAttributes: { a: 'hunter2' } } }, { flexVolume: { options: { a: 'hunter2' } } }] },
  ],
  ["another driver's parameters", { config: [{ opaque: { driver: 'nic.test', parameters: { key: 'hunter2' } } }] }],
  ['managed fields', { metadata: { managedFields: [{ fieldsV1: { 'k:{"name":"hunter2"}': {} } }] } }],
])('a secret in %s is taken out', (_, object) => {
  expect(JSON.stringify(redact(object, true))).not.toContain('hunter2');
});

test("the driver's settings and records stay", () => {
  const object = {
    metadata: { labels: { env: 'prod', args: 'x' }, annotations: { 'compute-domains/restarts': '[]' } },
    config: [{ opaque: { driver: 'compute-domain.nvidia.com', parameters: { domainID: 'uid' } } }],
    ...inContainer({
      command: ['compute-domain-daemon', '-v', '4', 'run', '--dns-name-format=plain'],
      env: [
        { name: 'FEATURE_GATES', value: 'A=true' },
        { name: 'RESIDENT', value: 'true' },
        { name: 'CD_DAEMON_MAX_UNAVAILABLE', value: '10%' },
        { name: 'TOKEN', valueFrom: { secretKeyRef: { name: 'login', key: 'token' } } },
      ],
    }),
  };
  expect(redact(object, true)).toEqual(object);
});

test('text loses the values of variables that are named as secrets, and the passwords in URLs', () => {
  const env = [
    { name: 'HF_TOKEN', value: 'hf_$&12345' },
    { name: 'USE_AUTH', value: 'true' },
    { name: 'MASTER_ADDR', value: 'train-0.train' },
  ];
  expect(scrubber(secretsIn([inContainer({ env })]))('hf_$&12345 true train-0.train http://me:pw@proxy:1/a@b')).toBe(
    '<redacted> true train-0.train http://<redacted>@proxy:1/a@b',
  );
});

test.each([
  ["a job's container", ['train'], false],
  ["a job's container that takes the controller's name", ['compute-domain-controller'], false],
  ["another container in the driver's namespace", ['train'], true],
])("the driver's variables and flags are not kept in %s", (_, command, isInDriverNamespace) => {
  const env = [{ name: 'HTTP_ENDPOINT', value: 'https://api/?key=hunter2' }];
  const pod = inContainer({ command, args: ['--http-endpoint=hunter2'], env });
  expect(JSON.stringify(redact(pod, isInDriverNamespace))).not.toContain('hunter2');
});

test.each([
  ['AUTH_MODE', 'kubernetes', 'kubernetes.io/hostname'],
  ['MAX_TOKENS', '100000', 'waited 100000 ms'],
  ['SSH_KEY_PATH', '/var/run', 'cannot open /var/run'],
  ['A_TOKEN', 'NotReady', 'the node is NotReady'],
  ['RUN_KEY', 'llama-70b-run-12', 'pod llama-70b-run-12-0'],
  ['API_KEY', 'abc123', 'uid 9abc1234'],
  ['API_KEY', 'abc123', 'docker-pullable://worker@sha256:00'],
])('%s=%s leaves %j as it is', (name, value, text) => {
  const objects = [{ metadata: { name: 'llama-70b-run-12-0' }, ...inContainer({ env: [{ name, value }] }) }];
  expect(scrubber(secretsIn(objects))(text)).toBe(text);
});

test('a password that is a plain word goes if its own pod repeats it', () => {
  const pod = {
    ...inContainer({ env: [{ name: 'PASSWORD', value: 'swordfish' }] }),
    status: { message: 'bad: swordfish' },
  };
  expect(scrubber(secretsIn([pod]))('bad: swordfish')).toBe('bad: <redacted>');
});

test('the work for one text does not grow with the number of secrets', () => {
  const lookUpsAmong = (count) => {
    const secrets = new Set(Array.from({ length: count }, (_, n) => `token-${String(n).padStart(8, '0')}`));
    const scrub = scrubber(secrets);
    const spies = [
      vi.spyOn(secrets, 'has'),
      vi.spyOn(String.prototype, 'replaceAll'),
      vi.spyOn(String.prototype, 'slice'),
    ];
    const text = scrub('a token-00000007, and token-99999999');
    const calls = spies.map((spy) => spy.mock.calls.length);
    vi.restoreAllMocks();
    expect(text).toBe('a <redacted>, and token-99999999');
    return calls;
  };
  expect(lookUpsAmong(1000)).toEqual(lookUpsAmong(10));
});

test("the resolver's options are kept", () => {
  const spec = { dnsConfig: { options: [{ name: 'ndots', value: '1' }] } };
  expect(redact(spec, false)).toEqual(spec);
});
