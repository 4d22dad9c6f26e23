import type { Clique } from '@compute-domains/api/clique';
import { computedGauge, METRIC_PREFIX, processMetrics, reconcileMetrics } from '@compute-domains/service/metrics';
import { Counter, type Registry } from 'prom-client';
import type { RestartCause } from './imex/supervisor.ts';

export interface DaemonMetrics {
  readonly countRestart: (cause: RestartCause) => void;
  readonly countSignal: () => void;
  readonly timeReconcile: (ms: number) => void;
  /** Starts the counts of IMEX again, so that one tenant's do not show under the next. */
  readonly forgetDomain: () => void;
}

export interface DaemonState {
  readonly isReady: () => boolean;
  readonly clique: () => Clique | undefined;
  readonly hasWorkWaiting: () => boolean;
}

/** A daemon's one reconciler is the loop that keeps its entry. */
const RECONCILER = 'entry';

export function daemonMetrics(registry: Registry, state: DaemonState): DaemonMetrics {
  processMetrics(registry);
  computedGauge(registry, { name: `${METRIC_PREFIX}daemon_ready`, help: '1 when this node is ready.' }, () =>
    Number(state.isReady()),
  );
  computedGauge(
    registry,
    { name: `${METRIC_PREFIX}clique_members`, help: "Entries in this daemon's clique.", labelNames: ['status'] },
    () =>
      ['Ready', 'NotReady'].map((status) => [
        { status },
        state.clique()?.daemons.filter((entry) => entry.status === status).length ?? 0,
      ]),
  );
  const restarts = new Counter({
    name: `${METRIC_PREFIX}imex_restarts_total`,
    help: 'Starts of IMEX after the first.',
    labelNames: ['cause'],
    registers: [registry],
  });
  const signals = new Counter({
    name: `${METRIC_PREFIX}imex_signals_total`,
    help: 'Times that IMEX was told to look its peers up again.',
    registers: [registry],
  });
  const forgetDomain = (): void => {
    signals.reset();
    restarts.reset();
    // A series that first appears at 1 hides that restart from rate() and increase().
    for (const cause of ['exited', 'index_changed'] satisfies RestartCause[]) restarts.inc({ cause }, 0);
  };
  forgetDomain();
  const reconciles = reconcileMetrics(registry, () => [[RECONCILER, Number(state.hasWorkWaiting())]]);
  return {
    forgetDomain,
    countRestart: (cause) => restarts.inc({ cause }),
    countSignal: () => signals.inc(),
    timeReconcile: (ms) => reconciles.time(RECONCILER, ms),
  };
}
