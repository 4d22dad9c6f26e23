import { metaSchema } from '@compute-domains/api/meta';
import * as v from 'valibot';
import { type Reference, words } from './metadata.ts';

export interface ObjectEvent {
  readonly object: Reference;
  readonly warning: boolean;
  readonly reason: string;
  readonly message: string;
  /** When it last happened, in milliseconds since 1970. */
  readonly at: number;
  readonly resourceVersion: string;
}

/** By the UID of their object, so that none is taken for a later object of the same name. Oldest first. */
export type EventsByUID = ReadonlyMap<string, readonly ObjectEvent[]>;

const time = v.nullish(v.string());
const eventSchema = v.object({
  metadata: metaSchema,
  involvedObject: v.object({ kind: words, name: words, uid: words }),
  type: words,
  reason: words,
  message: words,
  lastTimestamp: time,
  eventTime: time,
  series: v.nullish(v.object({ lastObservedTime: time })),
});

export function parseEvent(raw: unknown): ObjectEvent {
  const { metadata, involvedObject, type, reason, message, lastTimestamp, eventTime, series } = v.parse(
    eventSchema,
    raw,
  );
  return {
    object: involvedObject,
    warning: type === 'Warning',
    reason,
    // The recorder adds these words once it has seen ten events that differ only in their messages.
    message: message.replace('(combined from similar events): ', ''),
    at: Date.parse(series?.lastObservedTime ?? lastTimestamp ?? eventTime ?? metadata.creationTimestamp ?? ''),
    resourceVersion: metadata.resourceVersion,
  };
}
