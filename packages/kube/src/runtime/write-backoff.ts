import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import type { Dependencies } from '@compute-domains/service/dependencies';
import type { Logger } from '@compute-domains/service/log';

/** A write that is about to be sent, or has just succeeded. */
export interface Intent {
  /** What is written, in words that finish the sentence "the request to …". */
  readonly subject: string;
  /** Equal for two writes to the subject exactly when the second would only repeat the first. */
  readonly content?: string | number;
}

interface LastWrite {
  readonly content: Intent['content'];
  readonly writtenAt: number;
  readonly repeats: number;
  /** Set once the write has turned out to be needed again. */
  dueAt?: number;
}

const BACKOFF: Backoff = { firstMs: 100, maxMs: 30_000 };
/** A person, or a request that landed late, may undo a write a few times. That must not delay its repair. */
const FREE_REPEATS = 3;
/** A write that has stood this long had its effect. */
const STANDING_MS = 10_000;

/**
 * Slows down writes that succeed and then turn out to be needed again, because mutating admission or another writer
 * undoes them. No error is involved, so without this the two sides would fight as fast as the server answers.
 */
export class WriteBackoff {
  readonly #dependencies: Pick<Dependencies, 'clock' | 'random'>;
  /** By subject, least recently written first. */
  readonly #lastWrites = new Map<string, LastWrite>();

  constructor(dependencies: Pick<Dependencies, 'clock' | 'random'>) {
    this.#dependencies = dependencies;
  }

  /** How long the write must wait. It logs a warning the first time that it holds each repeat back. */
  delayMs({ subject, content }: Intent, log: Logger): number {
    const { clock, random } = this.#dependencies;
    const last = this.#lastWrites.get(subject);
    if (!last || last.content !== content) return 0;
    if (last.dueAt === undefined) {
      if (clock.now() - last.writtenAt > STANDING_MS) {
        this.#lastWrites.delete(subject);
        return 0;
      }
      if (last.repeats < FREE_REPEATS) return 0;
      last.dueAt = clock.now() + backoffDelay(BACKOFF, last.repeats - FREE_REPEATS + 1, random());
      log.warn(`the request to ${subject} had no effect; mutating admission or another writer may be undoing it`);
    }
    return Math.max(0, last.dueAt - clock.now());
  }

  /** A write whose reply shows that it changed nothing gets no free repeats. */
  wrote({ subject, content }: Intent, changedNothing = false): void {
    const now = this.#dependencies.clock.now();
    const last = this.#lastWrites.get(subject);
    const repeats = last && last.content === content ? last.repeats + 1 : 0;
    this.#lastWrites.delete(subject);
    this.#lastWrites.set(subject, {
      content,
      writtenAt: now,
      repeats: Math.max(repeats, changedNothing ? FREE_REPEATS : 0),
    });
    for (const [old, { writtenAt }] of this.#lastWrites) {
      if (now - writtenAt <= 2 * (STANDING_MS + BACKOFF.maxMs)) break;
      this.#lastWrites.delete(old);
    }
  }
}
