import { LineSplitter } from '@compute-domains/service/lines';
import * as v from 'valibot';
import { toApiError } from './api-error.ts';

/** Ten times the largest object that etcd stores by default. */
export const MAX_WATCH_LINE_BYTES = 16 * 1024 * 1024;

const identitySchema = v.object({
  metadata: v.object({
    name: v.optional(v.string(), ''),
    namespace: v.optional(v.string()),
    uid: v.optional(v.string()),
    resourceVersion: v.string(),
  }),
});
const eventSchema = v.object({
  type: v.picklist(['ADDED', 'MODIFIED', 'DELETED', 'BOOKMARK', 'ERROR']),
  object: v.unknown(),
});

export interface WatchedObject {
  readonly metadata: v.InferOutput<typeof identitySchema>['metadata'];
  readonly object: unknown;
}

export interface WatchEvent {
  readonly type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK';
  /** Parses the object, and throws if it cannot. A reader that skips a version does not pay for parsing it. */
  read(): WatchedObject;
}

/**
 * Returns the consumer of a watch's bytes. It throws on an in-stream error and on anything that it cannot read,
 * because skipping an event would leave a cache wrong for good.
 */
export function decodeWatch(onEvent: (event: WatchEvent) => void): (chunk: Buffer) => void {
  const lines = new LineSplitter(MAX_WATCH_LINE_BYTES, {
    onLine(line) {
      if (line.startsWith('{"type":"MODIFIED"')) {
        onEvent({ type: 'MODIFIED', read: () => parseEvent(line) });
      } else if (line.trim()) {
        const event = parseEvent(line);
        onEvent({ type: event.type, read: () => event });
      }
    },
    onOverflow() {
      throw new Error(`the watch sent a line of over ${MAX_WATCH_LINE_BYTES} bytes`);
    },
  });
  return (chunk) => lines.push(chunk);
}

function parseEvent(line: string): WatchedObject & Pick<WatchEvent, 'type'> {
  const unreadable = (): Error =>
    new Error(`the watch sent a line that is no event: ${JSON.stringify(line.slice(0, 80))}`);
  let event: unknown;
  try {
    event = JSON.parse(line);
  } catch {
    throw unreadable();
  }
  if (!v.is(eventSchema, event)) throw unreadable();
  const { type, object } = event;
  if (type === 'ERROR') throw toApiError({ code: 500, body: object });
  const identity = v.safeParse(identitySchema, object);
  if (!identity.success) throw unreadable();
  return { type, metadata: identity.output.metadata, object };
}
