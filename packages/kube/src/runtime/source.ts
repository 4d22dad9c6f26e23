/** Tells a controller which keys to reconcile. */
export interface Source {
  /** Enqueues every key that exists now, and each that changes from now on. It returns the function that stops that. */
  subscribe(enqueue: (key: string) => void): () => void;
}

/** A source that is fed by hand: by an informer's handler, or by one reconciler that has news for another. */
export class Channel implements Source {
  readonly #subscribers = new Set<(key: string) => void>();
  readonly #existingKeys: () => Iterable<string>;

  constructor(existingKeys: () => Iterable<string> = () => []) {
    this.#existingKeys = existingKeys;
  }

  subscribe(enqueue: (key: string) => void): () => void {
    for (const key of this.#existingKeys()) enqueue(key);
    this.#subscribers.add(enqueue);
    return () => this.#subscribers.delete(enqueue);
  }

  send(key: string): void {
    for (const enqueue of this.#subscribers) enqueue(key);
  }
}
