import path from 'node:path';
import { ROOT } from '../paths.ts';
import { flagParts } from './flags.ts';
import { fillIn } from './markdown.ts';
import { schemaParts } from './schemas.ts';

export const REFERENCE: string = path.join(ROOT, 'docs/reference.md');

/** Regenerates the page's tables from the code, and leaves its prose alone. */
export function refresh(page: string): string {
  return fillIn(page, { ...flagParts(), ...schemaParts() });
}
