import { oneLine } from '@compute-domains/api/text';
import type { Clock } from '@compute-domains/service/clock';
import { EMPTY_SLOT_ADDRESS } from '../peers/hosts.ts';
import { withoutLogPrefix } from './answer.ts';

/** IMEX logs `[time] [LEVEL] [tid n] text`. */
const ERROR_LINE = /^\[[^\]]{0,40}\] \[(ERROR|CRITICAL|FATAL)\]/;
/** IMEX logs this whenever a peer stops, as at the end of every job. The link check reports a link that stays down. */
const ROUTINE = /^Node disconnect event detected/;
const SLOT = /\bnode(?: id)?[ :#]+(\d+)\b|\bcompute-domain-daemon-(?:\w+-)?(\d{4})\b/gi;

/** IMEX often logs an error just before it dies. The write of the advice must not then stand before the withdrawal. */
const GATHER_MS = 1000;
/** The wait after the first advice. It doubles with each further one, without a limit, so the writes die out. */
const FIRST_SPACING_MS = 5000;
/** A warm daemon outlives its job, and one job's errors should not be shown beside the next for ever. */
const EXPIRY_MS = 3_600_000;

export interface AdviceOptions {
  readonly clock: Clock;
  readonly isSlotReady: (slot: number) => boolean;
  readonly onChange: () => void;
}

/** Errors that differ only in their counters, IDs and addresses are the same error. */
function kindOf(error: string): string {
  return error.replace(/\b[\da-fx]*\d[\da-fx]*\b|\b[\da-f]{4,}\b|\d+/gi, '0');
}

/** The latest error that IMEX has logged while it answered READY. Each change is a write that the whole clique receives. */
export class Advice {
  readonly #options: AdviceOptions;
  /** The kinds that have been shown. Errors that take turns must not replace each other for ever. */
  readonly #shownKinds = new Set<string>();
  #shown: { readonly text: string; readonly kind: string; readonly at: number; heardAt: number } | undefined;
  #lastLine: string | undefined;
  #next: string | undefined;
  #cancelShow: (() => void) | undefined;
  #cancelExpiry: (() => void) | undefined;

  constructor(options: AdviceOptions) {
    this.#options = options;
  }

  get text(): string | undefined {
    return this.#shown?.text;
  }

  hear(line: string): void {
    if (!ERROR_LINE.test(line)) return;
    // The prefix has the time to the second, so a flood of one error is looked at once a second.
    if (line === this.#lastLine) return;
    this.#lastLine = line;
    const error = oneLine(withoutLogPrefix(line));
    if (!error || !this.#isRelevant(error)) return;
    const { clock } = this.#options;
    const kind = kindOf(error);
    if (this.#shown?.kind === kind) this.#shown.heardAt = clock.now();
    if (this.#shownKinds.has(kind)) return;
    this.#next = error;
    const dueAt = this.#shown ? this.#shown.at + FIRST_SPACING_MS * 2 ** (this.#shownKinds.size - 1) : 0;
    this.#cancelShow ??= clock.after(Math.max(GATHER_MS, dueAt - clock.now()), () => this.#showNext());
  }

  /** What one IMEX process has logged says nothing about the next. */
  reset(): void {
    this.#cancelShow?.();
    this.#cancelExpiry?.();
    this.#shownKinds.clear();
    this.#shown = this.#next = this.#cancelShow = this.#cancelExpiry = undefined;
  }

  /** IMEX keeps dialling every name in its list, so errors about a slot that has no Ready node are expected. */
  #isRelevant(error: string): boolean {
    if (ROUTINE.test(error) || error.split(/[^\d.]+/).includes(EMPTY_SLOT_ADDRESS)) return false;
    return [...error.matchAll(SLOT)].every(([, id, name]) => this.#options.isSlotReady(Number(id ?? name)));
  }

  #showNext(): void {
    const { clock, onChange } = this.#options;
    const text = this.#next;
    this.#next = this.#cancelShow = undefined;
    // The peer that it is about may have left meanwhile.
    if (text === undefined || !this.#isRelevant(text)) return;
    this.#shown = { text, kind: kindOf(text), at: clock.now(), heardAt: clock.now() };
    this.#shownKinds.add(this.#shown.kind);
    this.#expireWhenDue();
    onChange();
  }

  #expireWhenDue(): void {
    const { clock, onChange } = this.#options;
    const leftMs = (this.#shown?.heardAt ?? -Infinity) + EXPIRY_MS - clock.now();
    this.#cancelExpiry?.();
    if (leftMs > 0) {
      this.#cancelExpiry = clock.after(leftMs, () => this.#expireWhenDue());
      return;
    }
    this.reset();
    onChange();
  }
}
