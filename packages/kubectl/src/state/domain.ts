/** One domain with its daemons, and what follows from them. */
import { type ChannelClaim, countPendingPods } from '@compute-domains/api/claim';
import type { Clique } from '@compute-domains/api/clique';
import type { DomainDaemonSet } from '@compute-domains/api/daemon-set';
import { type ComputeDomain, findCondition, parseDomain } from '@compute-domains/api/domain';
import type { Hint } from '@compute-domains/api/hint';
import { findSuspects, type Suspect } from '@compute-domains/api/link-suspects';
import type { Meta } from '@compute-domains/api/meta';
import { OWNER_ANNOTATION } from '@compute-domains/api/names';
import type { DaemonPod } from '@compute-domains/api/pod';
import { PEER_REASONS } from '@compute-domains/api/reasons';
import { isHolder, type ResidentDaemonSet } from '@compute-domains/api/resident';
import { type DomainRestart, MAX_RESTART_RECORDS } from '@compute-domains/api/restarts';
import type { RosterNode } from '@compute-domains/api/roster';
import { compareText } from '@compute-domains/api/text';
import { judgePeerLinks } from '@compute-domains/api/verdict';
import { type ControllerReport, type DomainSummary, type NodeReport, type Unseen, unseenIn } from '../documents.ts';
import { NOT_ALLOWED } from './controllers.ts';
import type { ObjectEvent } from './event.ts';
import { isHostManaged, judgeDomain } from './judgement.ts';
import { membershipOf } from './membership.ts';

/** A part is undefined when it was not read, which is not the same as empty. */
export interface DomainObjects {
  readonly domain: ComputeDomain;
  /** Only an adopted domain has one of its own. */
  readonly daemonSets?: readonly DomainDaemonSet[] | undefined;
  readonly residentDaemonSet?: ResidentDaemonSet | 'missing' | undefined;
  /** The resident daemons on those of its nodes where none serves it. */
  readonly standby?: readonly DaemonPod[] | undefined;
  readonly cliques?: readonly Clique[] | undefined;
  readonly pods?: readonly DaemonPod[] | undefined;
  readonly labelledNodes?: readonly string[] | undefined;
  /** Its hints, by the names of the nodes that have no other domain's label. */
  readonly hints?: ReadonlyMap<string, Hint | undefined> | undefined;
  readonly claims?: readonly ChannelClaim[] | undefined;
  /** What its nodes remember. NVIDIA's CRD has no place for restarts in the status. */
  readonly nodeRestarts?: readonly DomainRestart[] | undefined;
  /** Why its daemons' DaemonSet could not create a pod, unless it has created one since. */
  readonly refusal?: string | undefined;
  /** Whatever has the name of the domain's workload template. */
  readonly template?: Meta | 'missing' | undefined;
  /** The controller's events about it, oldest first. On NVIDIA's CRD they are the only record of the reason. */
  readonly events?: readonly Pick<ObjectEvent, 'reason' | 'message'>[] | undefined;
  readonly controller: ControllerReport;
}

export interface DomainState extends DomainObjects {
  readonly summary: DomainSummary;
  readonly nodes: readonly NodeReport[];
  readonly nodesByName: ReadonlyMap<string, NodeReport>;
  /** When false, a node that is not listed may still be Ready. */
  readonly nodesComplete: boolean;
  readonly slots: number | undefined;
  /** The nodes that its broken links lead to. */
  readonly suspects: readonly Suspect[];
  /** False when it has no daemons of ours, as when the hosts run IMEX. */
  readonly hasDaemons: boolean;
  /** Ready also needs this many ready nodes. */
  readonly minNodes: number;
  readonly unseen: readonly Unseen[];
}

export function statusOnly(domain: ComputeDomain): DomainObjects {
  return { domain, controller: { state: 'Unknown', message: 'not read' } };
}

export function domainStateOf(objects: DomainObjects, minNodes = 0): DomainState {
  // The hosts' own IMEX has no daemon pods, so a labelled node without one is no fault.
  const membership = membershipOf(isHostManaged(objects) ? { ...objects, labelledNodes: [], claims: [] } : objects);
  const { domain, claims, nodeRestarts = [], cliques, pods, labelledNodes, hints, events } = objects;
  const { namespace = '', name, uid, creationTimestamp = null, annotations } = domain.metadata;
  const { counts, source, roster } = membership;
  const links = source === 'status' ? findCondition(domain.status, 'PeerLinksDegraded') : judgePeerLinks(roster);
  const restarts = domain.status?.restarts ?? nodeRestarts.toSorted((a, b) => compareText(a.time, b.time));
  const summary = {
    ...{ namespace, name, uid, creationTimestamp },
    ...judgeDomain(objects, membership, minNodes),
    ...counts,
    expectedNodes: Math.max(counts.expectedNodes, minNodes),
    source,
    owner: annotations?.[OWNER_ANNOTATION] ?? null,
    warmNodes: roster.filter(({ warm }) => warm).length || (hints ? 0 : (domain.status?.warmNodes ?? 0)),
    pendingPods: claims ? countPendingPods(claims) : (domain.status?.pendingPods ?? null),
    linkFault: PEER_REASONS.find((reason) => reason === links?.reason && reason !== 'PeerLinksUnknown') ?? null,
    daemonsOutdated: findCondition(domain.status, 'DaemonSetOutdated') !== undefined,
    restarts: restarts.slice(-MAX_RESTART_RECORDS),
  };
  const nodes = roster.map(reportNode);
  const controller = objects.controller.message !== NOT_ALLOWED;
  return {
    ...objects,
    summary,
    nodes,
    nodesByName: new Map(nodes.map((node) => [node.name, node])),
    nodesComplete: membership.complete,
    slots: membership.maxNodes,
    suspects: findSuspects(roster),
    // Whatever runs the daemons of an unsupported domain, it is not this project.
    hasDaemons: summary.reason !== 'HostManaged' && summary.reason !== 'UnsupportedSpec',
    minNodes,
    unseen: unseenIn({ cliques, pods, nodes: labelledNodes, events, controller }),
  };
}

function reportNode(node: RosterNode): NodeReport {
  const { name, row, problem, peerProblem, advice, warm, leaving } = node;
  const pod = node.pod ?? node.standby;
  return {
    name,
    status: row?.status ?? 'Joining',
    reason: problem?.reason ?? null,
    message: problem?.message ?? null,
    peerReason: peerProblem?.reason ?? null,
    peerMessage: peerProblem?.message ?? null,
    advice: advice ?? null,
    role: warm ? 'Warm' : leaving ? 'Leaving' : 'Member',
    cliqueID: row?.cliqueID ?? pod?.cliqueID ?? null,
    index: row?.index !== undefined && row.index >= 0 ? row.index : null,
    ipAddress: row?.ipAddress ?? pod?.ip ?? null,
    pod: pod ? { namespace: pod.metadata.namespace ?? '', name: pod.metadata.name } : null,
  };
}

/** Undefined for the domain that only holds the resident daemons' claims. */
export function parseJobDomain(raw: unknown): ComputeDomain | undefined {
  const domain = parseDomain(raw);
  return isHolder(domain) ? undefined : domain;
}

/** The DaemonSet that makes the domain's daemon pods. */
export function daemonSetOf({
  daemonSets,
  residentDaemonSet,
}: Pick<DomainObjects, 'daemonSets' | 'residentDaemonSet'>): Meta | undefined {
  return (daemonSets?.[0] ?? (residentDaemonSet === 'missing' ? undefined : residentDaemonSet))?.metadata;
}
