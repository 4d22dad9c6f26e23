import { isIP } from 'node:net';
import type { Readable } from 'node:stream';
import { type ConnectionOptions, checkServerIdentity } from 'node:tls';

export type HttpHeaders = Readonly<Record<string, string | string[]>>;
export type TlsSettings = Pick<ConnectionOptions, 'ca' | 'cert' | 'key' | 'servername' | 'rejectUnauthorized'>;

export interface Endpoint {
  readonly host: string;
  readonly port: number;
}

export function endpointOf({ protocol, hostname, port }: URL): Endpoint {
  const usualPort = protocol.startsWith('socks') ? 1080 : protocol === 'https:' ? 443 : 80;
  return { host: hostname.replace(/^\[|\]$/g, ''), port: Number(port || usualPort) };
}

/** The certificate is checked against `servername`, or else against the URL's host, inside a tunnel too. */
export function tlsOptionsFor(server: URL, settings: TlsSettings): ConnectionOptions {
  const { ca, cert, key, rejectUnauthorized = true } = settings;
  const { host, port } = endpointOf(server);
  const name = settings.servername ?? host;
  return {
    ...{ host, port, ca, cert, key, rejectUnauthorized },
    // TLS does not allow an address as the server's name.
    servername: isIP(name) ? undefined : name,
    checkServerIdentity: (_, certificate) => checkServerIdentity(name, certificate),
  };
}

/** One HTTP request, whichever protocol carries it. */
export interface HttpRequest {
  readonly method: string;
  readonly path: string;
  readonly headers: HttpHeaders;
  readonly body: string | undefined;
  readonly signal: AbortSignal;
  /** Runs just before the first byte is sent, and may throw to stop the request. */
  readonly beforeSend?: (() => void) | undefined;
}

export interface HttpResponse {
  readonly code: number;
  readonly retryAfter: string | undefined;
  readonly body: Readable;
}

/** Feeds a body to a consumer. It rejects when the stream breaks or the consumer throws. */
export function consume(body: Readable, onChunk: (chunk: Buffer) => void): Promise<void> {
  return new Promise((resolve, reject) => {
    const broken = (): void => reject(body.errored ?? new Error('the connection closed in mid-reply'));
    if (body.destroyed) return broken();
    body.on('data', (chunk: Buffer) => {
      try {
        if (!body.destroyed) onChunk(chunk);
      } catch (error) {
        reject(error);
        body.destroy();
      }
    });
    body.on('end', resolve).on('error', reject).on('close', broken);
  });
}
