export function code(text: string): string {
  return text === '' ? '' : `\`${text}\``;
}

export function table(header: readonly string[], rows: readonly (readonly string[])[]): string {
  const line = (cells: readonly string[]): string =>
    `| ${cells.map((cell) => cell.replaceAll('|', '\\|')).join(' | ')} |`;
  return [line(header), `|${'---|'.repeat(header.length)}`, ...rows.map(line)].join('\n');
}

/** Replaces what stands between `<!-- NAME -->` and `<!-- end -->`. The page and the parts must name the same set. */
export function fillIn(page: string, parts: Readonly<Record<string, string>>): string {
  const unused = new Set(Object.keys(parts));
  const filled = page.replace(/^<!-- (?!end )([\w-]+) -->\n.*?^<!-- end -->$/gms, (_, name: string) => {
    if (!unused.delete(name)) throw new Error(`the page has an unknown or repeated marker: ${name}`);
    return `<!-- ${name} -->\n${parts[name]}\n<!-- end -->`;
  });
  if (unused.size > 0) throw new Error(`the page has no marker for ${[...unused].join(', ')}`);
  return filled;
}
