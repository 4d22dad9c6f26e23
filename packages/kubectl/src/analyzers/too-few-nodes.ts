import { countOf } from '@compute-domains/api/text';
import { templateNameOf } from '../state/channels.ts';
import { isLive } from '../state/pod.ts';
import { type Analyzer, eachDomain } from './analyzer.ts';

export const JOINS_WITH_ITS_POD =
  'A node joins when a pod of the domain is prepared on it, so see to what holds the pods.';

export const tooFewNodes: Analyzer<'NoNodesJoined' | 'WaitingForNodes'> = {
  order: 610,
  reasons: {
    NoNodesJoined: [
      'wait',
      'Nodes are expected, and none has joined.',
      "A node joins when a pod that claims the domain's template lands on it. Start the workload, or see why it waits.",
    ],
    WaitingForNodes: [
      'wait',
      'Some nodes have joined, but fewer than numNodes or than have a claim.',
      'The workload must run on as many different nodes as are expected. See where its pods are.',
    ],
  },
  run: eachDomain((own, { subject, local, pods, owners }) => {
    const { domain, summary, minNodes } = own;
    const { reason, joinedNodes, expectedNodes, source, namespace } = summary;
    const live = pods.filter((pod) => pod.domain === own && isLive(pod));
    const placed = new Set(live.flatMap(({ nodeName }) => nodeName ?? []));
    // While the subject has no pod on a node, a lack of nodes is an effect and not a cause. Nor is it a node's fault.
    const isPlaced = live.some(({ name, nodeName }) => nodeName && (subject.kind !== 'pod' || name === subject.name));
    const isRelevant = subject.kind === 'domain' || (subject.kind !== 'node' && isPlaced);
    if (!isRelevant || (reason !== 'NoNodesJoined' && reason !== 'WaitingForNodes')) return [];
    const wanted = Math.max(minNodes, domain.spec?.numNodes ?? 0);
    // Every pod runs on a node of its own, so what is missing is a daemon, and its node's reason says that.
    if (
      placed.size >= Math.max(wanted, expectedNodes) &&
      live.every(({ phase }) => phase === 'Running') &&
      own.nodes.some((node) => node.reason && placed.has(node.name))
    )
      return [];
    const count = `${joinedNodes} of ${countOf(wanted > joinedNodes ? wanted : expectedNodes, 'node')} joined`;
    const unused = `no live pod in namespace ${namespace} claims the template ${templateNameOf(domain)}`;
    const used =
      live.length > 0 ? `it has ${countOf(live.length, 'pod')}, placed on ${countOf(placed.size, 'node')}` : unused;
    const isHeld = live.some(({ phase }) => phase !== 'Running') || (live.length === 0 && owners.length > 0);
    const advice = isHeld
      ? { nextStep: JOINS_WITH_ITS_POD }
      : { command: ['get', '-n', namespace, 'pods', '-o', 'wide'] };
    const details = local.pods ? [{ message: used, nodes: [] }] : [];
    return [{ reason, message: source === 'status' ? summary.message : count, details, ...advice }];
  }),
};
