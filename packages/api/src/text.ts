import { stripVTControlCharacters } from 'node:util';
import { MAX_ENTRY_MESSAGE_LENGTH } from './reasons.ts';

/** Foreign text made safe for a status, a log or a terminal: one bounded line with no control characters. */
export function oneLine(text: string, maxLength: number = MAX_ENTRY_MESSAGE_LENGTH): string {
  const line = stripVTControlCharacters(text.slice(0, maxLength * 16))
    .replace(/[\p{Cc}\p{Cf}\p{Cs}\p{Noncharacter_Code_Point}\s]+/gu, ' ')
    .trim();
  return line.length <= maxLength ? line : `${line.slice(0, maxLength - 1).replace(/\p{Cs}$/u, '')}…`;
}

/** `a, b, c and 7 more` */
export function firstFew(names: readonly string[], shown = 3): string {
  const listed = names.slice(0, shown).join(', ');
  return names.length > shown ? `${listed} and ${names.length - shown} more` : listed;
}

export function countOf(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

/** Code-unit order: the same in every locale, so that two controllers sort alike. */
export function compareText(a: string, b: string): number {
  if (a === b) return 0;
  return a < b ? -1 : 1;
}
