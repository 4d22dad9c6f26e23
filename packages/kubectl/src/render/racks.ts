import { countOf } from '@compute-domains/api/text';
import { groupBy } from '../group.ts';
import { type FleetPart, type Holder, type Rack, type RackList, type RackNode, RECENT_HOURS } from '../report/racks.ts';
import { chunks, flow, hanging, padded, paragraphs, shortDuration, table, widthOf } from './layout.ts';
import { drawUnseenNames, headings } from './parts.ts';
import { cliqueLabels, drawGrid, pictureWidth } from './picture.ts';
import type { Style } from './style.ts';

/** Up to this many racks, each has a row. With more, those with the most room have one, under a map of them all. */
const MOST_ROWS = 24;
const ROWS_WHEN_FOLDED = 6;
const MOST_LISTED = 8;
/** X and O would look like the marks that stand in for ✗ and ○ in ASCII. */
const LETTERS = 'ABCDEFGHIJKLMNPQRSTUVWYZ';

/** With `everyNode`, as for a single rack that was asked for by name, the table of nodes has them all. */
export function drawRacks(list: RackList, style: Style, now: Date, everyNode: boolean): string[] {
  const { items } = list;
  const labels = cliqueLabels(
    items.map(({ id }) => id),
    style,
  );
  const labelOf = (id: string): string => labels.get(id) ?? id;
  const isFolded = !style.wide && items.length > MOST_ROWS;
  const shown = isFolded ? roomiest(items) : items;
  const more = `and ${items.length - shown.length} more racks; -o wide draws them all, and "racks NAME" lists the nodes of one`;
  return paragraphs(
    drawSummary(list, labelOf, style, everyNode && items.length === 1),
    isFolded ? drawMap(items, style) : [],
    [...drawRows(shown, labelOf, style), ...(isFolded ? hanging('', more, style.width) : [])],
    isFolded ? drawDomains(items, style) : [],
    drawNodes(items, labelOf, style, now, everyNode),
    drawUnseenNames(
      list.unseen.map((part) => PART_NAMES[part]),
      isUnsure(list.unseen) && DOUBT,
      style,
    ),
  );
}

function roomiest(racks: readonly Rack[]): Rack[] {
  return racks.toSorted((a, b) => b.availableNodes - a.availableNodes).slice(0, ROWS_WHEN_FOLDED);
}

const USES = { Free: 'free', Warm: 'warm', Held: 'held', Busy: 'busy' } as const;

/** Each node is counted once, so that the numbers add up. */
function conditionOf({ state, problems }: RackNode): Cell {
  if (problems.some(({ reason }) => reason !== 'Cordoned')) return 'unhealthy';
  return problems.length > 0 ? 'cordoned' : USES[state];
}

function drawSummary(list: RackList, labelOf: (id: string) => string, style: Style, isNamed: boolean): string[] {
  const { items, largestJob } = list;
  const nodes = items.flatMap((rack) => rack.nodes);
  const groups = groupBy(nodes, conditionOf);
  const counts = (['free', 'warm', 'held', 'busy', 'cordoned', 'unhealthy'] as const)
    .filter((condition) => condition === 'free' || groups.has(condition))
    .map((condition) => `${groups.get(condition)?.length ?? 0} ${condition}`);
  const crashed = nodes.filter(({ recentRestarts }) => recentRestarts.length > 0).length;
  const promised = items.reduce((sum, { promisedNodes }) => sum + promisedNodes, 0);
  const size = style.paint('strong', `${countOf(items.length, 'rack')}, ${countOf(nodes.length, 'node')}`);
  const [first, ...others] = largestJob.racks;
  const where = others.length > 0 ? `in any of ${others.length + 1} racks` : `in ${labelOf(first ?? '')}`;
  const fit = `${style.paint('strong', countOf(largestJob.nodes, 'node'))}${items.length > 1 ? `, ${where}` : ''}`;
  const full = isNamed ? 'This rack has no room for a new job' : 'No rack has room for a new job';
  const tally = `${size}: ${counts.join(', ')}`;
  const whole = crashed > 0 ? `${tally}; ${crashed} crashed lately` : tally;
  return [
    ...(widthOf(whole) > style.width && crashed > 0 ? [`${tally};`, `${crashed} crashed lately`] : [whole]),
    ...(promised > 0 ? [`${countOf(promised, 'node')} kept for jobs that have a rack and are still starting`] : []),
    first === undefined
      ? full
      : `Largest job that ${isUnsure(list.unseen) ? 'may fit' : 'fits'} in ${isNamed ? 'this' : 'one'} rack: ${fit}`,
  ].flatMap((line) => hanging('', line, style.width));
}

function nameOf({ uid, namespace, name }: Holder): string {
  return name === null ? `domain ${uid}` : `${namespace}/${name}`;
}

function titleOf(holder: Holder): string {
  return holder.owner ? `${nameOf(holder)} (${holder.owner})` : nameOf(holder);
}

