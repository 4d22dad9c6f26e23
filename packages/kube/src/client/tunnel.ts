/** Opens a connection to a server through a proxy. The server's TLS runs inside it, so HTTP/2 works as without one. */
import { once } from 'node:events';
import { request } from 'node:http';
import { connect, type Socket } from 'node:net';
import { unescape as percentDecode } from 'node:querystring';
import { connect as connectTls } from 'node:tls';
import { messageOf } from '@compute-domains/service/errors';
import { SocksClient } from 'socks';
import { endpointOf, type HttpHeaders, type TlsSettings, tlsOptionsFor } from './exchange.ts';

/** As in kubectl, an `https` proxy is verified against the kubeconfig's certificate authority. */
export async function openTunnel(proxy: URL, server: URL, tls: TlsSettings, signal: AbortSignal): Promise<Socket> {
  const endpoint = endpointOf(proxy);
  const socket =
    proxy.protocol === 'https:'
      ? connectTls(tlsOptionsFor(proxy, { ...tls, servername: undefined }))
      : connect(endpoint);
  const abort = (): void => void socket.destroy(signal.reason);
  signal.addEventListener('abort', abort);
  try {
    await once(socket.on('error', () => {}).setNoDelay(true), 'connect');
    if (proxy.protocol.startsWith('socks')) await askSocks(socket, proxy, server);
    // An HTTP proxy forwards plain requests itself, and many allow a tunnel to TLS ports only.
    else if (server.protocol === 'https:') await askConnect(socket, proxy, server);
    return socket;
  } catch (error) {
    socket.destroy();
    throw new Error(`the proxy ${proxy.host} failed: ${messageOf(signal.aborted ? signal.reason : error)}`);
  } finally {
    signal.removeEventListener('abort', abort);
  }
}

export function proxyHeaders({ username, password }: URL): HttpHeaders {
  const login = Buffer.from(`${percentDecode(username)}:${percentDecode(password)}`).toString('base64');
  return username ? { 'proxy-authorization': `Basic ${login}` } : {};
}

async function askConnect(socket: Socket, proxy: URL, server: URL): Promise<void> {
  const path = `${server.hostname}:${endpointOf(server).port}`;
  const headers = { host: path, ...proxyHeaders(proxy) };
  const asking = request({ method: 'CONNECT', path, headers, createConnection: () => socket }).end();
  const [{ statusCode, statusMessage }] = await once(asking, 'connect');
  if (statusCode !== 200) throw new Error(`it answered ${statusCode} ${statusMessage}`);
}

/** The proxy looks the server's name up, as it does for kubectl: often nothing else can. */
async function askSocks(socket: Socket, proxy: URL, server: URL): Promise<void> {
  await SocksClient.createConnection({
    command: 'connect',
    existing_socket: socket,
    destination: endpointOf(server),
    proxy: {
      ...endpointOf(proxy),
      type: proxy.protocol.startsWith('socks4') ? 4 : 5,
      userId: percentDecode(proxy.username),
      password: percentDecode(proxy.password),
    },
  });
}
