import { type Clock, withDeadline } from '@compute-domains/service/clock';
import * as v from 'valibot';
import { hasCode, isConflict, toApiError } from './api-error.ts';
import type { CallOptions, Client, ClientObserver, List, Selection, WatchEnd, WatchOptions } from './client.ts';
import type { Credentials } from './credentials.ts';
import { consume, type HttpResponse } from './exchange.ts';
import type { RateLimiter } from './rate-limiter.ts';
import { type Collection, type ObjectRef, pathOf, type Query } from './resource.ts';
import { Transport } from './transport.ts';
import { decodeWatch } from './watch-stream.ts';
import { encodeBody, type Write } from './write.ts';

export interface HttpClientOptions {
  readonly credentials: Credentials;
  readonly clock: Clock;
  /** The user agent and field manager. */
  readonly name: string;
  readonly rateLimiter?: RateLimiter;
  readonly observer?: ClientObserver;
  readonly requestTimeoutMs?: number;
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
/** A page of this many pods is still freed by V8's cheap young-generation collection. */
const PAGE_SIZE = 250;
/** A page is held whole, and several times over while it is parsed. Any tenant can store objects of a megabyte. */
const MAX_PAGE_BYTES = 4 * 1024 * 1024;
/** This leaves room for the next objects to be larger than the last. */
const WANTED_PAGE_BYTES = MAX_PAGE_BYTES * 0.75;
const PAGE_SHRINKAGE = 8;
const MAX_REPLY_BYTES = 256 * 1024 * 1024;
const WATCH_GRACE_MS = 5000;
/** How much sooner than ours the server's clock may reach the end of a watch. */
const CLOCK_DRIFT_MS = 500;

const listSchema = v.object({
  metadata: v.object({ resourceVersion: v.optional(v.string(), ''), continue: v.optional(v.string()) }),
  items: v.nullish(v.array(v.unknown()), []),
});

function metadataOnly(kind: string): string {
  return `${JSON_TYPE};as=${kind};g=meta.k8s.io;v=v1`;
}

class ReplyTooLarge extends Error {}

/** The client of a real API server. */
export class HttpClient implements Client {
  readonly observer: ClientObserver | undefined;
  readonly #options: HttpClientOptions;
  readonly #transport: Transport;

  constructor(options: HttpClientOptions) {
    this.observer = options.observer;
    this.#options = options;
    this.#transport = new Transport(options.credentials, options.clock);
  }

  get(target: ObjectRef, options: CallOptions = {}): Promise<unknown> {
    return this.#read(target.resource.plural, pathOf(target), options);
  }

  getOrThrow(target: ObjectRef, options: CallOptions = {}): Promise<unknown> {
    return this.#call({ verb: 'get', resource: target.resource.plural, method: 'GET', path: pathOf(target) }, options);
  }

  /** A path that is no resource, such as `/version`. */
  getPath(path: string): Promise<unknown> {
    return this.#call({ verb: 'get', resource: 'discovery', method: 'GET', path }, {});
  }

