import path from 'node:path';
import { MEANINGS } from '@compute-domains/kubectl/analyzers/all';
import { ROOT } from '../paths.ts';
import { code, fillIn, table } from './markdown.ts';

export const OPERATIONS: string = path.join(ROOT, 'docs/operations.md');

/** Regenerates the table of causes from the kubectl plugin's analyzers. */
export function refreshCauses(page: string): string {
  const rows = [...MEANINGS].map(([reason, meaning = []]) => [code(reason), ...meaning]);
  return fillIn(page, { causes: table(['Cause', 'Effect', 'Meaning', 'What to do'], rows) });
}
