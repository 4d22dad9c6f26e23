/** The `peerMessage` of an entry. A daemon writes it for people, and the kubectl plugin reads it back. */
import { firstFew } from './text.ts';

/** What IMEX's state of a link says about why it is down, gravest first. `unreachable` is when it gives no reason. */
export const LINK_CAUSES = ['version', 'nodeList', 'authentication', 'lost', 'unreachable'] as const;
export type LinkCause = (typeof LINK_CAUSES)[number];

export const LINK_CAUSE_TEXTS: Readonly<Record<LinkCause, string>> = {
  version: 'the driver versions differ',
  nodeList: 'the node lists differ',
  authentication: 'authentication has not succeeded',
  lost: 'the connection was lost',
  unreachable: 'no connection was made',
};

/**
 * NVIDIA documents the states by the legend of a table, and not by their spelling in JSON. So a state is known by the
 * word that sets it apart.
 */
export function linkCauseOf(state: string): LinkCause {
  if (/VERSION/i.test(state)) return 'version';
  if (/MAP/i.test(state)) return 'nodeList';
  if (/AUTH/i.test(state)) return 'authentication';
  return /RECOVER|DISCONNECT/i.test(state) ? 'lost' : 'unreachable';
}

/** A peer with its driver version, or with the state of the link to it. */
export interface NamedPeer {
  readonly node: string;
  readonly detail: string;
}

/** IMEX may refuse a peer for its version without telling which that is. */
export const UNKNOWN_VERSION = 'unknown';

function listOf(peers: readonly NamedPeer[]): string {
  return firstFew(peers.map(({ node, detail }) => `${node} (${detail})`));
}

export function versionMessage(ownVersion: string, others: readonly NamedPeer[]): string {
  return `runs ${ownVersion}, unlike ${listOf(others)}`;
}

/** The gravest cause comes first, so that long node names cannot push it out of a bounded message. */
export function disconnectedMessage(down: readonly NamedPeer[]): string {
  const rank = ({ detail }: NamedPeer): number => LINK_CAUSES.indexOf(linkCauseOf(detail));
  const sorted = down.toSorted((a, b) => rank(a) - rank(b));
  const cause = linkCauseOf(sorted[0]?.detail ?? '');
  return `${cause === 'unreachable' ? '' : `${LINK_CAUSE_TEXTS[cause]}: `}not connected to ${listOf(sorted)}`;
}

export interface PeerMessage {
  /** The driver version of the node that wrote the message, if it is about versions. */
  readonly ownVersion: string | undefined;
  readonly cause: LinkCause | undefined;
  /** The first few of the peers concerned. */
  readonly peers: readonly NamedPeer[];
}

/** It also reads the messages of earlier releases. Any other text gives no version, no cause and no peers. */
export function readPeerMessage(message: string): PeerMessage {
  const [, ownVersion, stated, list] = /^(?:runs (\S+), unlike|(?:(.*): )?not connected to) (.*)$/.exec(message) ?? [];
  if (list === undefined) return { ownVersion: undefined, cause: undefined, peers: [] };
  const peers = [...list.matchAll(/(\S+) \(([^()]*)\)/g)].map(([, node = '', detail = '']) => ({ node, detail }));
  const cause = ownVersion
    ? 'version'
    : (LINK_CAUSES.find((known) => LINK_CAUSE_TEXTS[known] === stated) ?? linkCauseOf(peers[0]?.detail ?? ''));
  return { ownVersion, cause, peers };
}
