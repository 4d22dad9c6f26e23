import { parseDaemonSet } from '@compute-domains/api/daemon-set';
import { describe, expect, test } from 'vitest';
import { daemonSet, podTemplate, templateHash } from '../src/children/manifests/daemon-set.ts';
import { daemonClaimTemplate, workloadClaimTemplate } from '../src/children/template-manifests.ts';
import { settings } from './fixtures.ts';

// Spelled out, and not imported: these are the words that NVIDIA's kubelet plugin expects.
const L = 'resource.nvidia.com/computeDomain';

describe.each([
  ['resource.k8s.io/v1', (deviceClassName) => ({ exactly: { deviceClassName } })],
  ['resource.k8s.io/v1beta2', (deviceClassName) => ({ exactly: { deviceClassName } })],
  ['resource.k8s.io/v1beta1', (deviceClassName) => ({ deviceClassName })],
])('in %s', (apiVersion, device) => {
  const identity = { apiVersion, domainUID: 'uid', name: 'name' };
  test.each([
    ['Daemon', daemonClaimTemplate(identity), 'daemon', 'compute-domain-daemon', { kind: 'ComputeDomainDaemonConfig' }],
    [
      'Workload',
      workloadClaimTemplate(identity, 'All', 'origin'),
      'channel',
      'compute-domain-default-channel',
      { kind: 'ComputeDomainChannelConfig', allocationMode: 'All' },
    ],
  ])(
    'the %s template has one request, and exactly the parameters that the plugin takes',
    (target, made, name, kind, config) => {
      const parameters = { apiVersion: 'resource.nvidia.com/v1beta1', domainID: 'uid', ...config };
      const labels = { [L]: 'uid', [`${L}Target`]: target };
      const annotations = target === 'Workload' ? { 'compute-domains/origin': 'origin' } : undefined;
      expect(made.metadata).toEqual({ name: 'name', labels, annotations, finalizers: [L] });
      expect(made.spec.spec.devices).toEqual({
        requests: [{ name, ...device(`${kind}.nvidia.com`) }],
        config: [{ requests: [name], opaque: { driver: 'compute-domain.nvidia.com', parameters } }],
      });
    },
  );
});

