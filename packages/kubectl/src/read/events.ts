import { metaSchema } from '@compute-domains/api/meta';
import type { Client } from '@compute-domains/kube/client/client';
import { EVENTS, isNewer } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import { groupBy } from '../report/group.ts';
import type { NamespaceObjects, ObjectEvent } from '../report/workload/surroundings.ts';
import { listInAll } from './access.ts';

const words = v.optional(v.string(), '');
const time = v.nullish(v.string());
const eventSchema = v.object({
  metadata: metaSchema,
  involvedObject: v.object({ kind: v.string(), name: v.string(), uid: v.string() }),
  type: words,
  reason: words,
  message: words,
  lastTimestamp: time,
  eventTime: time,
  series: v.nullish(v.object({ lastObservedTime: time })),
});

function parseEvent(raw: unknown): ObjectEvent {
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

/**
 * Events are keyed by UID, so that none is taken for a later object of the same name. They are ordered by their last
 * write, because timestamps have whole seconds and come from several clocks.
 */
export async function readEvents(client: Client, namespaces: readonly string[]): Promise<NamespaceObjects['events']> {
  const events = await listInAll(client, namespaces, { resource: EVENTS }, parseEvent);
  events?.sort((a, b) => (isNewer(a.resourceVersion, b.resourceVersion) ? 1 : -1));
  return events && groupBy(events, ({ object }) => object.uid);
}
