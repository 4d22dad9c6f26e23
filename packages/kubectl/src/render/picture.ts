import { MAX_NODES_LIMIT } from '@compute-domains/api/names';
import { countOf } from '@compute-domains/api/text';
import type { DomainReport, NodeReport } from '../documents.ts';
import { groupBy } from '../group.ts';
import { chunks, flow, hanging, padded, paragraphs } from './layout.ts';
import type { Mark, Style } from './style.ts';

interface Row {
  readonly label: string;
  readonly nodes: readonly NodeReport[];
  readonly members: number;
  readonly ready: number;
  readonly worst: Mark;
}

/** Worst first. */
const LEGEND: readonly (readonly [Mark, string])[] = [
  ['notReady', 'not ready'],
  ['starting', 'starting'],
  ['degraded', 'ready, link fault'],
  ['ready', 'ready'],
  ['warm', 'warm'],
  ['empty', 'free slot'],
];
const severity = (mark: Mark): number => LEGEND.findIndex(([known]) => known === mark);

/** This many rows, together with the headline and the list of unready nodes, fill about one screen. */
const MOST_ROWS = 24;
const ROWS_WHEN_FOLDED = 10;
const WIDTH_IN_A_PIPE = 80;

/**
 * A row per clique and a cell per index. With more cliques than a screen holds, a map has one cell for each, and the
 * rows are those of the cliques that most need a look.
 */
export function drawPicture(report: DomainReport, style: Style): string[] {
  const labels = cliqueLabels(
    report.nodes.map(({ cliqueID }) => cliqueID),
    style,
  );
  const placed = report.nodes.filter(({ status, cliqueID }) => status !== 'Joining' && cliqueID);
  const byName = new Intl.Collator('en', { numeric: true });
  const rows = [...groupBy(placed, ({ cliqueID }) => cliqueID ?? '')]
    .sort(([a], [b]) => byName.compare(a, b))
    .map(
      ([id, nodes]): Row => ({
        label: labels.get(id) ?? id,
        nodes,
        members: nodes.filter(({ role }) => role === 'Member').length,
        ready: nodes.filter(({ status, role }) => status === 'Ready' && role === 'Member').length,
        worst: worstOf(nodes),
      }),
    );
  if (rows.length === 0) return [];

  // An absurdly large index would stretch the picture, so it is left out here. The list of nodes shows it as an
  // InvalidEntry.
  const highest = placed.reduce((max, { index }) => (index && index < MAX_NODES_LIMIT ? Math.max(max, index) : max), 0);
  const slots = report.slotsPerClique ?? highest + 1;
  const width = pictureWidth(style);
  const legend = LEGEND.filter(
    ([mark]) => mark === 'ready' || mark === 'empty' || placed.some((node) => markOf(node) === mark),
  ).map(([mark, meaning]) => `${style.mark(mark)} ${style.paint('faint', meaning)}`);
  if (style.wide || rows.length <= MOST_ROWS)
    return [...drawRows(rows, slots, width, style), ...flow('', legend, style.width)];

  const ranked = rows.toSorted((a, b) => severity(a.worst) - severity(b.worst) || a.ready - b.ready);
  const hidden = ranked.slice(ROWS_WHEN_FOLDED);
  const troubled = hidden.filter(({ worst }) => worst !== 'ready' && worst !== 'warm').length;
  const state = troubled > 0 ? `${troubled} of them with a node that needs a look` : 'every node in them ready';
  const more = `and ${hidden.length} more cliques, ${state}; -o wide draws them all`;
  const title = style.paint('faint', `${countOf(rows.length, 'clique')}, each drawn as its worst node`);
  const map = [
    title,
    ...drawGrid(
      rows.map(({ worst }) => style.mark(worst)),
      style,
    ),
  ];
  return paragraphs(map, [
    ...drawRows(ranked.slice(0, ROWS_WHEN_FOLDED), slots, width, style),
    ...hanging('', more, style.width),
    ...flow('', legend, style.width),
  ]);
}

/** A clique ID is some 40 characters, most of them a UUID. They are shortened only if they stay distinct. */
export function cliqueLabels(all: readonly (string | null)[], style: Style): Map<string, string> {
  const ids = [...new Set(all.flatMap((id) => id || []))];
  const dots = style.unicode ? '…' : '~';
  const forms = [
    (id: string): string => id.replace(/^([0-9a-f]{8})-[0-9a-f-]{27}\./i, `$1${dots}`),
    (id: string): string => id.replace(/^[0-9a-f-]{28}([0-9a-f]{8}\.)/i, `${dots}$1`),
  ];
  const form = style.wide ? undefined : forms.find((shorten) => new Set(ids.map(shorten)).size === ids.length);
  return new Map(ids.map((id) => [id, form ? form(id) : id]));
}

function markOf({ status, reason, peerReason, role }: NodeReport): Mark {
  if (status === 'Ready' && role === 'Warm') return 'warm';
  if (status === 'Ready') return peerReason && peerReason !== 'PeerLinksUnknown' ? 'degraded' : 'ready';
  return reason === 'IMEXStarting' ? 'starting' : 'notReady';
}

function worstOf(nodes: readonly NodeReport[]): Mark {
  return nodes.map(markOf).reduce<Mark>((a, b) => (severity(b) < severity(a) ? b : a), 'empty');
}

function drawRows(rows: readonly Row[], slots: number, width: number, style: Style): string[] {
  const tally = ({ ready, members }: Row): string => `${ready}/${members}`;
  const labelWidth = rows.reduce((max, { label }) => Math.max(max, label.length), 'CLIQUE'.length) + 2;
  const tallyWidth = rows.reduce((max, row) => Math.max(max, tally(row).length), 'READY'.length) + 2;
  const room = width - labelWidth - tallyWidth;
  const cellWidth = slots * 2 <= room + 1 ? 2 : 1;
  // A long row wraps at a multiple of ten cells, so that the ruler above also fits its continuation lines.
  const perLine = slots * cellWidth <= room + cellWidth - 1 ? slots : Math.max(10, Math.floor(room / 10) * 10);
  const step = 10 / cellWidth;
  const ruler = Array.from({ length: Math.ceil(perLine / step) }, (_, n) => String(n * step).padEnd(10)).join('');
  const header = `${padded('CLIQUE', labelWidth)}${padded('READY', tallyWidth)}${ruler.trimEnd()}`;
  const lines = rows.flatMap((row) => {
    const holders = groupBy(row.nodes, ({ index }) => index ?? 0);
    const cells = Array.from({ length: slots }, (_, index) => style.mark(worstOf(holders.get(index) ?? [])));
    return chunks(cells, perLine).map((part, line) => {
      const [label, count] = line === 0 ? [row.label, tally(row)] : ['', style.paint('faint', `+${line * perLine}`)];
      return padded(label, labelWidth) + padded(count, tallyWidth) + part.join(' '.repeat(cellWidth - 1));
    });
  });
  return [style.paint('faint', header), ...lines];
}

export function pictureWidth({ width }: Style): number {
  return Number.isFinite(width) ? width : WIDTH_IN_A_PIPE;
}

/** Cells in groups of ten, and at most a hundred to a line. */
export function drawGrid(cells: readonly string[], style: Style): string[] {
  const groups = chunks(cells, 10).map((group) => group.join(''));
  return chunks(groups, Math.max(1, Math.min(10, Math.floor((pictureWidth(style) + 1) / 11)))).map((line) =>
    line.join(' '),
  );
}
