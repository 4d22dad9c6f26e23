/** The records of IMEX restarts. A restart ends a job's memory exports, however soon the node is Ready again. */
import * as v from 'valibot';
import { RESTARTS_ANNOTATION } from './names.ts';

/** How many restarts a domain's status, and a Node, remember. */
export const MAX_RESTART_RECORDS = 10;

const restartSchema = v.object({ time: v.string(), cause: v.string() });

/** An entry of a domain's `status.restarts`. */
export const domainRestartSchema = v.object({ ...restartSchema.entries, node: v.string() });
export type DomainRestart = v.InferOutput<typeof domainRestartSchema>;

/** A daemon keeps this on its own pod, because NVIDIA's CRD would drop it from the clique. */
const podRestartsSchema = v.object({ ...restartSchema.entries, count: v.pipe(v.number(), v.safeInteger()) });
export type PodRestarts = v.InferOutput<typeof podRestartsSchema>;

/** A Node keeps a list of these, oldest first. `domain` is `namespace/name`. */
const nodeRestartSchema = v.object({ ...restartSchema.entries, domain: v.string() });
export type NodeRestart = v.InferOutput<typeof nodeRestartSchema>;

type Annotations = Readonly<Record<string, string>> | undefined;

export function podRestartsOf(annotations: Annotations): PodRestarts | undefined {
  return readAnnotation(podRestartsSchema, annotations);
}

export function nodeRestartsOf(annotations: Annotations): NodeRestart[] {
  return readAnnotation(v.array(nodeRestartSchema), annotations) ?? [];
}

/** Anyone who may edit the object can put any text here, so a malformed record counts as none. */
function readAnnotation<T>(schema: v.GenericSchema<unknown, T>, annotations: Annotations): T | undefined {
  const result = v.safeParse(v.pipe(v.string(), v.parseJson(), schema), annotations?.[RESTARTS_ANNOTATION]);
  return result.success ? result.output : undefined;
}
