import type { Clique } from '@compute-domains/api/clique';
import { connect } from '@compute-domains/kube/client/connect';
import { systemClock as clock } from '@compute-domains/service/clock';
import { serveEndpoint } from '@compute-domains/service/endpoint';
import { stackOf, UsageError } from '@compute-domains/service/errors';
import { createLogger } from '@compute-domains/service/log';
import { VERSION } from '@compute-domains/service/version';
import { Registry } from 'prom-client';
import { filesOnDisk, imexPaths, loadTemplate } from './files.ts';
import { fixedDomainDaemon } from './fixed-domain.ts';
import { DAEMON_PROGRAM, type DaemonSettings } from './flags.ts';
import { querySmi } from './health/fabric.ts';
import { imexOnPath } from './imex/imex.ts';
import { daemonMetrics } from './metrics.ts';
import { Resident } from './resident/resident.ts';
import { NO_WORKSPACE, workspaceOnDisk } from './resident/workspace.ts';
import type { Daemon } from './service.ts';

/** The module is loaded late, so that no job's start waits for it. */
function noteLargeGarbage(): void {
  void import('./footprint.ts').then((footprint) => footprint.noteLargeGarbage());
}

/** Work that no job waits for is put off for this long. */
const USUAL_START_MS = 1000;

export async function run(settings: DaemonSettings, shutdown: AbortSignal): Promise<number> {
  const { resident, domainName, domainNamespace, domainUID, nodeName, cliqueID = '' } = settings;
  const domainLabel = domainName && domainNamespace && `${domainNamespace}/${domainName}`;
  const self = { ...settings, cliqueID, domainLabel };
  // The domain that the kubelet plugin has given a resident daemon is only the holder.
  const domain = resident ? undefined : domainLabel || domainUID;
  const log = createLogger(settings).child({ domain, clique: cliqueID, node: nodeName });
  const registry = new Registry();
  const client = await connect({ ...settings, name: DAEMON_PROGRAM.name, clock, registry });
  const isReady = (): boolean => daemon.whyNotReady() === undefined;
  const clique = (): Clique | undefined => daemon.service?.membership?.watch.clique;
  const metrics = daemonMetrics(registry, {
    isReady,
    clique,
    hasWorkWaiting: () => daemon.service?.membership?.hasWorkWaiting ?? false,
  });
  const imex = imexOnPath(imexPaths(settings.workDir ?? settings.imexDir).config, clock);
  const { peerCheckIntervalMs } = settings;
  const parts = { self, client, clock, random: Math.random, log, metrics, imex, peerCheckIntervalMs };
  const healthChecks =
    settings.healthCheckIntervalMs > 0
      ? { ...settings, querySmi: (signal: AbortSignal) => querySmi(clock, signal).finally(noteLargeGarbage) }
      : undefined;
  const daemon: Daemon = resident
    ? new Resident({ ...parts, healthChecks, workspace: cliqueID ? workspaceOnDisk(settings) : NO_WORKSPACE })
    : fixedDomainDaemon({
        ...parts,
        filesFor: (identity) => filesOnDisk(loadTemplate(settings), { ...settings, ...identity }),
      });
  const stopServing = await serveEndpoint({ ...settings, registry, whyNotReady: () => daemon.whyNotReady() });

  log.debug('starting', { version: VERSION, domainUID });
  // By default Node would exit, which ends the container and IMEX with it. Each loop of the daemon restarts itself after
  // an exception, so what arrives here comes from a callback that no loop depends on.
  process.on('uncaughtException', (error) => log.error('unexpected error; carrying on', { error: stackOf(error) }));
  clock.after(USUAL_START_MS, async () => {
    const { keepSmall } = await import('./footprint.ts');
    await keepSmall(clock, { isReady, cliqueVersion: () => clique()?.metadata.resourceVersion }, shutdown);
  });
  const standing = await daemon.run(shutdown);
  stopServing();
  client.close();
  if (standing === 'gone')
    throw new UsageError(`pod ${self.podNamespace}/${self.podName} with UID ${self.podUID} does not exist`);
  return 0;
}
