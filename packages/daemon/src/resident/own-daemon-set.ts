import { RESIDENT_DAEMON_SET } from '@compute-domains/api/names';
import { parseResidentDaemonSet, type ResidentDaemonSet } from '@compute-domains/api/resident';
import type { Client } from '@compute-domains/kube/client/client';
import { DAEMON_SETS } from '@compute-domains/kube/client/resource';

/** What a resident daemon last read of its DaemonSet. A watch would send it every change of every other node's pod. */
export class OwnDaemonSet {
  readonly #client: Client;
  readonly #namespace: string;
  /** Undefined until it has been read. A DaemonSet that does not exist gives way to no domain. */
  #last: { readonly daemonSet: ResidentDaemonSet | undefined } | undefined;

  constructor(client: Client, namespace: string) {
    this.#client = client;
    this.#namespace = namespace;
  }

  get stored(): ResidentDaemonSet | undefined {
    return this.#last?.daemonSet;
  }

  get isRead(): boolean {
    return this.#last !== undefined;
  }

  /**
   * Whether a domain still runs a DaemonSet of its own. When the kubelet plugin labels the node for one, Kubernetes evicts this
   * daemon to free the node's device. It must not serve that domain, or a job would be released on an IMEX that is about to stop.
   */
  givesWayTo(domainUID: string): boolean {
    return this.stored?.adoptedDomains.includes(domainUID) ?? false;
  }

  forget(): void {
    this.#last = undefined;
  }

  async read(signal: AbortSignal): Promise<void> {
    const ref = { resource: DAEMON_SETS, namespace: this.#namespace, name: RESIDENT_DAEMON_SET };
    const raw = await this.#client.get(ref, { signal });
    this.#last = { daemonSet: raw ? parseResidentDaemonSet(raw) : undefined };
  }
}
