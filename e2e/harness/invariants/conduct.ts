/** Invariants 7 and 8: no complaint of a conflict, no leftover, and no change to what is not ours. */
import type { History } from '../history/history.ts';

const CONFLICT =
  /conflict|has been modified|already exists|testing value|test failed|rejected our request|precondition/i;

export function* loggedConflicts({ logs }: History): Iterable<string> {
  for (const { source, line } of logs) {
    const isComplaint =
      /^\S+ (ERROR|WARN) |"level":"(error|warn)"/.test(line) && !line.includes('TemplateNameConflict');
    if (isComplaint && CONFLICT.test(line)) yield `${source} complained of a conflict: ${line}`;
  }
}

export function foreignChanges({ final }: History): string[] {
  return final.foreign
    .filter(({ was, is }) => was !== is)
    .map(({ what, is }) => `${what} is not ours, and was ${is ? 'changed' : 'deleted'}`);
}

export function leftovers({ final }: History): string[] {
  const alive = new Set(final.domains.map(({ metadata }) => metadata.uid));
  return final.dependents
    .filter(({ domainUID }) => !alive.has(domainUID))
    .map(({ what }) => `${what} has outlived its domain`);
}
