/** Tests run the commands of the manual as they are written there, so that its pages cannot drift. */
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { ROOT } from '../harness/paths.ts';

/** The shell blocks of one section, up to the next heading of any level. */
export function commandsUnder(heading: string, page: 'install' | 'maintenance' = 'install'): string[] {
  const sections = readFileSync(path.join(ROOT, `docs/${page}.md`), 'utf8').split(/^###? /m);
  const section = sections.find((text) => text.startsWith(`${heading}\n`)) ?? '';
  const blocks = section.match(/(?<=^```sh\n).*?(?=^```$)/gms);
  if (!blocks) throw new Error(`docs/${page}.md has no commands under "${heading}"`);
  return blocks;
}
