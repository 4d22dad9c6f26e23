import { stripVTControlCharacters } from 'node:util';

export function widthOf(text: string): number {
  return stripVTControlCharacters(text).length;
}

export function padded(text: string, width: number): string {
  return text + ' '.repeat(Math.max(0, width - widthOf(text)));
}

/** Aligns cells as kubectl does. The last column is wrapped into what is left of the width, if that is enough. */
export function table(rows: readonly (readonly string[])[], width = Infinity, gap = '   '): string[] {
  const widths: number[] = [];
  for (const row of rows) {
    row.forEach((cell, column) => {
      widths[column] = Math.max(widths[column] ?? 0, widthOf(cell));
    });
  }
  return rows.flatMap((row) => {
    const lead = row
      .slice(0, -1)
      .map((cell, column) => padded(cell, widths[column] ?? 0) + gap)
      .join('');
    return hanging(lead, row.at(-1) ?? '', width);
  });
}

const NARROWEST_TEXT = 32;
const BELOW = '    ';

/** Joins as many items as fit on each line. One that is too long for any line gets its own. */
export function wrap(items: readonly string[], gap: string, width: number): string[] {
  const lines: string[] = [];
  for (const item of items) {
    const longer = `${lines.at(-1)}${gap}${item}`;
    if (lines.length > 0 && widthOf(longer) <= width) lines[lines.length - 1] = longer;
    else lines.push(item);
  }
  return lines;
}

/** Text after a lead, wrapped at spaces and indented to where it began. Where too little room is left, it stands below. */
export function hanging(lead: string, text: string, width: number): string[] {
  const room = width - widthOf(lead);
  if (widthOf(text) <= room) return [(lead + text).trimEnd()];
  if (room < NARROWEST_TEXT && widthOf(lead) > BELOW.length) return [lead.trimEnd(), ...hanging(BELOW, text, width)];
  return wrap(text.split(' '), ' ', room).map((line, n) => (n === 0 ? lead : ' '.repeat(widthOf(lead))) + line);
}

/** Items after a lead, two spaces apart. An item goes to the next line whole, and is wrapped only if it must be. */
export function flow(lead: string, items: readonly string[], width: number): string[] {
  const indent = ' '.repeat(widthOf(lead));
  const lines = wrap(items, '  ', width - indent.length).flatMap((line, n) =>
    hanging(n > 0 ? indent : lead, line, width),
  );
  return lines.length > 0 ? lines : [lead.trimEnd()];
}

/** Joins blocks of lines with one blank line between those that have any. */
export function paragraphs(...blocks: readonly (readonly string[])[]): string[] {
  return blocks.filter((block) => block.length > 0).flatMap((block, position) => (position ? ['', ...block] : block));
}

export function chunks<T>(items: readonly T[], size: number): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, n) => items.slice(n * size, (n + 1) * size));
}

/** A command that a POSIX shell reads back as exactly these words. */
export function shellLine(words: readonly string[]): string {
  return words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`)).join(' ');
}

/** As kubectl shows an age: at most two units, and fewer as it grows. */
export function shortDuration(ms: number): string {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const [minutes, hours, days] = [Math.floor(seconds / 60), Math.floor(seconds / 3600), Math.floor(seconds / 86_400)];
  const rest = (amount: number, unit: string): string => (amount > 0 ? `${amount}${unit}` : '');
  if (seconds < 120) return `${seconds}s`;
  if (minutes < 10) return `${minutes}m${rest(seconds % 60, 's')}`;
  if (minutes < 180) return `${minutes}m`;
  if (hours < 8) return `${hours}h${rest(minutes % 60, 'm')}`;
  if (hours < 48) return `${hours}h`;
  return days < 8 ? `${days}d${rest(hours % 24, 'h')}` : `${days}d`;
}
