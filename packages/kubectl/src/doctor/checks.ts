import { CHANNEL_DEVICE_CLASS, DAEMON_DEVICE_CLASS, DOMAIN_LABEL, RACK_LABEL } from '@compute-domains/api/names';
import { selects } from '@compute-domains/api/placement';
import type { Node } from '@compute-domains/api/room';
import { countOf, firstFew } from '@compute-domains/api/text';
import { podsOnNode } from '../analyzers/analyzer.ts';
import { type Check, type Diagnosis, documentOf } from '../documents.ts';
import { nextStepOf } from '../report/causes.ts';
import { type Controllers, judgeControllers, keyOf } from '../state/controllers.ts';
import { isGpuNode } from '../state/holders.ts';
import type { CrdState, Installation } from '../state/installation.ts';
import { checkDaemons, checkDaemonUpgrade } from './daemons.ts';
import { checkNodeHealth } from './node-health.ts';
import type { Outcome } from './outcome.ts';
import { checkWebhook } from './webhook.ts';

const CHECKS: Readonly<Record<string, (installation: Installation) => Outcome>> = {
  CRDs: checkCrds,
  DeviceClasses: checkDeviceClasses,
  Devices: checkDevices,
  RackLabels: checkRackLabels,
  NodeHealth: ({ nodes }) => checkNodeHealth(nodes),
  Leader: checkLeader,
  SingleController: ({ controllers }) => checkSingleController(controllers),
  Daemons: (installation) => checkDaemons(installation, isHostManaged(installation) ?? false),
  DaemonUpgrade: checkDaemonUpgrade,
  NodeLabels: checkNodeLabels,
  AutomaticDomains: ({ webhook, controllers }) => checkWebhook(webhook, controllers),
};

export function diagnose(installation: Installation, kubectl: readonly string[]): Diagnosis {
  const checks = Object.entries(CHECKS).map(([name, check]): Check => {
    const [result, message, text, args] = check(installation);
    return { name, result, message, nextStep: text ? nextStepOf(text, args, kubectl) : null };
  });
  return documentOf('Diagnosis', { healthy: checks.every(({ result }) => result !== 'Fail'), checks });
}

const APPLY_CRDS =
  "Apply the chart's CRDs: helm show crds <chart> | kubectl apply --server-side --force-conflicts -f -";

function checkCrds({ domainCrd, cliqueCrd }: Installation): Outcome {
  const kinds = (state: CrdState): string =>
    [...(domainCrd === state ? ['ComputeDomain'] : []), ...(cliqueCrd === state ? ['ComputeDomainClique'] : [])].join(
      ' and ',
    );
  if (kinds('missing')) return ['Fail', `no CRD for ${kinds('missing')}`, APPLY_CRDS];
  if (kinds('unreadable')) return ['Unknown', 'you may not read CRDs'];
  if (!kinds('stock')) return ['Pass', "this project's, with conditions, reasons and columns"];
  return ['Warn', `NVIDIA's stock CRD for ${kinds('stock')}: it works, but stores no reasons`, APPLY_CRDS];
}

/**
 * When the hosts run IMEX, NVIDIA's chart has no daemon class and its kubelet plugin publishes no daemon device. The controller's
 * mode decides, since it would make daemons that need them. Undefined when there is no sign of that mode.
 */
function isHostManaged({ controllers, hasHostManagedDomain, devices }: Installation): boolean | undefined {
  const scaledUp = controllers.deployments.filter(({ replicas }) => replicas > 0);
  if (scaledUp.length > 0) return scaledUp.every(({ hostManaged }) => hostManaged);
  if (hasHostManagedDomain) return true;
  return devices?.size ? ![...devices.values()].some((types) => types.has('daemon')) : undefined;
}

