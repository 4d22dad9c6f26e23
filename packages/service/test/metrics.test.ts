import { Registry } from 'prom-client';
import { expect, test } from 'vitest';
import { reconcileMetrics } from '../src/metrics.ts';

test('each reconciler has its own series, and an error count before its first error', async () => {
  const registry = new Registry();
  const metrics = reconcileMetrics(registry, () => [
    ['status', 3],
    ['hints', 0],
  ]);
  metrics.time('status', 500);
  metrics.countError('status');
  expect((await registry.metrics()).split('\n')).toEqual(
    expect.arrayContaining([
      'compute_domains_queue_depth{controller="status"} 3',
      'compute_domains_queue_depth{controller="hints"} 0',
      'compute_domains_reconcile_duration_seconds_sum{controller="status"} 0.5',
      'compute_domains_reconcile_errors_total{controller="status"} 1',
      'compute_domains_reconcile_errors_total{controller="hints"} 0',
    ]),
  );
});
