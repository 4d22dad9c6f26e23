import { type Clock, withDeadline } from '@compute-domains/service/clock';
import { messageOf } from '@compute-domains/service/errors';
import * as v from 'valibot';
import type { Skimmer } from '../informer/coalescer.ts';
import { hasCode, isConflict, toApiError } from './api-error.ts';
import type { Credentials } from './credentials.ts';
import { consume, type HttpResponse } from './exchange.ts';
import type { Throttle } from './rate-limiter.ts';
import { type Collection, type ObjectRef, pathOf } from './resource.ts';
import { Transport } from './transport.ts';
import { decodeWatch, type WatchEvent } from './watch-stream.ts';
import type { Write } from './write.ts';

export interface ClientObserver {
  /** Code 0 is a request that got no answer. */
  request(verb: string, resource: string, code: number): void;
  conflict(resource: string): void;
  watchRestart(resource: string): void;
}

export interface ClientOptions {
  readonly credentials: Credentials;
  readonly clock: Clock;
  /** The user agent and field manager. */
  readonly name: string;
  readonly throttle?: Throttle;
  readonly observer?: ClientObserver;
  readonly requestTimeoutMs?: number;
}

export interface CallOptions {
  readonly signal?: AbortSignal | undefined;
  /** For lease renewals, which must not wait behind other work, and for callers that hold a turn already. */
  readonly unthrottled?: boolean;
  /** Runs at the last moment before sending, and may throw to stop the request. */
  readonly beforeSend?: () => void;
}

export interface Selection extends Collection {
  readonly labelSelector?: string | undefined;
  readonly fieldSelector?: string;
  readonly metadataOnly?: boolean;
}

export interface WatchOptions {
  readonly signal: AbortSignal;
  readonly onEvent: (event: WatchEvent) => void;
  /** Called once the server has accepted the watch. */
  readonly onOpen?: () => void;
  readonly skimmer?: Skimmer | undefined;
}

interface Call {
  readonly verb: string;
  readonly resource: string;
  readonly method: string;
  readonly path: string;
  readonly accept?: string | undefined;
  readonly contentType?: string;
  readonly body?: string;
}

const JSON_TYPE = 'application/json';
const JSON_PATCH_TYPE = 'application/json-patch+json';
const WRITE_FORMS = {
  create: { verb: 'create', method: 'POST', contentType: JSON_TYPE },
  update: { verb: 'update', method: 'PUT', contentType: JSON_TYPE },
  delete: { verb: 'delete', method: 'DELETE', contentType: JSON_TYPE },
  patch: { verb: 'patch', method: 'PATCH', contentType: JSON_PATCH_TYPE },
  merge: { verb: 'patch', method: 'PATCH', contentType: 'application/merge-patch+json' },
  apply: { verb: 'apply', method: 'PATCH', contentType: 'application/apply-patch+yaml' },
} as const;

const REQUEST_TIMEOUT_MS = 30_000;
/** Small enough for a page of pods to die young in the heap. */
const PAGE_SIZE = 250;
const MAX_REPLY_BYTES = 256 * 1024 * 1024;
const WATCH_GRACE_MS = 5000;

const listSchema = v.object({
  metadata: v.object({ resourceVersion: v.optional(v.string(), ''), continue: v.optional(v.string()) }),
  items: v.nullish(v.array(v.unknown()), []),
});

function metadataOnly(kind: string): string {
  return `${JSON_TYPE};as=${kind};g=meta.k8s.io;v=v1`;
}

/** Requests to the API server. It never retries: only the caller knows whether a write still makes sense. */
export class KubeClient {
  readonly observer: ClientObserver | undefined;
  readonly #options: ClientOptions;
  readonly #transport: Transport;

  constructor(options: ClientOptions) {
    this.observer = options.observer;
    this.#options = options;
    this.#transport = new Transport(options.credentials, options.clock);
  }

  /** The object, or undefined when there is none. */
  get(target: ObjectRef, options: CallOptions = {}): Promise<unknown> {
    return this.#read(target.resource.plural, pathOf(target), options);
  }

  /** Like `get`, but a 404 rejects too, for callers to whom it matters who sent it. */
  fetch(target: ObjectRef, options: CallOptions = {}): Promise<unknown> {
    return this.#call({ verb: 'get', resource: target.resource.plural, method: 'GET', path: pathOf(target) }, options);
  }

