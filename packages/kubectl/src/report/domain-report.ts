import { countPendingPods } from '@compute-domains/api/claim';
import { findCondition } from '@compute-domains/api/domain';
import { findSuspects } from '@compute-domains/api/link-suspects';
import { OWNER_ANNOTATION } from '@compute-domains/api/names';
import { PEER_REASONS } from '@compute-domains/api/reasons';
import { MAX_RESTART_RECORDS } from '@compute-domains/api/restarts';
import type { RosterNode } from '@compute-domains/api/roster';
import { compareText, countOf } from '@compute-domains/api/text';
import { judgePeerLinks } from '@compute-domains/api/verdict';
import { findCauses } from './causes.ts';
import { NOT_ALLOWED } from './controllers.ts';
import {
  type Cause,
  type DomainList,
  type DomainReport,
  type DomainSummary,
  type NodeReport,
  OUTPUT_VERSION,
  type Unseen,
  withCleanText,
} from './documents.ts';
import { isHostManaged, judgeDomain } from './judgement.ts';
import { type Membership, membershipOf } from './membership.ts';
import type { Snapshot } from './snapshot.ts';
import { reportWorkload, workloadCauses } from './workload/report.ts';
import { type Members, sceneOf } from './workload/scene.ts';
import { usersOfDomain } from './workload/selection.ts';

export interface ReportTerms {
  /** How a suggested command starts. */
  readonly kubectl: readonly string[];
  /** Ready also needs this many ready nodes. */
  readonly minNodes: number;
}

export function reportDomain(snapshot: Snapshot, { kubectl, minNodes }: ReportTerms): DomainReport {
  const { domain, workload } = snapshot;
  const { summary, membership } = summarize(snapshot, minNodes);
  const nodes = membership.roster.map(reportNode);
  const members = membersOf({ ...summary, nodes, nodesComplete: membership.complete });
  const scene = workload && sceneOf(workload, new Map([[summary.uid, members]]));
  const job = scene && reportWorkload(usersOfDomain(domain, scene.local), scene, kubectl);
  const ofPods = [...(job?.causes ?? []), ...(scene && !scene.local.pods ? unplacedPods(summary, kubectl) : [])];
  const pods = (scene?.local.pods && job?.pods) ?? null;
  const hasWorkloadCauses = ofPods.some(({ reason }) => reason !== 'PodFailed' && reason !== 'SizeUnknown');
  const ofDaemons = findCauses({
    snapshot,
    suspects: findSuspects(membership.roster),
    summary,
    nodes,
    scene,
    pods,
    hasWorkloadCauses,
    kubectl,
    minNodes,
  });
  const causes = inOrder([...ofPods, ...ofDaemons]);
  return withCleanText({
    apiVersion: OUTPUT_VERSION,
    kind: 'DomainReport',
    ...summary,
    healthy: summary.status === 'Ready' && !causes.some(isFault),
    causes,
    controller: snapshot.controller,
    unseen: [...new Set([...unseenIn(snapshot), ...(job?.unseen ?? [])])],
    slotsPerClique: membership.maxNodes ?? null,
    nodesComplete: membership.complete,
    nodes,
    pods,
  });
}

export function isFault({ blocking, holdsPods, failsJob }: Cause): boolean {
  return blocking || holdsPods || failsJob;
}

/** A user who may not list pods can still tell from the claims, or from the status, that some have no node. */
function unplacedPods({ pendingPods }: DomainSummary, kubectl: readonly string[]): Cause[] {
  if (!pendingPods) return [];
  const message = `${countOf(pendingPods, 'pod')} not placed yet`;
  const nextStep = "Ask someone who may list the namespace's pods to run this command.";
  return workloadCauses([{ finding: { reason: 'NotScheduled', message, nextStep } }], kubectl);
}

/** Blocking causes, then those that hold pods, then advice. */
export function inOrder(causes: readonly Cause[]): Cause[] {
  const rank = ({ blocking, holdsPods, failsJob }: Cause): number =>
    blocking ? 0 : holdsPods ? 1 : 3 - Number(failsJob);
  return causes.toSorted((a, b) => rank(a) - rank(b));
}

