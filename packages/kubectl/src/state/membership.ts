import { claimedNodesOf } from '@compute-domains/api/claim';
import type { Clique } from '@compute-domains/api/clique';
import { type ComputeDomain, findCondition, type StatusNode } from '@compute-domains/api/domain';
import { MAX_NODES_LIMIT } from '@compute-domains/api/names';
import { peerSettingsOf } from '@compute-domains/api/peer-settings';
import {
  adviceOf,
  buildRoster,
  entryProblem,
  newest,
  peerProblemOf,
  podsByNode,
  type RosterNode,
} from '@compute-domains/api/roster';
import { compareText } from '@compute-domains/api/text';
import { countNodes, type NodeCounts } from '@compute-domains/api/verdict';
import type { Source } from '../documents.ts';
import type { DomainObjects } from './domain.ts';

export interface Membership {
  readonly source: Source;
  readonly roster: readonly RosterNode[];
  readonly counts: NodeCounts;
  /** Whether the roster has every node that has joined. */
  readonly complete: boolean;
  readonly maxNodes: number | undefined;
}

/** The nodes of a domain, from the best source that the user may read. */
export function membershipOf(objects: DomainObjects): Membership {
  const { domain, daemonSets, cliques, pods, labelledNodes, hints, claims, refusal } = objects;
  const { status } = domain;
  const rows = status?.nodes ?? [];
  const numNodes = domain.spec?.numNodes ?? 0;
  const maxNodes = daemonSets?.[0]?.maxNodes ?? cliques?.map(peerSettingsOf).find(Boolean)?.maxNodes;
  const standby = podsByNode(objects.standby ?? []);
  const from = (source: Source, nodes: readonly RosterNode[]): Membership => {
    const roster = source === 'daemons' && hints ? nodes : withWarmNodes(nodes, objects);
    return { source, roster, counts: countNodes(roster, numNodes), complete: true, maxNodes };
  };
  if (cliques && pods) {
    const roster = buildRoster({
      cliques,
      pods,
      labelledNodes: labelledNodes ?? [],
      hints,
      residentOn: (name) => newest(standby.get(name) ?? []),
      claimedNodes: claims && claimedNodesOf(claims),
      refusal: refusal === undefined ? undefined : { message: refusal },
      // A guess that is too low would put sound entries in the wrong.
      maxNodes: maxNodes ?? MAX_NODES_LIMIT,
    });
    return from('daemons', roster);
  }
  if (cliques && cliques.length > 0) return from('cliques', rosterWithoutPods(cliques, rows));

  const listed = from('status', rosterWithoutPods([], rows));
  const { readyNodes, joinedNodes, expectedNodes = numNodes, cliques: cliqueCount = 0 } = status ?? {};
  if (readyNodes === undefined || joinedNodes === undefined) {
    // Every small domain starts with no Ready node listed, and there the caveat would only alarm.
    const isSuspect = numNodes > SURELY_FITS || (status?.status === 'Ready' && rows.length < numNodes);
    return { ...listed, complete: !(isSuspect && mayBeTruncated(domain)) };
  }
  const counts = { readyNodes, joinedNodes, expectedNodes, cliques: cliqueCount };
  return { ...listed, counts, complete: rows.length >= joinedNodes };
}

/** Without the Nodes, the status still counts the warm ones. If as many have no claim, it must be those. */
function withWarmNodes(roster: readonly RosterNode[], { domain, claims }: DomainObjects): readonly RosterNode[] {
  const { warmNodes, joinedNodes } = domain.status ?? {};
  if (!warmNodes || (!claims && joinedNodes !== 0)) return roster;
  const claimed = new Set(claimedNodesOf(claims ?? []));
  if (roster.filter(({ name }) => !claimed.has(name)).length > warmNodes) return roster;
  return roster.map((node) => (claimed.has(node.name) ? node : { ...node, warm: true }));
}

/** The controller's budget of 1 MiB, over a row with the longest name, address and clique ID. */
const SURELY_FITS = 2000;

/** On NVIDIA's CRD nothing marks a truncated list. But one never has a Ready node with a clique. */
function mayBeTruncated({ status }: ComputeDomain): boolean {
  if (findCondition(status, 'Ready')) return false;
  return !status?.nodes?.some((row) => row.status === 'Ready' && row.cliqueID !== '');
}

const LISTED_NOT_READY = { reason: 'DaemonNotReady', message: "the domain's status lists it as NotReady" } as const;

/** The controller has seen the pods that we cannot, so a node is Ready only if neither it nor the entry objects. */
function rosterWithoutPods(cliques: readonly Clique[], rows: readonly StatusNode[]): RosterNode[] {
  const members = new Map<string, RosterNode>();
  for (const row of rows) {
    const problem = row.status === 'Ready' ? undefined : LISTED_NOT_READY;
    members.set(row.name, { name: row.name, row, pod: undefined, problem });
  }
  for (const entry of cliques.flatMap(({ daemons }) => daemons)) {
    const { nodeName: name, ipAddress, cliqueID, index } = entry;
    const problem = entryProblem(entry) ?? members.get(name)?.problem;
    members.set(name, {
      name,
      row: { name, ipAddress, cliqueID, index, status: problem ? 'NotReady' : 'Ready' },
      pod: undefined,
      problem,
      peerProblem: problem ? undefined : peerProblemOf(entry),
      advice: problem ? undefined : adviceOf(entry),
    });
  }
  return [...members.values()].sort((a, b) => compareText(a.name, b.name));
}
