import {
  computedGauge,
  METRIC_PREFIX,
  processMetrics,
  reconcileMetrics,
  type Sample,
} from '@compute-domains/service/metrics';
import { Histogram, type Registry } from 'prom-client';
import type { DomainSummary } from './status/reconciler.ts';

export interface ControllerMetrics {
  readonly timeReconcile: (ms: number) => void;
  readonly timeToReady: (seconds: number) => void;
}

/** For a controller that nobody scrapes. */
export const NO_METRICS: ControllerMetrics = { timeReconcile() {}, timeToReady() {} };

export interface LeaderState {
  readonly queueDepth: number;
  summaries(): DomainSummary[];
}

/** A standby reports no domains, so that a sum over the replicas counts each once. */
export function controllerMetrics(registry: Registry, leader: () => LeaderState | undefined): ControllerMetrics {
  const statusOf = ({ verdict }: DomainSummary): string => (verdict.ready ? 'Ready' : 'NotReady');
  const overDomains =
    (zeroes: readonly Sample[0][], samplesOf: (summary: DomainSummary) => Sample[]) => (): Sample[] => {
      const summaries = leader()?.summaries();
      return summaries ? [...zeroes.map((labels): Sample => [labels, 0]), ...summaries.flatMap(samplesOf)] : [];
    };
  processMetrics(registry);
  computedGauge(registry, { name: `${METRIC_PREFIX}leader`, help: '1 on the controller that acts.' }, () =>
    Number(leader() !== undefined),
  );
  computedGauge(
    registry,
    { name: 'nvidia_dra_compute_domain_info', help: 'ComputeDomains by status.', labelNames: ['status'] },
    overDomains([{ status: 'Ready' }, { status: 'NotReady' }], (summary) => [[{ status: statusOf(summary) }, 1]]),
  );
  computedGauge(
    registry,
    { name: `${METRIC_PREFIX}domains`, help: 'ComputeDomains by status and reason.', labelNames: ['status', 'reason'] },
    overDomains([], (summary) => [[{ status: statusOf(summary), reason: summary.verdict.reason }, 1]]),
  );
  computedGauge(
    registry,
    { name: `${METRIC_PREFIX}nodes`, help: 'Nodes of all ComputeDomains by state.', labelNames: ['state'] },
    overDomains([{ state: 'ready' }, { state: 'not_ready' }, { state: 'joining' }], ({ counts, joining }) => [
      [{ state: 'ready' }, counts.readyNodes],
      [{ state: 'not_ready' }, counts.joinedNodes - counts.readyNodes],
      [{ state: 'joining' }, joining],
    ]),
  );
  const timeToReady = new Histogram({
    name: `${METRIC_PREFIX}time_to_ready_seconds`,
    help: 'From the creation of a ComputeDomain, or its turning NotReady, until it is Ready.',
    buckets: [1, 2, 5, 10, 20, 30, 60, 120, 300, 900, 3600],
    registers: [registry],
  });
  return {
    timeReconcile: reconcileMetrics(registry, () => leader()?.queueDepth ?? 0),
    timeToReady: (seconds) => timeToReady.observe(seconds),
  };
}
