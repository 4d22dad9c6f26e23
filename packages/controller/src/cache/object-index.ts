import type { KubeObject } from '@compute-domains/kube/client/resource';

/** A second way to find the objects that an informer holds. Feed it every change of that informer. */
export class ObjectIndex<T extends KubeObject> {
  readonly #keyOf: (object: T) => string | undefined;
  /** Nearly every key has one object, and a list of one costs far less than a map. */
  readonly #objects = new Map<string, readonly T[]>();

  constructor(keyOf: (object: T) => string | undefined) {
    this.#keyOf = keyOf;
  }

  get(key: string): readonly T[] {
    return this.#objects.get(key) ?? [];
  }

  keys(): Iterable<string> {
    return this.#objects.keys();
  }

  /** Returns the keys that the change concerns. */
  update(before: T | undefined, after: T | undefined): string[] {
    const [oldKey, newKey] = [before && this.#keyOf(before), after && this.#keyOf(after)];
    if (oldKey) {
      const rest = this.get(oldKey).filter((object) => object !== before);
      if (rest.length > 0) this.#objects.set(oldKey, rest);
      else this.#objects.delete(oldKey);
    }
    if (newKey && after) this.#objects.set(newKey, [...this.get(newKey), after]);
    return [oldKey, newKey === oldKey ? undefined : newKey].flatMap((key) => key || []);
  }
}
