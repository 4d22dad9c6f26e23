/** When admission refuses a DaemonSet's pod, the only trace is an event that the DaemonSet controller records. */
import * as v from 'valibot';
import { type Meta, metaSchema } from './meta.ts';
import { compareText, oneLine } from './text.ts';

export const REFUSAL_SELECTOR = 'involvedObject.kind=DaemonSet,reason=FailedCreate';

export interface PodRefusal {
  readonly metadata: Pick<Meta, 'name' | 'namespace' | 'uid' | 'resourceVersion'>;
  readonly daemonSet: { readonly name: string; readonly uid: string };
  /** When it last happened. */
  readonly time: string;
  readonly message: string;
}

const eventSchema = v.object({
  metadata: metaSchema,
  involvedObject: v.object({ name: v.optional(v.string(), ''), uid: v.optional(v.string(), '') }),
  lastTimestamp: v.nullish(v.string()),
  message: v.optional(v.string(), ''),
});

/** Pod Security lists every rule that the pod breaks. */
const MAX_MESSAGE_LENGTH = 1024;
/** Each try has another generated pod name. Quoting it would change the status for as long as the refusal lasts. */
const PREAMBLE = /^(\(combined from similar events\): )?(Error creating: )?(pods? "[^"]*" is forbidden: )?/i;

export function parsePodRefusal(raw: unknown): PodRefusal {
  const { metadata, involvedObject, lastTimestamp, message } = v.parse(eventSchema, raw);
  const { name, namespace, uid, resourceVersion, creationTimestamp = '' } = metadata;
  return {
    metadata: { name, namespace, uid, resourceVersion },
    daemonSet: involvedObject,
    time: lastTimestamp ?? creationTimestamp,
    message: oneLine(message.replace(PREAMBLE, ''), MAX_MESSAGE_LENGTH),
  };
}

/** Times are whole seconds, so the version settles a tie. */
export function latestRefusal(refusals: readonly PodRefusal[]): PodRefusal | undefined {
  const versionOf = ({ metadata }: PodRefusal): number => Number(metadata.resourceVersion);
  return refusals.toSorted((a, b) => compareText(a.time, b.time) || versionOf(a) - versionOf(b)).at(-1);
}
