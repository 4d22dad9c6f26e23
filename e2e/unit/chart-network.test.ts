/** Who can reach whom under the chart's network policies. No network plugin runs in the tests, so they are read here. */
import { DOMAIN_LABEL } from '@compute-domains/api/names';
import { DAEMON_POD_LABELS } from '@compute-domains/controller/daemon-pod-settings';
import { describe, expect, test } from 'vitest';
import { render } from '../chart/render.ts';

const pod = (namespace, labels, ports = {}) => ({ namespace, labels, ports });
const CONTROLLER_LABELS = {
  'app.kubernetes.io/name': 'compute-domains',
  'app.kubernetes.io/instance': 'compute-domains',
  'app.kubernetes.io/component': 'controller',
};
const PODS = {
  daemon: pod('driver', { ...DAEMON_POD_LABELS, [DOMAIN_LABEL]: 'a' }, { http: 8081 }),
  idleDaemon: pod('driver', DAEMON_POD_LABELS, { http: 8081 }),
  daemonElsewhere: pod('old', { ...DAEMON_POD_LABELS, [DOMAIN_LABEL]: 'a' }, { http: 8081 }),
  nvidiasDaemon: pod('driver', { [DOMAIN_LABEL]: 'a' }),
  nvidiasDaemonElsewhere: pod('old', { [DOMAIN_LABEL]: 'a' }),
  kubeletPlugin: pod('driver', { 'app.kubernetes.io/name': 'dra-driver-nvidia-gpu' }),
  controller: pod('driver', CONTROLLER_LABELS, { http: 8080, webhook: 9443 }),
  tenantWithTheLabels: pod('tenant', { ...DAEMON_POD_LABELS, [DOMAIN_LABEL]: 'a' }),
  konnectivityAgent: pod('kube-system', { 'k8s-app': 'konnectivity-agent' }),
  apiServer: pod(undefined, {}),
};
const EVERYONE = Object.keys(PODS);
const DAEMONS = EVERYONE.filter((name) => /daemon/i.test(name));

const selects = ({ matchLabels = {}, matchExpressions = [] }, labels) =>
  Object.entries(matchLabels).every(([key, value]) => labels[key] === value) &&
  matchExpressions.every(({ key, operator, values }) =>
    operator === 'Exists' ? key in labels : operator === 'In' && values.includes(labels[key]),
  );

function allows(policies, type, subject, other, port) {
  const destination = type === 'Ingress' ? subject : other;
  const isPeer = ({ namespaceSelector, podSelector = {} }) =>
    selects(podSelector, other.labels) &&
    (namespaceSelector
      ? selects(namespaceSelector, { 'kubernetes.io/metadata.name': other.namespace })
      : other.namespace === subject.namespace);
  const isPort = ({ port: first, endPort = first }) =>
    destination.ports[first] === port || (first <= port && port <= endPort);
  const applying = policies.filter(
    ({ metadata, spec }) =>
      metadata.namespace === subject.namespace &&
      spec.policyTypes.includes(type) &&
      selects(spec.podSelector, subject.labels),
  );
  const rules = applying.flatMap(({ spec }) => spec[type.toLowerCase()]);
  const admits = ({ from, to, ports }) => ((from ?? to)?.some(isPeer) ?? true) && (ports?.some(isPort) ?? true);
  return applying.length === 0 || rules.some(admits);
}

/** Returns a function that names the pods which can reach a port of a pod. */
function network(values = {}) {
  const policies = render({ additionalNamespaces: ['old'], ...values }).filter(({ kind }) => kind === 'NetworkPolicy');
  return (target, port) =>
    EVERYONE.filter(
      (name) =>
        allows(policies, 'Egress', PODS[name], PODS[target], port) &&
        allows(policies, 'Ingress', PODS[target], PODS[name], port),
    );
}

describe('by default', () => {
  const whoReaches = network();

  test.each(['daemon', 'idleDaemon', 'daemonElsewhere'])(
    "only daemons reach a %s's IMEX, and none commands it",
    (name) => {
      expect(whoReaches(name, 50000)).toEqual(DAEMONS);
      expect(whoReaches(name, 50005)).toEqual([]);
    },
  );

  test.each([
    ['daemon', 8081],
    ['controller', 8080],
    ['controller', 9443],
    ['kubeletPlugin', 51515],
    ['nvidiasDaemon', 50000],
    ['nvidiasDaemonElsewhere', 50000],
    ['tenantWithTheLabels', 80],
  ])('everyone reaches %s on %i', (name, port) => expect(whoReaches(name, port)).toEqual(EVERYONE));
});

test("when IMEX's ports change, running daemons keep their peers, and both command ports are closed", () => {
  const whoReaches = network({ imex: { configOverrides: { SERVER_PORT: 51000, IMEX_CMD_PORT: '1' } } });
  for (const port of [50000, 51000, 52000]) expect(whoReaches('daemon', port)).toEqual(DAEMONS);
  for (const port of [1, 50005]) expect(whoReaches('daemon', port)).toEqual([]);
});

test('with egress limited too, daemons reach each other and the API server, and no tenant', () => {
  const whoReaches = network({ networkPolicy: { enabled: true, ingress: false } });
  expect(whoReaches('daemon', 50000)).toEqual(DAEMONS);
  expect(whoReaches('nvidiasDaemonElsewhere', 50000)).toEqual(expect.arrayContaining(DAEMONS));
  expect(whoReaches('apiServer', 6443)).toEqual(EVERYONE);
  expect(whoReaches('tenantWithTheLabels', 50000)).not.toContain('daemon');
});

test('they can be turned off', () => {
  expect(network({ networkPolicy: { ingress: false } })('daemon', 50005)).toEqual(EVERYONE);
});

describe("in the host's network, the controller", () => {
  const deploymentOf = (controller) => render({ controller }).find(({ kind }) => kind === 'Deployment').spec;

  test('keeps the DNS of the cluster, and rolls out without a spare node', () => {
    expect(deploymentOf({ hostNetwork: true })).toMatchObject({
      strategy: { rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } },
      template: { spec: { hostNetwork: true, dnsPolicy: 'ClusterFirstWithHostNet' } },
    });
    expect(deploymentOf({ hostNetwork: true, dnsPolicy: 'Default' }).template.spec.dnsPolicy).toBe('Default');
    expect(deploymentOf({}).template.spec).not.toHaveProperty('hostNetwork');
  });

  test('is admitted on OpenShift', () => {
    const flags = ['--api-versions', 'security.openshift.io/v1'];
    const rendered = (hostNetwork) => JSON.stringify(render({ controller: { hostNetwork } }, { flags }));
    expect(rendered(true)).toContain('"hostnetwork-v2"');
    expect(rendered(false)).not.toContain('"hostnetwork-v2"');
  });
});