function checkDeviceClasses(installation: Installation): Outcome {
  const { deviceClasses, controllers } = installation;
  if (!deviceClasses) return ['Unknown', 'you may not list device classes'];
  if (deviceClasses === 'unserved') {
    return ['Fail', 'the cluster does not serve resource.k8s.io', 'Turn Dynamic Resource Allocation on.'];
  }
  const missing = [DAEMON_DEVICE_CLASS, CHANNEL_DEVICE_CLASS].filter((name) => !deviceClasses.includes(name));
  if (missing.length === 0) return ['Pass', 'those of the daemon and of the channel exist'];
  if (!missing.includes(CHANNEL_DEVICE_CLASS)) {
    const hostManaged = isHostManaged(installation);
    if (hostManaged) return ['Pass', "the channel's exists; the hosts run IMEX, so the daemon's is not needed"];
    if (hostManaged === undefined && !controllers.exhaustive) {
      return ['Unknown', `${DAEMON_DEVICE_CLASS} is missing, and you may not see whether the hosts run IMEX`];
    }
    return ['Fail', `missing: ${DAEMON_DEVICE_CLASS}`, SAME_MODE];
  }
  return ['Fail', `missing: ${missing.join(', ')}`, "Install NVIDIA's DRA driver with ComputeDomains enabled."];
}

const SAME_MODE = "Set the same IMEX mode in this chart and in NVIDIA's.";

function checkDevices(installation: Installation): Outcome {
  const { devices, nodes, pluginPlacements = [] } = installation;
  if (!devices) return ['Unknown', 'you may not list ResourceSlices'];
  if (devices.size === 0) {
    const nextStep =
      "Install NVIDIA's DRA driver with ComputeDomains enabled, or see why its kubelet plugin does not run.";
    return ['Fail', "NVIDIA's kubelet plugin publishes devices on no node", nextStep, ['get', 'daemonsets', '-A']];
  }
  if (!nodes) return ['Unknown', `${countOf(devices.size, 'node')} with devices, but you may not list the nodes`];
  // A cluster may keep the kubelet plugin off its GPU nodes that have no NVLink fabric.
  const needsPlugin = (node: Node): boolean =>
    RACK_LABEL in node.labels ||
    (pluginPlacements.length > 0 ? pluginPlacements.some((placement) => selects(placement, node)) : isGpuNode(node));
  const bare = nodes.filter((node) => needsPlugin(node) && !devices.get(node.name)?.has('channel'));
  const inService = bare.filter(({ cordoned }) => !cordoned);
  const named = (inService.length > 0 ? inService : bare).map(({ name }) => name);
  const daemonless = [...devices].filter(([, types]) => !types.has('daemon')).map(([name]) => name);
  if (inService.length === 0 && daemonless.length > 0 && !isHostManaged(installation)) {
    return ['Fail', `no daemon device on ${countOf(daemonless.length, 'node')}: ${firstFew(daemonless)}`, SAME_MODE];
  }
  if (named[0] === undefined)
    return ['Pass', `NVIDIA's kubelet plugin publishes them on ${countOf(devices.size, 'node')}`];
  return [
    inService.length > 0 ? 'Fail' : 'Warn',
    `no devices on ${countOf(named.length, inService.length > 0 ? 'node' : 'cordoned node')}: ${firstFew(named)}`,
    "No pod of a domain can run there. See why NVIDIA's kubelet plugin does not run on it, or read its log.",
    podsOnNode(named[0]),
  ];
}

/** A GPU node without a fabric rightly has no such label, so only a cluster with none at all is suspect. */
function checkRackLabels({ nodes }: Installation): Outcome {
  if (!nodes) return ['Unknown', 'you may not list nodes'];
  const racks = new Set(nodes.flatMap(({ labels }) => labels[RACK_LABEL] || []));
  if (racks.size > 0) return ['Pass', `the label ${RACK_LABEL} names ${countOf(racks.size, 'rack')}`];
  const message = `no node has the label ${RACK_LABEL}, so no pod with same-rack: required can be placed`;
  return [
    'Warn',
    message,
    "NVIDIA's GPU feature discovery sets it, on nodes whose NVLink fabric is up. See that it runs.",
  ];
}

