import { isDeepStrictEqual } from 'node:util';
import type { List } from '../client/client.ts';
import { isNewer, type KubeObject } from '../client/resource.ts';

export interface StoreOptions<T> {
  /** Objects are indexed by this key, and those without one are not kept. */
  readonly indexBy: (item: T) => string | undefined;
  /** An object that moves from one index key to another is reported as gone under the first, and new under the second. */
  readonly onChange: (indexKey: string, before: T | undefined, after: T | undefined) => void;
}

export interface Named {
  readonly name: string;
  readonly namespace?: string | undefined;
  readonly uid?: string | undefined;
}

/** What a reply has shown about an object that the store does not hold, kept until the watch has caught up with it. */
interface Tombstone {
  /** Events up to this version are older than what is known. */
  readonly version: string;
  /** The object with this UID was deleted, at a version that is not known. */
  readonly deletedUID?: string | undefined;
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
  readonly #index = new Map<string, Map<string, T>>();
  readonly #tombstones = new Map<string, Tombstone>();
  /** For each index key that was listed ahead of the watch, the version of that list. */
  readonly #listedAt = new Map<string, string>();
  /** While a full list is under way, the keys that replies have told about since it was asked for. */
  #heardDuringList: Set<string> | undefined;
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

  byIndex(indexKey: string): T[] {
    return [...(this.#index.get(indexKey)?.values() ?? [])];
  }

  hasIndexKey(indexKey: string): boolean {
    return this.#index.has(indexKey);
  }

  indexKeys(): string[] {
    return [...this.#index.keys()];
  }

  /** Call it just before asking for the list that `replace` will get. */
  beginList(): void {
    this.#heardDuringList = new Set();
  }

  /**
   * Takes a full list. It overrules all that was known before it was asked for, whatever the versions say: after etcd
   * has been restored from a backup, the true state has lower versions than those seen before.
   */
  replace({ items, resourceVersion }: List<T>): void {
    const listed = new Map(items.map((item) => [keyOf(item.metadata), item]));
    const heard = this.#heardDuringList;
    this.#heardDuringList = undefined;
    this.#version = resourceVersion;
    for (const key of new Set([...this.#items.keys(), ...this.#tombstones.keys(), ...listed.keys()])) {
      const item = listed.get(key);
      if (heard?.has(key) && this.#knowsBetter(key, resourceVersion, item)) continue;
      this.#tombstones.delete(key);
      if (!isDeepStrictEqual(this.#items.get(key), item)) this.#set(key, item);
    }
    for (const [indexKey, version] of this.#listedAt) {
      if (!heard?.has(indexKey) || !isNewer(version, resourceVersion)) this.#listedAt.delete(indexKey);
      // The index key was listed again meanwhile, and what only the older list has is gone.
      else this.#dropUnlisted(indexKey, version, (key) => heard.has(key));
    }
  }

  /** Takes a list of all objects with one index key. */
  replaceIndexKey(indexKey: string, { items, resourceVersion }: List<T>): void {
    for (const item of items) this.remember(item);
    const listed = new Set(items.map(({ metadata }) => keyOf(metadata)));
    if (!this.#isAheadOfWatch(resourceVersion) || !isNewer(resourceVersion, this.#listedAt.get(indexKey) ?? '')) return;
    this.#listedAt.set(indexKey, resourceVersion);
    this.#heardDuringList?.add(indexKey);
    this.#dropUnlisted(indexKey, resourceVersion, (key) => listed.has(key));
  }

  /** Takes a watch event. `item` is undefined for a deletion. */
  observe(version: string, named: Named, item: T | undefined): void {
    const key = keyOf(named);
    this.#version = version;
    const known = this.#knownVersion(key);
    if (!isNewer(known, version) && (known !== version || !item)) this.#advance(key, version, item);
    const tombstone = this.#tombstones.get(key);
    if (!tombstone || isNewer(tombstone.version, version)) return;
    if (!tombstone.deletedUID || (!item && tombstone.deletedUID === named.uid)) this.#tombstones.delete(key);
  }

  /** Takes the watch's word that nothing else has changed up to this version. */
  bookmark(version: string): void {
    this.#version = version;
    for (const [key, tombstone] of this.#tombstones) {
      if (!tombstone.deletedUID && !isNewer(tombstone.version, version)) this.#tombstones.delete(key);
    }
    for (const [indexKey, listedAt] of this.#listedAt) if (!isNewer(listedAt, version)) this.#listedAt.delete(indexKey);
  }

  /** Takes an object from a reply. */
  remember(item: T): void {
    const key = keyOf(item.metadata);
    const version = item.metadata.resourceVersion;
    // A version that the watch has passed may have been deleted since, and must not come back.
    if (!this.#isAheadOfWatch(version) || !isNewer(version, this.#knownVersion(key))) return;
    this.#heardDuringList?.add(key);
    this.#advance(key, version, item);
  }

  /** Drops an object that a request found deleted, unless another has taken its name since. */
  forget({ metadata }: KubeObject): void {
    const key = keyOf(metadata);
    if (this.#items.get(key)?.metadata.uid !== metadata.uid) return;
    // A version that was learnt before the list under way may be from before a restore, and must not outlast that list.
    const isSuspect = this.#heardDuringList?.has(key) === false;
    this.#heardDuringList?.add(key);
    this.#tombstones.set(key, { version: isSuspect ? '' : this.#knownVersion(key), deletedUID: metadata.uid });
    this.#set(key, undefined);
  }

  #isAheadOfWatch(version: string): boolean {
    return isNewer(version, this.#version);
  }

  #knownVersion(key: string): string {
    return this.#items.get(key)?.metadata.resourceVersion ?? this.#tombstones.get(key)?.version ?? '';
  }

  #knowsBetter(key: string, listVersion: string, listed: T | undefined): boolean {
    const isDeleted = listed !== undefined && this.#tombstones.get(key)?.deletedUID === listed.metadata.uid;
    return isDeleted || isNewer(this.#knownVersion(key), listVersion);
  }

  /** An object that is missing here may still exist under another index key, so its later events must stay welcome. */
  #dropUnlisted(indexKey: string, listVersion: string, isListed: (key: string) => boolean): void {
    for (const [key, { metadata }] of [...(this.#index.get(indexKey) ?? [])]) {
      if (isListed(key) || isNewer(metadata.resourceVersion, listVersion)) continue;
      this.#advance(key, metadata.resourceVersion, undefined);
    }
  }

  /** Moves one object on to a newer version, unless a request has shown that it is gone by now. */
  #advance(key: string, version: string, item: T | undefined): void {
    const deletedUID = this.#tombstones.get(key)?.deletedUID;
    const indexKey = item && this.#options.indexBy(item);
    const isCurrent =
      indexKey !== undefined &&
      item?.metadata.uid !== deletedUID &&
      isNewer(version, this.#listedAt.get(indexKey) ?? '');
    if (isCurrent) this.#tombstones.delete(key);
    else if (deletedUID || this.#isAheadOfWatch(version)) this.#tombstones.set(key, { version, deletedUID });
    this.#set(key, isCurrent ? item : undefined);
  }

  #set(key: string, item: T | undefined): void {
    const { indexBy, onChange } = this.#options;
    const before = this.#items.get(key);
    const oldIndexKey = before && indexBy(before);
    const newIndexKey = item && indexBy(item);
    if (oldIndexKey !== undefined && oldIndexKey !== newIndexKey) {
      const members = this.#index.get(oldIndexKey);
      members?.delete(key);
      if (members?.size === 0) this.#index.delete(oldIndexKey);
      this.#items.delete(key);
      onChange(oldIndexKey, before, undefined);
    }
    if (item && newIndexKey !== undefined) {
      this.#items.set(key, item);
      this.#index.set(newIndexKey, (this.#index.get(newIndexKey) ?? new Map<string, T>()).set(key, item));
      onChange(newIndexKey, oldIndexKey === newIndexKey ? before : undefined, item);
    }
  }
}
