import { nodeStateOf } from '@compute-domains/api/reasons';
import { countOf, firstFew } from '@compute-domains/api/text';
import type { DomainReport, DomainReportList, NodeReport } from '../documents.ts';
import { groupBy } from '../group.ts';
import { hanging, paragraphs, table } from './layout.ts';
import { drawNote, drawReportHeadline, drawUnseen, headings, inReadingOrder, MARKS_OF_EFFECTS } from './parts.ts';
import { cliqueLabels, drawPicture } from './picture.ts';
import type { Style } from './style.ts';

const MOST_NODES = 10;

export function drawStatus(report: DomainReport | DomainReportList, style: Style): string[] {
  if (report.kind === 'DomainReportList') return paragraphs(...report.items.map((item) => drawStatus(item, style)));
  // The causes that are about nodes have their lines in the table of nodes.
  const inTable = new Set(report.nodes.map(reasonOf));
  const ofDomain = inReadingOrder(report.causes).flatMap(({ reason, effect, evidence, failsJob }) => {
    const [first] = evidence;
    if (!first || (first.nodes.length > 0 && inTable.has(reason) && !failsJob)) return [];
    const names = firstFew(first.pods.length > 0 ? first.pods.map(({ name }) => name) : first.nodes);
    const more = reason === 'IMEXRestarted' && evidence.length > 1 ? `; and ${evidence.length - 1} earlier` : '';
    const line = `${reason}: ${names && `${names}: `}${first.message}${more}`;
    return hanging(`${style.mark(MARKS_OF_EFFECTS[effect])} `, line, style.width);
  });
  const truncated = "The domain's status leaves ready nodes out when it grows too large, so some are not shown.";
  return paragraphs(
    [...drawReportHeadline(report, style), ...ofDomain],
    drawPicture(report, style),
    drawUnplaced(report.nodes.filter(({ role }) => role === 'Member')),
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

function reasonOf({ reason, peerReason, advice }: NodeReport): string | null {
  return reason ?? peerReason ?? (advice === null ? null : 'ErrorWhileReady');
}

/** The nodes that need a look; with `-o wide`, every node. */
function drawNodes({ nodes }: DomainReport, style: Style): string[] {
  const troubled = nodes.filter(reasonOf);
  const shown = style.wide ? [...troubled, ...nodes.filter((node) => !reasonOf(node))] : sample(troubled);
  if (shown.length === 0) return [];
  const labels = cliqueLabels(
    nodes.map(({ cliqueID }) => cliqueID),
    style,
  );
  const header = ['NODE', 'CLIQUE', 'INDEX', ...(style.wide ? ['STATUS', 'ADDRESS', 'POD'] : []), 'REASON', 'MESSAGE'];
  const rows = shown.map((node) => [
    node.name,
    labels.get(node.cliqueID ?? '') ?? '-',
    String(node.index ?? '-'),
    ...(style.wide
      ? [node.role === 'Member' ? node.status : node.role, node.ipAddress ?? '-', node.pod?.name ?? '-']
      : []),
    reasonOf(node) ?? '-',
    node.message ?? node.peerMessage ?? node.advice ?? '-',
  ]);
  const more = troubled.length - shown.length;
  return [
    ...table([headings(header, style), ...rows], style.wide ? Infinity : style.width, '  '),
    ...(more > 0 ? [`and ${more} more; "why" groups them by cause, and -o wide lists them all`] : []),
  ];
}

/** Takes from each reason in turn, so that a thousand nodes that are starting do not hide the one that failed. */
function sample(troubled: readonly NodeReport[]): NodeReport[] {
  const rank = ({ reason }: NodeReport): number => (reason ? Number(nodeStateOf(reason) === 'starting') : 2);
  const groups = [
    ...groupBy(
      troubled.toSorted((a, b) => rank(a) - rank(b)),
      reasonOf,
    ).values(),
  ];
  const inTurn = Array.from({ length: MOST_NODES }, (_, turn) => groups.flatMap((group) => group[turn] ?? [])).flat();
  const chosen = new Set(inTurn.slice(0, MOST_NODES));
  return groups.flat().filter((node) => chosen.has(node));
}