function holdersOf(nodes: readonly RackNode[]): Holder[] {
  return [...new Map(nodes.flatMap(({ domain }) => (domain ? [[domain.uid, domain] as const] : []))).values()];
}

/** A domain keeps its letter from row to row, unless there are more domains than letters. */
function drawRows(racks: readonly Rack[], labelOf: (id: string) => string, style: Style): string[] {
  const everyHolder = holdersOf(racks.flatMap(({ nodes }) => nodes));
  const tally = ({ availableNodes, nodes }: Rack): string => `${availableNodes}/${nodes.length}`;
  const widest = (title: string, cell: (rack: Rack) => string): number =>
    racks.reduce((max, rack) => Math.max(max, cell(rack).length), title.length) + 2;
  const labelWidth = widest('RACK', ({ id }) => labelOf(id));
  const leadWidth = labelWidth + widest('ROOM', tally);
  const perLine = Math.max(10, pictureWidth(style) - leadWidth);
  const cellsWidth = widest('NODES', ({ nodes }) => ' '.repeat(Math.min(perLine, nodes.length)));
  // The names stand beside the cells only if none of them would have to be broken there.
  const isBeside = everyHolder.every((holder) => leadWidth + cellsWidth + `A ${titleOf(holder)}`.length <= style.width);
  const usedMarks = new Set<Cell>();

  const rows = racks.flatMap((rack) => {
    const holders = holdersOf(rack.nodes);
    const lettered = everyHolder.length <= LETTERS.length ? everyHolder : holders;
    const letterOf = (holder: Holder | null): string =>
      LETTERS[lettered.findIndex(({ uid }) => uid === holder?.uid)] ?? '*';
    const draw = (cell: Cell | undefined, { domain }: RackNode): string => {
      if (cell) usedMarks.add(cell);
      return cell ? drawCell(cell, letterOf(domain), style) : ' ';
    };
    const lead = padded(padded(labelOf(rack.id), labelWidth) + tally(rack), leadWidth);
    // A node in use keeps its user's cell, and the mark of its fault stands below that.
    const lines = chunks(rack.nodes, perLine).flatMap((part, line) => {
      const cells = part.map((node) => draw(node.state === 'Free' ? cellOf(node) : USES[node.state], node));
      const faults = part.map((node) =>
        draw(node.state === 'Free' || cellOf(node) === USES[node.state] ? undefined : cellOf(node), node),
      );
      const below = faults.join('').trimEnd();
      return [padded(line ? '' : lead, leadWidth) + cells.join(''), ...(below ? [' '.repeat(leadWidth) + below] : [])];
    });
    const names = holders.map((holder) => `${drawCell('held', letterOf(holder), style)} ${titleOf(holder)}`);
    if (!isBeside) return [...lines, ...(names.length > 0 ? flow('  ', names, style.width) : [])];
    const beside = flow(' '.repeat(leadWidth + cellsWidth), names, style.width);
    const longer = lines.length > beside.length ? lines : beside;
    return longer.map((_, n) =>
      (padded(lines[n] ?? '', leadWidth + cellsWidth) + (beside[n]?.trimStart() ?? '')).trimEnd(),
    );
  });

  const titles = 'RACK'.padEnd(labelWidth) + 'ROOM'.padEnd(leadWidth - labelWidth) + 'NODES'.padEnd(cellsWidth);
  const header = isBeside && everyHolder.length > 0 ? `${titles}DOMAINS` : titles.trimEnd();
  const legend = CELLS.filter(([cell]) => usedMarks.has(cell)).map(
    ([cell, meaning]) => `${drawCell(cell, 'A', style)} ${style.paint('faint', meaning)}`,
  );
  return [style.paint('faint', header), ...rows, ...flow('', legend, style.width)];
}

const CELLS = [
  ['free', 'free'],
  ['held', 'held by domain A'],
  ['warm', 'warm for domain A'],
  ['busy', 'GPUs in use without a domain'],
  ['cordoned', 'cordoned'],
  ['crashed', `crashed in the last ${RECENT_HOURS}h`],
  ['unhealthy', 'unhealthy'],
] as const;
type Cell = (typeof CELLS)[number][0];

function cellOf(node: RackNode): Cell {
  const condition = conditionOf(node);
  return node.problems.length === 0 && node.recentRestarts.length > 0 ? 'crashed' : condition;
}

function drawCell(cell: Cell, letter: string, style: Style): string {
  const marks: Record<Cell, string> = {
    free: style.paint('good', style.unicode ? '○' : 'o'),
    held: style.paint('command', letter),
    warm: style.paint('good', letter.toLowerCase()),
    busy: style.paint('faint', '='),
    cordoned: style.paint('warn', '-'),
    crashed: style.mark('degraded'),
    unhealthy: style.mark('notReady'),
  };
  return marks[cell];
}

