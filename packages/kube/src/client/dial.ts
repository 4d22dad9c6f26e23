import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { type Clock, withDeadline } from '@compute-domains/service/clock';
import { endpointOf, type TlsSettings, tlsOptionsFor } from './exchange.ts';

const CONNECT_TIMEOUT_MS = 10_000;

export interface Route {
  readonly server: URL;
  readonly proxy: URL | undefined;
}

/** A connection that is ready for requests. `protocols` are offered to a server that speaks TLS. */
export function dial({ server, proxy }: Route, tls: TlsSettings, protocols: string[], clock: Clock): Promise<Socket> {
  return withDeadline(clock, CONNECT_TIMEOUT_MS, async (signal) => {
    const tunnel = proxy && (await (await import('./tunnel.ts')).openTunnel(proxy, server, tls, signal));
    const isSecure = server.protocol === 'https:';
    if (tunnel && !isSecure) return tunnel;
    const socket = isSecure
      ? connectTls({ ...tlsOptionsFor(server, tls), socket: tunnel, ALPNProtocols: protocols })
      : connect(endpointOf(server));
    signal.addEventListener('abort', () => socket.destroy(new Error(`connecting to ${server.host} timed out`)));
    // An error that comes before the caller has taken the socket over must not end the process.
    await once(socket.on('error', () => {}).setNoDelay(true), isSecure ? 'secureConnect' : 'connect');
    return socket;
  });
}
