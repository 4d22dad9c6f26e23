/** Serves one service of a .proto file in this folder on a Unix socket. */
import { mkdir } from 'node:fs/promises';
import path from 'node:path';
import { promisify } from 'node:util';
import { type handleUnaryCall, Server, ServerCredentials, type UntypedServiceImplementation } from '@grpc/grpc-js';
import { load, type ServiceDefinition } from '@grpc/proto-loader';

export interface Endpoint {
  readonly protoFile: string;
  /** The full name, with the package. */
  readonly service: string;
  readonly socket: string;
}

export async function serve(
  { protoFile, service, socket }: Endpoint,
  methods: UntypedServiceImplementation,
): Promise<void> {
  const definitions = await load(path.join(import.meta.dirname, protoFile), { defaults: true });
  const server = new Server();
  server.addService(definitions[service] as ServiceDefinition, methods);
  await mkdir(path.dirname(socket), { recursive: true });
  await promisify(server.bindAsync).call(server, `unix:${socket}`, ServerCredentials.createInsecure());
}

/** Makes a gRPC method of an async function. The signal aborts when the caller cancels or its deadline passes. */
export function unary<Request>(
  handle: (request: Request, signal: AbortSignal) => Promise<object>,
): handleUnaryCall<Request, object> {
  return (call, respond) => {
    const cancelled = new AbortController();
    call.on('cancelled', () => cancelled.abort());
    handle(call.request, cancelled.signal).then((response) => respond(null, response), respond);
  };
}
