export interface Backoff {
  readonly firstMs: number;
  readonly maxMs: number;
}

/** The wait after `failures` failures in a row. Jitter keeps a fleet that failed together from returning together. */
export function backoffDelay({ firstMs, maxMs }: Backoff, failures: number, random: number): number {
  const ceiling = Math.min(maxMs, firstMs * 2 ** Math.max(0, failures - 1));
  return ceiling * (0.5 + random / 2);
}
