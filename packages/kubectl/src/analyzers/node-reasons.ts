/** What is amiss with each node of a domain, by the reason that the controller gives it too. */

import { CLIQUE_LABEL, CLIQUES, DOMAIN_LABEL } from '@compute-domains/api/names';
import type { DaemonPod } from '@compute-domains/api/pod';
import { meaningOf, type NodeReason, nodeStateOf } from '@compute-domains/api/reasons';
import type { NodeReport } from '../documents.ts';
import { type DomainState, daemonSetOf } from '../state/domain.ts';
import { describeUsers, holdersOf, publishes } from '../state/holders.ts';
import { lastSetupError } from '../state/job-pod.ts';
import type { State } from '../state/state.ts';
import { type Analyzer, describeNode, eachDomain, type Meaning, onDaemonPod } from './analyzer.ts';
import { JOINS_WITH_ITS_POD } from './too-few-nodes.ts';

const REASONS: Readonly<Record<NodeReason, Meaning>> = {
  IMEXExited: [
    'fault',
    'IMEX ended, or cannot be started. Its last error is quoted.',
    'The daemon restarts IMEX by itself. If it keeps ending, read its log; NV_ERR_IN_USE means that another IMEX runs, as on the host.',
  ],
  ProbeFailed: [
    'fault',
    'nvidia-imex-ctl is missing, hangs or prints something unknown.',
    'Check the driver on the node. Deleting the daemon pod restarts IMEX.',
  ],
  DaemonDown: ['fault', "The daemon's container is down or not ready.", 'See why, and whether the node is up.'],
  InvalidEntry: [
    'fault',
    "The node's entry has no usable address or index.",
    'Delete the daemon pod, so that it joins again. That restarts IMEX on this node.',
  ],
  DaemonPodRefused: ['fault', 'The API server refuses the daemon pod.', 'Lift the quota or Pod Security level named.'],
  DaemonPodUnschedulable: [
    'fault',
    "The scheduler cannot place the daemon pod. The daemon device's holder is named.",
    "Free room on the node, or check that NVIDIA's kubelet plugin publishes its daemon device there.",
  ],
  DaemonImagePullFailed: [
    'fault',
    "The node cannot pull the daemon's image.",
    "Correct the image name, the pull secret or the node's path to the registry.",
  ],
  DaemonPodFailing: [
    'fault',
    "The daemon's container ends or cannot be created.",
    'Read why. A missing COMPUTE_DOMAIN_UUID means that CDI is off in the container runtime.',
  ],
  CliqueFull: [
    'fault',
    'More nodes of one rack want to join than a clique has slots.',
    'Place fewer nodes in this clique, or raise imex.maxNodesPerClique and start the job again.',
  ],
  IMEXNotReady: [
    'wait',
    'IMEX answers something other than READY.',
    "Check the node's GPUs, and that its peers reach it on TCP port 50000.",
  ],
  DaemonNotReady: ['wait', 'The node is NotReady, with no cause that you may read.', "The daemon's log has the cause."],
  DaemonPodMissing: [
    'wait',
    'The node is expected, and has no daemon pod.',
    "Wait a few seconds. If it stays, the DaemonSet's events say why it cannot create the pod.",
  ],
  DaemonPodNotReady: ['wait', 'The entry is Ready, but the pod is not.', 'If it stays so, check that the node is up.'],
  DaemonPodTerminating: ['wait', 'The daemon pod is being deleted.', 'On a dead node it stays until the Node goes.'],
  ShuttingDown: ['wait', 'The daemon was told to stop.', 'Nothing to do, if the workload has left the node.'],
  DaemonPodStarting: [
    'wait',
    'The daemon has not joined yet.',
    "Wait. If it stays, read the pod's events and its log.",
  ],
  IMEXStarting: ['wait', 'IMEX has not answered yet.', 'Wait: IMEX usually takes a few seconds.'],
};

