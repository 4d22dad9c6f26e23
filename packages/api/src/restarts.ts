/** The records of IMEX restarts. A restart ends a job's memory exports, however soon the node is Ready again. */
import * as v from 'valibot';
import { type Annotations, readJsonAnnotation } from './annotations.ts';
import { RESTARTS_ANNOTATION } from './names.ts';
import { compareText, oneLine } from './text.ts';

/** How many restarts a domain's status, and a Node, remember. */
export const MAX_RESTART_RECORDS = 10;

export const RESTART_EVENT_REASON = 'IMEXRestarted';

const restartSchema = v.object({ time: v.string(), cause: v.string() });

/** An entry of a domain's `status.restarts`. */
export const domainRestartSchema = v.object({ ...restartSchema.entries, node: v.string() });
export type DomainRestart = v.InferOutput<typeof domainRestartSchema>;

/** A daemon keeps its latest restart on its own pod, because NVIDIA's CRD would drop it from the clique. */
const podRestartsSchema = v.object({
  ...restartSchema.entries,
  count: v.pipe(v.number(), v.safeInteger()),
  /** A resident daemon names the domain, since the record can outlast its pod's label. */
  domainUID: v.optional(v.string()),
  /** `namespace/name`, if the daemon knew it. */
  domain: v.optional(v.string()),
});
export type PodRestarts = v.InferOutput<typeof podRestartsSchema>;

/** A Node keeps a list of these, oldest first. `domain` is `namespace/name`. */
const nodeRestartSchema = v.object({ ...restartSchema.entries, domain: v.string() });
export type NodeRestart = v.InferOutput<typeof nodeRestartSchema>;

/** Two records with one key tell of the same restart. */
export function restartKey(record: DomainRestart | NodeRestart): string {
  return JSON.stringify([record.time, 'node' in record ? record.node : record.domain, record.cause]);
}

/** The latest records of both lists, each once and oldest first. Adding the same ones again changes nothing. */
export function mergeRestarts<T extends DomainRestart | NodeRestart>(stored: readonly T[], added: readonly T[]): T[] {
  const byKey = new Map([...stored, ...added].map((record) => [restartKey(record), record]));
  const sorted = [...byKey].sort(([a], [b]) => compareText(a, b));
  return sorted.slice(-MAX_RESTART_RECORDS).map(([, record]) => record);
}

/** A time as the API server writes it, so that records sort as text and a status accepts them. Undefined for other text. */
export function recordTime(text: string | null | undefined): string | undefined {
  const iso = new Date(text ?? '').toJSON() as string | null;
  return iso && /^\d{4}-/.test(iso) ? `${iso.slice(0, 19)}Z` : undefined;
}

export function podRestartsOf(annotations: Annotations): PodRestarts | undefined {
  const restarts = readJsonAnnotation(annotations, RESTARTS_ANNOTATION, podRestartsSchema);
  const time = recordTime(restarts?.time);
  return restarts && time ? { ...restarts, time, cause: oneLine(restarts.cause) } : undefined;
}

export function nodeRestartsOf(annotations: Annotations): NodeRestart[] {
  return readJsonAnnotation(annotations, RESTARTS_ANNOTATION, v.array(nodeRestartSchema)) ?? [];
}

/** Whether the controller has copied a daemon's record to the Node. */
export function isRecordedOnNode({ time, cause }: PodRestarts, nodeAnnotations: Annotations): boolean {
  return nodeRestartsOf(nodeAnnotations).some((stored) => stored.time === time && stored.cause === cause);
}

/** The causes of a restart that the daemon's own end brought about, and not IMEX. */
export const POD_REPLACED = 'the daemon pod was replaced';
export const CONTAINER_ENDED = "the daemon's container ended";

export function isDaemonsDoing({ cause }: Pick<NodeRestart, 'cause'>): boolean {
  return cause === POD_REPLACED || cause.startsWith(CONTAINER_ENDED);
}
