import { findCondition } from '@compute-domains/api/domain';
import { meaningOf, NODE_REASONS, nodeStateOf } from '@compute-domains/api/reasons';
import { countOf } from '@compute-domains/api/text';
import { adviceCauses } from './advice.ts';
import { daemonEvidence } from './daemon-evidence.ts';
import type { Cause } from './documents.ts';
import { type CauseInput, type Found, ofNodes, whole } from './found.ts';
import { linkCauses } from './links.ts';
import { nextStepFor } from './next-steps.ts';
import { templateNameOf } from './workload/channels.ts';

/** Everything that is amiss with a domain's daemons: first what keeps it from being Ready, then advice. */
export function findCauses(input: CauseInput): Cause[] {
  const { snapshot, summary, kubectl } = input;
  const ofMembers = nodeCauses(input);
  const found = [
    ...domainCauses(input, ofMembers),
    ...ofMembers,
    ...linkCauses(input).map((cause) => ({ ...cause, failsJob: cause.reason !== 'PeerLinksUnknown' })),
    ...adviceCauses(input),
    ...controllerCauses(input),
  ];
  const rank = ({ reason, blocking }: Found): number => {
    if (!blocking) return 3;
    if (reason === summary.reason) return 0;
    // What has failed says more than what is merely starting.
    return nodeStateOf(reason) === 'starting' ? 2 : 1;
  };
  return found
    .sort((a, b) => rank(a) - rank(b))
    .map(({ reason, blocking, failsJob = false, evidence, example, nextStep }) => ({
      reason,
      blocking,
      holdsPods: false,
      failsJob,
      evidence,
      nextStep: { ...nextStepFor(reason, { snapshot, kubectl, node: example }), ...nextStep },
    }));
}

/** The domain's own reason, unless the causes of its nodes say the same in more detail. */
function domainCauses(input: CauseInput, ofMembers: readonly Found[]): Found[] {
  const { snapshot, summary, minNodes, pods } = input;
  const { status, reason, message, joinedNodes, expectedNodes, source } = summary;
  if (status === 'Ready' || reason === 'ControllerDown' || ofMembers.some((cause) => cause.reason === reason))
    return [];
  if (meaningOf(reason)?.about === 'nodeCount') {
    const wanted = Math.max(minNodes, snapshot.domain.spec?.numNodes ?? 0);
    const count = `${joinedNodes} of ${countOf(wanted > joinedNodes ? wanted : expectedNodes, 'node')} joined`;
    const cause = whole(reason, true, source === 'status' ? message : count, ...workloadEvidence(input));
    const isExplained = input.hasWorkloadCauses || pods?.some((pod) => pod.status === 'Starting');
    return [isExplained ? { ...cause, nextStep: { text: JOINS_WITH_ITS_POD, command: null } } : cause];
  }
  // The condition's message quotes one node's error, which is all that a tenant can learn of it.
  const addsNothing = source !== 'status' || !findCondition(snapshot.domain.status, 'Ready');
  return reason === 'NodesNotReady' && ofMembers.length > 0 && addsNothing ? [] : [whole(reason, true, message)];
}

const JOINS_WITH_ITS_POD = 'A node joins when a pod of the domain is prepared on it, so see to what holds the pods.';

function workloadEvidence({ snapshot: { domain }, pods }: CauseInput): string[] {
  if (!pods) return [];
  const live = pods.filter(({ status }) => !['Terminating', 'Succeeded', 'Failed'].includes(status));
  if (live.length === 0) {
    return [`no live pod in namespace ${domain.metadata.namespace} claims the template ${templateNameOf(domain)}`];
  }
  const placed = new Set(live.flatMap(({ nodeName }) => nodeName ?? []));
  return [`it has ${countOf(live.length, 'pod')}, placed on ${countOf(placed.size, 'node')}`];
}

function nodeCauses(input: CauseInput): Found[] {
  const { snapshot, summary, nodes } = input;
  const isShort = meaningOf(summary.reason)?.about === 'nodeCount';
  return NODE_REASONS.flatMap((reason) => {
    const alike = nodes.filter((node) => node.reason === reason && node.role === 'Member');
    // With enough nodes, one more that is on its way does not hold the domain back.
    const counts =
      isShort ||
      reason === summary.reason ||
      nodeStateOf(reason) === 'blocked' ||
      alike.some(({ status }) => status === 'NotReady');
    return ofNodes(reason, summary.status !== 'Ready' && counts, alike, ({ message }) => message).map((found) => {
      const cause = { ...found, evidence: [...found.evidence, ...daemonEvidence(alike, input)] };
      // The DaemonSet makes no pod for a node that has neither the label nor the hint, so it is not at fault.
      const name = found.example?.name ?? '';
      const isUnasked = [snapshot.labelledNodes, snapshot.hintedNodes].every(
        (names) => names?.includes(name) === false,
      );
      if (reason !== 'DaemonPodMissing' || !isUnasked) return cause;
      return { ...cause, nextStep: { text: JOINS_WITH_ITS_POD, command: null } };
    });
  });
}

function controllerCauses({ snapshot, summary, nodes, minNodes }: CauseInput): Found[] {
  const { domain, controller } = snapshot;
  const found: Found[] = [];
  if (controller.state === 'Down') {
    const needsController = ['ControllerDown', 'StatusMissing', 'StatusStale', 'Provisioning', 'Deleting'];
    found.push(whole('ControllerDown', needsController.includes(summary.reason), controller.message));
  }
  const wantsMore = minNodes > (domain.spec?.numNodes ?? 0);
  if (domain.status?.status === 'Ready' && summary.status === 'NotReady' && !wantsMore) {
    const unready = new Set(nodes.filter(({ status }) => status !== 'Ready').map(({ name }) => name));
    const isHarmful = domain.status.nodes?.some(({ name, status }) => status === 'Ready' && unready.has(name));
    const harm = isHarmful ? ', and may release workloads that will fail' : '';
    found.push(whole('StatusStale', false, `its status still says Ready${harm}`));
  }
  return found;
}
