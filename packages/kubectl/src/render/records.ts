import { GAP_TEXTS, isFault, RECORD_LIMITS, WAIT_TEXTS } from '@compute-domains/api/job-record';
import { countOf } from '@compute-domains/api/text';
import type { RecordReport } from '../documents.ts';
import { hanging, paragraphs, shortDuration } from './layout.ts';
import type { Style } from './style.ts';

const MOST_RECORDS = 3;
const MOST_NAMES = 4;
const MOST_ENTRIES = 8;

/** The job's own records in full, and a line for each of the latest jobs that had its name before. */
export function drawRecords(records: readonly RecordReport[], style: Style): string[] {
  if (style.wide) return paragraphs(...records.map((record) => drawRecord(record, style)));
  const own = records.filter(({ earlier, endedAt, fabric }) => !earlier && (endedAt || fabric === 'Fault'));
  const earlier = records.filter((record) => record.earlier);
  const hidden = Math.max(0, own.length - MOST_RECORDS) + Math.max(0, earlier.length - MOST_RECORDS);
  return paragraphs(...own.slice(0, MOST_RECORDS).map((record) => drawRecord(record, style)), [
    ...earlier.slice(0, MOST_RECORDS).flatMap((record) => hanging('Earlier: ', summarize(record), style.width)),
    ...(hidden > 0 ? [`and ${countOf(hidden, 'more record')}; -o wide shows all in full`] : []),
  ]);
}

function summarize({ owner, endedAt, timeline, fabric }: RecordReport): string {
  const first = timeline.find(({ firstFault }) => firstFault);
  const verdicts = {
    NoFault: 'no fault of the fabric',
    NotStarted: 'never started',
    Unknown: 'not watched throughout',
  };
  const verdict =
    fabric === 'Fault' ? `${first?.type}${first?.node ? ` on ${first.node}` : ''} at ${first?.time}` : verdicts[fabric];
  return `${owner ?? 'pods'} ${endedAt ? `ended at ${endedAt}` : 'has not ended'}; ${verdict}`;
}

function drawRecord(record: RecordReport, style: Style): string[] {
  const { owner, domain, queuedAt, startedAt, endedAt, nodes, nodeCount, racks, rackCount } = record;
  const row = (title: string, text: string): string[] =>
    hanging(`  ${style.paint('faint', title.padEnd(7))} `, text, style.width);
  const names = (listed: readonly string[], count: number): string => {
    const shown = style.wide ? listed : listed.slice(0, MOST_NAMES);
    return `${shown.join(', ')}${count > shown.length ? ` and ${count - shown.length} more` : ''}`;
  };
  const waits = record.waits.map(
    ({ reason, seconds, message }) =>
      `${shortDuration(seconds * 1000)} for ${textOf(WAIT_TEXTS, reason)}${message ? ` (${message})` : ''}`,
  );
  const ran = endedAt ? `${between(startedAt, endedAt)}, from ${startedAt} to ${endedAt}` : `since ${startedAt}`;
  const waited = `${between(queuedAt, startedAt ?? endedAt)} from ${queuedAt}`;
  return [
    ...hanging(
      '',
      `Record of ${style.paint('strong', owner ?? 'pods without an owner')} in domain ${domain}`,
      style.width,
    ),
    ...row('Waited', `${waited}${waits.length > 0 ? `: ${waits.join('; ')}` : ''}`),
    ...(startedAt ? row('Ran', ran) : []),
    ...(nodeCount > 0
      ? row(
          'Nodes',
          names(
            nodes.map(({ name }) => name),
            nodeCount,
          ),
        )
      : []),
    ...(rackCount > 0
      ? row(
          'Racks',
          names(
            racks.map((rack) => `${rack.name} (${countOf(rack.nodeCount, 'node')})`),
            rackCount,
          ),
        )
      : []),
    ...drawTimeline(record, style),
    ...drawVerdict(record, style),
  ];
}

function drawTimeline({ timeline, omittedEntries }: RecordReport, style: Style): string[] {
  const lines = timeline.map(({ time, type, node, message, firstFault }) => {
    const mark = style.mark(isFault({ type }) ? 'notReady' : 'ready');
    const title = `${time} ${type}${node ? ` on ${node}` : ''}${firstFault ? ` ${style.paint('bad', '(first fault)')}` : ''}`;
    return [
      ...hanging(`  ${mark} `, title, style.width),
      ...(isFault({ type }) ? hanging('      ', message, style.width) : []),
    ];
  });
  const cut = style.wide ? 0 : Math.max(0, lines.length - MOST_ENTRIES);
  const omission = [`    and ${cut + omittedEntries} more in between`];
  if (cut + omittedEntries > 0) lines.splice((style.wide ? RECORD_LIMITS.timeline : MOST_ENTRIES) / 2, cut, omission);
  return lines.flat();
}

function drawVerdict({ fabric, gaps }: RecordReport, style: Style): string[] {
  const verdicts = {
    Fault: gaps.length > 0 ? 'Other faults could have passed unseen:' : '',
    NoFault: style.paint('good', 'The fabric had no fault while it ran.'),
    NotStarted: 'It ended before all of its pods had a node that was Ready.',
    Unknown:
      gaps.length > 0
        ? 'No fault of the fabric was seen, but one could have passed unseen:'
        : 'No fault of the fabric is recorded so far.',
  };
  return [
    ...(verdicts[fabric] ? hanging('  ', verdicts[fabric], style.width) : []),
    ...gaps.flatMap(({ reason, from, to }) =>
      hanging(
        '  - ',
        `${to ? `for ${between(from, to)} from` : 'since'} ${from}, ${textOf(GAP_TEXTS, reason)}`,
        style.width,
      ),
    ),
  ];
}

function between(from: string | null, to: string | null): string {
  return shortDuration((to ? Date.parse(to) : Date.now()) - Date.parse(from ?? ''));
}

/** A reason that has no words here, such as a node's, stands for itself. */
function textOf(texts: Readonly<Record<string, string>>, reason: string): string {
  return new Map(Object.entries(texts)).get(reason) ?? reason;
}
