import { AUTOMATIC_LABEL } from '@compute-domains/api/names';
import type { CallOptions, Client } from '@compute-domains/kube/client/client';
import { type KubeObject, PODS } from '@compute-domains/kube/client/resource';
import { BackgroundTasks } from '@compute-domains/kube/runtime/background-tasks';
import { Channel } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { projectMemberPod } from './member-pod.ts';

/** Their names go into a URL. */
const MOST_DOMAINS_PER_LIST = 100;

interface Check {
  readonly domain: KubeObject['metadata'];
  /** Undefined until the list has come back. */
  hasPods?: boolean;
}

/** Those of the named automatic domains that have a pod that has not ended. */
export async function readDomainsWithPods(
  client: Client,
  namespace: string,
  names: readonly string[],
  call: CallOptions,
): Promise<readonly string[]> {
  const selection = {
    resource: PODS,
    namespace,
    labelSelector: `${AUTOMATIC_LABEL} in (${names.join()})`,
    fieldSelector: 'status.phase!=Succeeded,status.phase!=Failed',
  };
  return (await client.list(selection, (raw) => projectMemberPod(raw).domainName, call)).items;
}

/**
 * The watch of the pods may be behind, and a pod whose domain is deleted before it is placed keeps a claim that can never work.
 * So a domain's pods are read live before its deletion. The reply has only those pods, but the API server may go through all
 * in the namespace to find them. So a namespace has one list at a time, which serves all of its domains that wait.
 */
export class PodChecks {
  readonly lists = new BackgroundTasks('gang-lists', 4);
  /** Gets each key that should be looked at again after a list. */
  readonly news = new Channel();
  readonly #client: Client;
  /** By the reconciler's key. */
  readonly #checks = new Map<string, Check>();

  constructor(client: Client) {
    this.#client = client;
  }

  /** Undefined while the answer is still to come. An answer is given once, and only for the version that it was asked for. */
  hasPods(key: string, { metadata: domain }: KubeObject): boolean | undefined {
    const check = this.#checks.get(key);
    if (check?.domain.resourceVersion !== domain.resourceVersion) {
      this.#checks.set(key, { domain });
    } else if (check.hasPods !== undefined) {
      this.forget(key);
      return check.hasPods;
    }
    const { namespace = '' } = domain;
    this.lists.submit(namespace, (call) => this.#list(namespace, call));
    return undefined;
  }

  forget(key: string): void {
    this.#checks.delete(key);
  }

  async #list(namespace: string, call: CallOptions): Promise<Result> {
    const waiting = (): [string, Check][] =>
      [...this.#checks].filter(([, { domain, hasPods }]) => domain.namespace === namespace && hasPods === undefined);
    const asked = waiting().slice(0, MOST_DOMAINS_PER_LIST);
    if (asked.length === 0) return {};
    const names = asked.map(([, { domain }]) => domain.name);
    const withPods = await readDomainsWithPods(this.#client, namespace, names, call);
    // Those that came too late for this list ask for the next.
    for (const [key] of waiting()) this.news.send(key);
    for (const [, check] of asked) check.hasPods = withPods.includes(check.domain.name);
    return {};
  }
}
