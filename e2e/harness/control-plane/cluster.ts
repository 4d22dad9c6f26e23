import { CLIQUES } from '@compute-domains/api/names';
import { loadAll } from 'js-yaml';
import { CHART, tool } from '../paths.ts';
import { outputOf } from '../processes/child.ts';
import { until } from '../wait.ts';
import { NAMESPACES, SERVICE_ACCOUNTS } from './api.ts';
import { ControlPlane } from './control-plane.ts';
import { type CrdChoice, installCrds } from './crds.ts';
import { DEVICE_TYPES, type DeviceType, Dra } from './dra.ts';

export const DRIVER_NAMESPACE = 'nvidia-dra-driver';
export const CONTROLLER_ACCOUNT = 'compute-domains-controller';
export const DAEMON_ACCOUNT = 'compute-domains-daemon';

/** No kube-proxy runs here, so the API server reaches the webhook only in scenarios that start a WebhookService. */
const WITHOUT_WEBHOOK = { automaticDomains: { enabled: false } };

const PROBED_POLICY = 'compute-domains-daemon-cliques';

interface Manifest {
  readonly kind: string;
  readonly metadata: { readonly name: string };
}

export interface ClusterOptions {
  readonly crds?: CrdChoice;
  readonly apiServerFlags?: readonly string[];
  /** To enable beside the default ones. */
  readonly admissionPlugins?: readonly string[];
  /** An AdmissionConfiguration. */
  readonly admissionConfig?: object;
  readonly additionalNamespaces?: readonly string[];
  /** For the chart whose accounts, roles and policies the cluster gets. */
  readonly chartValues?: object;
  /** Both by default. In `hostManaged` mode NVIDIA's chart has only the channel's. */
  readonly deviceClasses?: readonly DeviceType[];
  /** Without it and the scheduler, no pod is made or placed and there is no garbage collection. */
  readonly controllerManager?: boolean;
  /** The scheduler and the controller manager keep the request limits that they have on a real cluster. */
  readonly defaultRequestLimits?: boolean;
  /** Events are kept in an etcd of their own, as large clusters do. */
  readonly eventsEtcd?: boolean;
}

/** A control plane with the CRDs, NVIDIA's device classes, and the chart's own accounts, roles and admission policies. */
export async function startCluster(options: ClusterOptions = {}): Promise<ControlPlane> {
  const { crds = 'ours', additionalNamespaces = [], controllerManager = true, deviceClasses = DEVICE_TYPES } = options;
  const flags = [
    ...(options.admissionPlugins ?? []).map((plugin) => `--enable-admission-plugins=${plugin}`),
    ...(options.apiServerFlags ?? []),
  ];
  const plane = await ControlPlane.start(flags, options.eventsEtcd, options.admissionConfig);
  plane.defaultRequestLimits = options.defaultRequestLimits ?? false;
  try {
    await installCrds(plane.api, crds);
    if (controllerManager) plane.startControllerManager();
    for (const name of [DRIVER_NAMESPACE, ...additionalNamespaces])
      await plane.api.create({ resource: NAMESPACES }, { metadata: { name } });
    const dra = await Dra.discover(plane.api);
    if (dra) for (const type of deviceClasses) await plane.api.create({ resource: dra.classes }, dra.deviceClass(type));
    await plane.mustKubectl(
      ['create', '-f', '-', '--validate=false'],
      await renderChart(plane, { additionalNamespaces, ...WITHOUT_WEBHOOK, ...options.chartValues }),
    );
    await untilPolicyIsEnforced(plane);
    const account = { resource: SERVICE_ACCOUNTS, namespace: DRIVER_NAMESPACE, name: 'default' };
    if (controllerManager) await until('the controller manager', () => plane.api.get(account));
  } catch (error) {
    await plane.stop();
    throw error;
  }
  return plane;
}

/** All but the chart's own pods. A scenario starts its controllers itself, and no image needs pulling here. */
async function renderChart(plane: ControlPlane, values: object): Promise<string> {
  const flags = ['--namespace', DRIVER_NAMESPACE, '--set', 'image.repository=compute-domains', '--values', '-'];
  const helm = { command: tool('helm'), args: ['template', 'compute-domains', CHART, ...flags], env: plane.env };
  const documents = loadAll(await outputOf(helm, JSON.stringify(values))) as (Manifest | null)[];
  const items = documents
    .filter((document) => document !== null)
    .filter(({ kind }) => !['Deployment', 'DaemonSet'].includes(kind));
  // The API server takes policies up in the order of their creation, so once the last one bites, all do.
  const isProbed = ({ metadata }: Manifest): number => Number(metadata.name === PROBED_POLICY);
  items.sort((a, b) => isProbed(a) - isProbed(b));
  return JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
}

/** A new policy takes a moment to bite, and tests that ran before that would prove nothing about it. */
async function untilPolicyIsEnforced(plane: ControlPlane): Promise<void> {
  const clique = { apiVersion: CLIQUES.apiVersion, kind: CLIQUES.kind, metadata: { name: 'probe' } };
  const daemon = `system:serviceaccount:${DRIVER_NAMESPACE}:${DAEMON_ACCOUNT}`;
  const isDenied = async (): Promise<boolean> => {
    const answer = await plane.dryRunAs(daemon, { resource: CLIQUES, namespace: DRIVER_NAMESPACE }, clique);
    return answer.includes(`ValidatingAdmissionPolicy '${PROBED_POLICY}'`);
  };
  await until('the admission policy', isDenied, { intervalMs: 100 });
}
