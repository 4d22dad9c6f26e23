import { CONNECTED } from '@compute-domains/api/health-report';
import { countOf, firstFew, oneLine } from '@compute-domains/api/text';
import { groupBy } from '../group.ts';
import type { CheckedNode, RackCheckReport } from '../report/check.ts';
import { flow, hanging, padded, paragraphs } from './layout.ts';
import type { Style } from './style.ts';

const SCOPE = "This tests IMEX's connections between the nodes, and not NVLink's bandwidth.";
const MOST_PAIRS = 10;

export function drawCheck(report: RackCheckReport, style: Style): string[] {
  const { rack, healthy, nodes, badPairs } = report;
  const tested = nodes.filter(({ result }) => result !== 'Skipped');
  const failed = tested.filter(({ result }) => result === 'Fail');
  const faults = [
    ...(failed.length > 0 ? [countOf(failed.length, 'bad node')] : []),
    ...(badPairs.length > 0 ? [countOf(badPairs.length, 'bad pair')] : []),
  ];
  const links = countOf((tested.length * (tested.length - 1)) / 2, 'link');
  const outcome = healthy ? `${links} connected` : faults.join(' and ') || 'nothing could be tested';
  const verdict = healthy ? style.paint('good', 'passed') : style.paint('bad', 'failed');
  const line = (lead: string, text: string): string[] => hanging(lead, oneLine(text, 1024), style.width);
  const linksOf = new Map(nodes.map(({ name, links }) => [name, links]));
  const pairs = style.wide ? badPairs : badPairs.slice(0, MOST_PAIRS);
  const skipped = groupBy(
    nodes.filter(({ result }) => result === 'Skipped'),
    ({ message }) => message,
  );
  return paragraphs(
    hanging(
      '',
      `Rack ${rack} ${verdict}: ${tested.length} of ${countOf(nodes.length, 'node')} tested, ${outcome}`,
      style.width,
    ),
    tested.length > 1 ? drawMatrix(tested, style) : [],
    [
      ...failed.flatMap(({ name, reason, message }) =>
        line(`${style.mark('notReady')} ${name}  `, `${reason}: ${message}`),
      ),
      ...pairs.flatMap(([a, b]) =>
        line(
          `${style.mark('degraded')} ${a} and ${b}  `,
          `${linksOf.get(a)?.[b]} one way, ${linksOf.get(b)?.[a]} the other`,
        ),
      ),
      ...(badPairs.length > pairs.length
        ? [`and ${badPairs.length - pairs.length} more pairs; -o wide lists them all`]
        : []),
    ],
    [...skipped].flatMap(([message, alike]) =>
      line(
        '',
        `Left alone: ${firstFew(
          alike.map(({ name }) => name),
          Infinity,
        )} (${message})`,
      ),
    ),
    hanging('', SCOPE, style.width).map((text) => style.paint('faint', text)),
  );
}

/** Each row is what one node says of its links. The columns are the same nodes, by number. */
function drawMatrix(nodes: readonly CheckedNode[], style: Style): string[] {
  const digits = String(nodes.length).length;
  const numbers = nodes.map((_, n) => String(n + 1).padStart(digits));
  const nameWidth = Math.max(...nodes.map(({ name }) => name.length));
  const leadWidth = digits + nameWidth + 5;
  const gap = leadWidth + 2 * nodes.length <= style.width ? ' ' : '';
  const cell = (from: CheckedNode, to: CheckedNode): string => {
    if (from === to) return style.paint('faint', '\\');
    const state = from.links?.[to.name];
    return style.mark(state === undefined ? 'empty' : state === CONNECTED ? 'ready' : 'notReady');
  };
  const heading = Array.from({ length: digits }, (_, place) =>
    style.paint('faint', (' '.repeat(leadWidth) + numbers.map((number) => number[place]).join(gap)).trimEnd()),
  );
  const rows = nodes.map((node, n) => {
    const lead = `${node.result === 'Fail' ? style.mark('notReady') : ' '} ${numbers[n]} ${node.name}`;
    return padded(lead, leadWidth) + nodes.map((peer) => cell(node, peer)).join(gap);
  });
  const legend = (
    [
      ['ready', 'connected'],
      ['notReady', 'not connected'],
      ['empty', 'not tried'],
    ] as const
  ).map(([mark, meaning]) => `${style.mark(mark)} ${style.paint('faint', meaning)}`);
  return [...heading, ...rows, ...flow('', legend, style.width)];
}
