import { CLIQUES, CONTROLLER_NAME, DOMAINS } from '@compute-domains/api/names';
import { ApiError } from '@compute-domains/kube/client/api-error';
import type { CallOptions, Client, List, Selection, WatchEnd, WatchOptions } from '@compute-domains/kube/client/client';
import { type Collection, NODES, type ObjectRef } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { Clock } from '@compute-domains/service/clock';
import type { Author, Environment, RequestFault, RequestInfo } from './environment.ts';
import { INJECTED } from './fixtures.ts';
import { type Stored, selectorOf } from './model-store.ts';
import { SKIPPED_READS, sabotaged } from './sabotage.ts';

/** Each way. */
const LONGEST_LATENCY_MS = 12;
/** A request whose connection broke can still land this much later. */
const LONGEST_STRAY_MS = 4000;
const FAULT_CODES = { hold: undefined, fail: 503, forbid: 403 };

/** Ends a request or a watch without an answer. A request that has yet to land is dropped, or lands late. */
type Cut = (mayStillLand: boolean) => void;

/** The API server records who wrote each field. Of that, the programs read only who labelled a new domain. */
function withManager(write: Write): Write {
  if (write.verb !== 'create' || write.target.resource.plural !== DOMAINS.plural) return write;
  const { metadata } = write.body as Stored;
  const labels = Object.fromEntries(Object.keys(metadata.labels ?? {}).map((key) => [`f:${key}`, {}]));
  const managedFields = [{ manager: CONTROLLER_NAME, fieldsV1: { 'f:metadata': { 'f:labels': labels } } }];
  return { ...write, body: { ...write.body, metadata: { ...metadata, managedFields } } };
}

/** One program's way to the model store. A request, its effect and its reply are three steps, and each watch lags on its own. */
export class ModelClient implements Client {
  /** Faults of this program's connection alone. */
  readonly requestFaults: RequestFault[] = [];
  /** By resource, until when its watch delivers nothing. */
  readonly stalledWatches = new Map<string, number>();
  /** Until when each patch of a clique lands a second time, later, as a first try does that its sender had given up on. */
  repeatsUntil = -Infinity;
  readonly #environment: Environment;
  readonly #clock: Clock;
  readonly #author: () => Author;
  readonly #open = new Set<Cut>();
  /** As a watch has last shown it. */
  #lastNode: unknown;

  constructor(environment: Environment, clock: Clock, author: () => Author) {
    this.#environment = environment;
    this.#clock = clock;
    this.#author = author;
  }

  cutConnections(mayStillLand: boolean): void {
    for (const cut of [...this.#open]) cut(mayStillLand);
  }

  get(target: ObjectRef, options: CallOptions = {}): Promise<unknown> {
    return this.#request('get', target, options, () => this.#environment.server.get(target));
  }

  getOrThrow(target: ObjectRef, options: CallOptions = {}): Promise<unknown> {
    const { server, sabotage } = this.#environment;
    if (sabotage === 'node-read' && target.resource === NODES && this.#lastNode && this.#author().kind === 'daemon')
      return Promise.resolve(this.#lastNode);
    return this.#request(
      'get',
      target,
      options,
      () => server.get(target) ?? new ApiError(404, 'NotFound', 'not found'),
    );
  }

  async serves(): Promise<boolean> {
    return true;
  }

  async list<T>(
    selection: Selection,
    parse: (raw: unknown) => T | undefined,
    options: CallOptions = {},
  ): Promise<List<T>> {
    const { server, sabotage } = this.#environment;
    const lane = options.lane?.split('/')[0];
    if (lane === 'status-reads') this.#environment.reach('takeover read');
    if (sabotage && lane && SKIPPED_READS[sabotage] === lane) return { items: [], resourceVersion: '0' };
    const { objects, resourceVersion } = await this.#request('list', selection, options, () => ({
      objects: server.list(selection.resource).filter(selectorOf(selection)),
      resourceVersion: server.version,
    }));
    return { items: objects.flatMap((object) => parse(object) ?? []), resourceVersion };
  }

