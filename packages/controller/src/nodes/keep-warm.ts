import type { ComputeDomain } from '@compute-domains/api/domain';
import { KEEP_WARM_ANNOTATION } from '@compute-domains/api/names';
import { oneLine } from '@compute-domains/api/text';
import { messageOf } from '@compute-domains/service/errors';
import { parseKeepWarm } from '../flags.ts';

export interface KeepWarm {
  readonly ms: number;
  /** What is wrong with the annotation. */
  readonly problem?: string;
}

/** How long a domain's daemons stay after their nodes' pods have gone. */
export function keepWarmOf({ metadata }: ComputeDomain, defaultMs: number): KeepWarm {
  const text = metadata.annotations?.[KEEP_WARM_ANNOTATION];
  if (text === undefined) return { ms: defaultMs };
  try {
    return { ms: parseKeepWarm(text.trim()) };
  } catch (error) {
    const problem = `${KEEP_WARM_ANNOTATION} is ignored, and the default of ${defaultMs / 1000}s applies: ${messageOf(error)}`;
    return { ms: defaultMs, problem: oneLine(problem) };
  }
}
