import { Agent, request as sendRequest } from 'node:https';
import { Socket } from 'node:net';
import type { Clock } from '@compute-domains/service/clock';
import { dial, type Route } from './dial.ts';
import { endpointOf, type HttpHeaders, type HttpRequest, type HttpResponse, type TlsSettings } from './exchange.ts';

const IDLE_TIMEOUT_MS = 15_000;

/** The HTTP/1.1 connections to one server, which are kept open between requests. */
export class Http1Pool {
  readonly #route: Route;
  /** It carries plain HTTP too. Unlike `http.Agent`, it keeps connections apart by their client certificate. */
  readonly #agent = new Agent({ keepAlive: true, timeout: IDLE_TIMEOUT_MS });
  /** The latest settings, which the next connection is made with. */
  #tls: TlsSettings = {};

  constructor(route: Route, clock: Clock) {
    this.#route = route;
    this.#agent.createConnection = (_, done) => {
      dial(route, this.#tls, ['http/1.1'], clock).then(
        (socket) => done?.(null, socket),
        (error) => done?.(error, new Socket()),
      );
      return undefined;
    };
  }

  async send(tls: TlsSettings, request: HttpRequest): Promise<HttpResponse> {
    const { server } = this.#route;
    const { method, body, signal } = request;
    const proxyLogin = await this.#forwardingHeaders();
    const path = proxyLogin ? server.origin + request.path : request.path;
    const length = Buffer.byteLength(body ?? '');
    const headers = { ...request.headers, ...proxyLogin, host: server.host, 'content-length': length };
    signal.throwIfAborted();
    request.beforeSend?.();
    return new Promise((resolve, reject) => {
      // While it still connects, Node reports an abort only once the connection is there.
      const abort = (): void => reject(signal.reason);
      signal.addEventListener('abort', abort);
      this.#tls = tls;
      sendRequest(
        { ...endpointOf(server), cert: tls.cert, agent: this.#agent, method, path, headers, signal },
        (reply) => {
          resolve({ code: reply.statusCode ?? 0, retryAfter: reply.headers['retry-after'], body: reply });
        },
      )
        .on('error', reject)
        .on('close', () => signal.removeEventListener('abort', abort))
        .end(body);
    });
  }

  close(): void {
    this.#agent.destroy();
  }

  /** Defined when an HTTP proxy reads each request and forwards it, as it does for a server without TLS. */
  async #forwardingHeaders(): Promise<HttpHeaders | undefined> {
    const { server, proxy } = this.#route;
    if (server.protocol !== 'http:' || !proxy?.protocol.startsWith('http')) return undefined;
    return (await import('./tunnel.ts')).proxyHeaders(proxy);
  }
}
