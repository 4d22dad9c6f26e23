import { CLIQUES } from '@compute-domains/api/names';
import { loadAll } from 'js-yaml';
import { CHART, tool } from '../paths.ts';
import { outputOf } from '../processes/child.ts';
import { until } from '../wait.ts';
import { NAMESPACES, SERVICE_ACCOUNTS } from './api.ts';
import { ControlPlane } from './control-plane.ts';
import { type CrdChoice, installCrds } from './crds.ts';

export const DRIVER_NAMESPACE = 'nvidia-dra-driver';
export const CONTROLLER_ACCOUNT = 'compute-domains-controller';
export const DAEMON_ACCOUNT = 'compute-domains-daemon';

export interface ClusterOptions {
  readonly crds?: CrdChoice;
  readonly apiServerFlags?: readonly string[];
  readonly additionalNamespaces?: readonly string[];
  /** Without the controller manager there are no DaemonSet pods and no garbage collection. */
  readonly controllerManager?: boolean;
  /** Events are kept in an etcd of their own, as large clusters do. */
  readonly eventsEtcd?: boolean;
}

/** A control plane with the CRDs and the chart's own accounts, roles and admission policies. */
export async function startCluster(options: ClusterOptions = {}): Promise<ControlPlane> {
  const { crds = 'ours', additionalNamespaces = [], controllerManager = true } = options;
  const plane = await ControlPlane.start(options.apiServerFlags, options.eventsEtcd);
  try {
    await installCrds(plane.api, crds);
    if (controllerManager) plane.startControllerManager();
    for (const name of [DRIVER_NAMESPACE, ...additionalNamespaces])
      await plane.api.create({ resource: NAMESPACES }, { metadata: { name } });
    await plane.mustKubectl(['create', '-f', '-', '--validate=false'], await renderChart(plane, additionalNamespaces));
    await untilPolicyIsEnforced(plane);
    const account = { resource: SERVICE_ACCOUNTS, namespace: DRIVER_NAMESPACE, name: 'default' };
    if (controllerManager) await until('the controller manager', () => plane.api.get(account));
  } catch (error) {
    await plane.stop();
    throw error;
  }
  return plane;
}

/** All but the Deployment, whose pods nothing here could run. */
async function renderChart(plane: ControlPlane, additionalNamespaces: readonly string[]): Promise<string> {
  const values = [
    '--set',
    'image.repository=compute-domains',
    '--set-json',
    `additionalNamespaces=${JSON.stringify(additionalNamespaces)}`,
  ];
  const args = ['template', 'compute-domains', CHART, '--namespace', DRIVER_NAMESPACE, ...values];
  const documents = loadAll(await outputOf({ command: tool('helm'), args, env: plane.env })) as ({
    kind: string;
  } | null)[];
  const items = documents.filter((document) => document && document.kind !== 'Deployment');
  return JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
}

/** A new policy takes a moment to bite, and tests that ran before that would prove nothing about it. */
async function untilPolicyIsEnforced(plane: ControlPlane): Promise<void> {
  const clique = JSON.stringify({ apiVersion: CLIQUES.apiVersion, kind: CLIQUES.kind, metadata: { name: 'probe' } });
  const as = `--as=system:serviceaccount:${DRIVER_NAMESPACE}:${DAEMON_ACCOUNT}`;
  const args = ['create', '-n', DRIVER_NAMESPACE, as, '--dry-run=server', '--validate=false', '-f', '-'];
  const isDenied = async (): Promise<boolean> =>
    (await plane.kubectl(args, clique)).stderr.includes('ValidatingAdmissionPolicy');
  await until('the admission policy', isDenied, { intervalMs: 200 });
}
