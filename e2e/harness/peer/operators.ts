/** The real JobSet, LeaderWorkerSet and Kueue controllers, as plain processes against the harness's control plane. */
import { copyFileSync, existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import type { V1MutatingWebhookConfiguration } from '@kubernetes/client-node';
import { loadAll } from 'js-yaml';
import type { ControlPlane } from '../control-plane/control-plane.ts';
import { Child } from '../processes/child.ts';
import { until } from '../wait.ts';
import { contain, PEER_DIR } from './peer.ts';

const OPERATORS = {
  jobset: { port: 9444, podLabel: 'jobset.sigs.k8s.io/jobset-name' },
  lws: { port: 9445, podLabel: 'leaderworkerset.sigs.k8s.io/name' },
  kueue: { port: 9446, podLabel: undefined },
} as const;
export type Operator = keyof typeof OPERATORS;

function fileOf(operator: Operator, name: string): string {
  return path.join(PEER_DIR ?? '', operator, name);
}

export function hasOperator(operator: Operator): boolean {
  return PEER_DIR !== undefined && existsSync(fileOf(operator, 'manager'));
}

/** Its webhooks refuse every call until it has started, so the caller must retry its first write. `settings` join its configuration. */
export async function startOperator(plane: ControlPlane, operator: Operator, settings: object = {}): Promise<Child> {
  const { port, podLabel } = OPERATORS[operator];
  const { host } = plane.subnet;
  await plane.mustKubectl(['apply', '--server-side', '-f', fileOf(operator, 'crd.yaml')]);
  // kubectl fails at once while the CRD has no conditions yet.
  await until('the CRD', () =>
    plane.mustKubectl(['wait', '--for=condition=Established', '-f', fileOf(operator, 'crd.yaml')]),
  );
  // The garbage collector would take up to 30 s to learn of the new kind.
  await plane.stopControllerManager();
  plane.startControllerManager();

  const certDir = path.join(plane.dir, operator);
  mkdirSync(certDir, { recursive: true });
  copyFileSync(plane.caFile, path.join(certDir, 'tls.crt'));
  copyFileSync(plane.keyFile, path.join(certDir, 'tls.key'));
  const caBundle = readFileSync(plane.caFile).toString('base64');
  const manifests = loadAll(
    readFileSync(fileOf(operator, 'webhooks.yaml'), 'utf8'),
  ) as V1MutatingWebhookConfiguration[];
  for (const manifest of manifests) {
    const webhooks = manifest.webhooks?.map((webhook) => ({
      ...webhook,
      clientConfig: { url: `https://${host}:${port}${webhook.clientConfig.service?.path}`, caBundle },
      ...(podLabel &&
        webhook.rules?.[0]?.resources?.includes('pods') && {
          objectSelector: { matchExpressions: [{ key: podLabel, operator: 'Exists' }] },
        }),
    }));
    // Webhooks are called in the order of their names, so as in a real cluster these come after ours.
    await plane.mustKubectl(
      ['apply', '-f', '-'],
      JSON.stringify({ ...manifest, metadata: { name: operator }, webhooks }),
    );
  }

  const config = {
    apiVersion: `config.${operator}.x-k8s.io/${operator === 'kueue' ? 'v1beta2' : 'v1alpha1'}`,
    kind: 'Configuration',
    leaderElection: { leaderElect: false },
    internalCertManagement: { enable: false },
    webhook: { host, port, certDir },
    health: { healthProbeBindAddress: '0' },
    metrics: { bindAddress: '0' },
    ...settings,
  };
  const configFile = path.join(certDir, 'config.json');
  writeFileSync(configFile, JSON.stringify(config));
  if (operator === 'kueue') {
    // It reads a certificate from a fixed path even with its metrics off, so it gets a root of its own.
    const container = {
      root: path.join(plane.dir, 'kueue-root'),
      server: plane.server,
      token: readFileSync(`${plane.kubeconfig}.token`, 'utf8'),
      mounts: { [certDir]: certDir, '/etc/kueue/metrics/certs': certDir },
    };
    const args = [`--config=${configFile}`, '--feature-gates=VisibilityOnDemand=false'];
    return new Child(contain(plane, container, { command: 'kueue/manager', args, env: {} }));
  }
  const args = [`--config=${configFile}`, `--kubeconfig=${plane.kubeconfig}`, '--metrics-bind-address=0'];
  return new Child({ command: fileOf(operator, 'manager'), args, env: {} });
}
