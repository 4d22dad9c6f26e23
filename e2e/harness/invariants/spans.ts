/** Arithmetic on stretches of time. */
import type { Change } from '../history/recorder.ts';

export interface Span {
  readonly from: number;
  readonly to: number;
}

/** The same times, in order and without overlaps. */
export function union(spans: readonly Span[]): Span[] {
  const merged: Span[] = [];
  for (const { from, to } of spans.filter((span) => span.from < span.to).sort((a, b) => a.from - b.from)) {
    const last = merged.at(-1);
    if (last && from <= last.to) merged[merged.length - 1] = { from: last.from, to: Math.max(last.to, to) };
    else merged.push({ from, to });
  }
  return merged;
}

export function intersect(some: readonly Span[], others: readonly Span[]): Span[] {
  return union(
    some.flatMap((one) =>
      others
        .filter(({ from, to }) => from < one.to && to > one.from)
        .map(({ from, to }) => ({ from: Math.max(one.from, from), to: Math.min(one.to, to) })),
    ),
  );
}

export function subtract(spans: readonly Span[], holes: readonly Span[]): Span[] {
  const merged = union(holes);
  const between = [-Infinity, ...merged.map(({ to }) => to)].map((from, position) => ({
    from,
    to: merged[position]?.from ?? Infinity,
  }));
  return intersect(spans, between);
}

export function totalMs(spans: readonly Span[]): number {
  return spans.reduce((sum, { from, to }) => sum + to - from, 0);
}

/** For each key, the times at which some object yielded it. */
export function spansByKey<T>(changes: readonly Change<T>[], keysOf: (object: T) => string[]): Map<string, Span[]> {
  const spans = new Map<string, { from: number; to: number }[]>();
  const holders = new Map<string, number>();
  for (const { at, before, after } of changes) {
    // Additions come first, so that a key which both versions yield keeps its span.
    for (const key of after ? keysOf(after) : []) {
      const count = holders.get(key) ?? 0;
      holders.set(key, count + 1);
      if (count === 0) spans.set(key, [...(spans.get(key) ?? []), { from: at, to: Infinity }]);
    }
    for (const key of before ? keysOf(before) : []) {
      const count = holders.get(key) ?? 0;
      holders.set(key, Math.max(0, count - 1));
      const open = spans.get(key)?.at(-1);
      if (count === 1 && open) open.to = at;
    }
  }
  return spans;
}
