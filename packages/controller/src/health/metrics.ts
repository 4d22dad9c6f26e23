import { isQuarantined, isUnhealthy } from '@compute-domains/api/node-health';
import type { Node } from '@compute-domains/api/room';
import { computedGauge, METRIC_PREFIX, type Sample } from '@compute-domains/service/metrics';
import type { Registry } from 'prom-client';

/** `nodes` is undefined on a standby, which reports none, so that a sum over the replicas counts each once. */
export function healthMetrics(registry: Registry, nodes: () => readonly Node[] | undefined): void {
  const gauge = (
    description: Parameters<typeof computedGauge>[1],
    zeroes: readonly Sample[0][],
    labelsOf: (node: Node) => Sample[0] | undefined,
  ): void =>
    computedGauge(registry, description, () => {
      const counted = nodes()
        ?.map(labelsOf)
        .filter((labels) => labels !== undefined);
      if (!counted) return [];
      return [...zeroes.map((labels): Sample => [labels, 0]), ...counted.map((labels): Sample => [labels, 1])];
    });
  gauge(
    {
      name: `${METRIC_PREFIX}node_health`,
      help: 'Nodes by the status of their condition NVLinkHealthy.',
      labelNames: ['status'],
    },
    ['True', 'False', 'Unknown'].map((status) => ({ status })),
    ({ health }) => health && { status: health.status },
  );
  gauge(
    {
      name: `${METRIC_PREFIX}node_unhealthy`,
      help: '1 for each node whose condition NVLinkHealthy is False.',
      labelNames: ['node', 'reason'],
    },
    [],
    ({ name, health }) => (health && isUnhealthy(health) ? { node: name, reason: health.reason } : undefined),
  );
  gauge(
    {
      name: `${METRIC_PREFIX}node_quarantine`,
      help: 'Nodes that are tainted, or spared because too many would be.',
      labelNames: ['state'],
    },
    [{ state: 'tainted' }, { state: 'spared' }],
    (node) => (isQuarantined(node) || node.isSpared ? { state: node.isSpared ? 'spared' : 'tainted' } : undefined),
  );
}
