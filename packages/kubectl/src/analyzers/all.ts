import type { Analyzer, Meaning } from './analyzer.ts';
import * as analyzers from './index.ts';

export const ANALYZERS: readonly Analyzer[] = Object.values<Analyzer>(analyzers).sort((a, b) => a.order - b.order);

/** Every reason, in the order in which causes with one effect are ranked. */
export const MEANINGS: ReadonlyMap<string, Meaning | undefined> = new Map(
  ANALYZERS.flatMap(({ reasons = {} }) => Object.entries(reasons)),
);
