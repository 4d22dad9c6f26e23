/** The forms of `list` that are for scripts, and the rows that `list --watch` adds. */
import { stripVTControlCharacters } from 'node:util';
import { DOMAINS, GROUP } from '@compute-domains/api/names';
import type { DomainList, DomainSummary } from '../report/documents.ts';
import { padded } from './layout.ts';

/** A header, and one line for each item. */
export type DrawList = (list: DomainList) => string[];

export function drawNames({ items }: DomainList): string[] {
  return ['NAME', ...items.map(({ name }) => `${DOMAINS.kind.toLowerCase()}.${GROUP}/${name}`)];
}

/** The rows that differ from those of the previous list, and a last row for each domain that has gone. */
export function drawChanges(list: DomainList, previous: DomainList | undefined, draw: DrawList): string[] {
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
