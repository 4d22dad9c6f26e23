import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { RECORD_LIMITS } from '@compute-domains/api/job-record';
import { GROUP_LABEL, WEBHOOK_NAME } from '@compute-domains/api/names';
import { DAEMON_POD_LABELS } from '@compute-domains/controller/daemon-pod-settings';
import { CONTROLLER_FLAGS, CONTROLLER_PROGRAM, checkSettings } from '@compute-domains/controller/flags';
import { parseCommandLine, variableOf } from '@compute-domains/service/flags';
import { load } from 'js-yaml';
import { describe, expect, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { EVERYTHING, render } from '../chart/render.ts';
import { CHART, ROOT, tool } from '../harness/paths.ts';

const read = (file) => load(readFileSync(`${CHART}/${file}`, 'utf8'));
const ofKind = (objects, kind) => objects.filter((object) => object.kind === kind);
const podOf = (objects) => ofKind(objects, 'Deployment')[0].spec.template.spec;
const envOf = (objects) => Object.fromEntries(podOf(objects).containers[0].env.map(({ name, value }) => [name, value]));
/** What the controller makes of its variables, once the kubelet has turned each $$ back into $. */
function settingsOf(objects) {
  const env = Object.entries(envOf(objects)).map(([name, value = 'pod']) => [name, value.replaceAll('$$', '$')]);
  return checkSettings(parseCommandLine(CONTROLLER_PROGRAM, [], Object.fromEntries(env)).read(CONTROLLER_FLAGS));
}
const nested = (path, value) => path.split('.').reduceRight((inner, key) => ({ [key]: inner }), value);

test("Helm's linter passes it", () => {
  const report = execFileSync(tool('helm'), ['lint', '--strict', CHART, '--set', 'image.repository=cd']).toString();
  expect(report).toContain('0 chart(s) failed');
});

test("the version is the package's wherever it must be repeated, and stands nowhere in the manual's commands", () => {
  const { version } = manifest;
  const text = (file) => readFileSync(`${ROOT}/${file}`, 'utf8');
  expect(read('Chart.yaml')).toMatchObject({ version, appVersion: version });
  expect(JSON.parse(text('package-lock.json'))).toMatchObject({ version, packages: { '': { version } } });
  expect(/^## (\d\S*)/m.exec(text('CHANGELOG.md'))[1]).toBe(version);
  expect(text('docs/install.md')).not.toMatch(/(VERSION=|tag: |version: )\d/);
});

test('the schema describes every value, and no other', () => {
  const check = (schema, values, path) => {
    expect(schema.description, path).toMatch(/\.$/);
    if (!schema.properties) return;
    const names = Object.keys(schema.properties).filter((name) => !['global', 'imagePrePull'].includes(name));
    expect(names.sort(), path).toEqual(Object.keys(values).sort());
    for (const name of names) check(schema.properties[name], values[name], `${path}.${name}`);
  };
  check(read('values.schema.json'), read('values.yaml'), 'values');
});

test('a default that the templates need cannot be removed unnoticed', () => {
  const unguarded = (schema, values, prefix, isRequired) =>
    Object.entries(values).flatMap(([name, value]) => {
      const field = schema.properties[name];
      const required = isRequired && schema.required?.includes(name);
      if (field.properties) return unguarded(field, value, `${prefix}${name}.`, required);
      const mayBeMissing = field.type.includes('null') || value === '' || typeof value === 'object';
      return required || mayBeMissing ? [] : [prefix + name];
    });
  const checked = readFileSync(`${CHART}/templates/_upgrade.tpl`, 'utf8');
  const paths = unguarded(read('values.schema.json'), read('values.yaml'), '', true);
  expect(paths).toContain('domains.protect');
  expect(paths.filter((path) => !checked.includes(`"${path}"`))).toEqual([]);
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
          resources: { requests: { cpu: '50m', memory: '256Mi' } },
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

  test('the controller may run on nodes that are kept for critical add-ons', () => {
    expect(podOf(objects).tolerations).toContainEqual({ key: 'CriticalAddonsOnly', operator: 'Exists' });
  });

  test('nothing needs the Prometheus Operator or cert-manager', () => {
    expect(objects.filter(({ apiVersion }) => /coreos|cert-manager/.test(apiVersion))).toEqual([]);
  });

  test('a labelled pod gets a domain, also where the hosts run IMEX', () => {
    const hostManaged = render({ imex: { mode: 'hostManaged' }, featureGates: { HostManagedIMEXDaemon: true } });
    for (const rendered of [objects, hostManaged]) {
      expect(ofKind(rendered, 'MutatingWebhookConfiguration')).toHaveLength(1);
      expect(settingsOf(rendered).automaticDomains).toBe(true);
    }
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
      for (const { kind, metadata } of objects) {
        expect(metadata.name).toMatch(kind === 'CustomResourceDefinition' ? /^jobrecords\./ : /^compute-domains/);
        expect(metadata.labels['app.kubernetes.io/instance']).toBe(name);
      }
      for (const { metadata } of ofKind(objects, 'Service')) expect(metadata.name).toMatch(/^[a-z][-a-z0-9]{0,62}$/);
    },
  );

  test('a namespace that is listed twice, or is the release’s own, gets one set of roles', () => {
    const objects = render({ additionalNamespaces: ['old', 'driver', 'old'] });
    const namespaces = ofKind(objects, 'Role').map(({ metadata }) => metadata.namespace);
    expect(namespaces).toEqual(['driver', 'old', 'driver', 'old', 'driver', 'old', 'driver']);
    expect(envOf(objects).ADDITIONAL_NAMESPACES).toBe('old');
  });

  test("a Lease that is someone else's is used but not owned", () => {
    const objects = render(nested('controller.leaderElection.existingLease', 'dra-driver-nvidia-gpu-controller'));
    expect(ofKind(objects, 'Lease').map(({ metadata }) => metadata.name)).toEqual(['compute-domains-controller']);
    expect(envOf(objects).LEADER_ELECTION_LEASE_LOCK_NAME).toBe('dra-driver-nvidia-gpu-controller');
    const sameName = render(nested('controller.leaderElection.existingLease', 'compute-domains-controller'));
    expect(ofKind(sameName, 'Lease')).toEqual([]);
  });

  test.each([
    [{ nameOverride: 'imex' }, 'imex-prod', 'imex'],
    [{ nameOverride: 'imex', fullnameOverride: 'no' }, 'no', 'imex'],
    [{ fullnameOverride: 'x'.repeat(63) }, 'x'.repeat(52), 'compute-domains'],
  ])('follow %j, and so does every reference to them', (values, prefix, label) => {
    const objects = render({ ...EVERYTHING, ...values }, { name: 'prod' });
    const others = objects.filter(({ metadata }) => !metadata.name.startsWith(prefix));
    expect(others.map(({ kind }) => kind)).toEqual(['PriorityClass', 'CustomResourceDefinition']);
    expect(JSON.stringify(objects)).not.toContain('compute-domains-prod');
    expect(envOf(objects).CD_DAEMON_SERVICE_ACCOUNT_NAME).toBe(`${prefix}-daemon`);
    for (const { spec } of ofKind(objects, 'Deployment')) {
      expect(spec.selector.matchLabels['app.kubernetes.io/name']).toBe(label);
      expect(spec.template.metadata.labels).toMatchObject(spec.selector.matchLabels);
    }
    expect(ofKind(objects, 'PodMonitor')[0].spec.selector.matchLabels).toEqual(DAEMON_POD_LABELS);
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
    expect(settingsOf(objects)).toMatchObject({ maxNodes: 1024, leaseNamespace: 'driver', daemonVerbosity: 0 });
  });

  test('those for domains and daemon pods reach it as they were written', () => {
    const daemon = {
      podAnnotations: { note: '"$(POD_NAME)" costs $$5\n' },
      podLabels: { team: 'yes' },
      extraEnv: [{ name: 'KUBE_API_QPS', value: '20' }],
      securityContext: { capabilities: { drop: ['NET_RAW'] }, allowPrivilegeEscalation: false },
      peerCheckInterval: '1m30s',
    };
    const domains = { protect: false, keepWarm: '2m', maxKeepWarm: '3m', earlyStart: false, wakePods: false };
    expect(settingsOf(render({ daemon, domains, commonLabels: { team: 'no', site: '' } }))).toMatchObject({
      daemonPodAnnotations: daemon.podAnnotations,
      daemonPodLabels: { team: 'yes', site: '' },
      daemonExtraEnv: daemon.extraEnv,
      daemonSecurityContext: daemon.securityContext,
      daemonPeerCheckIntervalMs: 90_000,
      protectDomains: false,
      maxKeepWarmMs: 180_000,
      keepWarmMs: 120_000,
      earlyStart: false,
      wakePods: false,
    });
    const defaults = {
      protectDomains: true,
      keepWarmMs: 0,
      maxKeepWarmMs: 3_600_000,
      earlyStart: true,
      wakePods: true,
    };
    expect(settingsOf(render())).toMatchObject(defaults);
    expect(settingsOf(render({}, { flags: ['--set', 'domains.keepWarm=0'] }))).toMatchObject(defaults);
  });

  test.each([
    [{}, true],
    [{ domains: { wakePods: false } }, false],
    [{ admissionPolicy: { enabled: false } }, false],
    [{ imex: { mode: 'hostManaged' }, featureGates: { HostManagedIMEXDaemon: true } }, false],
  ])('with %j, waking, the right to patch pods and its policy are all %s', (values, isOn) => {
    // Automatic domains bring the right and its policy with them.
    expect(ofKind(render(values), 'ValidatingAdmissionPolicyBinding').map(({ spec }) => spec.policyName)).toContain(
      'compute-domains-controller-pods',
    );
    const objects = render({ ...values, automaticDomains: { enabled: false } });
    const rules = [...ofKind(objects, 'ClusterRole'), ...ofKind(objects, 'Role')]
      .filter(({ metadata }) => metadata.name === 'compute-domains-controller')
      .flatMap((role) => role.rules);
    const bindings = ofKind(objects, 'ValidatingAdmissionPolicyBinding').map(({ spec }) => spec.policyName);
    expect(settingsOf(objects).wakePods).toBe(isOn);
    expect(rules.some(({ resources, verbs }) => resources.includes('pods') && verbs.includes('patch'))).toBe(isOn);
    expect(bindings.includes('compute-domains-controller-pods')).toBe(isOn);
  });

  test.each([
    ['Kubernetes', [], false],
    ['OpenShift', ['--api-versions', 'security.openshift.io/v1'], true],
  ])("on %s without the policies, a daemon's verb delete still comes only with its refusal", (_, flags, isOn) => {
    const objects = render({ admissionPolicy: { enabled: false }, automaticDomains: { enabled: false } }, { flags });
    const { rules } = ofKind(objects, 'Role').find(({ metadata }) => metadata.name === 'compute-domains-daemon');
    const bindings = ofKind(objects, 'ValidatingAdmissionPolicyBinding').map(({ spec }) => spec.policyName);
    expect(
      rules.some(({ verbs, resources }) => verbs.includes('delete') && resources.includes('computedomaincliques')),
    ).toBe(isOn);
    expect(bindings).toEqual(isOn ? ['compute-domains-daemon-deletion'] : []);
  });

  test("the chart's priority class exists also when only the daemons use it", () => {
    const daemon = { priorityClassName: 'compute-domains-non-preempting' };
    const classes = ofKind(render({ daemon, controller: { priorityClassName: '' } }), 'PriorityClass');
    expect(classes.map(({ metadata }) => metadata.name)).toEqual([daemon.priorityClassName]);
  });

  test("a daemon's limit does not become a request", () => {
    const limits = { memory: '1Gi', 'ephemeral-storage': '1Gi', 'hugepages-2Mi': '2Mi' };
    expect(settingsOf(render({ daemon: { resources: { requests: null, limits } } })).daemonResources).toEqual({
      requests: { memory: '0', 'ephemeral-storage': '0' },
      limits,
    });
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

test('job records are on, their CRD has the limits that the controller keeps to, and off they leave no right to write', () => {
  const objects = render();
  expect(settingsOf(objects)).toMatchObject({ jobRecords: true, recordRetentionMs: 86_400_000, maxRecords: 25_000 });
  const { job } = ofKind(objects, 'CustomResourceDefinition')[0].spec.versions[0].schema.openAPIV3Schema.properties;
  for (const [list, limit] of Object.entries(RECORD_LIMITS)) expect(job.properties[list].maxItems, list).toBe(limit);
  const off = render({ jobRecords: { enabled: false } });
  expect([settingsOf(off).jobRecords, ofKind(off, 'CustomResourceDefinition')]).toEqual([false, []]);
  const rules = ofKind(off, 'ClusterRole').flatMap(({ rules }) =>
    rules.filter(({ resources }) => resources.includes('jobrecords')),
  );
  expect(new Set(rules.flatMap(({ verbs }) => verbs))).toEqual(new Set(['get', 'list', 'watch']));
});

describe('automatic domains', () => {
  // Job records need some of the same rights.
  const jobRecords = { enabled: false };
  const on = (certManager = {}, values = {}) =>
    render({ jobRecords, automaticDomains: { enabled: true, rackPlacement: false, certManager }, ...values });
  /** Each `verb resource [name]` that a role gives to the controller's account. */
  const rightsOf = (objects) =>
    objects
      .filter(({ subjects }) => subjects?.some(({ name }) => name === 'compute-domains-controller'))
      .flatMap(({ roleRef }) => ofKind(objects, roleRef.kind).filter(({ metadata }) => metadata.name === roleRef.name))
      .flatMap(({ kind, rules }) => rules.map((rule) => ({ ...rule, where: kind === 'Role' ? ' here' : '' })))
      .flatMap(({ verbs, resources, resourceNames = [], where }) =>
        resources.map((resource) => `${verbs} ${[resource, ...resourceNames].join('/')}${where}`),
      );
  const off = render({ jobRecords, automaticDomains: { enabled: false, certManager: { enabled: true } } });
  const addedRights = (objects) => rightsOf(objects).filter((right) => !rightsOf(off).includes(right));
  const FOR_DOMAINS = [
    'create,delete computedomains',
    'get,list,watch,patch pods',
    ...['deployments', 'replicasets', 'statefulsets', 'jobs', 'jobsets'].map((kind) => `get ${kind}`),
    'get mpijobs',
    'get pytorchjobs',
  ];

  test('the choice of racks is on by default, and its rights go with it', () => {
    const [plain, placing] = [on(), render({ jobRecords })];
    expect([plain, placing].map((objects) => settingsOf(objects).rackPlacement)).toEqual([false, true]);
    expect(rightsOf(placing).filter((right) => !rightsOf(plain).includes(right))).toEqual([
      'list,watch resourceslices',
      'get persistentvolumeclaims',
      'get persistentvolumes',
      ...['jax', 'paddle', 'tf', 'xgboost'].map((kind) => `get ${kind}jobs`),
      'get leaderworkersets',
      'get rayclusters',
    ]);
    const releaseRule = (objects) =>
      ofKind(objects, 'ValidatingAdmissionPolicy')
        .find(({ metadata }) => metadata.name === 'compute-domains-controller-pods')
        .spec.variables.find(({ name }) => name === 'isRelease').expression;
    expect(releaseRule(plain)).not.toMatch(/nodeSelector|affinity/);
    expect(releaseRule(placing)).toContain('nvidia.com/gpu.clique');
  });

  test('while off, there is no webhook and none of its rights', () => {
    const related = off.filter((object) => /webhook|automatic|"secrets"|cert-manager/i.test(JSON.stringify(object)));
    // `doctor` looks for the webhook, and one policy confines the deletion of domains, automatic or not.
    expect(related.map(({ metadata }) => metadata.name)).toEqual([
      'compute-domains-operator',
      'compute-domains-controller-domains',
    ]);
    expect(rightsOf(off)).not.toContainEqual(expect.stringMatching(/(create|delete).* computedomains$|watch.* pods$/));
  });

  test('only the creation of a labelled pod reaches the webhook, on any replica', () => {
    const webhookFrom = [{ ipBlock: { cidr: '192.0.2.0/28' } }];
    const objects = on({}, { networkPolicy: { enabled: true, webhookFrom } });
    const [webhook, ...others] = ofKind(objects, 'MutatingWebhookConfiguration').flatMap(({ webhooks }) => webhooks);
    expect(others).toEqual([]);
    expect(webhook).toMatchObject({
      name: WEBHOOK_NAME,
      objectSelector: { matchExpressions: [{ key: GROUP_LABEL, operator: 'Exists' }] },
      rules: [{ apiGroups: [''], resources: ['pods'], operations: ['CREATE'] }],
      failurePolicy: 'Fail',
      sideEffects: 'None',
    });

    const [{ metadata, spec }] = ofKind(objects, 'Service');
    const [{ port, targetPort }] = spec.ports;
    const { containerPort } = podOf(objects).containers[0].ports.find(({ name }) => name === targetPort);
    expect(webhook.clientConfig.service).toMatchObject({ name: metadata.name, namespace: metadata.namespace, port });
    expect(spec.selector).toEqual(ofKind(objects, 'Deployment')[0].spec.selector.matchLabels);
    expect(settingsOf(objects)).toMatchObject({
      automaticDomains: true,
      webhookName: metadata.name,
      webhookEndpoint: { port: containerPort },
      webhookSecret: undefined,
    });
    expect(ofKind(objects, 'NetworkPolicy')[0].spec.ingress).toContainEqual({
      ports: [{ protocol: 'TCP', port: targetPort }],
      from: webhookFrom,
    });
  });

  test('the chart holds no certificate, so every rendering is the same', () => {
    const objects = on();
    expect(on()).toEqual(objects);
    expect(JSON.stringify(objects)).not.toMatch(/"(caBundle|data|stringData)":/);
  });

  test('the controller may patch its own Secret and webhook, and the policies stay with the rights', () => {
    const objects = on({}, { admissionPolicy: { enabled: false } });
    expect(addedRights(objects)).toEqual([
      ...FOR_DOMAINS,
      'get,list,watch,patch mutatingwebhookconfigurations/compute-domains-webhook',
      'get,list,watch,patch secrets/compute-domains-webhook here',
    ]);
    const bindings = ofKind(objects, 'ValidatingAdmissionPolicyBinding');
    expect(bindings.map(({ spec }) => spec.policyName)).toEqual([
      'compute-domains-controller-domains',
      'compute-domains-controller-pods',
      'compute-domains-webhook',
    ]);
  });

  const ownIssuer = { kind: 'ClusterIssuer', name: 'company' };
  test.each([
    [{}, { kind: 'Issuer', name: 'compute-domains-webhook' }, [{ selfSigned: {} }]],
    [ownIssuer, ownIssuer, []],
  ])('with cert-manager and the issuer %j, the controller only reads its Secret', (given, issuerRef, issuers) => {
    const objects = on({ enabled: true, issuerRef: given });
    const [{ metadata, spec }] = ofKind(objects, 'Certificate');
    expect(spec).toMatchObject({ issuerRef, dnsNames: ['compute-domains-webhook.driver.svc'] });
    expect(ofKind(objects, 'Issuer').map((issuer) => issuer.spec)).toEqual(issuers);
    expect(ofKind(objects, 'MutatingWebhookConfiguration')[0].metadata.annotations).toEqual({
      'cert-manager.io/inject-ca-from': `${metadata.namespace}/${metadata.name}`,
    });
    expect(ofKind(objects, 'Secret')).toEqual([]);
    expect(settingsOf(objects).webhookSecret).toBe(spec.secretName);
    expect(addedRights(objects)).toEqual([...FOR_DOMAINS, `get,list,watch secrets/${spec.secretName} here`]);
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
    ['featureGates.ComputeDomainChannelReservations', true],
    ['featureGates.ComputeDomainDaemonSet', true],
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
    ['controller.dnsPolicy', 'None'],
    ['controller.priorityClassName', 'compute-domains-controller'],
    ['daemon.priorityClassName', 'compute-domains-controller'],
    ['imex.configOverrides.SERVER_PORT', 'any'],
    ['daemon.securityContext.capabilities', { dorp: ['ALL'] }],
    ['daemon.securityContext.seccompProfile', { type: 'Default' }],
    ['controller.leaderElection.enabled', false],
    ['controller.leaderElection.leaseDuration', 15],
    ['controller.leaderElection.leaseDuration', '10s'],
    ['controller.leaderElection.retryPeriod', '10s'],
    ['controller.leaderElection.retryPeriod', '0s'],
    ['controller.extraEnv', [{ name: 'IMAGE_NAME', value: 'x' }]],
    ['controller.podLabels', { 'app.kubernetes.io/component': 'x' }],
    ['controller.podLabels', { 'a b': 'x' }],
    ['controller.podAnnotations', { 'a b': 'x' }],
    ['fullnameOverride', 'My_Name'],
    ['commonLabels', { 'app.kubernetes.io/instance': 'x' }],
    ['commonLabels', { 'resource.nvidia.com/computeDomain': 'x' }],
    ['commonLabels', { 'compute-domains/group': 'x' }],
    ['automaticDomains', { enabled: true, port: 8080 }],
    ['automaticDomains.certManager.issuerRef', { kind: 'ClusterIssuer' }],
    ['domains.keepWarm', 30],
    ['domains.keepWarm', '-1s'],
    ['domains.keepWarm', '1d'],
    ['domains.keepWarm', null],
    ['domains.maxKeepWarm', '2562048h'],
    ['automaticDomains', null],
    ['daemon.podLabels', { 'app.kubernetes.io/name': 'x' }],
    ['daemon.podAnnotations', { 'compute-domains/restarts': 'x' }],
    ['daemon.extraEnv', [{ name: 'CLIQUE_ID', value: 'x' }]],
    ['daemon.extraEnv', [{ name: 'A' }, { name: 'A' }]],
    ['daemon.securityContext.runAsUser', 1000],
    ['daemon.securityContext', { fsGroup: 0 }],
    ['daemon.peerCheckInterval', '0s'],
    ['daemon.tolerations', ['gpu']],
    ['rbac.operators', [{ kind: 'ServiceAccount', name: 'no-namespace' }]],
    ['monitoring.alerts.labels', { 'a-b': 'x' }],
    ['daemon.httpPort', 50000],
    ['daemon.resources.limits.memory', '1GB'],
    ['daemon.resources.limits', { mem: '1Gi' }],
    ['monitoring.alerts.notReadyFor', 'soon'],
    ['networkPolicy.apiServerPorts', []],
  ])('%s: %j', (path, value) => {
    expect(() => render(nested(path, value))).toThrow(new RegExp(path.replaceAll('.', '[./]')));
  });

  test("on OpenShift, what the daemon's security context constraint would refuse", () => {
    const onOpenShift = (securityContext) =>
      render({ daemon: { securityContext } }, { flags: ['--api-versions', 'security.openshift.io/v1'] });
    for (const refused of [{ seccompProfile: { type: 'RuntimeDefault' } }, { capabilities: { add: ['NET_ADMIN'] } }]) {
      expect(() => onOpenShift(refused)).toThrow('daemon.securityContext cannot hold');
    }
    expect(envOf(onOpenShift({ readOnlyRootFilesystem: false }))).toHaveProperty('CD_DAEMON_SECURITY_CONTEXT');
  });

  test('a misspelt or removed key', () => {
    expect(() => render({ controller: { replica: 1 } })).toThrow(/controller.*'replica'/);
    expect(() => render({ imex: { mode: null } })).toThrow(/imex.*mode/);
  });

  test('while the right combinations pass', () => {
    const objects = render({
      imex: { mode: 'hostManaged' },
      featureGates: { HostManagedIMEXDaemon: true },
      domains: { maxKeepWarm: '2562047h' },
      controller: { replicas: 1, leaderElection: { enabled: false, leaseDuration: '1m0.5s', retryPeriod: '500ms' } },
    });
    expect(envOf(objects)).toMatchObject({ IMEX_MODE: 'hostManaged', LEADER_ELECTION_ENABLED: 'false' });
  });
});
