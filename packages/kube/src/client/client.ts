import type { Collection, ObjectRef } from './resource.ts';
import type { WatchEvent } from './watch-stream.ts';
import type { Write } from './write.ts';

export interface CallOptions {
  readonly signal?: AbortSignal | undefined;
  /** Under the rate limit the lanes take turns, so a backlog in one does not hold up another. */
  readonly lane?: string;
  /** Goes ahead of all requests that are not urgent. */
  readonly urgent?: boolean;
  /** For lease renewals, which must not wait behind other work, and for callers that hold a turn already. */
  readonly unthrottled?: boolean;
  /** Runs at the last moment before sending, and may throw to stop the request. */
  readonly beforeSend?: () => void;
}

export interface Selection extends Collection {
  readonly labelSelector?: string | undefined;
  readonly fieldSelector?: string | undefined;
  readonly metadataOnly?: boolean;
}

export interface List<T> {
  readonly items: T[];
  readonly resourceVersion: string;
}

export interface WatchOptions {
  readonly signal: AbortSignal;
  readonly onEvent: (event: WatchEvent) => void;
}

/** `expired` is the time-out that the client asked for. A watch that the server ends sooner was `interrupted`. */
export type WatchEnd = 'expired' | 'interrupted';

export interface ClientObserver {
  /** Code 0 is a request that got no answer. */
  request(verb: string, resource: string, code: number): void;
  conflict(resource: string): void;
  watchRestart(resource: string): void;
}

/** Requests to the API server. A client never retries: only the caller knows whether a write still makes sense. */
export interface Client {
  readonly observer?: ClientObserver | undefined;
  /** The object, or undefined when there is none. */
  get(target: ObjectRef, options?: CallOptions): Promise<unknown>;
  /** Like `get`, but a 404 rejects too, for callers to whom it matters who sent it. */
  getOrThrow(target: ObjectRef, options?: CallOptions): Promise<unknown>;
  /** Whether the server offers a group and version, such as `resource.k8s.io/v1`. */
  serves(apiVersion: string, options?: CallOptions): Promise<boolean>;
  /** A consistent list. `parse` shrinks each item at once, and drops it by returning undefined. */
  list<T>(selection: Selection, parse: (raw: unknown) => T | undefined, options?: CallOptions): Promise<List<T>>;
  /** Streams the changes after a version. It resolves when the server ends the watch, and rejects on any fault. */
  watch(selection: Selection, after: string, options: WatchOptions): Promise<WatchEnd>;
  /** Sends a write and returns the server's reply. */
  write(write: Write, options?: CallOptions): Promise<unknown>;
  /** Waits for a turn under the rate limit, so that a caller can plan its write after the wait and not before. */
  awaitTurn(options: CallOptions): Promise<void>;
}
