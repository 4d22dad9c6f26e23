import { type Clock, unlessAborted } from '@compute-domains/service/clock';
import type { Credentials } from './credentials.ts';
import type { HttpRequest, HttpResponse } from './exchange.ts';
import type { Http1Pool } from './http1.ts';
import { RefusedStream, sendHttp2 } from './http2.ts';
import { SessionPool } from './session-pool.ts';

const MOST_RESENDS = 5;

/** Carries requests over HTTP/2, or over HTTP/1.1 where the server requires it. */
export class Transport {
  readonly #credentials: Credentials;
  readonly #sessions: SessionPool;
  readonly #clock: Clock;
  #http1: boolean;
  #http1Pool: Http1Pool | undefined;

  constructor(credentials: Credentials, clock: Clock) {
    this.#credentials = credentials;
    this.#sessions = new SessionPool(credentials, clock);
    this.#clock = clock;
    this.#http1 = credentials.server.protocol === 'http:';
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
    this.#http1Pool?.close();
  }

  async #sendOnce(request: HttpRequest): Promise<HttpResponse> {
    const options = await unlessAborted(this.#credentials.authorize(), request.signal);
    const headers: Record<string, string | string[]> = { ...request.headers };
    for (const [name, value] of Object.entries(options.headers)) headers[name.toLowerCase()] = value;
    const path = this.#credentials.server.pathname.replace(/\/$/, '') + request.path;
    const complete = { ...request, headers, path };

    const slot = this.#http1 ? undefined : await this.#sessions.reserve(options, request.signal);
    this.#http1 = slot === undefined;
    if (!slot) {
      // Few servers lack HTTP/2, so a daemon does not pay for loading this.
      const { Http1Pool } = await import('./http1.ts');
      this.#http1Pool ??= new Http1Pool(this.#credentials, this.#clock);
      return this.#http1Pool.send(options, complete);
    }
    try {
      request.signal.throwIfAborted();
      request.beforeSend?.();
      return sendHttp2(slot.session, complete, slot.release);
    } catch (error) {
      slot.release();
      throw error;
    }
  }
}
