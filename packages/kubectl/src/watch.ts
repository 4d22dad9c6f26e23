import type { Selection } from '@compute-domains/kube/client/client';
import { Informer } from '@compute-domains/kube/informer/informer';
import { systemClock as clock, sleep } from '@compute-domains/service/clock';
import { silentLogger } from '@compute-domains/service/log';
import { Wakeup } from '@compute-domains/service/wakeup';
import { describeFailure, isFinal } from './failure.ts';
import type { Streams } from './output.ts';
import { parseMeta } from './read/objects.ts';
import type { Session } from './session.ts';

/** A report also rests on what changes no domain, such as the lease of a controller that has died. */
const REFRESH_MS = 15_000;
const REST_FACTOR = 4;
const SHORTEST_REST_MS = 100;

/** Reading every daemon pod of a large domain loads the API server, so a slow pass is followed by a long pause. */
export function restAfterMs(passMs: number): number {
  return Math.max(SHORTEST_REST_MS, passMs * REST_FACTOR);
}

export interface Watched<T> {
  /** The objects whose changes call for a new reading. */
  readonly selection: Selection;
  read(): Promise<T>;
  show(document: T, previous: T | undefined): void;
}

/**
 * Shows a document, and again whenever it changes, until nobody reads stdout. Once the first reading has worked, a fault
 * of the API server is reported and outlasted.
 */
export async function watchDocument<T>(session: Session, watched: Watched<T>, streams: Streams): Promise<void> {
  const { selection, read, show } = watched;
  let shown = await read();
  show(shown, undefined);
  const changed = new Wakeup(clock);
  const watching = new AbortController();
  const informer = new Informer({
    client: session.client,
    clock,
    random: Math.random,
    log: silentLogger,
    selection: { ...selection, metadataOnly: true },
    parse: (raw) => ({ metadata: parseMeta(raw) }),
    indexBy: ({ metadata }) => metadata.uid,
    onChange: changed.ring,
    onSync: changed.ring,
  });
  void informer.run(watching.signal);
  let lastFault: string | undefined;
  try {
    while (await streams.stdout.isRead()) {
      await changed.wait(REFRESH_MS);
      const startedAt = clock.now();
      try {
        const document = await read();
        if (JSON.stringify(document) !== JSON.stringify(shown)) show(document, shown);
        [shown, lastFault] = [document, undefined];
      } catch (error) {
        if (isFinal(error)) throw error;
        const fault = describeFailure(error, session.server);
        if (fault !== lastFault) streams.stderr.write(`${fault}; trying again\n`);
        lastFault = fault;
      }
      await sleep(clock, Math.min(REFRESH_MS * 4, restAfterMs(clock.now() - startedAt)));
    }
  } finally {
    watching.abort();
  }
}