describe('the DaemonSet', () => {
  const make = (env) => daemonSet('uid', podTemplate('uid', 'claim', settings(env)));
  const variablesOf = ({ spec }) =>
    Object.fromEntries(
      spec.template.spec.containers[0].env.map((v) => [v.name, v.value ?? v.valueFrom.fieldRef.fieldPath]),
    );

  test("follows the domain's label onto any node, with the daemon's claim, and never rolls", () => {
    const name = 'compute-domain-daemon';
    expect(make()).toMatchObject({
      metadata: { name: 'computedomain-daemon-uid', labels: { [L]: 'uid' }, finalizers: [L] },
      spec: {
        selector: { matchLabels: { [L]: 'uid' } },
        updateStrategy: { type: 'OnDelete' },
        template: {
          metadata: { labels: { [L]: 'uid' } },
          spec: {
            tolerations: [{ operator: 'Exists' }],
            dnsConfig: { options: [{ name: 'ndots', value: '1' }] },
            resourceClaims: [{ name, resourceClaimTemplateName: 'claim' }],
            containers: [{ name, resources: { claims: [{ name }] }, securityContext: { runAsUser: 0 } }],
          },
        },
      },
    });
    expect(make().spec.template.spec).not.toHaveProperty('hostNetwork');
  });

  test("runs under the plugin's label, and under the hint only while there is no such label", () => {
    const { affinity, nodeSelector } = make().spec.template.spec;
    const names = (key) => ({ key, operator: 'In', values: ['uid'] });
    expect(nodeSelector).toBeUndefined();
    expect(affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms).toEqual([
      { matchExpressions: [names(L)] },
      { matchExpressions: [names('compute-domains/hint'), { key: L, operator: 'DoesNotExist' }] },
    ]);
  });

  test("takes the operator's additions", () => {
    const secret = { name: 'TOKEN', valueFrom: { secretKeyRef: { name: 'a', key: 'b' } } };
    const { metadata, spec } = make({
      CD_DAEMON_POD_ANNOTATIONS: '{"sidecar.istio.io/inject":false,"note":"a: $(b)\\n"}',
      CD_DAEMON_POD_LABELS: '{"example.com/team":7}',
      CD_DAEMON_EXTRA_ENV: JSON.stringify([{ name: 'WHERE', value: '$(NODE_NAME)' }, secret]),
      CD_DAEMON_SECURITY_CONTEXT: '{"capabilities":{"drop":["ALL"]}}',
      CD_DAEMON_PEER_CHECK_INTERVAL: '1m30s',
    }).spec.template;
    expect(metadata.annotations).toEqual({ 'sidecar.istio.io/inject': 'false', note: 'a: $(b)\n' });
    expect(metadata.labels).toMatchObject({ 'example.com/team': '7', [L]: 'uid' });
    expect(spec.containers[0].securityContext).toEqual({ runAsUser: 0, capabilities: { drop: ['ALL'] } });
    expect(spec.containers[0].env.slice(-3)).toEqual([
      { name: 'PEER_CHECK_INTERVAL', value: '90000ms' },
      { name: 'WHERE', value: '$(NODE_NAME)' },
      secret,
    ]);
  });

  test('lets no addition replace a variable or a label that it sets itself', () => {
    const { metadata, spec } = make({ IMEX_CONFIG_OVERRIDES: 'A=B', CD_DAEMON_PEER_CHECK_INTERVAL: '1s' }).spec
      .template;
    for (const { name } of spec.containers[0].env) {
      expect(() => make({ CD_DAEMON_EXTRA_ENV: JSON.stringify([{ name, value: 'x' }]) })).toThrow(name);
    }
    for (const key of Object.keys(metadata.labels)) {
      expect(() => make({ CD_DAEMON_POD_LABELS: JSON.stringify({ [key]: 'x' }) })).toThrow(`${key}: reserved`);
    }
  });

  test('tells the daemon who it is, and gives it no GPU', () => {
    expect(variablesOf(make())).toMatchObject({
      NODE_NAME: 'spec.nodeName',
      POD_IP: 'status.podIP',
      POD_UID: 'metadata.uid',
      POD_NAME: 'metadata.name',
      POD_NAMESPACE: 'metadata.namespace',
      MAX_NODES_PER_IMEX_DOMAIN: '18',
      NVIDIA_VISIBLE_DEVICES: 'void',
    });
  });

  test('keeps the kubelet from expanding an override', () => {
    expect(variablesOf(make({ IMEX_CONFIG_OVERRIDES: 'A=$(POD_IP)' })).IMEX_CONFIG_OVERRIDES).toBe('A=$$(POD_IP),');
  });

  test('reads back as one that uses cliques, even with the gate off', () => {
    const made = make({ FEATURE_GATES: 'ComputeDomainCliques=false', MAX_NODES_PER_IMEX_DOMAIN: '72' });
    const stored = { ...made, metadata: { ...made.metadata, uid: 'uid', resourceVersion: '1' } };
    expect(parseDaemonSet(stored)).toMatchObject({ usesCliques: true, maxNodes: 72, claimTemplateName: 'claim' });
  });

  test('is the same from any replica, and for any order of the gates', () => {
    const hash = (env) => templateHash(make(env).spec.template);
    expect(hash({ POD_NAME: 'a', FEATURE_GATES: 'A=true,B=false' })).toBe(
      hash({ POD_NAME: 'b', FEATURE_GATES: 'B=false,A=true' }),
    );
    expect(hash({ IMAGE_NAME: 'newer' })).not.toBe(hash({}));
  });
});