  /** Whether the server offers a group and version, such as `resource.k8s.io/v1`. */
  async serves(apiVersion: string, options: CallOptions = {}): Promise<boolean> {
    return (await this.#read('discovery', `/apis/${apiVersion}`, options)) !== undefined;
  }

  /** A consistent list, read page by page. `parse` shrinks each item at once, and drops it by returning undefined. */
  async list<T>(
    selection: Selection,
    parse: (raw: unknown) => T | undefined,
    options: CallOptions = {},
  ): Promise<{ items: T[]; resourceVersion: string }> {
    const { labelSelector, fieldSelector, resource } = selection;
    const accept = selection.metadataOnly ? metadataOnly('PartialObjectMetadataList') : undefined;
    const items: T[] = [];
    let next: string | undefined;
    for (;;) {
      const path = pathOf(selection, { labelSelector, fieldSelector, limit: PAGE_SIZE, continue: next });
      const reply = await this.#call({ verb: 'list', resource: resource.plural, method: 'GET', path, accept }, options);
      const page = v.safeParse(listSchema, reply);
      if (!page.success) throw new Error(`the reply to a list of ${resource.plural} is not a list`);
      for (const raw of page.output.items) {
        const item = parse(raw);
        if (item !== undefined) items.push(item);
      }
      next = page.output.metadata.continue;
      if (!next) return { items, resourceVersion: page.output.metadata.resourceVersion };
    }
  }

  /** Streams changes after a version. It resolves when the server ends the watch, and rejects on any fault. */
  watch(selection: Selection, after: string, { signal, onEvent, onOpen, skimmer }: WatchOptions): Promise<void> {
    const { labelSelector, fieldSelector, resource } = selection;
    // Without pings, only a watch that fails to end on time reveals a silent connection.
    const timeoutSeconds = this.#transport.pings ? Math.round(300 * (1 + Math.random())) : 20;
    const query = { watch: true, allowWatchBookmarks: true, resourceVersion: after, timeoutSeconds };
    const path = pathOf(selection, { ...query, labelSelector, fieldSelector });
    const accept = selection.metadataOnly ? metadataOnly('PartialObjectMetadata') : undefined;
    const stream = async (deadline: AbortSignal): Promise<void> => {
      const reply = await this.#open(
        { verb: 'watch', resource: resource.plural, method: 'GET', path, accept },
        deadline,
      );
      onOpen?.();
      const onFault = (error: unknown): void => void reply.body.destroy(new Error(messageOf(error)));
      await consume(reply.body, decodeWatch(onEvent, skimmer && { skimmer, onFault })).finally(() =>
        skimmer?.catchUp(),
      );
    };
    return withDeadline(this.#options.clock, timeoutSeconds * 1000 + WATCH_GRACE_MS, stream, signal);
  }

  /** Sends a write and returns the server's reply. */
  write({ verb, target, body }: Write, options: CallOptions = {}): Promise<unknown> {
    const fieldManager = verb === 'delete' ? undefined : this.#options.name;
    // The default only adds warnings that nobody reads, and costs the server a second parse of the body.
    const fieldValidation = fieldManager && 'Ignore';
    const path = pathOf(target, { fieldManager, fieldValidation, force: verb === 'apply' || undefined });
    return this.#call(
      { ...WRITE_FORMS[verb], resource: target.resource.plural, path, body: JSON.stringify(body) },
      options,
    );
  }

  /** Waits for a turn under the rate limit, so that a caller can plan its write after the wait and not before. */
  inTurn<T>(request: () => Promise<T>): Promise<T> {
    return this.#options.throttle ? this.#options.throttle(request) : request();
  }

  close(): void {
    this.#transport.close();
  }

  async #read(resource: string, path: string, options: CallOptions): Promise<unknown> {
    try {
      return await this.#call({ verb: 'get', resource, method: 'GET', path }, options);
    } catch (error) {
      if (hasCode(error, 404)) return undefined;
      throw error;
    }
  }

  #call(call: Call, options: CallOptions): Promise<unknown> {
    const { clock, requestTimeoutMs = REQUEST_TIMEOUT_MS } = this.#options;
    const exchange = async (signal: AbortSignal): Promise<unknown> => {
      const body = await readBody(await this.#open(call, signal, options.beforeSend));
      if (typeof body === 'string') throw new Error(`the reply is not JSON: ${JSON.stringify(body.slice(0, 80))}`);
      return body;
    };
    const send = (): Promise<unknown> => withDeadline(clock, requestTimeoutMs, exchange, options.signal);
    return options.unthrottled ? send() : this.inTurn(send);
  }

  async #open(call: Call, signal: AbortSignal, beforeSend?: () => void): Promise<HttpResponse> {
    const { verb, resource, method, path, body, contentType, accept = JSON_TYPE } = call;
    const headers = { accept, 'user-agent': this.#options.name, ...(contentType && { 'content-type': contentType }) };
    let reply: HttpResponse;
    try {
      reply = await this.#transport.send({ method, path, headers, body, signal, beforeSend });
    } catch (error) {
      if (!signal.aborted) this.observer?.request(verb, resource, 0);
      throw error;
    }
    const { code, retryAfter } = reply;
    this.observer?.request(verb, resource, code);
    if (code >= 200 && code < 300) return reply;
    if (code === 401) this.#options.credentials.forget();
    const error = toApiError({
      code,
      retryAfter,
      body: await readBody(reply),
      wasJsonPatch: contentType === JSON_PATCH_TYPE,
    });
    if (isConflict(error)) this.observer?.conflict(resource);
    throw error;
  }
}

/** The parsed JSON, or the text when it is not JSON. */
async function readBody({ body }: HttpResponse): Promise<unknown> {
  const chunks: Buffer[] = [];
  let size = 0;
  await consume(body, (chunk) => {
    size += chunk.length;
    if (size > MAX_REPLY_BYTES) throw new Error(`the reply is over ${MAX_REPLY_BYTES} bytes`);
    chunks.push(chunk);
  });
  const text = Buffer.concat(chunks).toString();
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
