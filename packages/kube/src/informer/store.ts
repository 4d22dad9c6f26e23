import { isNewer, type KubeObject } from '../client/resource.ts';

export interface StoreOptions<T> {
  /** Objects are grouped by this key, and those without one are not kept. */
  readonly indexBy: (item: T) => string | undefined;
  readonly onChange: (group: string, before: T | undefined, after: T | undefined) => void;
}

export interface Named {
  readonly name: string;
  readonly namespace?: string | undefined;
  readonly uid?: string | undefined;
}

function keyOf({ namespace, name }: Named): string {
  return `${namespace ?? ''}/${name}`;
}

/**
 * The newest known version of each object. It hears from a watch and from replies to requests, in any order, and
 * never moves backwards: a reconciler sees its own writes at once and does not repeat them.
 */
export class Store<T extends KubeObject> {
  readonly #options: StoreOptions<T>;
  readonly #items = new Map<string, T>();
  readonly #groups = new Map<string, Map<string, T>>();
  /** The UIDs of objects known to be gone, by key, until the watch has caught up with that. */
  readonly #buried = new Map<string, string>();
  #version = '';

  constructor(options: StoreOptions<T>) {
    this.#options = options;
  }

  /** How far the watch has come. */
  get version(): string {
    return this.#version;
  }

  get(named: Named): T | undefined {
    return this.#items.get(keyOf(named));
  }

  byIndex(group: string): T[] {
    return [...(this.#groups.get(group)?.values() ?? [])];
  }

  indexKeys(): string[] {
    return [...this.#groups.keys()];
  }

  /** The UIDs that requests have found gone. */
  buriedUIDs(): ReadonlySet<string> {
    return new Set(this.#buried.values());
  }

  /** Swaps a list in whole. It overrules what was found gone before it was asked for: a lost label can come back. */
  replace(items: readonly T[], version: string, buriedEarlier?: ReadonlySet<string>): void {
    const listed = new Map(items.map((item) => [keyOf(item.metadata), item]));
    // A list older than the watch's position means that etcd was restored: then nothing known is worth keeping.
    const rewound = isNewer(this.#version, version);
    this.#version = version;
    for (const [key, uid] of this.#buried)
      if (rewound || buriedEarlier?.has(uid) || listed.get(key)?.metadata.uid !== uid) this.#buried.delete(key);
    for (const key of new Set([...this.#items.keys(), ...listed.keys()])) {
      const known = this.#items.get(key)?.metadata.resourceVersion;
      const item = listed.get(key);
      if (known === item?.metadata.resourceVersion || (known && !rewound && isNewer(known, version))) continue;
      this.#set(key, item);
    }
  }

  /** Takes a watch event; `item` is undefined for a deletion, and `named` too for a bookmark. */
  observe(version: string, named?: Named, item?: T): void {
    this.#version = version;
    if (!named) return;
    if (!item && this.#buried.get(keyOf(named)) === named.uid) this.#buried.delete(keyOf(named));
    const known = this.get(named)?.metadata.resourceVersion;
    if (known === undefined || isNewer(version, known) || (!item && version === known)) this.#set(keyOf(named), item);
  }

  /** Takes an object from a reply. */
  remember(item: T): void {
    const version = item.metadata.resourceVersion;
    const known = this.get(item.metadata)?.metadata.resourceVersion ?? '';
    // What the watch has passed may have been deleted since, and must not come back.
    if (isNewer(version, this.#version) && isNewer(version, known)) this.#set(keyOf(item.metadata), item);
  }

  /** Drops an object that a request found gone, unless another has taken its name since. */
  forget({ metadata }: KubeObject): void {
    if (this.get(metadata)?.metadata.uid !== metadata.uid) return;
    this.#buried.set(keyOf(metadata), metadata.uid);
    this.#set(keyOf(metadata), undefined);
  }

  #set(key: string, item: T | undefined): void {
    const { indexBy, onChange } = this.#options;
    if (item && this.#buried.get(key) === item.metadata.uid) return;
    const before = this.#items.get(key);
    const oldGroup = before && indexBy(before);
    const newGroup = item && indexBy(item);
    if (oldGroup !== undefined && oldGroup !== newGroup) {
      const members = this.#groups.get(oldGroup);
      members?.delete(key);
      if (members?.size === 0) this.#groups.delete(oldGroup);
      this.#items.delete(key);
      onChange(oldGroup, before, undefined);
    }
    if (item && newGroup !== undefined) {
      this.#items.set(key, item);
      this.#groups.set(newGroup, (this.#groups.get(newGroup) ?? new Map<string, T>()).set(key, item));
      onChange(newGroup, oldGroup === newGroup ? before : undefined, item);
    }
  }
}
