import { nodeStateOf } from '@compute-domains/api/reasons';
import { countOf } from '@compute-domains/api/text';
import type { DomainReport, NodeReport } from '../report/documents.ts';
import { groupBy } from '../report/group.ts';
import { hanging, paragraphs, table } from './layout.ts';
import { drawHeadline, drawNote, drawUnseen } from './parts.ts';
import { cliqueLabels, drawPicture } from './picture.ts';
import type { Style } from './style.ts';

const MOST_NODES = 10;

export function drawStatus(report: DomainReport, style: Style): string[] {
  const ofDomain = report.causes.flatMap(({ reason, blocking, evidence }) => {
    const mark = style.mark(blocking ? 'notReady' : 'degraded');
    const [first] = evidence;
    return first?.nodes.length === 0 ? hanging(`${mark} `, `${reason}: ${first.message}`, style.width) : [];
  });
  const truncated = "The domain's status leaves ready nodes out when it grows too large, so some are not shown.";
  return paragraphs(
    [...drawHeadline(report, style), ...ofDomain],
    drawPicture(report, style),
    drawUnplaced(report.nodes),
    drawNodes(report, style),
    [...(report.nodesComplete ? [] : drawNote(truncated, style)), ...drawUnseen(report.unseen, style)],
  );
}

/** The nodes that have no cell. */
function drawUnplaced(nodes: readonly NodeReport[]): string[] {
  const joining = nodes.filter(({ status }) => status === 'Joining').length;
  const withoutFabric = nodes.filter(({ status, cliqueID }) => status !== 'Joining' && cliqueID === '');
  const ready = withoutFabric.filter(({ status }) => status === 'Ready').length;
  return [
    ...(withoutFabric.length > 0
      ? [`Without a fabric: ${ready} of ${countOf(withoutFabric.length, 'node')} ready`]
      : []),
    ...(joining > 0 ? [`Not joined yet: ${countOf(joining, 'node')}`] : []),
  ];
}

/** The nodes that need a look; with `-o wide`, every node. */
function drawNodes({ nodes }: DomainReport, style: Style): string[] {
  const reasonOf = (node: NodeReport): string | null => node.reason ?? node.peerReason;
  const troubled = nodes.filter(reasonOf);
  const shown = style.wide ? [...troubled, ...nodes.filter((node) => !reasonOf(node))] : sample(troubled);
  if (shown.length === 0) return [];
  const labels = cliqueLabels(nodes, style);
  const header = ['NODE', 'CLIQUE', 'INDEX', ...(style.wide ? ['STATUS', 'ADDRESS', 'POD'] : []), 'REASON', 'MESSAGE'];
  const rows = shown.map((node) => [
    node.name,
    labels.get(node.cliqueID ?? '') ?? '-',
    String(node.index ?? '-'),
    ...(style.wide ? [node.status, node.ipAddress ?? '-', node.pod?.name ?? '-'] : []),
    reasonOf(node) ?? '-',
    node.message ?? node.peerMessage ?? '-',
  ]);
  const more = troubled.length - shown.length;
  return [
    ...table([header.map((title) => style.paint('faint', title)), ...rows], style.wide ? Infinity : style.width, '  '),
    ...(more > 0 ? [`and ${more} more; "why" groups them by cause, and -o wide lists them all`] : []),
  ];
}

/** Takes from each reason in turn, so that a thousand nodes that are starting do not hide the one that failed. */
function sample(troubled: readonly NodeReport[]): NodeReport[] {
  const rank = ({ reason }: NodeReport): number => (reason ? Number(nodeStateOf(reason) === 'starting') : 2);
  const groups = [
    ...groupBy(
      troubled.toSorted((a, b) => rank(a) - rank(b)),
      ({ reason, peerReason }) => reason ?? peerReason,
    ).values(),
  ];
  const inTurn = Array.from({ length: MOST_NODES }, (_, turn) => groups.flatMap((group) => group[turn] ?? [])).flat();
  const chosen = new Set(inTurn.slice(0, MOST_NODES));
  return groups.flat().filter((node) => chosen.has(node));
}