function checkLeader({ controllers, residentDaemonSet: set }: Installation): Outcome {
  const { state, message } = judgeControllers(controllers);
  if (state === 'Live') return ['Pass', message];
  if (state === 'Unknown' && !controllers.exhaustive) return ['Unknown', 'you may not list Deployments and leases'];
  const scaledUp = controllers.deployments.find(({ replicas }) => replicas > 0);
  // Starting ours would undo the rollback.
  if (!scaledUp && set !== 'missing' && set?.isRolledBack)
    return ['Fail', message, "Finish the rollback: start NVIDIA's controller, as the install guide says."];
  const deployment = scaledUp ?? controllers.deployments[0];
  if (!deployment) return ['Fail', message, 'Install the chart, or start the controller with leader election.'];
  const describe = ['describe', '-n', deployment.namespace, `deployment/${deployment.name}`];
  return ['Fail', message, 'See why the controller is not running, or read its log.', describe];
}

/** Each controller that acts, or will once its pods are up. Those that share a lease take turns, and count once. */
function actingControllers({ deployments, leases }: Controllers): string[] {
  const acting = new Map<string, string>();
  for (const lease of leases) if (lease.live) acting.set(keyOf(lease), `${lease.holder} (lease ${keyOf(lease)})`);
  for (const deployment of deployments) {
    const { lease, replicas } = deployment;
    const name = `Deployment ${keyOf(deployment)}`;
    if (lease && replicas > 0) acting.set(lease, `${name} (lease ${lease})`);
    else if (replicas > 0) acting.set(name, `${name} (no lease)`);
    if (!lease && replicas > 1) acting.set(`${name} again`, `its ${countOf(replicas - 1, 'other replica')}`);
  }
  return [...acting.values()];
}

const RETIRE =
  "Keep one. To retire NVIDIA's, set controller.replicas=0 in its chart. Under the GPU Operator, park it as the install guide says.";

function checkSingleController(controllers: Controllers): Outcome {
  const acting = actingControllers(controllers);
  if (acting.length > 1) return ['Fail', `controllers compete: ${firstFew(acting)}`, RETIRE];
  const scaledUp = controllers.deployments.filter(({ replicas }) => replicas > 0);
  if (scaledUp.length > 1) {
    return ['Warn', `Deployments ${firstFew(scaledUp.map(keyOf))} share a lease, so either may lead`, RETIRE];
  }
  if (!controllers.exhaustive) return ['Unknown', 'you may not list Deployments and leases across the cluster'];
  const [parked] = controllers.parked ?? [];
  if (parked)
    return ['Pass', `Deployment ${keyOf(parked)} is parked: it waits for lease ${parked.lease}, which never ends`];
  return ['Pass', 'no second controller was found'];
}

/** A command for more would not fit on a screen, and the controller removes them all anyway. */
const MOST_NODES_IN_A_COMMAND = 10;

function checkNodeLabels({ nodes, domainUIDs }: Installation): Outcome {
  const labelledNodes = nodes?.filter(({ labels }) => DOMAIN_LABEL in labels);
  if (!labelledNodes || !domainUIDs) return ['Unknown', 'you may not list nodes and the domains of all namespaces'];
  const stale = labelledNodes
    .filter(({ labels }) => !domainUIDs.has(labels[DOMAIN_LABEL] ?? ''))
    .map(({ name }) => name);
  if (stale.length === 0)
    return ['Pass', `${countOf(labelledNodes.length, 'node')} labelled, none for a deleted domain`];
  return [
    'Fail',
    `${countOf(stale.length, 'node')} labelled for a deleted domain: ${firstFew(stale)}`,
    'Such a node can join no other domain. A live controller removes the label; without one, do it by hand.',
    ['label', 'nodes', ...stale.slice(0, MOST_NODES_IN_A_COMMAND), `${DOMAIN_LABEL}-`],
  ];
}
