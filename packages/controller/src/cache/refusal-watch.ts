import { latestRefusal, type PodRefusal, parsePodRefusal, REFUSAL_SELECTOR } from '@compute-domains/api/refusal';
import type { Client } from '@compute-domains/kube/client/client';
import { DAEMON_SETS, EVENTS, type KubeObject, type ObjectRef } from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import { Channel } from '@compute-domains/kube/runtime/source';
import type { Dependencies } from '@compute-domains/service/dependencies';

export interface RefusalWatchOptions extends Dependencies {
  readonly client: Client;
  readonly namespaces: readonly string[];
  /** The UIDs of the domains whose nodes get their daemons from a DaemonSet. */
  readonly domainsOf: (daemonSet: ObjectRef) => readonly string[];
}

/**
 * Follows the events in which DaemonSets say that their pods were refused. Nothing waits for its first list, because
 * events often have an etcd of their own, and a controller must be able to lead while that is down.
 */
export class RefusalWatch {
  /** Gets the UID of each domain whose DaemonSet has a new refusal. */
  readonly changes = new Channel();
  readonly #informers: readonly Informer<PodRefusal>[];

  constructor(options: RefusalWatchOptions) {
    this.#informers = options.namespaces.map(
      (namespace) =>
        new Informer({
          ...options,
          selection: { resource: EVENTS, namespace, fieldSelector: REFUSAL_SELECTOR },
          ifForbidden: `the controller may not list events in ${namespace}, so a status cannot say why a daemon pod was refused`,
          parse: parsePodRefusal,
          indexBy: ({ daemonSet }) => daemonSet.uid,
          onChange: (_, before, after) => {
            const name = (after ?? before)?.daemonSet.name ?? '';
            for (const uid of options.domainsOf({ resource: DAEMON_SETS, namespace, name })) this.changes.send(uid);
          },
        }),
    );
  }

  latestOf(daemonSets: readonly KubeObject[]): PodRefusal | undefined {
    return latestRefusal(
      daemonSets.flatMap(({ metadata }) => this.#informers.flatMap((informer) => informer.byIndex(metadata.uid))),
    );
  }

  async run(signal: AbortSignal): Promise<void> {
    await Promise.all(this.#informers.map((informer) => informer.run(signal)));
  }
}
