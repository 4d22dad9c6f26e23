import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { createServer } from 'node:https';
import { json } from 'node:stream/consumers';
import { oneLine } from '@compute-domains/api/text';
import { untilAborted } from '@compute-domains/service/clock';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { messageOf, UsageError } from '@compute-domains/service/errors';
import type { ListenAddress } from '@compute-domains/service/service-flags';
import { LRUCache } from 'lru-cache';
import * as v from 'valibot';
import { type PodLookups, type RefusalReason, review, reviewSchema } from './admission.ts';
import { expiryOf, type KeyPair } from './certificates.ts';
import type { WebhookMetrics } from './metrics.ts';

/** The API server accepts no object above 3 MiB. */
const LARGEST_REVIEW_BYTES = 4 * 2 ** 20;
/** Longer than the 90 s for which the API server keeps an idle connection, so that it never uses one that is closing. */
const KEEP_ALIVE_MS = 120_000;
/** A Job tries a refused pod again and again, so one namespace gets one line for each reason in this time. */
const LOG_INTERVAL_MS = 10_000;

/** Serves the webhook on every replica, leader or not. */
export class WebhookServer {
  readonly #server = createServer({ keepAliveTimeout: KEEP_ALIVE_MS }, (request, response) => {
    this.#answer(request, response).catch((error: unknown) => {
      this.#noteRefusal('BadRequest', undefined, messageOf(error));
      response.writeHead(400).end(`${messageOf(error)}\n`);
    });
  });
  readonly #lookups: PodLookups;
  readonly #log: Dependencies['log'];
  readonly #metrics: WebhookMetrics;
  readonly #logged: LRUCache<string, true>;
  #pair: KeyPair | undefined;

  constructor(lookups: PodLookups, { log, clock }: Dependencies, metrics: WebhookMetrics) {
    this.#lookups = lookups;
    this.#log = log;
    this.#metrics = metrics;
    this.#logged = new LRUCache({ max: 1000, ttl: LOG_INTERVAL_MS, ttlResolution: 0, perf: clock });
  }

  /** The certificate in use. */
  get pair(): KeyPair | undefined {
    return this.#pair;
  }

  /** New connections get this certificate, and those that are open keep theirs. */
  use(pair: KeyPair): void {
    if (pair.cert === this.#pair?.cert) return;
    try {
      const expiresAt = expiryOf(pair);
      this.#server.setSecureContext(pair);
      this.#pair = pair;
      this.#metrics.setCertificateExpiry(expiresAt / 1000);
    } catch (error) {
      this.#log.warn("cannot use the certificate in the webhook's Secret", { error: messageOf(error) });
    }
  }

  async listen(address: ListenAddress): Promise<void> {
    try {
      await once(this.#server.listen(address), 'listening');
    } catch (error) {
      throw new UsageError(`--webhook-endpoint (WEBHOOK_ENDPOINT): ${messageOf(error)}`);
    }
  }

  async closeOn(signal: AbortSignal): Promise<void> {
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
    const asked = v.parse(reviewSchema, await json(bounded));
    const answer = await review(asked, this.#lookups);
    const { status } = answer.response;
    if (status) this.#noteRefusal(status.reason, asked.request.namespace, status.message);
    response.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(answer));
  }

  #noteRefusal(reason: RefusalReason, sender: string | undefined, message: string): void {
    this.#metrics.countRefusal(reason);
    const namespace = sender && oneLine(sender);
    const key = `${reason} ${namespace}`;
    if (this.#logged.has(key)) return;
    this.#logged.set(key, true);
    this.#log.warn('the webhook refused a pod', { namespace, reason, error: oneLine(message) });
  }
}
