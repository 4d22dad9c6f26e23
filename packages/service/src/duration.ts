const UNIT_MS: Readonly<Record<string, number>> = {
  ns: 1e-6,
  us: 1e-3,
  µs: 1e-3,
  μs: 1e-3,
  ms: 1,
  s: 1000,
  m: 60_000,
  h: 3_600_000,
};
const TERM = /(\d+(?:\.\d*)?|\.\d+)(ns|[u\u00b5\u03bc]s|ms|s|m|h)/gy;
/** Go counts nanoseconds in 63 bits. */
const LONGEST_MS = 2 ** 63 / 1e6;

/** A duration in Go's syntax, such as `1m30s`, in milliseconds. */
export function parseDuration(text: string): number {
  const body = text.replace(/^[-+]/, '');
  if (body === '0') return 0;
  let total = 0;
  let consumed = 0;
  for (const [term, amount, unit = ''] of body.matchAll(TERM)) {
    total += Number(amount) * (UNIT_MS[unit] ?? 0);
    consumed += term.length;
  }
  if (consumed === 0 || consumed < body.length || total > LONGEST_MS) {
    throw new Error(`${JSON.stringify(text)} is not a duration such as 500ms, 15s or 1m30s`);
  }
  return text.startsWith('-') ? -total : total;
}

/** In Go's syntax, without the parts that are 0. */
export function formatDuration(ms: number): string {
  const whole = Math.round(ms);
  const parts = { h: Math.floor(whole / 3_600_000), m: Math.floor(whole / 60_000) % 60, s: (whole % 60_000) / 1000 };
  const terms = Object.entries(parts).map(([unit, amount]) => (amount > 0 ? `${amount}${unit}` : ''));
  return terms.join('') || '0s';
}
