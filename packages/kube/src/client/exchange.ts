import type { Readable } from 'node:stream';

/** One HTTP request, whichever protocol carries it. */
export interface HttpRequest {
  readonly method: string;
  readonly path: string;
  readonly headers: Readonly<Record<string, string>>;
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
