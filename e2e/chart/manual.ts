/** Tests run the commands of docs/install.md as they are written there, so that the page cannot drift. */
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { ROOT } from '../harness/paths.ts';

/** The shell blocks of one section, up to the next heading of any level. */
export function commandsUnder(heading: string): string[] {
  const sections = readFileSync(path.join(ROOT, 'docs/install.md'), 'utf8').split(/^###? /m);
  const section = sections.find((text) => text.startsWith(`${heading}\n`)) ?? '';
  const blocks = section.match(/(?<=^```sh\n).*?(?=^```$)/gms);
  if (!blocks) throw new Error(`docs/install.md has no commands under "${heading}"`);
  return blocks;
}
