import type { Client } from '@compute-domains/kube/client/client';
import { connect } from '@compute-domains/kube/client/connect';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { systemClock as clock, untilAborted } from '@compute-domains/service/clock';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { serveEndpoint } from '@compute-domains/service/endpoint';
import { stackOf, UsageError } from '@compute-domains/service/errors';
import { createLogger } from '@compute-domains/service/log';
import { VERSION } from '@compute-domains/service/version';
import { Registry } from 'prom-client';
import { FabricNode } from './fabric-node.ts';
import { filesOnDisk, imexPaths } from './files.ts';
import { DAEMON_PROGRAM, type DaemonSettings } from './flags.ts';
import { imexOnPath } from './imex/imex.ts';
import type { Identity } from './membership/identity.ts';
import type { Membership } from './membership/membership.ts';
import { announcePod, type PodStanding } from './membership/own-pod.ts';
import { type DaemonMetrics, daemonMetrics } from './metrics.ts';

interface NodeRole {
  readonly membership?: Membership;
  whyNotReady(): string | undefined;
  run(shutdown: AbortSignal): Promise<PodStanding>;
}

interface Parts extends Dependencies {
  readonly self: Identity;
  readonly client: Client;
  readonly metrics: DaemonMetrics;
}

/** Work that no job waits for is put off for this long. */
const USUAL_START_MS = 1000;

export async function run(settings: DaemonSettings, shutdown: AbortSignal): Promise<number> {
  const { domainName, domainNamespace, domainUID, nodeName, cliqueID = '' } = settings;
  const domainLabel = domainName && domainNamespace && `${domainNamespace}/${domainName}`;
  const self: Identity = { ...settings, cliqueID, domainLabel };
  const log = createLogger(settings).child({ domain: domainLabel || domainUID, clique: cliqueID, node: nodeName });
  const registry = new Registry();
  const client = await connect({ ...settings, name: DAEMON_PROGRAM.name, clock, registry });
  const metrics = daemonMetrics(registry, {
    isReady: () => node.whyNotReady() === undefined,
    clique: () => node.membership?.watch.clique,
    hasWorkWaiting: () => node.membership?.hasWorkWaiting ?? false,
  });
  const parts = { self, client, clock, random: Math.random, log, metrics };
  const node = cliqueID ? withFabric(parts, settings) : withoutFabric(parts);
  const stopServing = await serveEndpoint({ ...settings, registry, whyNotReady: () => node.whyNotReady() });

  log.debug('starting', { version: VERSION, domainUID });
  // By default Node would exit, which ends the container and IMEX with it. Each loop of the daemon restarts itself after
  // an exception, so what arrives here comes from a callback that no loop depends on.
  process.on('uncaughtException', (error) => log.error('unexpected error; carrying on', { error: stackOf(error) }));
  clock.after(USUAL_START_MS, async () => {
    const { keepSmall } = await import('./footprint.ts');
    await keepSmall(clock, () => node.whyNotReady() === undefined, shutdown);
  });
  const standing = await node.run(shutdown);
  stopServing();
  client.close();
  if (standing === 'gone')
    throw new UsageError(`pod ${self.podNamespace}/${self.podName} with UID ${self.podUID} does not exist`);
  return 0;
}

function withFabric(parts: Parts, settings: DaemonSettings): NodeRole {
  const imex = imexOnPath(imexPaths(settings.imexDir).config, clock);
  return new FabricNode({
    ...parts,
    imex,
    files: filesOnDisk(settings),
    peerCheckIntervalMs: settings.peerCheckIntervalMs,
  });
}

/** No clique and no IMEX. The controller lists the node from its pod, by the empty clique label. */
function withoutFabric(parts: Parts): NodeRole {
  const { self, client, log } = parts;
  let whyNotReady: string | undefined = 'labelling the pod';
  return {
    whyNotReady: () => whyNotReady,
    async run(signal: AbortSignal): Promise<PodStanding> {
      const reply = await retryUntilAborted({ ...parts, signal, task: 'label the pod' }, () =>
        announcePod(client, self, { signal }),
      );
      if (reply?.standing !== 'live') return reply?.standing ?? 'live';
      log.info('this node has no NVLink fabric, so it runs no IMEX');
      whyNotReady = undefined;
      await untilAborted(signal);
      return reply.standing;
    },
  };
}
