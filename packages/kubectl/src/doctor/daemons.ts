/** Whether every GPU node has its daemon, and which nodes an upgrade has not reached. */

import { DOMAIN_LABEL, GPU_CLIENT_LABEL, RESIDENT_DAEMON_SET } from '@compute-domains/api/names';
import { nodeUseOf } from '@compute-domains/api/node-use';
import { type DaemonPod, isSilent } from '@compute-domains/api/pod';
import type { ResidentDaemonSet } from '@compute-domains/api/resident';
import type { Node } from '@compute-domains/api/room';
import { countOf, firstFew } from '@compute-domains/api/text';
import { groupBy } from '../group.ts';
import type { Installation } from '../state/installation.ts';
import type { Outcome } from './outcome.ts';

const UNSEEN: Outcome = ['Unknown', "you may not list the DaemonSets and pods of the driver's namespace"];

export function checkDaemons(
  { residentDaemonSet: set, residents, controllers, nodes = [] }: Installation,
  isHostManaged: boolean,
): Outcome {
  if (set === 'missing' || (!set && isHostManaged)) {
    if (isHostManaged) return ['Pass', 'none are needed, since the hosts run IMEX'];
    const message = `there is no DaemonSet ${RESIDENT_DAEMON_SET}`;
    const ours = controllers.deployments.find(({ keepsResidents, replicas }) => keepsResidents && replicas > 0);
    if (!ours)
      return ['Warn', message, "That is right only under NVIDIA's controller, which makes one for each domain."];
    const command = ['logs', '-n', ours.namespace, `deployment/${ours.name}`];
    return ['Fail', message, 'No domain can form. The controller logs why it cannot create it.', command];
  }
  if (!set || !residents) return UNSEEN;
  const pods = residents.filter(({ finished }) => !finished);
  if (set.isRolledBack) {
    const serving = pods.filter(({ domainUID }) => domainUID !== undefined);
    const nextStep = serving.length > 0 ? 'Uninstall once none is left.' : 'Uninstall this chart.';
    return ['Warn', `rolled back: ${countOf(serving.length, 'daemon')} left with a job`, nextStep];
  }
  const blocked = pods.filter((pod) => pod.blocked);
  if (blocked[0]?.blocked) {
    const message = `no daemon runs on ${nodesOf(blocked)}; on ${blocked[0].nodeName}: ${blocked[0].blocked.message}`;
    return ['Fail', message, 'No pod of a domain can start there. See why.', describePod(blocked[0])];
  }
  const lacking = (set.desiredPods ?? 0) - pods.length;
  if (lacking > 0) {
    const nextStep = "If it stays so, the DaemonSet's events say why it cannot create the pod.";
    return [
      pods.length === 0 ? 'Fail' : 'Warn',
      `no daemon pod on ${countOf(lacking, 'node')}`,
      nextStep,
      describeSet(set),
    ];
  }
  // While its node reports, the readiness of a daemon that serves a domain is its IMEX's, and `why` explains that.
  const unready = pods.filter((pod) => isSilent(pod) || (!pod.ready && pod.domainUID === undefined));
  if (unready[0]) {
    const nextStep = 'If it stays so, check that the node is up.';
    return ['Warn', `the daemon is not ready on ${nodesOf(unready)}`, nextStep, describePod(unready[0])];
  }
  const pauses = describePauses(nodes, pods);
  if (pods.length > 0) return ['Pass', [`one on each of ${countOf(pods.length, 'node')}`, ...pauses].join('; ')];
  const nextStep =
    "A node gets one with its first job, which starts later for it. The chart's daemon.nodeSelector chooses nodes.";
  return ['Warn', ['no node is chosen for a daemon', ...pauses].join('; '), nextStep, describeSet(set)];
}