export function membersOf({
  reason,
  nodes,
  nodesComplete,
}: Pick<DomainReport, 'reason' | 'nodes' | 'nodesComplete'>): Members {
  const byName = new Map(nodes.map((node) => [node.name, node]));
  // Whatever runs the daemons of an unsupported domain, it is not this project.
  const hasDaemons = reason !== 'HostManaged' && reason !== 'UnsupportedSpec';
  return { hasDaemons, complete: nodesComplete, nodes: byName };
}

export function reportList(snapshots: readonly Snapshot[]): DomainList {
  return withCleanText({
    apiVersion: OUTPUT_VERSION,
    kind: 'DomainList',
    items: snapshots.map((snapshot) => summarize(snapshot, 0).summary),
    controller: snapshots[0]?.controller ?? null,
    unseen: [...new Set(snapshots.flatMap(unseenIn))],
  });
}

function summarize(snapshot: Snapshot, minNodes: number): { summary: DomainSummary; membership: Membership } {
  // The hosts' own IMEX has no daemon pods, so a labelled node without one is no fault.
  const membership = membershipOf(isHostManaged(snapshot) ? { ...snapshot, labelledNodes: [], claims: [] } : snapshot);
  const { domain, claims, nodeRestarts = [] } = snapshot;
  const { namespace = '', name, uid, creationTimestamp = null, annotations } = domain.metadata;
  const { counts, source, roster } = membership;
  const links = source === 'status' ? findCondition(domain.status, 'PeerLinksDegraded') : judgePeerLinks(roster);
  const restarts = domain.status?.restarts ?? nodeRestarts.toSorted((a, b) => compareText(a.time, b.time));
  const summary = {
    namespace,
    name,
    uid,
    creationTimestamp,
    ...judgeDomain(snapshot, membership, minNodes),
    ...counts,
    expectedNodes: Math.max(counts.expectedNodes, minNodes),
    source,
    owner: annotations?.[OWNER_ANNOTATION] ?? null,
    warmNodes: roster.filter(({ warm }) => warm).length || (snapshot.hintedNodes ? 0 : (domain.status?.warmNodes ?? 0)),
    pendingPods: claims ? countPendingPods(claims) : (domain.status?.pendingPods ?? null),
    linkFault: PEER_REASONS.find((reason) => reason === links?.reason && reason !== 'PeerLinksUnknown') ?? null,
    daemonsOutdated: findCondition(domain.status, 'DaemonSetOutdated') !== undefined,
    restarts: restarts.slice(-MAX_RESTART_RECORDS),
  };
  return { summary, membership };
}

function reportNode({ name, row, pod, problem, peerProblem, advice, warm, leaving }: RosterNode): NodeReport {
  const role = leaving ? 'Leaving' : 'Member';
  return {
    name,
    status: row?.status ?? 'Joining',
    reason: problem?.reason ?? null,
    message: problem?.message ?? null,
    peerReason: peerProblem?.reason ?? null,
    peerMessage: peerProblem?.message ?? null,
    advice: advice ?? null,
    role: warm ? 'Warm' : role,
    cliqueID: row?.cliqueID ?? pod?.cliqueID ?? null,
    index: row?.index !== undefined && row.index >= 0 ? row.index : null,
    ipAddress: row?.ipAddress ?? pod?.ip ?? null,
    pod: pod ? { namespace: pod.metadata.namespace ?? '', name: pod.metadata.name } : null,
  };
}

function unseenIn({ cliques, pods, labelledNodes, events, controller }: Snapshot): Unseen[] {
  const parts: [Unseen, boolean][] = [
    ['cliques', !cliques],
    ['pods', !pods],
    ['nodes', !labelledNodes],
    ['events', !events],
    ['controller', controller.message === NOT_ALLOWED],
  ];
  return parts.filter(([, isUnseen]) => isUnseen).map(([name]) => name);
}
