import type { RosterNode } from '@compute-domains/api/roster';
import { findCauses } from './causes.ts';
import { NOT_ALLOWED } from './controllers.ts';
import {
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

export interface ReportTerms {
  /** How a suggested command starts. */
  readonly kubectl: readonly string[];
  /** Ready also needs this many ready nodes. */
  readonly minNodes: number;
}

export function reportDomain(snapshot: Snapshot, { kubectl, minNodes }: ReportTerms): DomainReport {
  const { summary, membership } = summarize(snapshot, minNodes);
  const nodes = membership.roster.map(reportNode);
  return withCleanText({
    apiVersion: OUTPUT_VERSION,
    kind: 'DomainReport',
    ...summary,
    causes: findCauses({ snapshot, summary, nodes, kubectl, minNodes }),
    controller: snapshot.controller,
    unseen: unseenIn(snapshot),
    slotsPerClique: membership.maxNodes ?? null,
    nodesComplete: membership.complete,
    nodes,
  });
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
  const membership = membershipOf(isHostManaged(snapshot) ? { ...snapshot, labelledNodes: [] } : snapshot);
  const { namespace = '', name, uid, creationTimestamp = null } = snapshot.domain.metadata;
  const { counts, source } = membership;
  const summary = {
    namespace,
    name,
    uid,
    creationTimestamp,
    ...judgeDomain(snapshot, membership, minNodes),
    ...counts,
    expectedNodes: Math.max(counts.expectedNodes, minNodes),
    source,
  };
  return { summary, membership };
}

function reportNode({ name, row, pod, problem, peerProblem }: RosterNode): NodeReport {
  return {
    name,
    status: row?.status ?? 'Joining',
    reason: problem?.reason ?? null,
    message: problem?.message ?? null,
    peerReason: peerProblem?.reason ?? null,
    peerMessage: peerProblem?.message ?? null,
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
