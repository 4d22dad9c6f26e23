import { stripVTControlCharacters } from 'node:util';
import { DOMAINS, GROUP } from '@compute-domains/api/names';
import { MAX_RESTART_RECORDS } from '@compute-domains/api/restarts';
import { firstFew } from '@compute-domains/api/text';
import type { DomainList, DomainSummary } from '../documents.ts';
import { padded, shortDuration, table, widthOf } from './layout.ts';
import { drawNote, drawStatusWord, drawUnseen } from './parts.ts';
import type { Style } from './style.ts';

/** On a terminal that is too narrow for all columns, these go first. `-o wide` and a pipe get them all. */
const DISPENSABLE = ['CLIQUES', 'OWNER', 'AGE'];
/** If that is not enough, these go to a second line. */
const MOVABLE = ['NOTES', 'REASON'];

/** A header, and one string for each item. */
export function drawList(list: DomainList, style: Style, withNamespace: boolean, now: Date): string[] {
  const age = ({ creationTimestamp }: DomainSummary): string =>
    creationTimestamp ? shortDuration(now.getTime() - Date.parse(creationTimestamp)) : '-';
  const columns: [shown: boolean, title: string, cell: (item: DomainSummary) => string][] = [
    [withNamespace, 'NAMESPACE', ({ namespace }) => namespace],
    [true, 'NAME', ({ name }) => name],
    [true, 'STATUS', (item) => drawStatusWord(item, style)],
    [true, 'NODES', ({ readyNodes, expectedNodes }) => `${readyNodes}/${expectedNodes}`],
    [true, 'CLIQUES', ({ cliques }) => String(cliques)],
    [true, 'REASON', ({ reason }) => reason],
    [true, 'AGE', age],
    [list.items.some((item) => notesOf(item) !== ''), 'NOTES', (item) => notesOf(item) || '-'],
    [list.items.some(({ owner }) => owner), 'OWNER', ({ owner }) => owner ?? '-'],
    [style.wide, 'MESSAGE', ({ message }) => message],
  ];
  const draw = (without: readonly string[], gap?: string): string[] => {
    const shown = columns.filter(([isShown, title]) => isShown && !without.includes(title));
    const rows = list.items.map((item) => shown.map(([, , cell]) => cell(item)));
    return table([shown.map(([, title]) => title), ...rows], Infinity, gap);
  };
  const without: string[] = [];
  let lines = draw(without);
  for (const title of ['', ...DISPENSABLE, ...MOVABLE]) {
    if (style.wide || lines.every((line) => widthOf(line) <= style.width)) break;
    without.push(title);
    lines = draw(without, '  ');
  }
  const moved = columns.filter(([, title]) => MOVABLE.includes(title) && without.includes(title));
  return lines.map((line, n) => {
    const item = list.items[n - 1];
    const rest = moved.flatMap(([, , cell]) => (item && cell(item) !== '-' ? cell(item) : [])).join('  ');
    return rest ? `${line}\n    ${rest}` : line;
  });
}

/** Without spaces, so that the columns can be told apart. */
function notesOf({ linkFault, restarts, daemonsOutdated, pendingPods, warmNodes }: DomainSummary): string {
  const notes = [
    linkFault,
    restarts.length > 0 && `restarts=${restarts.length}${restarts.length < MAX_RESTART_RECORDS ? '' : '+'}`,
    daemonsOutdated && 'DaemonsOutdated',
    pendingPods && `pending=${pendingPods}`,
    warmNodes && `warm=${warmNodes}`,
  ];
  return notes.filter(Boolean).join(',');
}

/** These notes go to stderr, so that stdout holds only the table and scripts can parse it. */
export function drawListNotes({ items, controller, unseen }: DomainList, style: Style): string[] {
  const waiting = items.filter(({ status, pendingPods }) => status === 'Ready' && pendingPods).map(({ name }) => name);
  const unplaced = `Ready, but with pods that have no node yet: ${firstFew(waiting)}. "why NAME" says what holds them.`;
  return [
    ...(waiting.length > 0 ? drawNote(unplaced, style) : []),
    ...(controller?.state === 'Down' ? drawNote(`${controller.message}.`, style) : []),
    ...drawUnseen(unseen, style),
  ];
}

export function drawNames({ items }: DomainList): string[] {
  return ['NAME', ...items.map(({ name }) => `${DOMAINS.kind.toLowerCase()}.${GROUP}/${name}`)];
}

/** The rows that differ from those of the previous list, and a last row for each domain that has gone. */
export function drawChanges(
  list: DomainList,
  previous: DomainList | undefined,
  draw: (list: DomainList) => string[],
): string[] {
  const before = previous?.items ?? [];
  const present = new Set(list.items.map(({ uid }) => uid));
  const gone = before.filter(({ uid }) => !present.has(uid));
  // Every row is drawn, so that the columns stay where they were, and so that an age that has grown is no change.
  const rowsOf = (items: readonly DomainSummary[]): string[] => draw({ ...list, items });
  const [header = '', ...rows] = rowsOf([...gone, ...list.items, ...before]);
  const statusAt = stripVTControlCharacters(header).indexOf('STATUS');
  const oldRows = new Map(before.map(({ uid }, index) => [uid, rows[gone.length + list.items.length + index]]));
  return [
    header,
    ...rows
      .slice(0, gone.length)
      .map((row) => (statusAt < 0 ? row : `${padded(row.slice(0, statusAt), statusAt)}Deleted`)),
    ...list.items.flatMap(({ uid }, index) => {
      const row = rows[gone.length + index] ?? '';
      return row === oldRows.get(uid) ? [] : row;
    }),
  ];
}
