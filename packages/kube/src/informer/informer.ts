import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import { sleep } from '@compute-domains/service/clock';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { messageOf } from '@compute-domains/service/errors';
import { ApiError, hasCode, isAbsent, retryAfterOf, severityOf } from '../client/api-error.ts';
import type { CallOptions, Client, List, Selection, WatchEnd } from '../client/client.ts';
import type { KubeObject } from '../client/resource.ts';
import type { WatchEvent } from '../client/watch-stream.ts';
import { Coalescer } from './coalescer.ts';
import { type Named, Store, type StoreOptions } from './store.ts';

export interface InformerOptions<T> extends StoreOptions<T>, Dependencies {
  readonly client: Client;
  readonly selection: Selection;
  /** Validates an object and keeps the fields that are needed. One that it refuses is reported and left out. */
  readonly parse: (raw: unknown) => T;
  /**
   * Only for a selection of one object. Of a burst of changes, at most one in each such interval is parsed and passed
   * to `onChange`. Reading the object always gives the newest version that has arrived.
   */
  readonly coalesceMs?: number;
  /**
   * Set it for a resource that the program can work without. A store whose list the server forbids counts as synced,
   * and this is logged once to say what is lost.
   */
  readonly ifForbidden?: string | undefined;
  /** Called after each list, and after each fault with that fault. */
  readonly onSync?: (fault?: unknown) => void;
}

/** What the informer does next, and how many attempts in a row have failed before it. */
interface State {
  readonly step: 'list' | 'watch';
  readonly failures: number;
}

const RETRY: Backoff = { firstMs: 200, maxMs: 5000 };
/** An API server that is starting forbids everything until it has read its roles, and a new role takes a moment to apply. */
export const FORBIDDEN_GRACE_MS = 20_000;
const WHILE_FORBIDDEN: Backoff = { firstMs: 500, maxMs: 60_000 };
/** A watch that lasted this long has worked, however it ended. */
const HEALTHY_WATCH_MS = 10_000;

/** Keeps a store current with a list and a watch, through any fault, until it is aborted. */
export class Informer<T extends KubeObject> {
  readonly #options: InformerOptions<T>;
  readonly #store: Store<T>;
  readonly #coalescer: Coalescer | undefined;
  #lists = 0;
  #isWatching = false;
  #wasRefused = false;
  /** Since when every list has been answered with 403. */
  #refusedSince: number | undefined;
  #isForbidden = false;
  #loggedFault: string | undefined;
  #lastFault: unknown;

  constructor(options: InformerOptions<T>) {
    const { clock, coalesceMs } = options;
    this.#options = options;
    this.#store = new Store(options);
    this.#coalescer = coalesceMs ? new Coalescer(clock, coalesceMs) : undefined;
  }

  /** Whether the first list has arrived. Until then, an absent object means nothing. */
  get synced(): boolean {
    return this.#lists > 0 || this.#wasRefused;
  }

  /** Only with `ifForbidden`: the server has forbidden the list for too long to be starting, and the store is empty. */
  get isForbidden(): boolean {
    return this.#isForbidden;
  }

  /** Why the latest list or watch has failed. It is undefined again once a list has arrived. */
  get lastFault(): unknown {
    return this.#lastFault;
  }

  /** How many full lists have arrived. After each, the store may have gone back to the state of a backup. */
  get lists(): number {
    return this.#lists;
  }

  /** False from the moment that a watch breaks until the next list has arrived. */
  get isWatching(): boolean {
    return this.#isWatching;
  }

  get(named: Named): T | undefined {
    return this.#current().get(named);
  }

  byIndex(indexKey: string): T[] {
    return this.#current().byIndex(indexKey);
  }

  hasIndexKey(indexKey: string): boolean {
    return this.#current().hasIndexKey(indexKey);
  }

  indexKeys(): string[] {
    return this.#current().indexKeys();
  }

  async run(signal: AbortSignal): Promise<void> {
    let state: State = { step: 'list', failures: 0 };
    while (!signal.aborted) {
      this.#isWatching = state.step === 'watch';
      state = state.step === 'list' ? await this.#list(state, signal) : await this.#watch(state, signal);
    }
  }

  /** Takes the reply to a write, and returns it parsed. */
  absorb(raw: unknown): T {
    const item = this.#options.parse(raw);
    this.#store.remember(item);
    return item;
  }

  /** Drops an object that a request has deleted. */
  forget(object: KubeObject): void {
    this.#current().forget(object);
  }

  /** Reads one object from the server, and brings the store up to it. */
  async refresh({ namespace, name }: Named, options: CallOptions): Promise<void> {
    const { client, selection } = this.#options;
    const before = this.get({ namespace, name });
    try {
      this.absorb(await client.getOrThrow({ resource: selection.resource, namespace, name }, options));
    } catch (error) {
      // Taking a proxy's 404 for the API server's would hide a live object until the next list.
      if (!isAbsent(error)) throw error;
      if (before) this.forget(before);
    }
  }

  /** Lists with a selector that matches all objects of one index key, and brings the store up to that. */
  async refreshIndexKey(indexKey: string, labelSelector: string, options: CallOptions): Promise<void> {
    this.#store.replaceIndexKey(indexKey, await this.#fetchPart({ labelSelector }, options));
  }

