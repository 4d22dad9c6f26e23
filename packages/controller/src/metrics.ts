import type { Meta } from '@compute-domains/api/meta';
import {
  computedGauge,
  METRIC_PREFIX,
  processMetrics,
  type ReconcileMetrics,
  reconcileMetrics,
  type Sample,
} from '@compute-domains/service/metrics';
import { Counter, Histogram, type Registry } from 'prom-client';
import { type WebhookMetrics, webhookMetrics } from './automatic/metrics.ts';
import type { DomainSummary } from './status/summary.ts';

type DomainName = Pick<Meta, 'namespace' | 'name'>;

export interface ControllerMetrics extends WebhookMetrics {
  readonly reconciles: ReconcileMetrics;
  readonly timeToReady: (seconds: number) => void;
  readonly claimToReady: (seconds: number) => void;
  readonly countRestarts: (domain: DomainName, count: number) => void;
}

/** For a controller that nobody scrapes. */
export const NO_METRICS: ControllerMetrics = {
  reconciles: { time() {}, countError() {} },
  timeToReady() {},
  claimToReady() {},
  countRestarts() {},
  countRefusal() {},
  setCertificateExpiry() {},
};

export interface LeaderState {
  readonly queueDepths: readonly (readonly [reconciler: string, depth: number])[];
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
    overDomains(
      [{ state: 'ready' }, { state: 'not_ready' }, { state: 'joining' }, { state: 'warm' }],
      ({ counts, joining, warmNodes }) => [
        [{ state: 'ready' }, counts.readyNodes],
        [{ state: 'not_ready' }, counts.joinedNodes - counts.readyNodes],
        [{ state: 'joining' }, joining],
        [{ state: 'warm' }, warmNodes],
      ],
    ),
  );
  computedGauge(
    registry,
    { name: `${METRIC_PREFIX}deletions_waiting_for_pods`, help: 'Deleted ComputeDomains that pods still use.' },
    overDomains([{}], (summary) => [[{}, Number(summary.isDeletionWaitingForPods)]]),
  );
  const domainGauge = (name: string, help: string, countOf: (summary: DomainSummary) => number): void =>
    computedGauge(
      registry,
      { name: `${METRIC_PREFIX}domain_${name}`, help, labelNames: DOMAIN_LABELS },
      overDomains([], (summary) => (countOf(summary) > 0 ? [[labelsOf(summary), countOf(summary)]] : [])),
    );
  domainGauge('link_faults', 'Nodes of a domain that report a link to a peer as down.', ({ linkFaults }) => linkFaults);
  domainGauge('stuck_pods', 'Placed pods that have waited over 30 s for their channel.', ({ stuckPods }) => stuckPods);
  const claimToReady = new Histogram({
    name: `${METRIC_PREFIX}claim_to_ready_seconds`,
    help: "From the allocation of a workload's claim until its node is Ready.",
    buckets: [0.1, 0.25, 0.5, 1, 1.5, 2, 3, 5, 10, 20, 45, 120, 300],
    registers: [registry],
  });
  const timeToReady = new Histogram({
    name: `${METRIC_PREFIX}time_to_ready_seconds`,
    help: 'From the creation of a ComputeDomain, or its turning NotReady, until it is Ready.',
    buckets: [1, 2, 5, 10, 20, 30, 60, 120, 300, 900, 3600],
    registers: [registry],
  });
  return {
    ...webhookMetrics(registry),
    reconciles: reconcileMetrics(registry, () => leader()?.queueDepths ?? []),
    timeToReady: (seconds) => timeToReady.observe(seconds),
    claimToReady: (seconds) => claimToReady.observe(seconds),
    countRestarts: restartCounter(registry, () => leader()?.summaries()),
  };
}

/** Prometheus gives every series the `namespace` of the pod that it scraped, so the domain's needs another name. */
const DOMAIN_LABELS = ['domain_namespace', 'domain'] as const;

function labelsOf({ namespace = '', name }: DomainName): Sample[0] {
  return { domain_namespace: namespace, domain: name };
}

/** A job that a restart has killed often takes its domain with it, so the counts of this many deleted domains stay. */
const MOST_DELETED_DOMAINS = 100;

/** Every live domain has a series from 0, or `increase()` would miss its first restart. */
function restartCounter(
  registry: Registry,
  liveDomains: () => readonly DomainName[] | undefined,
): ControllerMetrics['countRestarts'] {
  const keyOf = ({ namespace, name }: DomainName): string => `${namespace}/${name}`;
  /** Least recently counted first. */
  const counts = new Map<string, Sample>();
  new Counter({
    name: `${METRIC_PREFIX}domain_imex_restarts_total`,
    help: 'Restarts of IMEX under a job that this controller has recorded.',
    labelNames: DOMAIN_LABELS,
    registers: [registry],
    collect(): void {
      this.reset();
      const live = liveDomains();
      if (!live) return;
      for (const domain of live) this.inc(labelsOf(domain), 0);
      for (const [labels, count] of counts.values()) this.inc(labels, count);
    },
  });
  return (domain, count) => {
    const [, earlier = 0] = counts.get(keyOf(domain)) ?? [];
    counts.delete(keyOf(domain));
    counts.set(keyOf(domain), [labelsOf(domain), earlier + count]);
    if (counts.size <= MOST_DELETED_DOMAINS) return;
    const live = new Set(liveDomains()?.map(keyOf));
    const deleted = [...counts.keys()].filter((key) => !live.has(key));
    for (const key of deleted.slice(0, -MOST_DELETED_DOMAINS)) counts.delete(key);
  };
}
