import { Counter, Gauge, Histogram, type Registry } from 'prom-client';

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

export interface ReconcileMetrics {
  time(reconciler: string, ms: number): void;
  countError(reconciler: string): void;
}

/** The label has controller-runtime's name, so that existing dashboards need little change. */
export function reconcileMetrics(
  registry: Registry,
  queueDepths: () => readonly (readonly [reconciler: string, depth: number])[],
): ReconcileMetrics {
  const labelNames = ['controller'];
  computedGauge(
    registry,
    { name: `${METRIC_PREFIX}queue_depth`, help: 'Keys waiting for a reconcile.', labelNames },
    () => queueDepths().map(([controller, depth]) => [{ controller }, depth]),
  );
  const duration = new Histogram({
    name: `${METRIC_PREFIX}reconcile_duration_seconds`,
    help: 'Time of one reconcile, its requests included.',
    labelNames,
    buckets: [0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30],
    registers: [registry],
  });
  const errors = new Counter({
    name: `${METRIC_PREFIX}reconcile_errors_total`,
    help: 'Reconciles that failed. A conflict that is only planned again is not counted.',
    labelNames,
    registers: [registry],
    // A series that first appears at 1 hides that error from rate() and increase().
    collect(): void {
      for (const [controller] of queueDepths()) this.inc({ controller }, 0);
    },
  });
  return {
    time: (controller, ms) => duration.observe({ controller }, ms / 1000),
    countError: (controller) => errors.inc({ controller }),
  };
}

export function processMetrics(registry: Registry): void {
  computedGauge(registry, { name: 'process_resident_memory_bytes', help: 'Resident memory.' }, process.memoryUsage.rss);
}
