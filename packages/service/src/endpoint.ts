import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import type { Registry } from 'prom-client';
import { messageOf, UsageError } from './errors.ts';
import type { ListenAddress } from './service-flags.ts';

export interface EndpointOptions {
  readonly httpEndpoint: ListenAddress | undefined;
  readonly metricsPath: string;
  readonly registry: Registry;
  /** Why the program is not ready, or undefined when it is. */
  readonly whyNotReady: () => string | undefined;
}

/** Serves /healthz, /readyz and the metrics if an address is set, and returns the function that stops it. */
export async function serveEndpoint(options: EndpointOptions): Promise<() => void> {
  const { httpEndpoint, metricsPath, registry, whyNotReady } = options;
  if (!httpEndpoint) return () => {};
  const server = createServer((request, response) => {
    const path = request.url?.split('?')[0];
    if (path === '/healthz') {
      // Only a stuck process fails this. A restart mends nothing else, and in a daemon it would end IMEX.
      reply(response, 200, 'ok\n');
    } else if (path === '/readyz') {
      const cause = whyNotReady();
      reply(response, cause === undefined ? 200 : 503, `${cause ?? 'ok'}\n`);
    } else if (path === metricsPath) {
      registry.metrics().then(
        (text) => reply(response, 200, text, registry.contentType),
        (error: unknown) => reply(response, 500, `${messageOf(error)}\n`),
      );
    } else {
      reply(response, 404, 'not found\n');
    }
  });
  try {
    await once(server.listen(httpEndpoint), 'listening');
  } catch (error) {
    throw new UsageError(`--http-endpoint (HTTP_ENDPOINT): ${messageOf(error)}`);
  }
  return () => {
    server.close();
    server.closeAllConnections();
  };
}

function reply(response: ServerResponse, code: number, body: string, type = 'text/plain; charset=utf-8'): void {
  response.writeHead(code, { 'content-type': type, 'content-length': Buffer.byteLength(body) }).end(body);
}