/** A pause is no fault, but one that was forgotten would otherwise not show, and nor would the job that holds a driver's upgrade up. */
function describePauses(nodes: readonly Node[], pods: readonly DaemonPod[]): string[] {
  const paused = nodes.filter(({ labels }) => (labels[GPU_CLIENT_LABEL] ?? 'true') !== 'true');
  if (paused.length === 0) return [];
  const names = new Set(paused.map(({ name }) => name));
  const busy = pods.filter(({ nodeName = '', domainUID }) => names.has(nodeName) && domainUID !== undefined);
  return [
    `the label ${GPU_CLIENT_LABEL} pauses ${countOf(names.size, 'node')} (${firstFew([...names])})`,
    ...(busy.length > 0 ? [`the pause waits for a job on ${nodesOf(busy)}`] : []),
  ];
}

export function checkDaemonUpgrade({ residentDaemonSet: set, residents, nodes }: Installation): Outcome {
  if (set === 'missing') return ['Pass', 'there is no DaemonSet to upgrade'];
  if (!set || !residents) return UNSEEN;
  const pods = residents.filter(({ finished, terminating }) => !finished && !terminating);
  const behind = pods.filter(({ templateHash }) => templateHash !== set.templateHash);
  const { length: adopted } = set.adoptedDomains;
  const notes =
    adopted > 0 ? [`${countOf(adopted, 'adopted domain')} with daemons of their own, until their jobs end`] : [];
  if (set.isRolledBack || behind.length + adopted === 0) return ['Pass', 'no daemon waits for an upgrade'];
  const nodesByName = new Map(nodes?.map((node) => [node.name, node]));
  const current = pods.filter(({ templateHash }) => templateHash === set.templateHash);
  // Until one new daemon is ready, the controller replaces only the first few.
  const unproven = current.some(({ ready }) => ready) ? [] : current.filter((pod) => !isSilent(pod));
  const failed = unproven.find(({ blocked }) => blocked);
  const starting = unproven.find(({ domainUID }) => domainUID === undefined);
  let whyIdle = starting ? 'idle, and waiting for a first new daemon to be ready' : 'idle, and next in turn';
  if (failed) whyIdle = 'held, since no new daemon runs';
  const groups = groupBy(behind, (pod) => whyBehind(pod, nodesByName.get(pod.nodeName)) ?? whyIdle);
  const message = `behind: ${[...[...groups].map(([why, some]) => `${nodesOf(some)} ${why}`), ...notes].join('; ')}`;
  if (starting && !failed)
    return ['Warn', message, 'If it stays so, see why the new daemon is not ready.', describePod(starting)];
  if (!failed)
    return ['Warn', message, 'Nothing to do: a busy node follows after its job, and an idle one in its turn.'];
  return [
    'Fail',
    message,
    'See why the new daemon does not run. Correct the chart, or roll it back.',
    describePod(failed),
  ];
}

/** Undefined when nothing on its node holds it. */
function whyBehind(pod: DaemonPod, node: Node | undefined): string | undefined {
  if (isSilent(pod)) return 'not reporting';
  const hint = node?.hint;
  const { state } = nodeUseOf({
    // Without the Node, a daemon that serves a domain is taken to have a job.
    labelledFor: node ? node.labels[DOMAIN_LABEL] : pod.domainUID,
    claimedFor: hint?.inUse ? hint.domainUID : undefined,
    daemonServes: pod.domainUID,
    hint,
  });
  if (state === 'idle' || state === 'leaving') return undefined;
  return `${state === 'warm' ? 'kept warm for' : 'in use by'} ${pod.assignment?.domain || hint?.domain || 'a domain'}`;
}

function nodesOf(pods: readonly DaemonPod[]): string {
  return `${countOf(pods.length, 'node')} (${firstFew(pods.map(({ nodeName }) => nodeName))})`;
}

function describePod({ metadata: { namespace = '', name } }: DaemonPod): string[] {
  return ['describe', '-n', namespace, `pod/${name}`];
}

function describeSet({ metadata: { namespace = '', name } }: ResidentDaemonSet): string[] {
  return ['describe', '-n', namespace, `daemonset/${name}`];
}
