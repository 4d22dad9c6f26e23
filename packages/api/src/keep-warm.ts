/** How long a domain's daemons stay after their nodes' pods have gone. */
import { formatDuration, parseDuration } from '@compute-domains/service/duration';
import { messageOf } from '@compute-domains/service/errors';
import { isAutomatic } from './gangs.ts';
import type { Meta } from './meta.ts';
import { KEEP_WARM_ANNOTATION } from './names.ts';
import { oneLine } from './text.ts';

/** The controller's `--keep-warm` and `--max-keep-warm`. */
export interface KeepWarmSettings {
  readonly keepWarmMs: number;
  readonly maxKeepWarmMs: number;
}

export interface KeepWarm {
  readonly ms: number;
  /** Why the annotation does not apply as it is written. */
  readonly problem?: string;
}

/** A duration in Go's syntax that may be 0. The annotation and the flags are read by this one rule. */
export function parseKeepWarm(text: string): number {
  const ms = parseDuration(text);
  if (ms < 0) throw new Error(`${JSON.stringify(text)} is not 0 or more`);
  return ms;
}

/** A reader that does not know the controller's settings leaves them out, and learns only whether the text is valid. */
export function keepWarmOf(domain: { readonly metadata: Meta }, settings?: KeepWarmSettings): KeepWarm {
  const { keepWarmMs = 0, maxKeepWarmMs = Infinity } = settings ?? {};
  const text = domain.metadata.annotations?.[KEEP_WARM_ANNOTATION];
  if (text === undefined) return { ms: keepWarmMs };
  let ms: number;
  try {
    ms = parseKeepWarm(text.trim());
  } catch (error) {
    const fallback = settings ? `the default of ${formatDuration(keepWarmMs)}` : 'the default';
    const problem = `${KEEP_WARM_ANNOTATION} is ignored, and ${fallback} applies: ${messageOf(error)}`;
    return { ms: keepWarmMs, problem: oneLine(problem) };
  }
  // A domain gets the default without asking, so it may also ask for that much.
  const limitMs = Math.max(maxKeepWarmMs, keepWarmMs);
  if (ms <= limitMs) return { ms };
  // The controller writes the annotation of an automatic domain, so its user has nothing to correct.
  if (isAutomatic(domain)) return { ms: limitMs };
  const problem = `${KEEP_WARM_ANNOTATION} asks for ${formatDuration(ms)}, so this cluster's limit of ${formatDuration(limitMs)} applies`;
  return { ms: limitMs, problem };
}