  /** Lists some of the objects, and adds or updates those. It removes none. */
  async refreshSome(
    selectors: Pick<Selection, 'labelSelector' | 'fieldSelector'>,
    options: CallOptions,
  ): Promise<void> {
    for (const item of (await this.#fetchPart(selectors, options)).items) this.#store.remember(item);
  }

  #current(): Store<T> {
    this.#coalescer?.flush();
    return this.#store;
  }

  /**
   * While the watch is broken, the store may hold versions from before a restore, and would take the list for an old one.
   * The caller would then trust a store that has learnt nothing, so this fails as a conflict, to be tried again.
   */
  async #fetchPart(selectors: Partial<Selection>, options: CallOptions): Promise<List<T>> {
    const list = this.#isWatching ? await this.#fetchList(selectors, options) : undefined;
    if (!list || !this.#isWatching) throw new ApiError(409, 'Conflict', 'the informer has to list again first');
    return list;
  }

  #fetchList(selectors: Partial<Selection>, options: CallOptions): Promise<List<T>> {
    const { client, selection } = this.#options;
    return client.list({ ...selection, ...selectors }, (raw) => this.#parse(raw), options);
  }

  async #list({ failures }: State, signal: AbortSignal): Promise<State> {
    const { client, selection, indexBy, ifForbidden } = this.#options;
    // Most of a list may be of no interest, and is dropped page by page.
    const parseIfIndexed = (raw: unknown): T | undefined => {
      const item = this.#parse(raw);
      return item && indexBy(item) !== undefined ? item : undefined;
    };
    try {
      this.#store.beginList();
      const list = await client.list(selection, parseIfIndexed, { signal, lane: 'informers' });
      this.#refusedSince = undefined;
      this.#isForbidden = false;
      this.#lastFault = undefined;
      this.#store.replace(list);
      this.#lists++;
      this.#isWatching = true;
      this.#options.onSync?.();
      return { step: 'watch', failures };
    } catch (error) {
      if (ifForbidden && hasCode(error, 403)) return this.#goWithout(ifForbidden, error, failures + 1, signal);
      this.#refusedSince = undefined;
      return this.#backOff({ step: 'list', failures: failures + 1 }, error, signal);
    }
  }

  /** What was listed before a right was taken away would never change again, so it is dropped in the end. */
  async #goWithout(consequence: string, fault: unknown, failures: number, signal: AbortSignal): Promise<State> {
    const { clock, random, log, onSync } = this.#options;
    if (this.#refusedSince === undefined && !this.#isForbidden) log.warn(consequence, { error: messageOf(fault) });
    this.#wasRefused = true;
    this.#lastFault = fault;
    this.#refusedSince ??= clock.now();
    this.#isForbidden ||= clock.now() - this.#refusedSince >= FORBIDDEN_GRACE_MS;
    if (this.#isForbidden) this.#store.replace({ items: [], resourceVersion: '' });
    onSync?.();
    await sleep(clock, backoffDelay(this.#isForbidden ? WHILE_FORBIDDEN : RETRY, failures, random()), signal);
    return { step: 'list', failures };
  }

  /**
   * A watch is resumed only after its own time-out. Any other end may mean that the API server has restarted on a
   * restored etcd. It would accept a watch from a version that it has yet to reach, and then stay silent.
   */
  async #watch({ failures }: State, signal: AbortSignal): Promise<State> {
    const { client, clock, selection } = this.#options;
    const [from, startedAt] = [this.#store.version, clock.now()];
    let fault: unknown;
    const end = await this.#streamEvents(from, signal).catch((error: unknown) => {
      fault = error;
    });
    if (!signal.aborted) client.observer?.watchRestart(selection.resource.plural);
    const hasWorked = end === 'expired' || this.#store.version !== from || clock.now() - startedAt > HEALTHY_WATCH_MS;
    if (hasWorked) this.#loggedFault = undefined;
    if (end === 'expired') return { step: 'watch', failures: 0 };
    // A server that asks for a pause is up, and a list would only add to its load.
    const step = hasCode(fault, 429) ? 'watch' : 'list';
    return this.#backOff({ step, failures: hasWorked ? 1 : failures + 1 }, fault, signal);
  }

  async #streamEvents(from: string, parent: AbortSignal): Promise<WatchEnd> {
    const { client, selection } = this.#options;
    const coalescer = this.#coalescer;
    if (!coalescer) return client.watch(selection, from, { signal: parent, onEvent: (event) => this.#apply(event) });

    // A coalesced event is read later, from a timer or by a reader, so it can end the watch only through its signal.
    const watch = new AbortController();
    const stop = (): void => watch.abort(parent.reason);
    const applyLater = (event: WatchEvent): void => {
      try {
        this.#apply(event);
      } catch (error) {
        watch.abort(error);
      }
    };
    const onEvent = (event: WatchEvent): void => {
      if (event.type === 'MODIFIED') {
        coalescer.offer(() => applyLater(event));
      } else {
        coalescer.flush();
        this.#apply(event);
      }
    };
    parent.addEventListener('abort', stop);
    try {
      return await client.watch(selection, from, { signal: watch.signal, onEvent });
    } finally {
      parent.removeEventListener('abort', stop);
      coalescer.flush();
    }
  }

  #apply({ type, read }: WatchEvent): void {
    const { metadata, object } = read();
    if (type === 'BOOKMARK') this.#store.bookmark(metadata.resourceVersion);
    else this.#store.observe(metadata.resourceVersion, metadata, type === 'DELETED' ? undefined : this.#parse(object));
  }

  async #backOff(next: State, fault: unknown, signal: AbortSignal): Promise<State> {
    const { clock, random, log, selection, onSync } = this.#options;
    this.#isWatching = next.step === 'watch';
    // A 410 only says that the server no longer has the changes since our version, which is routine.
    if (fault && !hasCode(fault, 410) && !signal.aborted) {
      const error = messageOf(fault);
      const resource = selection.resource.plural;
      if (error !== this.#loggedFault) log[severityOf(fault)]('cannot watch; retrying', { resource, error });
      this.#loggedFault = error;
      this.#lastFault = fault;
      onSync?.(fault);
    }
    await sleep(clock, retryAfterOf(fault) + backoffDelay(RETRY, next.failures, random()), signal);
    return next;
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
