import { systemClock as clock, sleep } from '@compute-domains/service/clock';
import { describeFailure, isFinal } from '../failure.ts';
import { WatchingReader } from '../load/watching-reader.ts';
import type { Streams } from '../output.ts';
import type { Session } from '../session.ts';

/** A report also rests on the time, as when a dead controller's lease runs out. */
const REFRESH_MS = 15_000;
const REST_FACTOR = 4;
const SHORTEST_REST_MS = 100;

export interface Following<T> {
  /** Reads through the session that it is given, which costs requests only the first time. It ends with a result. */
  pass(watching: Session): Promise<T | undefined>;
  /** Once a pass has worked, a fault of the API server is reported here and outlasted. */
  onFault(fault: string): void;
  /** By the clock's `now`. The last pass starts then. */
  readonly deadline?: number;
}

/** Runs a pass, and again whenever anything that it has read changes. */
export async function follow<T>(session: Session, { pass, onFault, deadline = Infinity }: Following<T>): Promise<T> {
  const reader = new WatchingReader(session.client);
  const leftMs = (): number => Math.max(0, deadline - clock.now());
  try {
    for (let isFirst = true; ; isFirst = false) {
      const startedAt = clock.now();
      try {
        const result = await pass({ ...session, reader });
        if (result !== undefined) return result;
        reader.sweep();
      } catch (error) {
        if (isFirst || startedAt >= deadline || isFinal(error)) throw error;
        onFault(describeFailure(error, session.server));
      }
      // A pass over a large domain takes time, so a slow one is followed by a long pause.
      const restMs = Math.max(SHORTEST_REST_MS, Math.min(REFRESH_MS, (clock.now() - startedAt) * REST_FACTOR));
      await sleep(clock, Math.min(leftMs(), isFirst ? SHORTEST_REST_MS : restMs));
      await reader.changed.wait(Math.min(leftMs(), REFRESH_MS));
    }
  } finally {
    reader.close();
  }
}

/** Shows a document. With `watch` it does so again whenever it changes, until nobody reads stdout. */
export async function showDocument<T>(
  session: Session,
  streams: Streams,
  watch: boolean | undefined,
  read: (session: Session) => Promise<T>,
  show: (document: T, previous: T | undefined) => void,
): Promise<void> {
  if (!watch) return show(await read(session), undefined);
  let shown: T | undefined;
  let lastFault: string | undefined;
  await follow(session, {
    async pass(watching) {
      const document = await read(watching);
      if (JSON.stringify(document) !== JSON.stringify(shown)) show(document, shown);
      [shown, lastFault] = [document, undefined];
      return (await streams.stdout.isRead()) ? undefined : 'unread';
    },
    onFault(fault) {
      if (fault !== lastFault) streams.stderr.write(`${fault}; trying again\n`);
      lastFault = fault;
    },
  });
}
