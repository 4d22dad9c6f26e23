import * as http from 'node:http';
import * as https from 'node:https';
import { type Clock, unlessAborted } from '@compute-domains/service/clock';
import type { Credentials } from './credentials.ts';
import type { HttpRequest, HttpResponse } from './exchange.ts';
import { RefusedStream, sendHttp2 } from './http2.ts';
import { SessionPool } from './session-pool.ts';

const MOST_RESENDS = 5;

/** Carries requests over HTTP/2, or over HTTP/1.1 where a proxy or the server requires it. */
export class Transport {
  readonly #credentials: Credentials;
  readonly #sessions: SessionPool;
  #http1: boolean;
  #agent: http.Agent | undefined;

  constructor(credentials: Credentials, clock: Clock) {
    this.#credentials = credentials;
    this.#sessions = new SessionPool(credentials.server, clock);
    this.#http1 = credentials.proxied || credentials.server.protocol === 'http:';
  }

  /** Whether a silent connection is noticed without the help of the requests on it. */
  get pings(): boolean {
    return !this.#http1;
  }

  async send(request: HttpRequest, resends: number = MOST_RESENDS): Promise<HttpResponse> {
    try {
      return await this.#sendOnce(request);
    } catch (error) {
      if (resends === 0 || !(error instanceof RefusedStream)) throw error;
      return this.send(request, resends - 1);
    }
  }

  close(): void {
    this.#sessions.close();
    this.#agent?.destroy();
  }

  async #sendOnce(request: HttpRequest): Promise<HttpResponse> {
    const options = await unlessAborted(this.#credentials.authorize(), request.signal);
    const headers: Record<string, string> = { ...request.headers };
    for (const [name, value] of Object.entries(options.headers ?? {})) headers[name.toLowerCase()] = String(value);
    if (options.auth) headers.authorization = `Basic ${Buffer.from(options.auth).toString('base64')}`;
    const path = this.#credentials.server.pathname.replace(/\/$/, '') + request.path;
    const complete = { ...request, headers, path };

    const slot = this.#http1 ? undefined : await this.#sessions.reserve(options, request.signal);
    this.#http1 = slot === undefined;
    try {
      request.signal.throwIfAborted();
      request.beforeSend?.();
      return slot ? sendHttp2(slot.session, complete, slot.release) : this.#sendHttp1(options, complete);
    } catch (error) {
      slot?.release();
      throw error;
    }
  }

  #sendHttp1(options: https.RequestOptions, request: HttpRequest): Promise<HttpResponse> {
    const { server, proxied } = this.#credentials;
    const protocol = server.protocol === 'http:' ? http : https;
    // The library's own agent would open a TLS connection for every request.
    this.#agent ??= new protocol.Agent({ keepAlive: true, timeout: 15_000 });
    const agent = proxied ? options.agent : this.#agent;
    const { method, path, body, signal } = request;
    const headers = { ...request.headers, 'content-length': Buffer.byteLength(body ?? '') };
    return new Promise((resolve, reject) => {
      protocol
        .request(server, { ...options, agent, method, path, headers, signal }, (reply) => {
          resolve({ code: reply.statusCode ?? 0, retryAfter: reply.headers['retry-after'], body: reply });
        })
        .on('error', (error) => reject(signal.aborted ? signal.reason : error))
        .end(body);
    });
  }
}
