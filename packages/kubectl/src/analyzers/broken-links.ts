import { findCondition } from '@compute-domains/api/domain';
import type { LinkCause } from '@compute-domains/api/links';
import { type NodeReason, PEER_REASONS, type PeerReason } from '@compute-domains/api/reasons';
import { firstFew } from '@compute-domains/api/text';
import type { NodeReport } from '../documents.ts';
import { type Analyzer, describeNode, eachDomain, type Finding, onDaemonPod } from './analyzer.ts';

const NEXT_STEPS: Readonly<Record<LinkCause, string | undefined>> = {
  version: undefined,
  nodeList:
    'The daemons of a clique must have one name format and one number of slots. Delete the odd daemon pod, which restarts its IMEX, or create the domain again.',
  authentication: "Give every node the same IMEX settings for authentication, and check the node's credentials.",
  lost: 'The link was up. See whether IMEX on that node has just restarted; if not, check the network.',
  unreachable: 'Check that the daemon pods reach each other on TCP port 50000 (NetworkPolicy, firewall).',
};

export const brokenLinks: Analyzer<PeerReason | NodeReason> = {
  order: 810,
  reasons: {
    VersionMismatch: [
      'fatal',
      'Nodes of one clique run different drivers, and refuse each other while all say READY.',
      'Peers on different driver versions refuse each other: bring the clique to one version.',
    ],
    PeersDisconnected: [
      'fatal',
      "Nodes that are Ready are not linked. The node that the others cannot reach is named, with IMEX's reason.",
      "Read IMEX's lines in the daemon's log.",
    ],
    PeerLinksUnknown: ['note', 'The check of the links failed.', 'The links may be sound. Ask IMEX yourself.'],
  },
  run: eachDomain(({ domain, summary, suspects, nodes, nodesByName }) => {
    // The condition names the node at fault, and is all that a tenant gets.
    const stored = summary.source === 'status' ? findCondition(domain.status, 'PeerLinksDegraded') : undefined;
    const reason = PEER_REASONS.find((known) => known === stored?.reason);
    if (stored && reason) return [{ reason, message: stored.message, final: reason === 'VersionMismatch' }];

    const ofSuspects = suspects.map(({ node: name, cause, message, echoes }): Finding<PeerReason | NodeReason> => {
      const node = nodesByName.get(name);
      const folded = `${message}${echoes.length > 0 ? `; reported by ${firstFew(echoes)}` : ''}`;
      if (cause === 'version') return about(name, node, 'VersionMismatch', folded);
      // Lost links to a node whose IMEX is down are an echo of that, and no cause of their own.
      if (node?.reason && node.role === 'Member')
        return { reason: node.reason, message: folded, nodes: [name], effect: 'note' };
      const restart = cause === 'lost' && summary.restarts.findLast((each) => each.node === name);
      const aside = restart ? `; its IMEX last restarted at ${restart.time}` : '';
      return { ...about(name, node, 'PeersDisconnected', folded + aside), nextStep: NEXT_STEPS[cause] };
    });
    const explained = new Set(suspects.flatMap(({ node, echoes }) => [node, ...echoes]));
    const others = nodes.flatMap((node) =>
      node.peerReason && node.role === 'Member' && !explained.has(node.name)
        ? about(node.name, node, node.peerReason, node.peerMessage ?? '')
        : [],
    );
    return [...ofSuspects, ...others];
  }),
};

function about(name: string, node: NodeReport | undefined, reason: PeerReason, message: string): Finding<PeerReason> {
  const command = {
    VersionMismatch: describeNode(name),
    PeersDisconnected: onDaemonPod('logs', node),
    PeerLinksUnknown: onDaemonPod('exec', node, '--', 'nvidia-imex-ctl', '-c', '/imexd/imexd.cfg', '-N'),
  }[reason];
  return { reason, message, nodes: [name], command, final: reason === 'VersionMismatch' };
}
