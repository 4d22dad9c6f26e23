/**
 * A broken link is reported from both of its ends, so one bad node makes every node of its clique complain. The reports
 * are put together here to find the node at fault.
 */
import { findCondition } from '@compute-domains/api/domain';
import {
  LINK_CAUSE_TEXTS,
  LINK_CAUSES,
  type LinkCause,
  linkCauseOf,
  readPeerMessage,
  UNKNOWN_VERSION,
} from '@compute-domains/api/links';
import { PEER_REASONS } from '@compute-domains/api/reasons';
import { countOf } from '@compute-domains/api/text';
import type { Evidence, NodeReport } from './documents.ts';
import { type CauseInput, evidenceOf, type Found, ofNodes, whole } from './found.ts';
import { groupBy } from './group.ts';

export function linkCauses(input: CauseInput): Found[] {
  const { snapshot, summary } = input;
  const stored = summary.source === 'status' ? findCondition(snapshot.domain.status, 'PeerLinksDegraded') : undefined;
  // The condition quotes the report of one node, which is all that a tenant gets.
  const [, quoted, quote = null] = /^reported by [^(]*\((\S+): (.*)\)$/.exec(stored?.message ?? '') ?? [];
  return PEER_REASONS.flatMap((reason) => {
    const isStored = stored?.reason === reason;
    const nodes = input.nodes.map((node) =>
      isStored && node.name === quoted ? { ...node, peerReason: reason, peerMessage: quote } : node,
    );
    const reporters = nodes.filter(({ peerReason, role }) => peerReason === reason && role === 'Member');
    const reports = isStored
      ? [whole(reason, false, stored.message)]
      : ofNodes(reason, false, reporters, ({ peerMessage }) => peerMessage);
    if (reason === 'VersionMismatch') return reports.map((found) => withOddVersions(found, nodes));
    return reason === 'PeersDisconnected' ? reports.map((found) => withStatedCause(found, reporters, input)) : reports;
  });
}

function withOddVersions(found: Found, nodes: readonly NodeReport[]): Found {
  const cliques = [...groupBy(nodes, ({ cliqueID }) => cliqueID).values()];
  const mixed = cliques.filter((clique) => clique.some(({ peerReason }) => peerReason === 'VersionMismatch'));
  const verdicts = mixed.map(oddVersionsIn);
  const odd = verdicts.flat();
  // With as many nodes on either side, none is the odd one, and the reports are left as they are.
  const rest = verdicts.every((evidence) => evidence.length > 0) ? [] : found.evidence;
  const example = nodes.find(({ name }) => name === odd[0]?.nodes[0]);
  return example ? { ...found, evidence: [...odd, ...rest], example } : found;
}

function oddVersionsIn(clique: readonly NodeReport[]): Evidence[] {
  const reports = clique.flatMap((node) =>
    node.peerReason === 'VersionMismatch' ? { node, ...readPeerMessage(node.peerMessage ?? '') } : [],
  );
  const versions = new Map<string, string | undefined>();
  // A report that names all the peers that differ says that the other Ready ones are like its author.
  const full = reports.find(({ node }) => node.peerMessage?.endsWith(')'));
  for (const { name, status } of clique) if (status === 'Ready') versions.set(name, full?.ownVersion);
  for (const { node, detail } of reports.flatMap(({ peers }) => peers)) versions.set(node, detail);
  for (const { node, ownVersion } of reports) versions.set(node.name, ownVersion);

  const known = clique.filter(({ name }) => versions.get(name) !== undefined);
  const [most, next] = [...groupBy(known, ({ name }) => versions.get(name))].sort(
    ([, a], [, b]) => b.length - a.length,
  );
  if (!most || !next || most[1].length === next[1].length) return [];
  const [usual, majority] = most;
  const describe = (version: string | undefined): string =>
    version === UNKNOWN_VERSION ? 'another driver' : `driver ${version}`;
  return evidenceOf(
    known.filter(({ name }) => versions.get(name) !== usual),
    ({ name }) =>
      `runs ${describe(versions.get(name))}, while ${countOf(majority.length, 'node')} of its clique run ${describe(usual)}`,
  );
}

const NEXT_STEPS: Readonly<Record<LinkCause | 'peer', string>> = {
  peer: 'The links return by themselves once IMEX runs on that node. See why it stopped.',
  version: 'Peers on different driver versions refuse each other: bring the clique to one version.',
  nodeList:
    'The daemons of a clique must have one name format and one number of slots. Delete the odd daemon pod, which restarts its IMEX, or create the domain again.',
  authentication: "Give every node the same IMEX settings for authentication, and check the node's credentials.",
  lost: 'The link was up. See whether IMEX on that node has just restarted; if not, check the network.',
  unreachable: 'Check that the daemon pods reach each other on TCP port 50000 (NetworkPolicy, firewall).',
};

function withStatedCause(found: Found, reporters: readonly NodeReport[], { nodes, summary }: CauseInput): Found {
  const byName = new Map(nodes.map((node) => [node.name, node]));
  const links = reporters.flatMap(({ name, peerMessage }) =>
    readPeerMessage(peerMessage ?? '').peers.map(({ node, detail }) => ({
      from: name,
      to: node,
      cause: linkCauseOf(detail),
    })),
  );
  // A report stands until the next check, so it may be about a peer that has crashed and is not back yet.
  const whyDown = ({ to, cause }: (typeof links)[number]): string | undefined => {
    if (cause !== 'lost' && cause !== 'unreachable') return undefined;
    const { status, reason, message } = byName.get(to) ?? {};
    if (status && status !== 'Ready') return `the links to it are down because it is not ready (${reason}: ${message})`;
    const restart = cause === 'lost' ? summary.restarts.findLast(({ node }) => node === to) : undefined;
    return restart && `the links to it were lost, and its IMEX last restarted at ${restart.time}`;
  };
  const unexplained = links.filter((link) => whyDown(link) === undefined);
  const peers = [...groupBy(links, ({ to }) => to)].map(([name, alike]) => ({
    name,
    why: alike.map(whyDown).find(Boolean),
  }));
  const ofPeers = evidenceOf(peers, ({ why }) => why);
  const cause = LINK_CAUSES.find((known) => unexplained.some((link) => link.cause === known));
  if (!cause) {
    const example = byName.get(ofPeers[0]?.nodes[0] ?? '');
    return example ? { ...found, evidence: ofPeers, example, nextStep: { text: NEXT_STEPS.peer } } : found;
  }

  const ends = unexplained
    .filter((link) => link.cause === cause)
    .flatMap(({ from, to }) => [
      [from, to],
      [to, from],
    ]);
  const [most, next] = [...groupBy(ends, ([node]) => node)]
    .map(([name, pairs]) => ({ name, count: new Set(pairs.map(([, other]) => other)).size }))
    .sort((a, b) => b.count - a.count);
  // A single report of a single link points away from its author, whose other links are sound.
  const isLone =
    unexplained.length === 1 && nodes.filter(({ cliqueID }) => cliqueID === reporters[0]?.cliqueID).length > 2;
  const clearly = most && next && most.count > next.count ? most.name : undefined;
  const odd = byName.get((isLone ? unexplained[0]?.to : clearly) ?? '');
  const ofOdd = odd
    ? [{ message: `the broken links lead to this node: ${LINK_CAUSE_TEXTS[cause]}`, nodes: [odd.name], pods: [] }]
    : [];
  return {
    ...found,
    evidence: [...(isLone ? [] : ofOdd), ...ofPeers, ...found.evidence],
    example: odd ?? found.example,
    nextStep: { text: NEXT_STEPS[cause] },
  };
}
