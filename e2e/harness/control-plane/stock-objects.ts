/**
 * What NVIDIA's controller leaves in a cluster, for tests that run without its executables. The names are spelled out
 * and not imported from the product, so that a change there cannot go unnoticed.
 */
import { DAEMON_SETS, NODES, type ObjectRef, refTo } from '@compute-domains/kube/client/resource';
import type { DomainHandle } from '../domain-handle.ts';
import { parseMeta } from '../history/recorder.ts';
import { PEER_DAEMON_ACCOUNT } from '../peer/peer-accounts.ts';
import type { World } from '../world.ts';
import { DRIVER_NAMESPACE } from './cluster.ts';

const LABEL = 'resource.nvidia.com/computeDomain';
const DAEMON = 'compute-domain-daemon';

/** Every gate that NVIDIA's programs know, at its default, as its controller hands them to its daemons. */
export const STOCK_GATES: string = [
  ...['ComputeDomainCliques', 'ContextualLogging', 'CrashOnNVLinkFabricErrors'].map((gate) => `${gate}=true,`),
  ...['IMEXDaemonsWithDNSNames', 'LoggingBetaOptions'].map((gate) => `${gate}=true,`),
  ...['AllAlpha', 'AllBeta', 'ConsumableShares', 'DRAListTypeAttributes'].map((gate) => `${gate}=false,`),
  ...['DeviceMetadata', 'DynamicMIG', 'FabricManagerPartitioning', 'MPSSupport'].map((gate) => `${gate}=false,`),
  ...['HostManagedIMEXDaemon', 'LoggingAlphaOptions', 'NVMLDeviceHealthCheck'].map((gate) => `${gate}=false,`),
  ...['PassthroughSupport', 'TimeSlicingSettings'].map((gate) => `${gate}=false,`),
].join('');

export interface StockOptions {
  readonly namespace?: string;
  /** Older versions let the server choose the names. */
  readonly generateNames?: boolean;
  /** Empty for a version that predates feature gates. */
  readonly gates?: string;
}

export interface StockDaemonSet {
  readonly daemonSet: ObjectRef;
  readonly template: ObjectRef;
}

/** The steps of a rollback between stopping our controller and starting NVIDIA's. */
export async function rollBack({ api, recorder }: World): Promise<void> {
  const nodeSelectorTerms = [{ matchExpressions: [{ key: LABEL, operator: 'Exists' }] }];
  const spec = {
    schedulingGates: [{ name: 'compute-domains/rolled-back' }],
    affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } },
  };
  await api.merge(
    { resource: DAEMON_SETS, namespace: DRIVER_NAMESPACE, name: DAEMON },
    { spec: { template: { spec } } },
  );
  const noHint = { 'compute-domains/hint': null };
  for (const { metadata } of recorder.hints.current)
    await api.merge({ resource: NODES, name: metadata.name }, { metadata: { labels: noHint, annotations: noHint } });
}

/** The finalizer and all three children. */
export async function provisionAsStock(
  world: World,
  domain: DomainHandle,
  options: StockOptions = {},
): Promise<StockDaemonSet> {
  await world.api.merge(domain.ref, { metadata: { finalizers: [LABEL] } });
  const { namespace, name } = domain.ref;
  const channel = claimTemplate(world, domain.uid, { name: `${name}-channel` }, 'Workload');
  await world.api.create({ resource: world.templates, namespace }, channel);
  return addStockDaemonSet(world, domain, options);
}

/** A DaemonSet that rolls on any change of its template and probes by exec, and its claim template. */
export async function addStockDaemonSet(
  world: World,
  { uid }: DomainHandle,
  { namespace = DRIVER_NAMESPACE, generateNames = false, gates = STOCK_GATES }: StockOptions = {},
): Promise<StockDaemonSet> {
  const { api, templates } = world;
  const naming = generateNames ? { generateName: 'generated-' } : { name: `computedomain-daemon-${uid}` };
  const template = parseMeta(
    await api.create({ resource: templates, namespace }, claimTemplate(world, uid, naming, 'Daemon')),
  );
  const labels = { [LABEL]: uid };
  const fields = {
    NODE_NAME: 'spec.nodeName',
    POD_IP: 'status.podIP',
    POD_UID: 'metadata.uid',
    POD_NAME: 'metadata.name',
    POD_NAMESPACE: 'metadata.namespace',
  };
  const values = { LOG_VERBOSITY: '4', MAX_NODES_PER_IMEX_DOMAIN: '18', ...(gates && { FEATURE_GATES: gates }) };
  const command = (verb: string): string[] => [DAEMON, '-v', '$(LOG_VERBOSITY)', verb];
  const container = {
    name: DAEMON,
    image: 'stock:local',
    command: command('run'),
    env: [
      ...Object.entries(values).map(([name, value]) => ({ name, value })),
      ...Object.entries(fields).map(([name, fieldPath]) => ({ name, valueFrom: { fieldRef: { fieldPath } } })),
    ],
    resources: { claims: [{ name: DAEMON }] },
    readinessProbe: { exec: { command: command('check') } },
  };
  const pod = {
    serviceAccountName: PEER_DAEMON_ACCOUNT,
    nodeSelector: labels,
    tolerations: [{ operator: 'Exists' }],
    resourceClaims: [{ name: DAEMON, resourceClaimTemplateName: template.metadata.name }],
    containers: [container],
  };
  const daemonSet = await api.create(
    { resource: DAEMON_SETS, namespace },
    {
      metadata: { ...naming, labels, finalizers: [LABEL] },
      spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: pod } },
    },
  );
  return { daemonSet: refTo(DAEMON_SETS, parseMeta(daemonSet)), template: refTo(templates, template) };
}

function claimTemplate(world: World, domainID: string, naming: object, target: 'Daemon' | 'Workload'): object {
  const [request, device, kind] =
    target === 'Daemon'
      ? ['daemon', 'daemon', 'ComputeDomainDaemonConfig']
      : ['channel', 'default-channel', 'ComputeDomainChannelConfig'];
  const parameters = { apiVersion: 'resource.nvidia.com/v1beta1', kind, domainID };
  const devices = {
    requests: [world.claimRequest(request, `compute-domain-${device}.nvidia.com`)],
    config: [{ requests: [request], opaque: { driver: 'compute-domain.nvidia.com', parameters } }],
  };
  const labels = { [LABEL]: domainID, [`${LABEL}Target`]: target };
  return { metadata: { ...naming, labels, finalizers: [LABEL] }, spec: { spec: { devices } } };
}
