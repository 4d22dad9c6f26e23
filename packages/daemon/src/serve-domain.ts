import type { PeerSettings } from '@compute-domains/api/peer-settings';
import { FabricNode, type FabricNodeOptions } from './fabric-node.ts';
import type { ImexFiles } from './files.ts';
import type { Identity } from './membership/identity.ts';
import type { PodStanding } from './membership/own-pod.ts';
import { noFabricNode } from './no-fabric-node.ts';
import type { Service } from './service.ts';

export interface ServeOptions extends Omit<FabricNodeOptions, 'files'> {
  readonly filesFor: (self: Identity) => ImexFiles;
}

/** The service for one domain. It has this daemon's settings, unless the members of its clique turn out to have others. */
export function serveDomain(options: ServeOptions): Service {
  if (options.self.cliqueID === '') return noFabricNode(options);
  const nodeWith = (settings: PeerSettings): FabricNode => {
    const self = { ...options.self, ...settings };
    return new FabricNode({ ...options, self, files: options.filesFor(self) });
  };
  let node = nodeWith(options.self);
  let isWithdrawn = false;
  return {
    get membership() {
      return node.membership;
    },
    get mayHaveExports() {
      return node.mayHaveExports;
    },
    whyNotReady: () => node.whyNotReady(),
    async run(stop: AbortSignal): Promise<PodStanding> {
      for (;;) {
        const standing = await node.run(stop);
        if (!node.peersSettings || stop.aborted) return standing;
        options.log.info('the clique has members with other settings; using theirs');
        node = nodeWith(node.peersSettings);
        if (isWithdrawn) void node.withdrawReady(stop);
      }
    },
    withdrawReady(signal: AbortSignal): Promise<void> {
      isWithdrawn = true;
      return node.withdrawReady(signal);
    },
    restoreReady(): void {
      isWithdrawn = false;
      node.restoreReady();
    },
  };
}