  write(write: Write, options: CallOptions = {}): Promise<unknown> {
    const author = this.#author();
    const sent = sabotaged(withManager(write), this.#environment.sabotage);
    const { time, random, server } = this.#environment;
    const land = (): unknown => this.#environment.land(author, sent);
    if (write.verb === 'patch' && write.target.resource === CLIQUES && time.now < this.repeatsUntil) {
      const { restores } = server;
      time.after(random() * LONGEST_STRAY_MS, () => this.#landLate(land, restores));
    }
    return this.#request(write.verb, write.target, options, land);
  }

  async awaitTurn({ signal }: CallOptions): Promise<void> {
    signal?.throwIfAborted();
  }

  /** Like the real server, it accepts a version that it has yet to reach, and is silent until it has. */
  watch(selection: Selection, after: string, { signal, onEvent }: WatchOptions): Promise<WatchEnd> {
    const { server, time, sabotage } = this.#environment;
    const { plural } = selection.resource;
    const selects = selectorOf(selection);
    return new Promise((resolve, reject) => {
      let position = Number(after);
      let cancelDelivery: (() => void) | undefined;
      const nextEvent = (): Parameters<typeof onEvent>[0] | undefined => {
        for (let change = server.history[position]; change; change = server.history[++position]) {
          if (change.plural !== plural) continue;
          const [before, now] = [change.before, change.after].map((object) =>
            object && selects(object) ? object : undefined,
          );
          const object = now ?? before;
          if (!object) continue;
          const metadata = { ...object.metadata, resourceVersion: change.version };
          return { type: now ? (before ? 'MODIFIED' : 'ADDED') : 'DELETED', read: () => ({ metadata, object }) };
        }
        return undefined;
      };
      const deliver = (): void => {
        cancelDelivery = undefined;
        const event = time.now >= (this.stalledWatches.get(plural) ?? 0) && nextEvent();
        if (event) {
          position++;
          if (sabotage === 'node-read' && plural === NODES.plural) this.#lastNode = event.read().object;
          onEvent(event);
        }
        if (this.#open.has(cut)) schedule();
      };
      const schedule = (): void => {
        if (cancelDelivery || !nextEvent()) return;
        const stallMs = Math.max(0, (this.stalledWatches.get(plural) ?? 0) - time.now);
        cancelDelivery = this.#clock.after(stallMs + this.#latency() / 2, deliver);
      };
      const close = (): void => {
        this.#open.delete(cut);
        unsubscribe();
        cancelDelivery?.();
        signal.removeEventListener('abort', abort);
      };
      const abort = (): void => {
        close();
        reject(signal.reason);
      };
      const cut: Cut = () => {
        close();
        this.#clock.after(1, () => (sabotage === 'relist' ? resolve('expired') : reject(new Error(INJECTED))));
      };
      const unsubscribe = server.subscribe(plural, schedule);
      this.#open.add(cut);
      signal.addEventListener('abort', abort);
      if (signal.aborted) abort();
      else schedule();
    });
  }

  #latency(): number {
    return 1 + Math.floor(this.#environment.random() * LONGEST_LATENCY_MS);
  }

  #request<T>(
    verb: string,
    { resource, namespace }: Collection,
    options: CallOptions,
    atServer: () => T | ApiError,
  ): Promise<T> {
    const { time, random, requestFaults } = this.#environment;
    const { signal, beforeSend, lane = '' } = options;
    const info: RequestInfo = { verb, plural: resource.plural, namespace, lane };
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      beforeSend?.();
      const fault = [...this.requestFaults, ...requestFaults].find(
        ({ until, matches }) => until > time.now && matches(info),
      );
      const finish = (reply: T | ApiError | Error): void => {
        this.#open.delete(cut);
        signal?.removeEventListener('abort', abort);
        if (reply instanceof Error) reject(reply);
        else resolve(reply);
      };
      // A request that its sender has given up on is still carried out.
      const abort = (): void => {
        signal?.removeEventListener('abort', abort);
        reject(signal?.reason);
      };
      const { restores } = this.#environment.server;
      let hasLanded = false;
      let cancelStep = time.after((fault?.effect === 'hold' ? fault.until - time.now : 0) + this.#latency(), () => {
        hasLanded = true;
        const code = fault && FAULT_CODES[fault.effect];
        const reply = code ? new ApiError(code, '', INJECTED) : atServer();
        cancelStep = this.#clock.after(this.#latency(), () => finish(reply));
      });
      const cut: Cut = (mayStillLand) => {
        this.#open.delete(cut);
        cancelStep();
        this.#clock.after(1, () => finish(new Error(INJECTED)));
        if (hasLanded) this.#environment.reach('reply lost');
        else if (mayStillLand && !fault)
          time.after(random() * LONGEST_STRAY_MS, () => this.#landLate(atServer, restores));
      };
      this.#open.add(cut);
      signal?.addEventListener('abort', abort);
    });
  }

  #landLate(atServer: () => unknown, restoresWhenSent: number): void {
    const { server } = this.#environment;
    // A restore restarts the API server, which ends the requests that it was holding.
    if (server.restores !== restoresWhenSent) return;
    const before = server.version;
    atServer();
    if (server.version !== before) this.#environment.reach('write landed late');
  }
}
