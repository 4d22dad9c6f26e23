import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { CONTROLLER_FLAGS, CONTROLLER_PROGRAM, checkSettings } from '@compute-domains/controller/flags';
import { parseCommandLine, variableOf } from '@compute-domains/service/flags';
import { load } from 'js-yaml';
import { describe, expect, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { EVERYTHING, render } from '../chart/render.ts';
import { CHART, tool } from '../harness/paths.ts';

const read = (file) => load(readFileSync(`${CHART}/${file}`, 'utf8'));
const ofKind = (objects, kind) => objects.filter((object) => object.kind === kind);
const podOf = (objects) => ofKind(objects, 'Deployment')[0].spec.template.spec;
const envOf = (objects) => Object.fromEntries(podOf(objects).containers[0].env.map(({ name, value }) => [name, value]));
const nested = (path, value) => path.split('.').reduceRight((inner, key) => ({ [key]: inner }), value);

test("Helm's linter passes it, and its versions are the package's", () => {
  const report = execFileSync(tool('helm'), ['lint', '--strict', CHART, '--set', 'image.repository=cd']).toString();
  expect(report).toContain('0 chart(s) failed');
  expect(read('Chart.yaml')).toMatchObject({ version: manifest.version, appVersion: manifest.version });
});

test('the schema describes every value, and no other', () => {
  const check = (schema, values, path) => {
    expect(schema.description, path).toMatch(/\.$/);
    if (!schema.properties) return;
    const names = Object.keys(schema.properties).filter((name) => name !== 'global');
    expect(names.sort(), path).toEqual(Object.keys(values).sort());
    for (const name of names) check(schema.properties[name], values[name], `${path}.${name}`);
  };
  check(read('values.schema.json'), read('values.yaml'), 'values');
});

describe('by default', () => {
  const objects = render();

  test('two elected replicas run without privileges, under probes and a disruption budget', () => {
    const { spec } = ofKind(objects, 'Deployment')[0];
    expect(spec.replicas).toBe(2);
    expect(podOf(objects)).toMatchObject({
      securityContext: { runAsNonRoot: true, runAsUser: 65532 },
      containers: [
        {
          image: `example.test/cd:${manifest.version}`,
          securityContext: { readOnlyRootFilesystem: true, capabilities: { drop: ['ALL'] } },
          livenessProbe: { httpGet: { path: '/healthz' } },
          readinessProbe: { httpGet: { path: '/readyz' } },
          resources: { requests: { cpu: '50m', memory: '128Mi' } },
        },
      ],
    });
    expect(envOf(objects)).toMatchObject({
      LEADER_ELECTION_ENABLED: 'true',
      LEADER_ELECTION_LEASE_LOCK_NAME: ofKind(objects, 'Lease')[0].metadata.name,
      CD_DAEMON_SERVICE_ACCOUNT_NAME: 'compute-domains-daemon',
    });
    expect(ofKind(objects, 'PodDisruptionBudget')[0].spec.selector).toEqual(spec.selector);
  });

  test('nothing needs the Prometheus Operator or restricts the network', () => {
    expect(objects.filter(({ apiVersion }) => /coreos|networking/.test(apiVersion))).toEqual([]);
  });
});

describe('names', () => {
  // NVIDIA's all start with its chart's name or with compute-domain-, in the singular.
  test.each(['compute-domains', 'nvidia-dra-driver-gpu', '1.5', 'x'.repeat(53)])(
    'of release %s are distinct and valid',
    (name) => {
      const objects = render(EVERYTHING, { name });
      const keys = objects.map(({ kind, metadata }) => `${kind}/${metadata.namespace}/${metadata.name}`);
      expect(new Set(keys).size).toBe(keys.length);
      for (const { metadata } of objects) {
        expect(metadata.name).toMatch(/^compute-domains/);
        expect(metadata.labels['app.kubernetes.io/instance']).toBe(name);
      }
      expect(ofKind(objects, 'Service')[0].metadata.name).toMatch(/^[a-z][-a-z0-9]{0,62}$/);
    },
  );

  test('a namespace that is listed twice, or is the release’s own, gets one set of roles', () => {
    const objects = render({ additionalNamespaces: ['old', 'driver', 'old'] });
    expect(ofKind(objects, 'Role').map(({ metadata }) => metadata.namespace)).toEqual([
      'driver',
      'old',
      'driver',
      'old',
    ]);
    expect(envOf(objects).ADDITIONAL_NAMESPACES).toBe('old');
  });

  test("a Lease that is someone else's is used but not owned", () => {
    const objects = render(nested('controller.leaderElection.existingLease', 'dra-driver-nvidia-gpu-controller'));
    expect(ofKind(objects, 'Lease')).toEqual([]);
    expect(envOf(objects).LEADER_ELECTION_LEASE_LOCK_NAME).toBe('dra-driver-nvidia-gpu-controller');
  });
});

describe('settings', () => {
  test("the daemon's reach the controller", () => {
    const digest = `sha256:${'a'.repeat(64)}`;
    const objects = render({
      image: { repository: 'example.test:5000/team/cd', digest, pullPolicy: 'Always' },
      imagePullSecrets: [{ name: 'a' }, { name: 'b' }],
      featureGates: { One: true, Two: false },
      imex: { maxNodesPerClique: 1024, dnsNameFormat: 'plain', configOverrides: { BIG: 10_000_000, LOW: -1, NO: '' } },
      daemon: { logVerbosity: 0, priorityClassName: 'high', resources: { limits: { cpu: 0.5, memory: 2 ** 30 } } },
    });
    const env = envOf(objects);
    expect(env).toMatchObject({
      IMAGE_NAME: `example.test:5000/team/cd@${digest}`,
      CD_DAEMON_IMAGE_PULL_POLICY: 'Always',
      CD_DAEMON_IMAGE_PULL_SECRET_NAMES: 'a,b',
      CD_DAEMON_PRIORITY_CLASS_NAME: 'high',
      FEATURE_GATES: 'One=true,Two=false,',
      IMEX_CONFIG_OVERRIDES: 'BIG=10000000,LOW=-1,NO=,',
      MAX_NODES_PER_IMEX_DOMAIN: '1024',
      DNS_NAME_FORMAT: 'plain',
      LOG_VERBOSITY_CD_DAEMON: '0',
    });
    expect(JSON.parse(env.CD_DAEMON_RESOURCES).limits).toEqual({ cpu: '0.5', memory: '1073741824' });

    expect(Object.values(CONTROLLER_FLAGS).map(variableOf)).toEqual(expect.arrayContaining(Object.keys(env)));
    const settings = parseCommandLine(CONTROLLER_PROGRAM, [], { ...env, POD_NAME: 'pod' }).read(CONTROLLER_FLAGS);
    expect(checkSettings(settings)).toMatchObject({ maxNodes: 1024, leaseNamespace: 'driver', daemonVerbosity: 0 });
  });

  test("the daemon's own pull secrets replace the shared ones", () => {
    const objects = render({ imagePullSecrets: [{ name: 'a' }], daemon: { imagePullSecrets: [{ name: 'b' }] } });
    expect(envOf(objects).CD_DAEMON_IMAGE_PULL_SECRET_NAMES).toBe('b');
    expect(podOf(objects).imagePullSecrets).toEqual([{ name: 'a' }]);
  });

  test('text stays text, for YAML and for the kubelet', () => {
    const text = `"a": 'b' # {{ c }} \\ é <&>`;
    const values = {
      ...EVERYTHING,
      additionalNamespaces: ['no'],
      imex: { configOverrides: { TEXT: text, VARIABLE: '$(POD_NAME)' } },
      controller: { podAnnotations: { note: `${text}\n---\n` }, podLabels: { on: 'yes' }, priorityClassName: 'null' },
    };
    const objects = render(values, { namespace: '123' });
    expect(envOf(objects).IMEX_CONFIG_OVERRIDES).toBe(`TEXT=${text},VARIABLE=$$(POD_NAME),`);
    expect(ofKind(objects, 'Deployment')[0].spec.template).toMatchObject({
      metadata: { annotations: values.controller.podAnnotations, labels: { on: 'yes' } },
      spec: { priorityClassName: 'null' },
    });
    expect(new Set(objects.map(({ metadata }) => metadata.namespace))).toEqual(new Set(['123', 'no', undefined]));
  });

  test('on OpenShift the platform picks the controller’s user, and the daemon may be root', () => {
    const objects = render({}, { flags: ['--api-versions', 'security.openshift.io/v1'] });
    expect(podOf(objects).securityContext).not.toHaveProperty('runAsUser');
    const role = ofKind(objects, 'Role').find(({ metadata }) => metadata.name === 'compute-domains-daemon');
    expect(role.rules).toContainEqual(expect.objectContaining({ resourceNames: ['anyuid'], verbs: ['use'] }));
  });
});

describe('a wrong value is refused with its name', () => {
  test.each([
    ['image.repository', ''],
    ['image.repository', 'example.test/cd:1.0'],
    ['image.tag', 1.1],
    ['image.digest', 'abc'],
    ['image.pullPolicy', 'always'],
    ['imagePullSecrets', ['name']],
    ['additionalNamespaces', 'a,b'],
    ['additionalNamespaces', ["a'] || true"]],
    ['featureGates.Some', 'yes'],
    ['featureGates.IMEXDaemonsWithDNSNames', false],
    ['imex.mode', 'host'],
    ['imex.mode', 'hostManaged'],
    ['imex.maxNodesPerClique', 0],
    ['imex.maxNodesPerClique', 1025],
    ['imex.maxNodesPerClique', 1.5],
    ['imex.configOverrides.A', 'x,B=y'],
    ['imex.configOverrides.A', 'x\nB=y'],
    ['imex.configOverrides.A', true],
    ['imex.configOverrides.IMEX_NODE_CONFIG_FILE', '/x'],
    ['controller.replicas', -1],
    ['controller.httpPort', 80],
    ['controller.leaderElection.enabled', false],
    ['controller.leaderElection.leaseDuration', 15],
    ['controller.leaderElection.leaseDuration', '10s'],
    ['controller.leaderElection.retryPeriod', '10s'],
    ['controller.leaderElection.retryPeriod', '0s'],
    ['controller.extraEnv', [{ name: 'IMAGE_NAME', value: 'x' }]],
    ['controller.podLabels', { 'app.kubernetes.io/component': 'x' }],
    ['controller.podLabels', { 'a b': 'x' }],
    ['controller.podAnnotations', { 'a b': 'x' }],
    ['daemon.httpPort', 50000],
    ['daemon.resources.limits.memory', '1GB'],
    ['daemon.resources.limits', { mem: '1Gi' }],
    ['monitoring.alerts.notReadyFor', 'soon'],
    ['networkPolicy.apiServerPorts', []],
  ])('%s: %j', (path, value) => {
    expect(() => render(nested(path, value))).toThrow(new RegExp(path.replaceAll('.', '[./]')));
  });

  test('a misspelt or removed key', () => {
    expect(() => render({ controller: { replica: 1 } })).toThrow(/controller.*'replica'/);
    expect(() => render({ imex: { mode: null } })).toThrow(/imex.*mode/);
  });

  test('while the right combinations pass', () => {
    const objects = render({
      imex: { mode: 'hostManaged' },
      featureGates: { HostManagedIMEXDaemon: true },
      controller: { replicas: 1, leaderElection: { enabled: false, leaseDuration: '1m0.5s', retryPeriod: '500ms' } },
    });
    expect(envOf(objects)).toMatchObject({ IMEX_MODE: 'hostManaged', LEADER_ELECTION_ENABLED: 'false' });
    expect(ofKind(objects, 'Lease')).toEqual([]);
  });
});