  /** A subresource that is not JSON, such as a pod's log. */
  getBytes(target: ObjectRef, query: Query): Promise<Buffer> {
    const { clock, requestTimeoutMs = REQUEST_TIMEOUT_MS } = this.#options;
    const call = { verb: 'get', resource: target.resource.plural, method: 'GET', path: pathOf(target, query) };
    return withDeadline(clock, requestTimeoutMs, async (signal) =>
      readBytes(await this.#open({ ...call, accept: '*/*' }, signal)),
    );
  }

  async serves(apiVersion: string, options: CallOptions = {}): Promise<boolean> {
    return (await this.#read('discovery', `/apis/${apiVersion}`, options)) !== undefined;
  }

  async list<T>(
    selection: Selection,
    parse: (raw: unknown) => T | undefined,
    options: CallOptions = {},
  ): Promise<List<T>> {
    const { labelSelector, fieldSelector, resource } = selection;
    const accept = selection.metadataOnly ? metadataOnly('PartialObjectMetadataList') : undefined;
    const items: T[] = [];
    let limit = PAGE_SIZE;
    let next: string | undefined;
    for (;;) {
      const path = pathOf(selection, { labelSelector, fieldSelector, limit, continue: next });
      const call = { verb: 'list', resource: resource.plural, method: 'GET', path, accept };
      let reply: Buffer;
      try {
        reply = await this.#exchange(call, options, limit > 1 ? MAX_PAGE_BYTES : MAX_REPLY_BYTES);
      } catch (error) {
        if (!(error instanceof ReplyTooLarge) || limit === 1) throw error;
        limit = Math.max(1, Math.floor(limit / PAGE_SHRINKAGE));
        continue;
      }
      const fitting = Math.floor((limit * WANTED_PAGE_BYTES) / reply.length);
      limit = Math.max(1, Math.min(fitting, limit * PAGE_SHRINKAGE, PAGE_SIZE));
      const page = v.safeParse(listSchema, parseReply(reply));
      if (!page.success) throw new Error(`the reply to a list of ${resource.plural} is not a list`);
      for (const raw of page.output.items) {
        const item = parse(raw);
        if (item !== undefined) items.push(item);
      }
      next = page.output.metadata.continue;
      if (!next) return { items, resourceVersion: page.output.metadata.resourceVersion };
    }
  }

  watch(selection: Selection, after: string, { signal, onEvent }: WatchOptions): Promise<WatchEnd> {
    const { clock } = this.#options;
    const { labelSelector, fieldSelector, resource } = selection;
    // Without pings, only a watch that fails to end on time reveals a silent connection.
    const timeoutSeconds = this.#transport.pings ? Math.round(300 * (1 + Math.random())) : 20;
    const query = { watch: true, allowWatchBookmarks: true, resourceVersion: after, timeoutSeconds };
    const path = pathOf(selection, { ...query, labelSelector, fieldSelector });
    const accept = selection.metadataOnly ? metadataOnly('PartialObjectMetadata') : undefined;
    const expiresAt = clock.now() + timeoutSeconds * 1000;
    const stream = async (deadline: AbortSignal): Promise<WatchEnd> => {
      const reply = await this.#open(
        { verb: 'watch', resource: resource.plural, method: 'GET', path, accept },
        deadline,
      );
      await consume(reply.body, decodeWatch(onEvent));
      return clock.now() >= expiresAt - CLOCK_DRIFT_MS ? 'expired' : 'interrupted';
    };
    return withDeadline(clock, timeoutSeconds * 1000 + WATCH_GRACE_MS, stream, signal);
  }

  write(write: Write, options: CallOptions = {}): Promise<unknown> {
    const { verb, target } = write;
    const fieldManager = verb === 'delete' ? undefined : this.#options.name;
    // The default only adds warnings that nobody reads, and costs the server a second parse of the body.
    const fieldValidation = fieldManager && 'Ignore';
    const path = pathOf(target, { fieldManager, fieldValidation, force: verb === 'apply' || undefined });
    return this.#call(
      { ...WRITE_FORMS[verb], resource: target.resource.plural, path, body: encodeBody(write) },
      options,
    );
  }

  /** The object as admission would leave it. Nothing is stored. */
  dryRunCreate(target: Collection, body: object): Promise<unknown> {
    const path = pathOf(target, { dryRun: 'All' });
    return this.#call(
      { ...WRITE_FORMS.create, resource: target.resource.plural, path, body: JSON.stringify(body) },
      {},
    );
  }

  async awaitTurn(options: CallOptions): Promise<void> {
    await this.#options.rateLimiter?.acquire(options);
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

  async #call(call: Call, options: CallOptions): Promise<unknown> {
    return parseReply(await this.#exchange(call, options, MAX_REPLY_BYTES));
  }

  async #exchange(call: Call, options: CallOptions, maxBytes: number): Promise<Buffer> {
    const { clock, requestTimeoutMs = REQUEST_TIMEOUT_MS } = this.#options;
    const exchange = async (signal: AbortSignal): Promise<Buffer> =>
      readBytes(await this.#open(call, signal, options.beforeSend), maxBytes);
    if (!options.unthrottled) await this.awaitTurn(options);
    return withDeadline(clock, requestTimeoutMs, exchange, options.signal);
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
      body: parseBody(await readBytes(reply)),
      wasJsonPatch: contentType === JSON_PATCH_TYPE,
    });
    if (isConflict(error)) this.observer?.conflict(resource);
    throw error;
  }
}

async function readBytes({ body }: HttpResponse, maxBytes: number = MAX_REPLY_BYTES): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  await consume(body, (chunk) => {
    size += chunk.length;
    if (size > maxBytes) throw new ReplyTooLarge(`the reply is over ${maxBytes} bytes`);
    chunks.push(chunk);
  });
  return Buffer.concat(chunks);
}

function parseReply(bytes: Buffer): unknown {
  const body = parseBody(bytes);
  if (typeof body === 'string') throw new Error(`the reply is not JSON: ${JSON.stringify(body.slice(0, 80))}`);
  return body;
}

/** The parsed JSON, or the text when it is not JSON. */
function parseBody(bytes: Buffer): unknown {
  const text = bytes.toString();
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
