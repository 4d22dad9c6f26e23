import { disconnectedMessage, linkCauseOf, UNKNOWN_VERSION, versionMessage } from '@compute-domains/api/links';
import type { PeerReason } from '@compute-domains/api/reasons';
import type { Finding } from '@compute-domains/api/roster';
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
): Finding<PeerReason> | undefined {
  const finding = (reason: PeerReason, message: string): Finding<PeerReason> => ({ reason, message: oneLine(message) });
  if (result.kind === 'failed') return finding('PeerLinksUnknown', result.message);
  const nodes = parseNodes(result.stdout);
  const own = nodes?.[ownIndex];
  if (!nodes || !own) return finding('PeerLinksUnknown', 'the output of nvidia-imex-ctl -N -j could not be read');

  const peers = [...readyPeers]
    .sort(([a], [b]) => a - b)
    .map(([index, node]) => ({ node, version: nodes[index]?.version, link: own.connections[index]?.status }));
  const otherVersion = peers
    .filter(({ version, link = '' }) =>
      version && own.version ? version !== own.version : linkCauseOf(link) === 'version',
    )
    .map(({ node, version }) => ({ node, detail: version || UNKNOWN_VERSION }));
  if (otherVersion.length > 0) {
    return finding('VersionMismatch', versionMessage(own.version || UNKNOWN_VERSION, otherVersion));
  }
  const down = peers.flatMap(({ node, link }) =>
    link === undefined || link === 'CONNECTED' ? [] : [{ node, detail: link }],
  );
  if (down.length > 0) return finding('PeersDisconnected', disconnectedMessage(down));
  const unlisted = peers.filter(({ link }) => link === undefined).map(({ node }) => node);
  return unlisted.length > 0 ? finding('PeerLinksUnknown', `IMEX lists no link to ${firstFew(unlisted)}`) : undefined;
}

function parseNodes(stdout: string): v.InferOutput<typeof reportSchema>['nodes'] | undefined {
  try {
    // The tool may print a banner before the JSON, or a summary after it.
    return v.parse(reportSchema, JSON.parse(stdout.slice(stdout.indexOf('{'), stdout.lastIndexOf('}') + 1))).nodes;
  } catch {
    return undefined;
  }
}
