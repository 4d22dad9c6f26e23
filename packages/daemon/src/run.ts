import { dnsNames } from '@compute-domains/api/names';
import type { KubeClient } from '@compute-domains/kube/client/client';
import { connect } from '@compute-domains/kube/client/connect';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { systemClock as clock, untilAborted } from '@compute-domains/service/clock';
import { serveEndpoint } from '@compute-domains/service/endpoint';
import { UsageError } from '@compute-domains/service/errors';
import { createLogger, type Logger } from '@compute-domains/service/log';
import { VERSION } from '@compute-domains/service/version';
import { Registry } from 'prom-client';
import { FabricNode } from './fabric-node.ts';
import { DAEMON_PROGRAM, type DaemonSettings } from './flags.ts';
import { keepGarbageDown } from './garbage.ts';
import { imexPaths, loadConfig, replaceFile, restoreFile } from './imex/files.ts';
import type { Identity } from './membership/identity.ts';
import type { Member } from './membership/member.ts';
import { announcePod, type PodStanding } from './membership/own-pod.ts';
import { type DaemonMetrics, daemonMetrics } from './metrics.ts';

interface NodeRole {
  readonly member?: Member;
  whyNotReady(): string | undefined;
  run(shutdown: AbortSignal): Promise<PodStanding>;
}

interface Parts {
  readonly self: Identity;
  readonly client: KubeClient;
  readonly log: Logger;
  readonly metrics: DaemonMetrics;
}

export async function run(settings: DaemonSettings, shutdown: AbortSignal): Promise<number> {
  const { domainName, domainNamespace, domainUID, nodeName, cliqueID = '' } = settings;
  const domainLabel = domainName && domainNamespace && `${domainNamespace}/${domainName}`;
  const self: Identity = { ...settings, cliqueID, domainLabel };
  const log = createLogger(settings).child({ domain: domainLabel || domainUID, clique: cliqueID, node: nodeName });
  const registry = new Registry();
  const client = await connect({ ...settings, name: DAEMON_PROGRAM.name, clock, registry });
  const metrics = daemonMetrics(registry, {
    isReady: () => node.whyNotReady() === undefined,
    clique: () => node.member?.clique,
    hasWorkWaiting: () => node.member?.hasWorkWaiting ?? false,
  });
  const parts = { self, client, log, metrics };
  const node = cliqueID ? withFabric(parts, settings) : withoutFabric(parts);
  const stopServing = await serveEndpoint({ ...settings, registry, whyNotReady: () => node.whyNotReady() });

  log.debug('starting', { version: VERSION, domainUID });
  keepGarbageDown(clock);
  const standing = await node.run(shutdown);
  stopServing();
  client.close();
  if (standing === 'gone')
    throw new UsageError(`pod ${self.podNamespace}/${self.podName} with UID ${self.podUID} does not exist`);
  return 0;
}

function withFabric(parts: Parts, settings: DaemonSettings): NodeRole {
  const paths = imexPaths(settings.imexDir);
  const config = loadConfig(paths, settings);
  const names = dnsNames(settings.domainUID, settings.dnsNameFormat, settings.maxNodes);
  const writeConfig = (): void => {
    replaceFile(paths.nodes, `${names.join('\n')}\n`, settings.podUID);
    replaceFile(paths.config, config, settings.podUID);
  };
  const { hostsFile, peerCheckIntervalMs } = settings;
  return new FabricNode({
    ...parts,
    clock,
    configPath: paths.config,
    hostsFile,
    names,
    writeConfig,
    restoreConfig: () => restoreFile(paths.config, config, settings.podUID),
    peerCheckIntervalMs,
  });
}

/** No clique and no IMEX. The controller lists the node from its pod, by the empty clique label. */
function withoutFabric({ self, client, log }: Parts): NodeRole {
  let whyNotReady: string | undefined = 'labelling the pod';
  return {
    whyNotReady: () => whyNotReady,
    async run(signal: AbortSignal): Promise<PodStanding> {
      const standing = await retryUntilAborted({ clock, log, signal, task: 'label the pod' }, () =>
        announcePod(client, self, { signal }),
      );
      if (standing !== 'live') return standing ?? 'live';
      log.info('this node has no NVLink fabric, so it runs no IMEX');
      whyNotReady = undefined;
      await untilAborted(signal);
      return standing;
    },
  };
}
