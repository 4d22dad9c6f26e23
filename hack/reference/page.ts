import path from 'node:path';
import { ROOT } from '../../e2e/harness/paths.ts';
import { flagParts } from './flags.ts';
import { fillIn } from './markdown.ts';
import { schemaParts } from './schemas.ts';

export const REFERENCE: string = path.join(ROOT, 'docs/reference.md');

/** The page with its tables as the code has them now, and its prose as it was. */
export function refresh(page: string): string {
  return fillIn(page, { ...flagParts(), ...schemaParts() });
}
