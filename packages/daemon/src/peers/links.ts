import {
  LINK_CAUSE_TEXTS,
  LINK_CAUSES,
  linkCauseOf,
  MOST_NAMED_PEERS,
  type PeerDetails,
} from '@compute-domains/api/links';
import type { PeerReason } from '@compute-domains/api/reasons';
import type { PeerProblem } from '@compute-domains/api/roster';
import { firstFew, oneLine } from '@compute-domains/api/text';
import * as v from 'valibot';
import type { CtlResult } from '../imex/answer.ts';

const reportSchema = v.object({
  nodes: v.record(
    v.string(),
    v.object({
      version: v.nullish(v.string(), ''),
      connections: v.nullish(v.record(v.string(), v.object({ status: v.string() })), {}),
    }),
  ),
});

/**
 * Reads `nvidia-imex-ctl -N -j` for this node's links to the peers that are Ready, given by index. The overall status
 * is ignored, because every empty slot makes it DEGRADED.
 */
export function judgeLinks(
  result: CtlResult,
  ownIndex: number,
  readyPeers: ReadonlyMap<number, string>,
): PeerProblem | undefined {
  const finding = (reason: PeerReason, message: string, details?: PeerDetails): PeerProblem => ({
    reason,
    message: oneLine(message),
    details,
  });
  if (result.kind === 'failed') return finding('PeerLinksUnknown', result.message);
  const nodes = parseNodes(result.stdout);
  const own = nodes?.[ownIndex];
  if (!nodes || !own) return finding('PeerLinksUnknown', 'the output of nvidia-imex-ctl -N -j could not be read');

  const peers = [...readyPeers]
    .sort(([a], [b]) => a - b)
    .map(([index, node]) => ({ node, version: nodes[index]?.version, link: own.connections[index]?.status }));
  const otherVersion = peers.filter(({ version, link = '' }) =>
    version && own.version ? version !== own.version : linkCauseOf(link) === 'version',
  );
  if (otherVersion.length > 0) {
    const list = firstFew(otherVersion.map(({ node, version }) => `${node} (${version || 'unknown'})`));
    const named = otherVersion.map(({ node, version }) => ({
      node,
      cause: 'version',
      driverVersion: versionOf(version),
    }));
    const details = { driverVersion: versionOf(own.version), ...detailsOf(named) };
    return finding('VersionMismatch', `runs ${own.version || 'unknown'}, unlike ${list}`, details);
  }
  // The gravest cause comes first, so that it is among the peers that are named.
  const down = peers
    .flatMap(({ node, link }) =>
      link === undefined || link === 'CONNECTED' ? [] : { node, link, cause: linkCauseOf(link) },
    )
    .sort((a, b) => LINK_CAUSES.indexOf(a.cause) - LINK_CAUSES.indexOf(b.cause));
  if (down[0]) {
    const lead = down[0].cause === 'unreachable' ? '' : `${LINK_CAUSE_TEXTS[down[0].cause]}: `;
    const list = firstFew(down.map(({ node, link }) => `${node} (${link})`));
    return finding(
      'PeersDisconnected',
      `${lead}not connected to ${list}`,
      detailsOf(down.map(({ node, cause }) => ({ node, cause }))),
    );
  }
  const unlisted = peers.filter(({ link }) => link === undefined).map(({ node }) => node);
  return unlisted.length > 0 ? finding('PeerLinksUnknown', `IMEX lists no link to ${firstFew(unlisted)}`) : undefined;
}

/** The state of this node's link to each of the peers, by their names. It is `UNKNOWN` where IMEX does not say. */
export function linkStates(
  result: CtlResult,
  ownIndex: number,
  peers: ReadonlyMap<number, string>,
): Record<string, string> {
  const own = result.kind === 'exited' ? parseNodes(result.stdout)?.[ownIndex] : undefined;
  return Object.fromEntries(
    [...peers].map(([index, node]) => [node, oneLine(own?.connections[index]?.status ?? 'UNKNOWN', 40)]),
  );
}

function detailsOf(peers: PeerDetails['peers']): PeerDetails {
  return { count: peers.length, peers: peers.slice(0, MOST_NAMED_PEERS) };
}

/** The CRD takes 64 characters. IMEX may refuse a peer for its version without telling which that is. */
function versionOf(text: string | undefined): string | undefined {
  return oneLine(text ?? '', 64) || undefined;
}

function parseNodes(stdout: string): v.InferOutput<typeof reportSchema>['nodes'] | undefined {
  try {
    // The tool may print a banner before the JSON, or a summary after it.
    return v.parse(reportSchema, JSON.parse(stdout.slice(stdout.indexOf('{'), stdout.lastIndexOf('}') + 1))).nodes;
  } catch {
    return undefined;
  }
}
