import { parseDaemonSet } from '@compute-domains/api/daemon-set';
import { describe, expect, test } from 'vitest';
import { daemonClaimTemplate, workloadClaimTemplate } from '../src/children/manifests/claim-template.ts';
import { daemonSet, podTemplate, templateHash } from '../src/children/manifests/daemon-set.ts';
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
      workloadClaimTemplate(identity, 'All'),
      'channel',
      'compute-domain-default-channel',
      { kind: 'ComputeDomainChannelConfig', allocationMode: 'All' },
    ],
  ])(
    'the %s template has one request, and exactly the parameters that the plugin takes',
    (target, made, name, kind, config) => {
      const parameters = { apiVersion: 'resource.nvidia.com/v1beta1', domainID: 'uid', ...config };
      expect(made.metadata).toEqual({ name: 'name', labels: { [L]: 'uid', [`${L}Target`]: target }, finalizers: [L] });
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
            nodeSelector: { [L]: 'uid' },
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
