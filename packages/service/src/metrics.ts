import { Gauge, Histogram, type Registry } from 'prom-client';

export const METRIC_PREFIX = 'compute_domains_';

export type Sample = readonly [labels: Readonly<Record<string, string>>, value: number];

/** A gauge that is computed from the current state at each scrape, so it cannot drift and is right after a restart. */
export function computedGauge(
  registry: Registry,
  description: { readonly name: string; readonly help: string; readonly labelNames?: readonly string[] },
  compute: () => number | readonly Sample[],
): void {
  new Gauge({
    ...description,
    registers: [registry],
    collect(): void {
      const samples = compute();
      this.reset();
      if (typeof samples === 'number') this.set(samples);
      else for (const [labels, value] of samples) this.inc(labels, value);
    },
  });
}

/** Registers the metrics of a reconcile loop, and returns the function that records one pass. */
export function reconcileMetrics(registry: Registry, queueDepth: () => number): (ms: number) => void {
  computedGauge(registry, { name: `${METRIC_PREFIX}queue_depth`, help: 'Keys waiting for a reconcile.' }, queueDepth);
  const duration = new Histogram({
    name: `${METRIC_PREFIX}reconcile_duration_seconds`,
    help: 'Time of one reconcile, its requests included.',
    buckets: [0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30],
    registers: [registry],
  });
  return (ms) => duration.observe(ms / 1000);
}

export function processMetrics(registry: Registry): void {
  computedGauge(registry, { name: 'process_resident_memory_bytes', help: 'Resident memory.' }, process.memoryUsage.rss);
}
