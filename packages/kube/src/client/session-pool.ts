import type { ClientHttp2Session } from 'node:http2';
import { type Clock, unlessAborted } from '@compute-domains/service/clock';
import type { Route } from './dial.ts';
import type { TlsSettings } from './exchange.ts';
import { openSession } from './http2.ts';

/** The API server's default limit. A proxy may announce more than the server behind it accepts. */
const MOST_STREAMS = 100;

/** One stream's place on a connection. */
export interface StreamSlot {
  readonly session: ClientHttp2Session;
  /** Call it once, when the stream has closed. */
  readonly release: () => void;
}

/**
 * The HTTP/2 connections to one server. One is usually enough. When its streams are all taken, by watches or by requests
 * that the server is holding, another is opened, so that no request ever waits for an unrelated one to end.
 */
export class SessionPool {
  readonly #route: Route;
  readonly #clock: Clock;
  /** The number of open streams on each. */
  readonly #sessions = new Map<ClientHttp2Session, number>();
  #connecting: Promise<boolean> | undefined;
  #certificate = '';
  #closed = false;

  constructor(route: Route, clock: Clock) {
    this.#route = route;
    this.#clock = clock;
  }

  /** Undefined means that the server lacks HTTP/2. */
  async reserve(options: TlsSettings, signal: AbortSignal): Promise<StreamSlot | undefined> {
    // A client certificate is presented only when connecting, so a rotated one needs a new connection.
    if (this.#certificate !== String(options.cert)) for (const session of this.#sessions.keys()) session.close();
    this.#certificate = String(options.cert);
    for (;;) {
      if (this.#closed) throw new Error('the client is closed');
      for (const [session, streams] of this.#sessions) {
        if (!this.#hasRoom(session)) continue;
        this.#sessions.set(session, streams + 1);
        return { session, release: () => this.#release(session) };
      }
      this.#connecting ??= this.#connect(options).finally(() => {
        this.#connecting = undefined;
      });
      if (!(await unlessAborted(this.#connecting, signal))) return undefined;
    }
  }

  close(): void {
    this.#closed = true;
    for (const session of this.#sessions.keys()) session.destroy();
  }

  async #connect(options: TlsSettings): Promise<boolean> {
    const session = await openSession(this.#route, options, this.#clock);
    if (!session) return false;
    this.#sessions.set(session, 0);
    session.once('close', () => this.#sessions.delete(session));
    if (this.#closed) session.destroy();
    return true;
  }

  #release(session: ClientHttp2Session): void {
    const streams = this.#sessions.get(session);
    if (streams === undefined) return;
    this.#sessions.set(session, streams - 1);
    const isSpare =
      streams === 1 && [...this.#sessions.keys()].some((other) => other !== session && this.#hasRoom(other));
    if (isSpare) session.close();
  }

  #hasRoom(session: ClientHttp2Session): boolean {
    if (session.closed || session.destroyed) return false;
    return (
      (this.#sessions.get(session) ?? 0) <
      Math.min(MOST_STREAMS, session.remoteSettings.maxConcurrentStreams || MOST_STREAMS)
    );
  }
}
