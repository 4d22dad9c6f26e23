import type { Client } from '@compute-domains/kube/client/client';
import type { ObjectRef } from '@compute-domains/kube/client/resource';
import { type Clock, unlessAborted, withDeadline } from '@compute-domains/service/clock';
import { FairQueue } from '@compute-domains/service/fair-queue';
import { getIfPresent } from './owners.ts';

/** The API server gives the webhook 10 s. */
export const READ_LIMIT_MS = 8000;
const MOST_READS = 32;
const MOST_READS_PER_NAMESPACE = 8;
/** Any pod can call the webhook and name any namespace. With a lane for each, it could crowd the reconcilers out. */
const LANES = 4;

/**
 * Makes the webhook's reads. Namespaces take turns here and only a few reads go on to the rate limiter, so a namespace with
 * thousands of reads waits for them alone.
 */
export class FairReader {
  readonly #client: Client;
  readonly #clock: Clock;
  readonly #waiting = new FairQueue<() => void>();
  /** The reads that have had their turn and have not ended, each with its namespace. */
  readonly #running = new Map<() => void, string>();
  #reads = 0;

  constructor({ client, clock }: { readonly client: Client; readonly clock: Clock }) {
    this.#client = client;
    this.#clock = clock;
  }

  /** The object, or undefined when there is none. */
  get(ref: ObjectRef): Promise<unknown> {
    const { namespace = '' } = ref;
    return withDeadline(this.#clock, READ_LIMIT_MS, async (signal) => {
      let start = (): void => {};
      const turn = new Promise<void>((resolve) => {
        start = (): void => {
          this.#running.set(start, namespace);
          resolve();
        };
      });
      this.#waiting.push(namespace, start);
      this.#startNext();
      try {
        await unlessAborted(turn, signal);
        return await getIfPresent(this.#client, ref, { signal, lane: `admission/${this.#reads++ % LANES}` });
      } finally {
        this.#waiting.delete(namespace, start);
        this.#running.delete(start);
        this.#startNext();
      }
    });
  }

  #startNext(): void {
    const hasRoom = (namespace: string): boolean =>
      [...this.#running.values()].filter((each) => each === namespace).length < MOST_READS_PER_NAMESPACE;
    if (this.#running.size < MOST_READS) this.#waiting.shift(hasRoom)?.();
  }
}
