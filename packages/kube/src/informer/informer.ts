import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import { type Clock, sleep } from '@compute-domains/service/clock';
import { messageOf } from '@compute-domains/service/errors';
import type { Logger } from '@compute-domains/service/log';
import { ApiError, hasCode, isAbsent, retryAfterOf, severityOf } from '../client/api-error.ts';
import type { CallOptions, KubeClient, Selection } from '../client/client.ts';
import type { KubeObject } from '../client/resource.ts';
import type { WatchEvent } from '../client/watch-stream.ts';
import type { Skimmer } from './coalescer.ts';
import { type Named, Store, type StoreOptions } from './store.ts';

export interface InformerOptions<T> extends StoreOptions<T> {
  readonly client: KubeClient;
  readonly clock: Clock;
  readonly log: Logger;
  readonly selection: Selection;
  /** Validates an object and keeps the fields that are needed. One that it refuses is reported and left out. */
  readonly parse: (raw: unknown) => T;
  /** Only for a selection of one object. */
  readonly skimmer?: Skimmer;
  /** Called after each list, and after each fault with that fault. */
  readonly onSync?: (fault?: unknown) => void;
}

const RETRY: Backoff = { firstMs: 200, maxMs: 5000 };
/** A watch that ends sooner than this, having delivered nothing, counts as a failure. */
const HEALTHY_WATCH_MS = 1000;

/** A store that a list and a watch keep current through any fault, until it is aborted. */
export class Informer<T extends KubeObject> extends Store<T> {
  readonly #options: InformerOptions<T>;
  #synced = false;

  constructor(options: InformerOptions<T>) {
    super(options);
    this.#options = options;
  }

  /** Whether the first list has arrived. Until then, an absent object means nothing. */
  get synced(): boolean {
    return this.#synced;
  }

  async run(signal: AbortSignal): Promise<void> {
    const { client, clock, selection, skimmer, onSync } = this.#options;
    const log = this.#options.log.child({ resource: selection.resource.plural });
    let mustList = true;
    let failures = 0;
    let complaint: string | undefined;
    while (!signal.aborted) {
      let fault: unknown;
      try {
        if (mustList) {
          const buried = this.buriedUIDs();
          const { items, resourceVersion } = await client.list(selection, (raw) => this.#parse(raw), { signal });
          this.replace(items, resourceVersion, buried);
          this.#synced = true;
          mustList = false;
          onSync?.();
        }
        const from = this.version;
        // From the server's answer: an attempt to connect that takes long to fail is no healthy watch.
        let openedAt = Infinity;
        const onOpen = (): void => {
          openedAt = clock.now();
        };
        fault = await client
          .watch(selection, from, { signal, skimmer, onOpen, onEvent: (event) => this.#onEvent(event) })
          .catch((error) => error);
        if (this.version !== from || (clock.now() - openedAt > HEALTHY_WATCH_MS && !(fault instanceof ApiError))) {
          failures = 0;
          complaint = undefined;
        }
      } catch (error) {
        fault = error;
      }
      if (signal.aborted) return;
      client.observer?.watchRestart(selection.resource.plural);
      // A broken connection resumes where it stopped. A complaint of the server may be about that very position, and
      // after repeated failures the server may have been restored from a backup.
      if (fault && !hasCode(fault, 429)) mustList ||= fault instanceof ApiError || failures > 0;
      if (fault && !hasCode(fault, 410)) {
        if (complaint !== messageOf(fault))
          log[severityOf(fault)]('cannot watch; retrying', { error: messageOf(fault) });
        complaint = messageOf(fault);
        onSync?.(fault);
      }
      const backoff = failures > 0 || fault ? backoffDelay(RETRY, failures + 1) : 0;
      failures++;
      await sleep(clock, retryAfterOf(fault) + backoff, signal);
    }
  }

  /** Takes the reply to a write, and returns it parsed. */
  absorb(raw: unknown): T {
    const item = this.#options.parse(raw);
    this.remember(item);
    return item;
  }

  /** Reads one object from the server, brings the cache up to it, and returns it. */
  async refresh({ namespace, name }: Named, options: CallOptions): Promise<T | undefined> {
    const { client, selection } = this.#options;
    const before = this.get({ namespace, name });
    try {
      return this.absorb(await client.fetch({ resource: selection.resource, namespace, name }, options));
    } catch (error) {
      // A wrong verdict here would blind the store to a live object until its next list.
      if (!isAbsent(error)) throw error;
    }
    if (before) this.forget(before);
    return undefined;
  }

  /** Reads one group from the server, by a selector that matches all of it, and brings the cache up to that. */
  async refreshGroup(group: string, labelSelector: string, options: CallOptions): Promise<void> {
    const { client, selection } = this.#options;
    const before = this.byIndex(group);
    const { items } = await client.list({ ...selection, labelSelector }, (raw) => this.#parse(raw), options);
    const listed = new Set(items.map(({ metadata }) => metadata.uid));
    for (const item of before) if (!listed.has(item.metadata.uid)) this.forget(item);
    for (const item of items) this.remember(item);
  }

  #onEvent({ type, metadata, object }: WatchEvent): void {
    if (type === 'BOOKMARK') this.observe(metadata.resourceVersion);
    else this.observe(metadata.resourceVersion, metadata, type === 'DELETED' ? undefined : this.#parse(object));
  }

  #parse(raw: unknown): T | undefined {
    const { parse, log, selection } = this.#options;
    try {
      return parse(raw);
    } catch (error) {
      log.warn('skipping a malformed object', { resource: selection.resource.plural, error: messageOf(error) });
      return undefined;
    }
  }
}
