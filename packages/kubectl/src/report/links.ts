import { findCondition } from '@compute-domains/api/domain';
import type { Suspect } from '@compute-domains/api/link-suspects';
import type { LinkCause } from '@compute-domains/api/links';
import { PEER_REASONS } from '@compute-domains/api/reasons';
import { type CauseInput, type Found, ofNodes, whole } from './found.ts';

const NEXT_STEPS: Readonly<Record<LinkCause, string>> = {
  version: 'Peers on different driver versions refuse each other: bring the clique to one version.',
  nodeList:
    'The daemons of a clique must have one name format and one number of slots. Delete the odd daemon pod, which restarts its IMEX, or create the domain again.',
  authentication: "Give every node the same IMEX settings for authentication, and check the node's credentials.",
  lost: 'The link was up. See whether IMEX on that node has just restarted; if not, check the network.',
  unreachable: 'Check that the daemon pods reach each other on TCP port 50000 (NetworkPolicy, firewall).',
};

export function linkCauses({ snapshot, summary, nodes, suspects }: CauseInput): Found[] {
  const stored = summary.source === 'status' ? findCondition(snapshot.domain.status, 'PeerLinksDegraded') : undefined;
  return PEER_REASONS.flatMap((reason) => {
    if (stored?.reason === reason) return whole(reason, false, stored.message);
    const reasonOf = ({ cause }: Suspect): string => (cause === 'version' ? 'VersionMismatch' : 'PeersDisconnected');
    const own = suspects.filter((suspect) => reasonOf(suspect) === reason);
    const reporters = nodes.filter(({ peerReason, role }) => peerReason === reason && role === 'Member');
    if (!own[0]) return ofNodes(reason, false, reporters, ({ peerMessage }) => peerMessage);
    const evidence = own.map(({ node, message }) => ({ message, nodes: [node], pods: [] }));
    const example = nodes.find(({ name }) => name === own[0]?.node);
    return { reason, blocking: false, evidence, example, nextStep: { text: NEXT_STEPS[own[0].cause] } };
  });
}