/** A cell for each rack. Its mark tells how much room the rack has, and the legend counts the racks of each kind. */
function drawMap(racks: readonly Rack[], style: Style): string[] {
  const marks = {
    'all nodes available': drawCell('free', '', style),
    'some room': style.paint('warn', style.unicode ? '◐' : '+'),
    'no room': style.paint('command', style.unicode ? '●' : '#'),
    'with an unhealthy node': style.mark('notReady'),
  };
  const kindOf = ({ availableNodes, nodes }: Rack): keyof typeof marks => {
    if (nodes.some((node) => conditionOf(node) === 'unhealthy')) return 'with an unhealthy node';
    if (availableNodes === 0) return 'no room';
    return availableNodes === nodes.length ? 'all nodes available' : 'some room';
  };
  const kinds = racks.map(kindOf);
  const legend = Object.entries(marks).flatMap(([kind, mark]) => {
    const count = kinds.filter((other) => other === kind).length;
    return count > 0 ? `${mark} ${style.paint('faint', `${kind}: ${count}`)}` : [];
  });
  return [
    style.paint('faint', 'A cell for each rack'),
    ...drawGrid(
      kinds.map((kind) => marks[kind]),
      style,
    ),
    ...flow('', legend, style.width),
  ];
}

/** The largest domains, for a fleet whose rows are not all drawn. */
function drawDomains(racks: readonly Rack[], style: Style): string[] {
  const places = racks.flatMap(({ id, nodes }) =>
    nodes.flatMap(({ domain, state }) => (domain ? { rack: id, domain, state } : [])),
  );
  const largest = [...groupBy(places, ({ domain }) => domain.uid).values()].sort((a, b) => b.length - a.length);
  const rows = largest.slice(0, MOST_LISTED).map((held) => {
    const warm = held.filter(({ state }) => state === 'Warm').length;
    const [title = ''] = held.slice(0, 1).map(({ domain }) => titleOf(domain));
    return [String(held.length - warm), String(warm), String(new Set(held.map(({ rack }) => rack)).size), title];
  });
  if (rows.length === 0) return [];
  const more = largest.length - rows.length;
  return [
    ...table([headings(['HELD', 'WARM', 'RACKS', 'DOMAIN'], style), ...rows], style.width, '  '),
    ...(more > 0 ? [`and ${more} more; "list -A" has them all`] : []),
  ];
}

function drawNodes(
  racks: readonly Rack[],
  labelOf: (id: string) => string,
  style: Style,
  now: Date,
  everyNode: boolean,
): string[] {
  const placed = racks.flatMap(({ id, nodes }) => nodes.map((node) => ({ rack: labelOf(id), node })));
  const troubled = (['unhealthy', 'crashed', 'cordoned'] as const).map((cell) =>
    placed.filter(({ node }) => cellOf(node) === cell),
  );
  // Each kind has a share of the rows, so that a rack that is down does not hide the node that crashes.
  const share = style.wide ? Infinity : Math.ceil(MOST_LISTED / troubled.filter(({ length }) => length > 0).length);
  const shown = everyNode ? placed : troubled.flatMap((group) => group.slice(0, share));
  if (shown.length === 0) return [];
  const rows = shown.map(({ rack, node }) => {
    const notes = notesOn(node, now);
    const user = node.domain
      ? [`${USES[node.state]} ${node.state === 'Warm' ? 'for' : 'by'} ${titleOf(node.domain)}`]
      : [];
    return [node.name, everyNode ? node.state : rack, [...notes, ...user].join('; ')];
  });
  const titles = everyNode ? ['NODE', 'STATE', 'DETAILS'] : ['NODE', 'RACK', 'PROBLEM'];
  const more = everyNode ? 0 : troubled.flat().length - shown.length;
  return [
    ...table([headings(titles, style), ...rows], style.wide ? Infinity : style.width, '  '),
    ...(more > 0 ? [`and ${more} more; -o wide lists them all`] : []),
  ];
}

function notesOn({ problems, recentRestarts }: RackNode, now: Date): string[] {
  const notes = problems.map(({ reason, message }) => (message ? `${reason}: ${message}` : reason));
  const last = recentRestarts.at(-1);
  if (!last) return notes;
  const times = recentRestarts.length > 1 ? ` ${recentRestarts.length} times, last` : '';
  const age = shortDuration(now.getTime() - Date.parse(last.time));
  return [...notes, `IMEX restarted${times} ${age} ago under ${last.domain}: ${last.cause}`];
}

const DOUBT = 'A node that is drawn as free may be in use or unhealthy.';
const PART_NAMES: Readonly<Record<FleetPart, string>> = {
  domains: 'the domains of other namespaces',
  claims: 'ResourceClaims',
  devices: 'ResourceSlices',
  pods: 'the pods of all namespaces',
  daemons: 'daemon pods',
};

function isUnsure(unseen: readonly FleetPart[]): boolean {
  return unseen.some((part) => part === 'claims' || part === 'devices' || part === 'pods');
}
