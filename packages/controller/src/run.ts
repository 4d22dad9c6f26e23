import { CLIQUES_GATE } from '@compute-domains/api/gates';
import { CONTROLLER_NAME } from '@compute-domains/api/names';
import { connect } from '@compute-domains/kube/client/connect';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { systemClock as clock } from '@compute-domains/service/clock';
import { serveEndpoint } from '@compute-domains/service/endpoint';
import { createLogger } from '@compute-domains/service/log';
import { VERSION } from '@compute-domains/service/version';
import { Registry } from 'prom-client';
import { Controller } from './controller.ts';
import { NO_CLAIM_API, newestClaimApi } from './discovery.ts';
import type { ControllerSettings } from './flags.ts';
import { controllerMetrics } from './metrics.ts';

export async function run(settings: ControllerSettings, shutdown: AbortSignal): Promise<void> {
  const log = createLogger(settings);
  const registry = new Registry();
  const client = await connect({ ...settings, name: CONTROLLER_NAME, clock, registry });
  let controller: Controller | undefined;
  const metrics = controllerMetrics(registry, () => controller?.leadership);
  const whyNotReady = (): string | undefined => (controller ? controller.whyNotReady() : 'waiting for the API server');
  const stopServing = await serveEndpoint({ ...settings, registry, whyNotReady });

  log.info('starting', { version: VERSION, namespace: settings.namespace });
  if (settings.gates.get(CLIQUES_GATE) === false) {
    log.warn(
      `${CLIQUES_GATE}=false has no effect: new domains always use cliques, and adopted ones keep their entries`,
    );
  }
  // Each lap serves one version of resource.k8s.io, until an upgrade of the cluster retires it.
  while (!shutdown.aborted) {
    const task = 'reach the API server';
    const claimApiVersion = await retryUntilAborted({ clock, log, signal: shutdown, task }, () =>
      newestClaimApi(client, shutdown),
    );
    if (shutdown.aborted) break;
    if (!claimApiVersion) throw NO_CLAIM_API;
    controller = new Controller({ settings, claimApiVersion, client, log, metrics });
    await controller.run(shutdown);
  }
  stopServing();
  client.close();
}
