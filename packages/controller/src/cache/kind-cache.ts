import { DOMAIN_LABEL } from '@compute-domains/api/names';
import type { CallOptions, Client } from '@compute-domains/kube/client/client';
import type { KubeObject, Resource } from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import { Channel, type Source } from '@compute-domains/kube/runtime/source';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { Wakeup } from '@compute-domains/service/wakeup';

/** How one kind of object is watched. */
export interface WatchedKind<T> {
  readonly resource: Resource;
  /** `driver` means the driver namespace and the additional ones. */
  readonly scope: 'cluster' | 'driver';
  readonly labelSelector?: string;
  readonly metadataOnly?: boolean;
  /** For a kind that the controller can work without: what to log when it may not list it. */
  readonly ifForbidden?: string;
  parse(raw: unknown): T;
  /** The UID of the domain that an object belongs to. Objects without one are not kept. */
  domainOf(object: T): string | undefined;
}

export interface KindCacheOptions<T> extends Dependencies {
  readonly client: Client;
  readonly namespaces: readonly string[];
  readonly onChange: (uid: string, before: T | undefined, after: T | undefined) => void;
  /** Called after each list, and after each fault with that fault. */
  readonly onSync: (fault?: unknown) => void;
}

/** The informers of one kind, one for each namespace. As a source, it gives the UID of each domain that a change concerns. */
export class KindCache<T extends KubeObject> implements Source {
  readonly resource: Resource;
  readonly #informers: readonly { readonly namespace: string | undefined; readonly informer: Informer<T> }[];
  readonly #changes = new Channel(() => this.domainUIDs());
  readonly #sync: Wakeup;

  constructor(
    { scope, parse, domainOf, resource, labelSelector, metadataOnly, ifForbidden }: WatchedKind<T>,
    options: KindCacheOptions<T>,
  ) {
    this.resource = resource;
    this.#sync = new Wakeup(options.clock);
    this.#informers = (scope === 'driver' ? options.namespaces : [undefined]).map((namespace) => ({
      namespace,
      informer: new Informer({
        ...options,
        selection: { resource, namespace, labelSelector, metadataOnly },
        parse,
        ifForbidden,
        indexBy: domainOf,
        onChange: (uid, before, after) => {
          options.onChange(uid, before, after);
          this.#changes.send(uid);
        },
        onSync: (fault) => {
          this.#sync.ring();
          options.onSync(fault);
        },
      }),
    }));
  }

  get synced(): boolean {
    return this.#informers.every(({ informer }) => informer.synced);
  }

  get isWatching(): boolean {
    return this.#informers.every(({ informer }) => informer.isWatching);
  }

  subscribe(enqueue: (uid: string) => void): () => void {
    return this.#changes.subscribe(enqueue);
  }

  async run(signal: AbortSignal): Promise<void> {
    await Promise.all(this.#informers.map(({ informer }) => informer.run(signal)));
  }

  /** Resolves when a list has arrived or failed. */
  nextSync(signal: AbortSignal): Promise<void> {
    return this.#sync.wait(Infinity, signal);
  }

  of(uid: string): T[] {
    return ([] as T[]).concat(...this.#informers.map(({ informer }) => informer.byIndex(uid)));
  }

  has(uid: string): boolean {
    return this.#informers.some(({ informer }) => informer.hasIndexKey(uid));
  }

  domainUIDs(): string[] {
    return this.#informers.flatMap(({ informer }) => informer.indexKeys());
  }

  informerIn(namespace?: string): Informer<T> {
    const found = this.#informers.find((each) => (each.namespace ?? namespace) === namespace);
    if (!found) throw new Error(`no informer watches ${this.resource.plural} in ${namespace}`);
    return found.informer;
  }

  /** Lists the objects with a domain's label. With a field selector it only adds and updates, and removes nothing. */
  async refresh(uid: string, call: CallOptions, fieldSelector?: string): Promise<void> {
    const labelSelector = `${DOMAIN_LABEL}=${uid}`;
    const lists = this.#informers.map(({ informer }) =>
      fieldSelector
        ? informer.refreshSome({ labelSelector, fieldSelector }, call)
        : informer.refreshIndexKey(uid, labelSelector, call),
    );
    await Promise.all(lists);
  }
}

/** The cache of any kind, for callers that do not look into its objects. */
export interface AnyKindCache extends Omit<KindCache<KubeObject>, 'informerIn'> {
  informerIn(namespace?: string): AnyInformer;
}

export type AnyInformer = Pick<Informer<KubeObject>, 'get' | 'absorb' | 'forget' | 'refresh'>;
