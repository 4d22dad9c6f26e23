import { type ClientHttp2Session, connect, constants } from 'node:http2';
import { TLSSocket } from 'node:tls';
import type { Clock } from '@compute-domains/service/clock';
import { dial, type Route } from './dial.ts';
import type { HttpRequest, HttpResponse, TlsSettings } from './exchange.ts';

/** A silent connection is dropped within two of these. */
const PING_INTERVAL_MS = 10_000;
/** The default window of 64 KiB would cost a large object a round trip for each piece. */
export const WINDOW_BYTES = 4 * 1024 * 1024;

/** Opens a session that ends itself when pings go unanswered. Undefined means that the server lacks HTTP/2. */
export async function openSession(
  route: Route,
  tls: TlsSettings,
  clock: Clock,
): Promise<ClientHttp2Session | undefined> {
  const socket = await dial(route, tls, ['h2', 'http/1.1'], clock);
  if (!(socket instanceof TLSSocket) || socket.alpnProtocol !== 'h2') {
    socket.destroy();
    return undefined;
  }
  const session = connect(route.server.origin, {
    createConnection: () => socket,
    settings: { initialWindowSize: WINDOW_BYTES, enablePush: false },
    maxSessionMemory: 64,
  });
  // Each open stream reports the error to its own caller.
  session.on('error', () => {});
  session.once('connect', () => session.destroyed || session.setLocalWindowSize(WINDOW_BYTES));
  keepPinging(session, clock, () => socket.destroy());
  return session;
}

function keepPinging(session: ClientHttp2Session, clock: Clock, dropSocket: () => void): void {
  let answered = true;
  const tick = (): void => {
    if (!answered || session.destroyed) {
      session.destroy(new Error('the connection to the API server went silent'));
      // A session waits for its socket to drain, which a silent one never does.
      dropSocket();
      return;
    }
    answered = false;
    // After GOAWAY a ping is cancelled unsent, so a draining session ends at the next tick and its watches resume.
    session.ping((error) => {
      answered = !error;
    });
    cancel = clock.after(PING_INTERVAL_MS, tick);
  };
  let cancel = clock.after(PING_INTERVAL_MS, tick);
  session.once('close', () => cancel());
}

/** The server did not process the request, as when it crossed the server's GOAWAY. Even a write can be sent again. */
export class RefusedStream extends Error {}

/** It throws at once if it cannot open a stream. Otherwise `onClose` is called when that stream has closed. */
export function sendHttp2(
  session: ClientHttp2Session,
  request: HttpRequest,
  onClose: () => void,
): Promise<HttpResponse> {
  const { method, path, headers, body, signal } = request;
  const stream = session.request({ ':method': method, ':path': path, ...headers }, { endStream: body === undefined });
  return new Promise((resolve, reject) => {
    const abort = (): void => void stream.destroy(signal.reason);
    signal.addEventListener('abort', abort);
    stream.on('error', (error: Error) =>
      reject(stream.rstCode === constants.NGHTTP2_REFUSED_STREAM ? new RefusedStream(error.message) : error),
    );
    stream.once('close', () => {
      signal.removeEventListener('abort', abort);
      onClose();
      reject(new Error('the connection closed before the reply'));
    });
    stream.once('response', (reply) => {
      resolve({ code: Number(reply[':status']), retryAfter: reply['retry-after'], body: stream });
    });
    if (body !== undefined) stream.end(body);
  });
}
