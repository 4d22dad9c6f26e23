import { ApiError } from '@compute-domains/kube/client/api-error';
import type { KubeObject, ObjectRef, Resource } from '@compute-domains/kube/client/resource';
import { Store, type StoreOptions } from '@compute-domains/kube/informer/store';
import type { ModelStore, Stored } from './model-store.ts';
import { type Agent, type Routine, request } from './process.ts';

export interface ReplicaOptions<T> extends StoreOptions<T> {
  readonly name: string;
  readonly server: ModelStore;
  readonly resource: Resource;
  /** The label or field selector. */
  readonly selects: (object: Stored) => boolean;
  readonly parse: (raw: Stored) => T;
}

/** Parsing is most of the cost, and every cache sees the same versions. */
export function parsedOnce<T>(parse: (raw: unknown) => T): (raw: Stored) => T {
  const parsed = new WeakMap<Stored, T>();
  return (raw) => {
    const item = parsed.get(raw) ?? parse(raw);
    parsed.set(raw, item);
    return item;
  };
}

/** The product's store behind a watch that delivers one event a step, and so may be any distance behind. */
export class Replica<T extends KubeObject> extends Store<T> implements Agent {
  readonly name: string;
  readonly #options: ReplicaOptions<T>;
  #position = 0;

  constructor(options: ReplicaOptions<T>) {
    super(options);
    this.name = options.name;
    this.#options = options;
  }

  relist(): void {
    const { server, resource, selects, parse } = this.#options;
    this.#position = server.history.length;
    this.replace(server.list(resource).filter(selects).map(parse), server.version);
  }

  step(): boolean {
    const { server, resource, selects, parse } = this.#options;
    for (let change = server.history[this.#position]; change; change = server.history[this.#position]) {
      this.#position++;
      if (change.plural !== resource.plural) continue;
      const [before, after] = [change.before, change.after].map((object) =>
        object && selects(object) ? object : undefined,
      );
      if (!before && !after) continue;
      this.observe(change.version, (after ?? before)?.metadata, after && parse(after));
      return true;
    }
    return false;
  }

  absorb(raw: Stored): T {
    const item = this.#options.parse(raw);
    this.remember(item);
    return item;
  }

  /** Returns whether the read was answered. */
  *refresh(target: ObjectRef): Routine<boolean> {
    const before = this.get(target);
    const raw = yield* request(() => this.#options.server.get(target));
    if (raw instanceof ApiError) return false;
    if (raw) this.absorb(raw);
    else if (before) this.forget(before);
    return true;
  }
}
