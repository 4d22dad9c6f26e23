/** What a daemon reports of its links to its peers. */
import * as v from 'valibot';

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

/** Every daemon of a clique gets every entry, so a report that named all the peers would grow with the square of its size. */
export const MOST_NAMED_PEERS = 3;

/** An entry's `peerDetails`: what its `peerMessage` tells people, as fields for programs. */
export const peerDetailsSchema = v.object({
  driverVersion: v.optional(v.string()),
  count: v.number(),
  // `cause` is one of LINK_CAUSES. It is not checked here, so that a later daemon can add one.
  peers: v.array(v.object({ node: v.string(), cause: v.string(), driverVersion: v.optional(v.string()) })),
});
export type PeerDetails = v.InferOutput<typeof peerDetailsSchema>;
