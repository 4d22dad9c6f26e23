import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { CLIQUES_GATE } from '@compute-domains/api/gates';
import { CONTROLLER_NAME } from '@compute-domains/api/names';
import { hasCode } from '@compute-domains/kube/client/api-error';
import { connect } from '@compute-domains/kube/client/connect';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { systemClock as clock } from '@compute-domains/service/clock';
import { serveEndpoint } from '@compute-domains/service/endpoint';
import { createLogger } from '@compute-domains/service/log';
import { VERSION } from '@compute-domains/service/version';
import { Registry } from 'prom-client';
import { NO_CLAIM_API, newestClaimApi } from './discovery.ts';
import type { ControllerSettings } from './flags.ts';
import { healthMetrics } from './health/metrics.ts';
import { type DomainManager, setUpManager } from './manager.ts';
import { controllerMetrics } from './metrics.ts';

export async function run(settings: ControllerSettings, shutdown: AbortSignal): Promise<void> {
  const log = createLogger(settings);
  const dependencies = { clock, random: Math.random, log };
  const registry = new Registry();
  const client = await connect({ ...settings, name: CONTROLLER_NAME, clock, registry });
  let current: DomainManager | undefined;
  const metrics = controllerMetrics(registry, () =>
    current?.manager.isLeader ? { queueDepths: current.manager.queueDepths, summaries: current.summaries } : undefined,
  );
  healthMetrics(registry, () => (current?.manager.isLeader ? current.cache.allNodes.all : undefined));
  const whyNotReady = (): string | undefined => {
    if (!current) return 'waiting for the API server';
    if (shutdown.aborted) return 'shutting down';
    const { unsynced } = current.cache;
    return unsynced.length > 0
      ? `waiting for the first list of ${unsynced.join(', ')}`
      : current.automatic?.whyNotReady();
  };
  const stopServing = await serveEndpoint({ ...settings, registry, whyNotReady });

  log.info('starting', { version: VERSION, namespace: settings.namespace });
  if (settings.gates.get(CLIQUES_GATE) === false) {
    log.warn(
      `${CLIQUES_GATE}=false has no effect: new domains always use cliques, and adopted ones keep their entries`,
    );
  }
  // An upgrade of the cluster can retire the version of resource.k8s.io in use. The manager then starts again on the next.
  while (!shutdown.aborted) {
    const claimApiVersion = await retryUntilAborted(
      { ...dependencies, signal: shutdown, task: 'reach the API server' },
      () => newestClaimApi(client, shutdown),
    );
    if (shutdown.aborted) break;
    if (!claimApiVersion) throw NO_CLAIM_API;

    const retired = new AbortController();
    const signal = AbortSignal.any([shutdown, retired.signal]);
    setMaxListeners(0, signal);
    const stopIfRetired = async (): Promise<void> => {
      const newest = await newestClaimApi(client, signal).catch(() => undefined);
      // Each informer of that version asks, and another may have had its answer in the same instant.
      if (signal.aborted || newest === undefined || newest === claimApiVersion) return;
      log.info(`${claimApiVersion} is no longer served; moving to ${newest}`);
      retired.abort(new Error('the claim API has moved'));
    };
    current = setUpManager({
      ...dependencies,
      client,
      settings,
      claimApiVersion,
      identity: `${settings.podName}-${randomUUID()}`,
      metrics,
      onFault: ({ apiVersion }, fault) => {
        if (apiVersion === claimApiVersion && hasCode(fault, 404)) void stopIfRetired();
      },
    });
    await current.automatic?.listen();
    await current.manager.run(signal);
  }
  stopServing();
  client.close();
}
