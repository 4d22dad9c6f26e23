import type { Clock } from '@compute-domains/service/clock';
import type { DomainSummary } from '../documents.ts';
import type { OutputStream } from '../output.ts';
import { shortDuration } from './layout.ts';
import type { Style } from './style.ts';

export interface Progress {
  readonly summary: Pick<DomainSummary, 'readyNodes' | 'joinedNodes' | 'expectedNodes'> & { readonly reason: string };
  readonly elapsedMs: number;
  /** Why the summary could not be brought up to date. */
  readonly fault: string | undefined;
}

const WIDEST_BAR = 40;
const NARROWEST_BAR = 10;
/** In a pipe, a change of counts prints a line at most this often. A change of reason prints one at once. */
const LINE_INTERVAL_MS = 2000;
const ERASE_LINE = '\r\x1b[K';

function describe({ summary, fault }: Progress): string {
  return `${summary.readyNodes}/${summary.expectedNodes} nodes ready, ${fault ?? summary.reason}`;
}

/** One line that never reaches the last column, since a wrapped line could not be erased. */
export function drawBar(progress: Progress, style: Style): string {
  const { readyNodes, joinedNodes, expectedNodes } = progress.summary;
  const size = Math.max(NARROWEST_BAR, Math.min(WIDEST_BAR, style.width - 56));
  const cells = (count: number): number => Math.min(size, Math.floor((size * count) / Math.max(1, expectedNodes)));
  const [ready, joined] = [cells(readyNodes), cells(Math.max(readyNodes, joinedNodes))];
  const [full = '', half = '', blank = ''] = style.unicode ? '█▒·' : '#o.';
  const bar =
    style.paint('good', full.repeat(ready)) +
    style.paint('warn', half.repeat(joined - ready)) +
    style.paint('faint', blank.repeat(size - joined));
  const text = `${describe(progress)} (${shortDuration(progress.elapsedMs)})`;
  return `[${bar}] ${text.slice(0, Math.max(0, style.width - size - 4))}`;
}

/** A bar that is redrawn on a terminal; elsewhere, a plain line when there is news. */
export class ProgressDisplay {
  readonly #stream: Pick<OutputStream, 'write'>;
  readonly #style: Style;
  readonly #clock: Clock;
  readonly #startedAt: number;
  #summary: Progress['summary'] | undefined;
  #shown: Progress | undefined;
  #cancelTick: (() => void) | undefined;

  constructor(stream: Pick<OutputStream, 'write'>, style: Style, clock: Clock) {
    [this.#stream, this.#style, this.#clock, this.#startedAt] = [stream, style, clock, clock.now()];
  }

  /** A fault comes without a summary, and the last one stands. */
  show({ summary = this.#summary, fault }: Partial<Progress>): void {
    if (!summary) return;
    this.#summary = summary;
    const progress = { summary, fault, elapsedMs: this.#clock.now() - this.#startedAt };
    const isNews = this.#style.live || this.#isNews(progress);
    if (isNews) this.#shown = progress;
    if (this.#style.live) this.#stream.write(ERASE_LINE + drawBar(progress, this.#style));
    else if (isNews) this.#stream.write(`${shortDuration(progress.elapsedMs)}: ${describe(progress)}\n`);
    // The time on the bar runs on while nothing changes, and counts that were held back are printed in the end.
    this.#cancelTick?.();
    this.#cancelTick = this.#clock.after(1000, () => {
      try {
        this.show({ fault });
      } catch {
        // The stream remembers that a write has failed, and the command reports it.
      }
    });
  }

  end(): void {
    this.#cancelTick?.();
    if (this.#style.live && this.#shown) this.#stream.write(ERASE_LINE);
  }

  #isNews(progress: Progress): boolean {
    const shown = this.#shown;
    if (!shown || shown.summary.reason !== progress.summary.reason || shown.fault !== progress.fault) return true;
    return describe(shown) !== describe(progress) && progress.elapsedMs - shown.elapsedMs >= LINE_INTERVAL_MS;
  }
}
