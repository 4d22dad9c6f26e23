import { domainOfTemplate, whyPreClique } from '@compute-domains/api/children';
import { findCondition } from '@compute-domains/api/domain';
import { findHindrance, nameTakenMessage } from '@compute-domains/api/hindrance';
import { isTerminating } from '@compute-domains/api/meta';
import { describeHold, teardownHold } from '@compute-domains/api/protection';
import { meaningOf, nodeStateOf, READY_REASONS, type ReadyReason } from '@compute-domains/api/reasons';
import { countOf, firstFew } from '@compute-domains/api/text';
import { judgeNodes } from '@compute-domains/api/verdict';
import type { DomainSummary } from '../documents.ts';
import type { DomainObjects } from './domain.ts';
import type { Membership } from './membership.ts';

type Verdict = { readonly reason: ReadyReason; readonly message: string };
export type Judgement = Pick<DomainSummary, 'status' | 'reason' | 'message'>;

/** Ready needs both the stored status and everything else that the user may read to say so. */
export function judgeDomain(objects: DomainObjects, membership: Membership, minNodes: number): Judgement {
  const { domain, controller } = objects;
  const hindrance = hindranceIn(objects);
  if (hindrance) return notReady(hindrance);
  if (!domain.status) return notReady({ reason: 'StatusMissing', message: 'no controller has written its status yet' });
  if (isHostManaged(objects)) return ready({ reason: 'HostManaged', message: 'the hosts run IMEX themselves' });

  const judgement = judgeMembers(objects, membership);
  if (judgement.status !== 'Ready') return judgement;
  if (membership.source !== 'daemons' && controller.state === 'Down') {
    const message = 'its status says Ready, but no controller keeps that up to date';
    return { status: 'Unknown', reason: 'ControllerDown', message };
  }
  const { readyNodes } = membership.counts;
  // A Ready status vouches for numNodes even when its list is truncated.
  if (Math.max(readyNodes, domain.spec?.numNodes ?? 0) >= minNodes) return judgement;
  return notReady({
    reason: readyNodes === 0 ? 'NoNodesJoined' : 'WaitingForNodes',
    message: `${readyNodes} of ${countOf(minNodes, 'node')} ready`,
  });
}

function judgeMembers(objects: DomainObjects, { source, roster, complete }: Membership): Judgement {
  const { domain } = objects;
  const saysReady = domain.status?.status === 'Ready';
  const word = controllersWord(objects);
  const seen = judgeNodes(roster, domain.spec?.numNodes ?? 0);
  if (source === 'status' && word && (findCondition(domain.status, 'Ready') || !complete)) {
    return saysReady ? ready(word) : notReady(word);
  }
  if (saysReady) {
    if (!complete) return ready({ reason: 'AllNodesReady', message: 'its status says Ready' });
    return seen.ready ? ready(seen) : notReady(seen);
  }
  // A node that cannot join has no entry and no row: only its pod shows it.
  if (source !== 'daemons' && word && nodeStateOf(word.reason) === 'blocked') return notReady(word);
  // The controller also knows how long a node has waited, and may have called that a fault.
  const knowsMore = word?.reason === 'DaemonPodMissing' || word?.reason === 'NodesNotReady';
  const isStillSo = roster.some(({ problem, pod, row }) => problem && (word?.reason === 'NodesNotReady' ? row : !pod));
  if (knowsMore && isStillSo && meaningOf(seen.reason)?.about === 'nodeCount') return notReady(word);
  if (!seen.ready && complete) return notReady(seen);
  // Only the controller knows how long a node has gone without a pod.
  const isPodless = source !== 'daemons' || roster.some(({ pod }) => !pod);
  if (word?.reason === 'DaemonPodMissing' && isPodless) return notReady(word);
  // A node that is claimed, and has neither label nor daemon yet, shows only in its claim.
  if (word && !objects.claims && meaningOf(word.reason)?.about === 'nodeCount') return notReady(word);
  if (source === 'daemons') {
    return notReady({ reason: 'StatusStale', message: 'no node holds it back, but its status still says NotReady' });
  }
  return notReady(word ?? { reason: 'ReasonUnknown', message: 'its status says NotReady and gives no reason' });
}

function hindranceIn(objects: DomainObjects): Verdict | undefined {
  const { domain, template, daemonSets } = objects;
  const { namespace, uid, finalizers = [] } = domain.metadata;
  const word = controllersWord(objects);
  // The controller's message also names the finalizers of the children.
  if (isTerminating(domain) && word?.reason === 'Deleting') return word;

  const templateName = `ResourceClaimTemplate ${namespace}/${domain.spec?.channel.resourceClaimTemplate.name}`;
  let obstacle = meaningOf(word?.reason)?.about === 'children' ? word : undefined;
  const preClique = whyPreClique(daemonSets ?? []);
  if (preClique) obstacle = { reason: 'UnsupportedDaemons', message: preClique };
  if (typeof template === 'object' && domainOfTemplate({ metadata: template }) !== uid) {
    obstacle = { reason: 'TemplateNameConflict', message: nameTakenMessage(templateName) };
  }
  const missing: string[] = [];
  if (template === 'missing' || template?.deletionTimestamp) missing.push(templateName);
  else if (hasNoDaemonSet(objects) && !objects.pods?.length && !isHostManaged(objects))
    missing.push("the daemons' DaemonSet");
  const hold = teardownHold(domain, objects.claims ?? [], false);
  const heldBy = hold ? describeHold(hold) : `it is held by ${firstFew(finalizers)}`;
  // Without a status no controller has come to the domain yet, and that says more than which child is missing.
  return findHindrance(domain, { heldBy, obstacle, missing: domain.status ? missing : [] });
}

/** The reason that the controller last gave, unless the status has since said the opposite. */
function controllersWord({ domain, events }: DomainObjects): Verdict | undefined {
  const said = findCondition(domain.status, 'Ready') ?? events?.findLast(({ reason }) => meaningOf(reason));
  const reason = READY_REASONS.find((known) => known === said?.reason);
  if (!said || !reason || (meaningOf(reason)?.kind === 'ready') !== (domain.status?.status === 'Ready'))
    return undefined;
  return { reason, message: said.message };
}

/** NVIDIA's CRD stores no reason, but in no other mode is a domain Ready without a DaemonSet. */
export function isHostManaged(objects: DomainObjects): boolean {
  const { domain } = objects;
  const word = controllersWord(objects);
  if (word) return word.reason === 'HostManaged';
  if (domain.status?.status !== 'Ready' || domain.status.nodes?.length) return false;
  return hasNoDaemonSet(objects);
}

function hasNoDaemonSet({ daemonSets, residentDaemonSet }: DomainObjects): boolean {
  return residentDaemonSet === 'missing' && daemonSets?.every(isTerminating) === true;
}

function ready({ reason, message }: Omit<Judgement, 'status'>): Judgement {
  return { status: 'Ready', reason, message };
}

function notReady({ reason, message }: Omit<Judgement, 'status'>): Judgement {
  return { status: 'NotReady', reason, message };
}
