import { expect, test } from 'vitest';
import { redact, scrub, secretsIn } from '../src/report/redaction.ts';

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
  expect(JSON.stringify(redact(object))).not.toContain('hunter2');
});

test("the driver's settings and records stay", () => {
  const object = {
    metadata: { labels: { env: 'prod', args: 'x' }, annotations: { 'compute-domains/restarts': '[]' } },
    config: [{ opaque: { driver: 'compute-domain.nvidia.com', parameters: { domainID: 'uid' } } }],
    ...inContainer({
      command: ['compute-domain-daemon', '-v', '4', 'run', '--dns-name-format=plain'],
      env: [
        { name: 'FEATURE_GATES', value: 'A=true' },
        { name: 'TOKEN', valueFrom: { secretKeyRef: { name: 'login', key: 'token' } } },
      ],
    }),
  };
  expect(redact(object)).toEqual(object);
});

test('text loses the values of variables that are named as secrets, and the passwords in URLs', () => {
  const env = [
    { name: 'HF_TOKEN', value: 'hf_$&12345' },
    { name: 'USE_AUTH', value: 'true' },
    { name: 'MASTER_ADDR', value: 'train-0.train' },
  ];
  expect(scrub('hf_$&12345 true train-0.train http://me:pw@proxy:1/a@b', secretsIn(inContainer({ env })))).toBe(
    '<redacted> true train-0.train http://<redacted>@proxy:1/a@b',
  );
});

test("the resolver's options are kept", () => {
  const spec = { dnsConfig: { options: [{ name: 'ndots', value: '1' }] } };
  expect(redact(spec)).toEqual(spec);
});
