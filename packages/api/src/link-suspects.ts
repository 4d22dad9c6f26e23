/**
 * A broken link is reported from both of its ends, so one bad node makes every node of its clique complain. The reports
 * are put together here to find the node at fault.
 */
import { LINK_CAUSE_TEXTS, LINK_CAUSES, type LinkCause } from './links.ts';
import { isMember, type RosterNode } from './roster.ts';
import { countOf } from './text.ts';

export interface Suspect {
  readonly node: string;
  readonly cause: LinkCause;
  /** As the end of a sentence that begins with the node's name. */
  readonly message: string;
  /** The other nodes whose reports it explains. */
  readonly echoes: readonly string[];
}

interface Link {
  readonly from: string;
  readonly to: string;
  readonly cause: LinkCause;
}

/** Where the reports point to no node more than to another, none is named. */
export function findSuspects(roster: readonly RosterNode[]): Suspect[] {
  const troubled = new Set(
    roster.filter((node) => node.peerProblem?.details && isMember(node)).map(({ row }) => row?.cliqueID),
  );
  const cliques = new Map([...troubled].map((id): [string | undefined, RosterNode[]] => [id, []]));
  for (const node of roster) cliques.get(node.row?.cliqueID)?.push(node);
  return [...cliques.values()].flatMap((clique) => [...oddVersions(clique), ...unreachable(clique)]);
}

function reportersIn(clique: readonly RosterNode[], reason: string): RosterNode[] {
  return clique.filter((node) => node.peerProblem?.reason === reason && isMember(node));
}

function oddVersions(clique: readonly RosterNode[]): Suspect[] {
  const reporters = reportersIn(clique, 'VersionMismatch');
  const reports = reporters.flatMap(({ name, peerProblem }) =>
    peerProblem?.details ? { name, ...peerProblem.details } : [],
  );
  const versions = new Map<string, string>();
  const nameOf = (version: string | undefined): string => (version ? `driver ${version}` : 'another driver');
  // A report that names all the peers that differ says that the other Ready ones are like its author.
  const full = reports.find(({ count, peers }) => count === peers.length);
  for (const { name, problem } of clique) if (full && !problem) versions.set(name, nameOf(full.driverVersion));
  for (const { node, driverVersion } of reports.flatMap(({ peers }) => peers))
    versions.set(node, nameOf(driverVersion));
  for (const { name, driverVersion } of reports) if (driverVersion) versions.set(name, nameOf(driverVersion));

  const counts = new Map<string, number>();
  for (const version of versions.values()) counts.set(version, (counts.get(version) ?? 0) + 1);
  const [most, next] = [...counts].sort(([, a], [, b]) => b - a);
  if (!most || !next || most[1] === next[1]) return [];
  const [usual, majority] = most;
  const echoes = reporters.map(({ name }) => name).filter((name) => (versions.get(name) ?? usual) === usual);
  return [...versions]
    .filter(([, version]) => version !== usual)
    .map(([node, version]) => ({
      node,
      cause: 'version',
      message: `runs ${version}, while ${countOf(majority, 'node')} of its clique run ${usual}`,
      echoes,
    }));
}

/** Takes out the node at the end of the most broken links, again and again. One that is not Ready goes before any other. */
function unreachable(clique: readonly RosterNode[]): Suspect[] {
  const isReady = new Set(clique.filter(({ problem }) => !problem).map(({ name }) => name));
  const unnamed = new Map<string, number>();
  let links = reportersIn(clique, 'PeersDisconnected').flatMap(({ name, peerProblem }): Link[] => {
    const { count = 0, peers = [] } = peerProblem?.details ?? {};
    unnamed.set(name, count - peers.length);
    return peers.map(({ node, cause }) => ({
      from: name,
      to: node,
      cause: LINK_CAUSES.find((known) => known === cause) ?? 'unreachable',
    }));
  });
  const suspects: Suspect[] = [];
  while (links.length > 0) {
    const ends = new Map<string, { readonly peers: Set<string>; incoming: number }>();
    for (const { from, to } of links) {
      for (const [node, peer] of [
        [from, to],
        [to, from],
      ] as const) {
        const end = ends.get(node) ?? { peers: new Set(), incoming: 0 };
        ends.set(node, { peers: end.peers.add(peer), incoming: end.incoming + Number(node === to) });
      }
    }
    const [best, next] = [...ends]
      .map(([node, { peers, incoming }]) => {
        const count = Math.max(peers.size, peers.size - incoming + (unnamed.get(node) ?? 0));
        // Of the two ends of one link, the one that has not reported it is the one that cannot be reached.
        return { node, count, isDown: !isReady.has(node), score: count + incoming / (incoming + 1) };
      })
      .sort((a, b) => Number(b.isDown) - Number(a.isDown) || b.score - a.score);
    if (!best || (!best.isDown && best.score === next?.score)) break;
    const { node, count } = best;
    const own = links.filter(({ from, to }) => from === node || to === node);
    const cause = LINK_CAUSES.find((known) => own.some((link) => link.cause === known)) ?? 'unreachable';
    const echoes = own.map(({ from }) => from).filter((from) => from !== node);
    suspects.push({
      node,
      cause,
      message: `has no link to ${countOf(count, 'peer')}: ${LINK_CAUSE_TEXTS[cause]}`,
      echoes,
    });
    links = links.filter(({ from, to }) => from !== node && to !== node);
  }
  return suspects;
}
