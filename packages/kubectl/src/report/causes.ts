import { findCondition } from '@compute-domains/api/domain';
import { meaningOf, NODE_REASONS, nodeStateOf, PEER_REASONS } from '@compute-domains/api/reasons';
import { countOf, firstFew } from '@compute-domains/api/text';
import type { Cause, CauseReason, DomainSummary, Evidence, NodeReport } from './documents.ts';
import { groupBy } from './group.ts';
import { nextStepFor } from './next-steps.ts';
import type { Snapshot } from './snapshot.ts';

export interface CauseInput {
  readonly snapshot: Snapshot;
  readonly summary: DomainSummary;
  readonly nodes: readonly NodeReport[];
  readonly kubectl: readonly string[];
  readonly minNodes: number;
}

interface Found extends Omit<Cause, 'nextStep'> {
  /** The node that the suggested command looks at. */
  readonly example?: NodeReport | undefined;
}

/** Everything that is amiss: first what keeps the domain from being Ready, then advice. */
export function findCauses(input: CauseInput): Cause[] {
  const { snapshot, summary, kubectl } = input;
  const ofNodes = nodeCauses(input);
  const found = [...domainCauses(input, ofNodes), ...ofNodes, ...peerCauses(input), ...controllerCauses(input)];
  const rank = ({ reason, blocking }: Found): number => {
    if (!blocking) return 3;
    if (reason === summary.reason) return 0;
    // What has failed says more than what is merely starting.
    return nodeStateOf(reason) === 'starting' ? 2 : 1;
  };
  return found
    .sort((a, b) => rank(a) - rank(b))
    .map(({ example, ...cause }) => ({
      ...cause,
      nextStep: nextStepFor(cause.reason, { snapshot, kubectl, node: example }),
    }));
}

function whole(reason: CauseReason, blocking: boolean, ...messages: readonly string[]): Found {
  return { reason, blocking, evidence: messages.map((message) => ({ message, nodes: [] })) };
}

/** The domain's own reason, unless the causes of its nodes say the same in more detail. */
function domainCauses({ snapshot, summary, minNodes }: CauseInput, ofNodes: readonly Found[]): Found[] {
  const { status, reason, message, joinedNodes, expectedNodes, source } = summary;
  if (status === 'Ready' || reason === 'ControllerDown' || ofNodes.some((cause) => cause.reason === reason)) return [];
  if (meaningOf(reason)?.about === 'nodeCount') {
    const wanted = Math.max(minNodes, snapshot.domain.spec?.numNodes ?? 0) || expectedNodes;
    const count = source === 'status' ? message : `${joinedNodes} of ${countOf(wanted, 'node')} joined`;
    return [whole(reason, true, count, ...workloadEvidence(snapshot))];
  }
  // The condition's message quotes one node's error, which is all that a tenant can learn of it.
  const addsNothing = source !== 'status' || !findCondition(snapshot.domain.status, 'Ready');
  return reason === 'NodesNotReady' && ofNodes.length > 0 && addsNothing ? [] : [whole(reason, true, message)];
}

function workloadEvidence({ domain, workload }: Snapshot): string[] {
  if (!workload) return [];
  const template = `the template ${domain.spec?.channel.resourceClaimTemplate.name}`;
  if (workload.length === 0) return [`no pod in namespace ${domain.metadata.namespace} claims ${template}`];
  const placed = new Set(workload.flatMap(({ nodeName }) => nodeName ?? []));
  const unplaced = groupBy(
    workload.filter(({ nodeName }) => !nodeName),
    ({ schedulerSays }) => schedulerSays ?? 'the scheduler has given no reason',
  );
  return [
    `${template} is claimed by ${countOf(workload.length, 'pod')}, placed on ${countOf(placed.size, 'node')}`,
    ...[...unplaced].map(([why, pods]) => `not scheduled: ${firstFew(pods.map(({ name }) => name))} (${why})`),
  ];
}

function nodeCauses({ summary, nodes }: CauseInput): Found[] {
  const isShort = meaningOf(summary.reason)?.about === 'nodeCount';
  return NODE_REASONS.flatMap((reason) => {
    const alike = nodes.filter((node) => node.reason === reason);
    // With enough nodes, one more that is on its way does not hold the domain back.
    const counts =
      isShort ||
      reason === summary.reason ||
      nodeStateOf(reason) === 'blocked' ||
      alike.some(({ status }) => status === 'NotReady');
    return ofNodes(reason, summary.status !== 'Ready' && counts, alike, ({ message }) => message);
  });
}

function peerCauses({ snapshot, summary, nodes }: CauseInput): Found[] {
  const stored = summary.source === 'status' && findCondition(snapshot.domain.status, 'PeerLinksDegraded');
  return PEER_REASONS.flatMap((reason) => {
    if (stored && stored.reason === reason) return [whole(reason, false, stored.message)];
    const alike = nodes.filter(({ peerReason }) => peerReason === reason);
    return ofNodes(reason, false, alike, ({ peerMessage }) => peerMessage);
  });
}

/** Nodes with the same words share one line of evidence, the commonest first. */
function ofNodes(
  reason: CauseReason,
  blocking: boolean,
  nodes: readonly NodeReport[],
  messageOf: (node: NodeReport) => string | null,
): Found[] {
  const groups = [...groupBy(nodes, messageOf)].sort(([, a], [, b]) => b.length - a.length);
  const evidence = groups.map(
    ([message, alike]): Evidence => ({ message: message ?? '', nodes: alike.map(({ name }) => name) }),
  );
  return nodes.length === 0 ? [] : [{ reason, blocking, evidence, example: groups[0]?.[1][0] }];
}

function controllerCauses({ snapshot, summary, minNodes }: CauseInput): Found[] {
  const { domain, controller } = snapshot;
  const found: Found[] = [];
  if (controller.state === 'Down') {
    const needsController = ['ControllerDown', 'StatusMissing', 'StatusStale', 'Provisioning', 'Deleting'];
    found.push(whole('ControllerDown', needsController.includes(summary.reason), controller.message));
  }
  const wantsMore = minNodes > (domain.spec?.numNodes ?? 0);
  if (domain.status?.status === 'Ready' && summary.status === 'NotReady' && !wantsMore) {
    found.push(whole('StatusStale', false, 'its status still says Ready, and may release workloads that will fail'));
  }
  const outdated = findCondition(domain.status, 'DaemonSetOutdated');
  if (outdated) found.push(whole('PodsRunning', false, outdated.message));
  return found;
}
