import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { createServer } from 'node:https';
import { json } from 'node:stream/consumers';
import { untilAborted } from '@compute-domains/service/clock';
import { messageOf, UsageError } from '@compute-domains/service/errors';
import type { Logger } from '@compute-domains/service/log';
import type { ListenAddress } from '@compute-domains/service/service-flags';
import * as v from 'valibot';
import { type PodLookups, review, reviewSchema } from './admission.ts';
import type { KeyPair } from './certificates.ts';

/** The API server accepts no object above 3 MiB. */
const LARGEST_REVIEW_BYTES = 4 * 2 ** 20;
/** Longer than the 90 s for which the API server keeps an idle connection, so that it never uses one that is closing. */
const KEEP_ALIVE_MS = 120_000;

/** Serves the webhook on every replica, leader or not. */
export class WebhookServer {
  readonly #server = createServer({ keepAliveTimeout: KEEP_ALIVE_MS }, (request, response) => {
    this.#answer(request, response).catch((error: unknown) => response.writeHead(400).end(`${messageOf(error)}\n`));
  });
  readonly #lookups: PodLookups;
  readonly #log: Logger;
  #certificate: string | undefined;

  constructor(lookups: PodLookups, log: Logger) {
    this.#lookups = lookups;
    this.#log = log;
  }

  get hasCertificate(): boolean {
    return this.#certificate !== undefined;
  }

  /** New connections get this certificate, and those that are open keep theirs. */
  use(pair: KeyPair): void {
    if (pair.cert === this.#certificate) return;
    try {
      this.#server.setSecureContext(pair);
      this.#certificate = pair.cert;
    } catch (error) {
      this.#log.error("cannot use the webhook's certificate", { error: messageOf(error) });
    }
  }

  async run(address: ListenAddress, signal: AbortSignal): Promise<void> {
    try {
      await once(this.#server.listen(address), 'listening');
    } catch (error) {
      throw new UsageError(`--webhook-endpoint (WEBHOOK_ENDPOINT): ${messageOf(error)}`);
    }
    await untilAborted(signal);
    this.#server.close();
    this.#server.closeAllConnections();
  }

  async #answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    let bytes = 0;
    const bounded = request.map((chunk: Buffer) => {
      bytes += chunk.length;
      if (bytes > LARGEST_REVIEW_BYTES) throw new Error('the request is too large');
      return chunk;
    });
    const answer = await review(v.parse(reviewSchema, await json(bounded)), this.#lookups);
    response.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(answer));
  }
}
