/** A gRPC server for unary calls on a Unix socket. */
import { once } from 'node:events';
import { mkdir } from 'node:fs/promises';
import { createServer } from 'node:http2';
import path from 'node:path';
import { buffer } from 'node:stream/consumers';

/** The signal aborts when the caller gives up. */
export type Method = (request: Buffer, signal: AbortSignal) => Promise<Buffer>;

const OK = 0;
const UNIMPLEMENTED = 12;
const INTERNAL = 13;
/** A compression flag and a length precede each message. */
const PREFIX_BYTES = 5;

export async function serve(socket: string, methods: Readonly<Record<string, Method>>): Promise<void> {
  const server = createServer(async (request, response) => {
    const abandoned = new AbortController();
    request.stream.on('close', () => abandoned.abort());
    response.setHeader('content-type', 'application/grpc');
    const method = methods[request.url];
    try {
      if (method) response.write(frame(await method((await buffer(request)).subarray(PREFIX_BYTES), abandoned.signal)));
      response.addTrailers({ 'grpc-status': method ? OK : UNIMPLEMENTED });
    } catch (error) {
      response.addTrailers({ 'grpc-status': INTERNAL, 'grpc-message': encodeURIComponent(String(error)) });
    }
    response.end();
  });
  await mkdir(path.dirname(socket), { recursive: true });
  await once(server.listen(socket), 'listening');
}

function frame(message: Buffer): Buffer {
  const prefix = Buffer.alloc(PREFIX_BYTES);
  prefix.writeUInt32BE(message.length, 1);
  return Buffer.concat([prefix, message]);
}
