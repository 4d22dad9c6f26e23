import { RESIDENT_DAEMON_SET } from '@compute-domains/api/names';
import { parseResidentDaemonSet } from '@compute-domains/api/resident';
import type { Client } from '@compute-domains/kube/client/client';
import { DAEMON_SETS } from '@compute-domains/kube/client/resource';

/**
 * The domains that still run a DaemonSet of their own. When the kubelet plugin labels the node for one, Kubernetes evicts
 * this daemon to free the node's device. It must not start to serve that domain, or a job would be released on an IMEX
 * that is about to stop.
 */
export class AdoptedDomains {
  readonly #client: Client;
  readonly #namespace: string;
  #uids: ReadonlySet<string> | undefined;

  constructor(client: Client, namespace: string) {
    this.#client = client;
    this.#namespace = namespace;
  }

  /** The list only shrinks under an idle daemon, so it is read again only for a domain that it had. */
  async includes(domainUID: string, signal: AbortSignal): Promise<boolean> {
    if (this.#uids?.has(domainUID) !== false) await this.read(signal);
    return this.#uids?.has(domainUID) ?? false;
  }

  async read(signal: AbortSignal): Promise<void> {
    const ref = { resource: DAEMON_SETS, namespace: this.#namespace, name: RESIDENT_DAEMON_SET };
    const raw = await this.#client.get(ref, { signal });
    this.#uids = new Set(raw ? parseResidentDaemonSet(raw).adoptedDomains : []);
  }
}
