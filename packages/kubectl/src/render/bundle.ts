import { countOf, firstFew } from '@compute-domains/api/text';
import type { Bundle } from '../bundle/assemble.ts';
import { groupBy } from '../group.ts';
import { hanging, paragraphs } from './layout.ts';
import { drawNote } from './parts.ts';
import type { Style } from './style.ts';

const MOST_REASONS = 8;
const CAUTION =
  'It holds no Secret, and variables, arguments and annotations are redacted. Logs and messages are as their ' +
  'programs wrote them, so look through it before you share it.';

export function drawBundle({ file, objects, logs, missing }: Bundle, style: Style): string[] {
  const where = file === '-' ? 'to stdout' : style.paint('strong', file);
  const reasons = [...groupBy(missing, ({ reason }) => reason)];
  const shown = style.wide ? reasons : reasons.slice(0, MOST_REASONS);
  const gaps = shown.flatMap(([reason, group]) => {
    const names = group.map(({ what }) => what);
    return hanging(
      `${style.mark('degraded')} `,
      `${firstFew(names, style.wide ? Infinity : 3)}: ${reason}`,
      style.width,
    );
  });
  const more = shown.length < reasons.length ? ['and more; bundle.json in the archive has them all'] : [];
  return paragraphs(
    hanging('', `Wrote ${where} with ${countOf(objects, 'object')} and ${countOf(logs, 'log')}`, style.width),
    gaps.length > 0 ? ['It is partial. Missing:', ...gaps, ...more] : [],
    drawNote(CAUTION, style),
  );
}
