/** What a resident daemon has found out about its node. It says so on its own pod, and the controller publishes it. */
import { parseDuration } from '@compute-domains/service/duration';
import * as v from 'valibot';
import { type Annotations, readJsonAnnotation } from './annotations.ts';
import { MAX_NODES_LIMIT, PREFIX } from './names.ts';
import { oneLine } from './text.ts';

/** On a daemon's pod, its report. On a Node, what the controller must remember of it when that pod has gone. */
export const HEALTH_ANNOTATION = `${PREFIX}/health`;

const line = v.pipe(
  v.string(),
  v.transform((text) => oneLine(text)),
);

export const verdictSchema = v.object({
  status: v.picklist(['True', 'False', 'Unknown']),
  // Any reason is taken, so that a later daemon can add one. It must be fit for a label's value.
  reason: v.pipe(v.string(), v.regex(/^[A-Z][A-Za-z]{0,62}$/)),
  message: line,
});
export type HealthVerdict = v.InferOutput<typeof verdictSchema>;

const linkReportSchema = v.object({
  domainUID: v.string(),
  /** By the name of each Ready peer, the state of the link to it in IMEX's words. */
  peers: v.pipe(v.record(v.string(), line), v.maxEntries(MAX_NODES_LIMIT)),
});
export type LinkReport = v.InferOutput<typeof linkReportSchema>;

export const CONNECTED = 'CONNECTED';

const reportSchema = v.object({
  /** The clique that the daemon was given; empty for none. */
  cliqueID: line,
  driverVersion: v.optional(line),
  /** From nvidia-smi. */
  fabric: v.optional(verdictSchema),
  /** From the self-test, or from crashes since. It is absent until there has been either. */
  imex: v.optional(verdictSchema),
  /** The key of the Node's latest restart when the last self-test that passed began. No two clocks have to agree on that. */
  passedAfter: v.optional(v.pipe(v.string(), v.maxLength(2048))),
  /** The UID of the last rack check for which nvidia-smi was read anew. */
  checkedFor: v.optional(line),
  /** Only while the daemon's domain asks for it, and IMEX is ready. */
  links: v.optional(linkReportSchema),
});
export type HealthReport = v.InferOutput<typeof reportSchema>;

export function healthReportOf(annotations: Annotations): HealthReport | undefined {
  return readJsonAnnotation(annotations, HEALTH_ANNOTATION, reportSchema);
}

const memorySchema = v.object({
  /** The key of the latest restart after which a self-test has passed. */
  cleared: v.optional(v.string()),
  /** The last fault of IMEX that a daemon has reported, until a self-test passes. */
  imexFault: v.optional(verdictSchema),
  /** The node is due for quarantine, and is spared because too many are. */
  isSpared: v.optional(v.literal(true)),
});
export type HealthMemory = v.InferOutput<typeof memorySchema>;

export function healthMemoryOf(annotations: Annotations): HealthMemory {
  return readJsonAnnotation(annotations, HEALTH_ANNOTATION, memorySchema) ?? {};
}

const SHORTEST_INTERVAL_MS = 100;

export function parseCheckInterval(text: string): number {
  const ms = parseDuration(text);
  if (ms !== 0 && ms < SHORTEST_INTERVAL_MS) throw new Error(`${JSON.stringify(text)} is neither 0 nor at least 100ms`);
  return ms;
}
