import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import type { CrdFlavor } from '@compute-domains/api/domain';
import { hasCode } from '@compute-domains/kube/client/api-error';
import type { KubeClient } from '@compute-domains/kube/client/client';
import { Election, type Term } from '@compute-domains/kube/leader/election';
import { systemClock as clock } from '@compute-domains/service/clock';
import type { Logger } from '@compute-domains/service/log';
import { Wakeup } from '@compute-domains/service/wakeup';
import { Cluster } from './cache/cluster-cache.ts';
import { type ClaimApiVersion, claimTemplates } from './children/manifests/claim-template.ts';
import { newestClaimApi } from './discovery.ts';
import type { ControllerSettings } from './flags.ts';
import { Leadership } from './leadership.ts';
import type { ControllerMetrics } from './metrics.ts';

const FLAVOR_NOTES: Readonly<Record<CrdFlavor, string>> = {
  stock:
    "the cluster has NVIDIA's CRDs; applying this project's would add conditions, reasons, node counts and kubectl columns",
  extended: "the cluster has this project's CRDs",
};

export interface ControllerParts {
  readonly settings: ControllerSettings;
  readonly claimApiVersion: ClaimApiVersion;
  readonly client: KubeClient;
  readonly log: Logger;
  readonly metrics: ControllerMetrics;
}

/** Keeps the caches warm, leader or not, so that a takeover costs no list; and acts while it holds the lease. */
export class Controller {
  readonly #parts: ControllerParts;
  readonly #cluster: Cluster;
  readonly #synced = new Wakeup(clock);
  readonly #running = new AbortController();
  #leadership: Leadership | undefined;
  #flavor: CrdFlavor | undefined;

  constructor(parts: ControllerParts) {
    const { settings, claimApiVersion, client, log } = parts;
    const templates = claimTemplates(claimApiVersion);
    this.#parts = parts;
    this.#cluster = new Cluster({
      client,
      clock,
      log,
      templates,
      namespaces: [...new Set([settings.namespace, ...settings.additionalNamespaces])],
      onChange: (uid) => this.#leadership?.enqueue(uid),
      onSync: (resource, fault) => {
        if (resource === templates && hasCode(fault, 404)) void this.#stopIfClaimApiMoved();
        if (this.#flavor) this.#noteFlavor();
        this.#synced.ring();
      },
    });
    setMaxListeners(0, this.#running.signal);
  }

  get leadership(): Leadership | undefined {
    return this.#leadership;
  }

  whyNotReady(): string | undefined {
    const { unsynced } = this.#cluster;
    if (this.#running.signal.aborted) return 'shutting down';
    return unsynced.length > 0 ? `waiting for the first list of ${unsynced.join(', ')}` : undefined;
  }

  /** On shutdown the reconciles end first, and only then is the lease given up. */
  async run(shutdown: AbortSignal): Promise<void> {
    const { settings, client, log } = this.#parts;
    const { signal } = this.#running;
    const stop = (): void => this.#running.abort(shutdown.reason);
    shutdown.addEventListener('abort', stop);
    const watches = this.#cluster.run(signal);
    // A leader that cannot read would keep a standby that can from working.
    while (this.#cluster.unsynced.length > 0 && !signal.aborted) await this.#synced.wait(Infinity, signal);
    if (!signal.aborted) this.#noteFlavor();

    if (settings.leaderElection) {
      const identity = `${settings.podName}-${randomUUID()}`;
      const lease = { ...settings, namespace: settings.leaseNamespace, name: settings.leaseName, identity };
      await new Election({ client, clock, log, settings: lease }).run((term) => this.#lead(term), signal);
    } else {
      await this.#lead({ signal, beforeSend: () => signal.throwIfAborted() });
    }
    await watches;
    shutdown.removeEventListener('abort', stop);
  }

  async #lead(term: Term): Promise<void> {
    this.#leadership = new Leadership({ ...this.#parts, cluster: this.#cluster, clock }, term);
    await this.#leadership.run();
    this.#leadership = undefined;
  }

  #noteFlavor(): void {
    if (this.#flavor === this.#cluster.flavor) return;
    this.#flavor = this.#cluster.flavor;
    this.#parts.log.info(FLAVOR_NOTES[this.#flavor]);
    this.#leadership?.enqueueAll();
  }

  async #stopIfClaimApiMoved(): Promise<void> {
    const { client, claimApiVersion, log } = this.#parts;
    const newest = await newestClaimApi(client, this.#running.signal).catch(() => undefined);
    if (newest === undefined || newest === claimApiVersion) return;
    log.info(`${claimApiVersion} is no longer served; moving to ${newest}`);
    this.#running.abort(new Error('the claim API has moved'));
  }
}
