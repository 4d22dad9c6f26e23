import { parseResidentDaemonSet } from '@compute-domains/api/resident';
import { describe, expect, test } from 'vitest';
import { daemonClaimTemplate, workloadClaimTemplate } from '../src/children/template-manifests.ts';
import { daemonSetManifest, podTemplate } from '../src/daemons/manifests.ts';
import { placementTerms } from '../src/daemons/placement.ts';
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
  const account = { metadata: { name: 'daemon', uid: 'account' } };
  const templateFor = (env, adopted = []) =>
    podTemplate(settings(env), 'holder', placementTerms(settings(env), adopted));
  const make = (env, adopted) => daemonSetManifest(account, templateFor(env, adopted).template);
  const variablesOf = ({ spec }) =>
    Object.fromEntries(
      spec.template.spec.containers[0].env.map((v) => [v.name, v.value ?? v.valueFrom.fieldRef.fieldPath]),
    );

  test("has the holder's claim, goes with the daemon's account, and never rolls", () => {
    const name = 'compute-domain-daemon';
    expect(make()).toMatchObject({
      metadata: { name, ownerReferences: [{ kind: 'ServiceAccount', uid: 'account' }] },
      spec: {
        updateStrategy: { type: 'OnDelete' },
        template: {
          spec: {
            tolerations: [{ operator: 'Exists' }],
            dnsConfig: { options: [{ name: 'ndots', value: '1' }] },
            resourceClaims: [{ name, resourceClaimTemplateName: `${name}-holder` }],
            containers: [{ name, resources: { claims: [{ name }] }, securityContext: { runAsUser: 0 } }],
          },
        },
      },
    });
    expect(make().spec.template.spec).not.toHaveProperty('hostNetwork');
  });

  test('tolerates every NoExecute taint and the quarantine, whichever tolerations it is given', () => {
    expect(
      make({ CD_DAEMON_TOLERATIONS: '[{"key":"gpu","operator":"Exists"}]' }).spec.template.spec.tolerations,
    ).toEqual([
      { key: 'gpu', operator: 'Exists' },
      { operator: 'Exists', effect: 'NoExecute' },
      { key: 'compute-domains/nvlink-unhealthy', operator: 'Exists' },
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
    expect(metadata.annotations).toMatchObject({ 'sidecar.istio.io/inject': 'false', note: 'a: $(b)\n' });
    expect(metadata.labels).toMatchObject({ 'example.com/team': '7', 'compute-domains/resident': 'true' });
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

  test('reads back with its hash, and the domains that it gives way to', () => {
    const read = (adopted) => {
      const made = make({}, adopted);
      return parseResidentDaemonSet({ ...made, metadata: { ...made.metadata, uid: 'uid', resourceVersion: '1' } });
    };
    const { hash } = templateFor();
    expect(read([])).toMatchObject({ templateHash: hash, adoptedDomains: [], isRolledBack: false });
    expect(read(['a', 'b'])).toMatchObject({ templateHash: hash, adoptedDomains: ['a', 'b'] });
  });

  test("is rolled back by the rollback's scheduling gate, and not by one that a webhook has added", () => {
    const isRolledBack = (name) => {
      const made = make({});
      made.spec.template.spec.schedulingGates = [{ name }];
      return parseResidentDaemonSet({ ...made, metadata: { ...made.metadata, uid: 'uid', resourceVersion: '1' } })
        .isRolledBack;
    };
    expect(['compute-domains/rolled-back', 'example.com/quota'].map(isRolledBack)).toEqual([true, false]);
  });

  test('has its daemons use cliques, even with the gate off', () => {
    expect(variablesOf(make({ FEATURE_GATES: 'ComputeDomainCliques=false' })).FEATURE_GATES).toBe(
      'ComputeDomainCliques=true,',
    );
  });

  test('is the same from any replica, and for any order of the gates', () => {
    const hash = (env) => templateFor(env).hash;
    expect(hash({ POD_NAME: 'a', FEATURE_GATES: 'A=true,B=false' })).toBe(
      hash({ POD_NAME: 'b', FEATURE_GATES: 'B=false,A=true' }),
    );
    expect(hash({ CD_DAEMON_NODE_SELECTOR: '{"pool":"a"}' })).toBe(hash({}));
    expect(hash({ IMAGE_NAME: 'newer' })).not.toBe(hash({}));
  });
});