export const nodeReasons: Analyzer<NodeReason> = {
  order: 700,
  reasons: REASONS,
  needs: ({ domains }) =>
    domains.some(({ nodes }) => nodes.some(({ reason }) => reason === 'DaemonPodStarting')) && 'daemonEvents',
  run: eachDomain((domain, state) => {
    const { summary, labelledNodes, hints, pods = [], standby = [] } = domain;
    const meaning = meaningOf(summary.reason);
    const asked = labelledNodes && hints && new Set([...labelledNodes, ...hints.keys()]);
    const podsByName = new Map([...pods, ...standby].map((pod) => [pod.metadata.name, pod]));
    return domain.nodes.flatMap((node) => {
      const { name, reason, message, role, status } = node;
      if (!reason || role !== 'Member') return [];
      // With enough nodes, one more that is on its way does not hold the domain back.
      const counts = meaning?.about === 'nodeCount' || nodeStateOf(reason) === 'blocked' || status === 'NotReady';
      // The controller knows how long a node has waited, and may have called that a fault.
      const effect = reason === summary.reason ? 'fault' : counts && summary.status !== 'Ready' ? undefined : 'note';
      const seen = observe(node, podsByName.get(node.pod?.name ?? ''), state);
      // No daemon joins on a node that has neither the label nor the hint, so the daemon is not at fault.
      const isUnasked = reason === 'DaemonPodMissing' && asked?.has(name) === false;
      const advice = isUnasked ? { nextStep: JOINS_WITH_ITS_POD } : { command: commandFor(node, domain) };
      return {
        reason,
        message: message ?? '',
        nodes: [name],
        effect,
        details: seen ? [{ message: seen, nodes: [name] }] : [],
        ...advice,
      };
    });
  }),
};

/** A daemon pod needs a node, a device and a sandbox like any other pod. Its status does not say when it lacks one. */
function observe({ name, reason }: NodeReport, pod: DaemonPod | undefined, state: State): string | false | undefined {
  const notReady = state.extras.nodes?.get(name)?.notReady;
  if (notReady !== undefined) return `the node is not Ready: ${notReady}`;
  if (reason === 'DaemonPodStarting' && pod && pod.cliqueID === undefined) {
    const error = lastSetupError(state.extras.daemonEvents?.get(pod.metadata.uid));
    return error && `the kubelet's last attempt to start the daemon pod failed: ${error.message}`;
  }
  if (reason !== 'DaemonPodUnschedulable') return undefined;
  if (publishes('daemon', name, state) === false) return "NVIDIA's kubelet plugin publishes no daemon device there";
  const holders = holdersOf('daemon', name, state).filter(({ pods }) => pods[0]?.uid !== pod?.metadata.uid);
  return holders.length > 0 && `the daemon device is held by ${describeUsers(holders, state)}`;
}

function commandFor(node: NodeReport, domain: DomainState): string[] | undefined {
  const { reason, name, pod, cliqueID } = node;
  const set = daemonSetOf(domain);
  if (set && (reason === 'DaemonPodRefused' || reason === 'DaemonPodMissing')) {
    return ['describe', '-n', set.namespace ?? '', `daemonset/${set.name}`];
  }
  // A clique ID is free text, and must not turn into a second selector.
  if (pod && (reason === 'CliqueFull' || reason === 'InvalidEntry') && /^[\w.-]+$/.test(cliqueID ?? '')) {
    const selector = `${DOMAIN_LABEL}=${domain.summary.uid},${CLIQUE_LABEL}=${cliqueID}`;
    return ['get', '-n', pod.namespace, CLIQUES.plural, '-l', selector, '-o', 'yaml'];
  }
  if (['DaemonPodMissing', 'DaemonPodNotReady', 'DaemonPodTerminating'].includes(reason ?? ''))
    return describeNode(name);
  if (reason === 'DaemonPodFailing') return onDaemonPod('logs', node, '--previous');
  return onDaemonPod(/^(IMEX|Probe|DaemonNotReady)/.test(reason ?? '') ? 'logs' : 'describe', node);
}
