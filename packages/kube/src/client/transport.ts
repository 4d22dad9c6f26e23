import * as http from 'node:http';
import type { ClientHttp2Session } from 'node:http2';
import * as https from 'node:https';
import type { Clock } from '@compute-domains/service/clock';
import { messageOf } from '@compute-domains/service/errors';
import type { Credentials } from './credentials.ts';
import type { HttpRequest, HttpResponse } from './exchange.ts';
import { openSession, sendHttp2 } from './http2.ts';

const MOST_RESENDS = 5;

/** Carries every request over one HTTP/2 connection, or over HTTP/1.1 where a proxy or the server requires it. */
export class Transport {
  readonly #credentials: Credentials;
  readonly #clock: Clock;
  #http1: boolean;
  #agent: http.Agent | undefined;
  #session: ClientHttp2Session | undefined;
  #connecting: Promise<void> | undefined;
  #certificate = '';
  #closed = false;

  constructor(credentials: Credentials, clock: Clock) {
    this.#credentials = credentials;
    this.#clock = clock;
    this.#http1 = credentials.proxied || credentials.server.protocol === 'http:';
  }

  /** Whether a silent connection is noticed without the help of the requests on it. */
  get pings(): boolean {
    return !this.#http1;
  }

  /** A refused stream was never processed, as when it crossed the server's GOAWAY, so even a write can be sent again. */
  async send(request: HttpRequest, resends: number = MOST_RESENDS): Promise<HttpResponse> {
    try {
      return await this.#sendOnce(request);
    } catch (error) {
      if (resends === 0 || !messageOf(error).includes('NGHTTP2_REFUSED_STREAM')) throw error;
      return this.send(request, resends - 1);
    }
  }

  async #sendOnce(request: HttpRequest): Promise<HttpResponse> {
    const options = await unlessAborted(this.#credentials.authorize(), request.signal);
    const session = this.#http1 ? undefined : await this.#connect(options, request.signal);
    request.signal.throwIfAborted();
    request.beforeSend?.();
    const headers: Record<string, string> = { ...request.headers };
    for (const [name, value] of Object.entries(options.headers ?? {})) headers[name.toLowerCase()] = String(value);
    if (options.auth) headers.authorization = `Basic ${Buffer.from(options.auth).toString('base64')}`;
    const path = this.#credentials.server.pathname.replace(/\/$/, '') + request.path;
    const complete = { ...request, headers, path };
    return session ? sendHttp2(session, complete) : this.#sendHttp1(options, complete);
  }

  close(): void {
    this.#closed = true;
    this.#session?.destroy();
    this.#agent?.destroy();
  }

  async #connect(options: https.RequestOptions, signal: AbortSignal): Promise<ClientHttp2Session | undefined> {
    // A client certificate is presented only when connecting, so a rotated one needs a new connection.
    if (this.#certificate !== String(options.cert)) this.#session?.close();
    if (this.#session && !this.#session.closed && !this.#session.destroyed) return this.#session;
    this.#connecting ??= openSession(this.#credentials.server, options, this.#clock)
      .then((session) => {
        this.#session = session;
        this.#certificate = String(options.cert);
        this.#http1 = session === undefined;
        if (this.#closed) session?.destroy();
      })
      .finally(() => {
        this.#connecting = undefined;
      });
    await unlessAborted(this.#connecting, signal);
    return this.#session;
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

/** Stops waiting on abort, and leaves the shared work running for the others. */
function unlessAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener('abort', abort);
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}
