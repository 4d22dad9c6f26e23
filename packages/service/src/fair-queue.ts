/** A queue in which groups take turns, so that one group with a thousand items does not make the others wait. */
export class FairQueue<T> {
  /** The group whose turn is next comes first. Maps and sets keep the order of insertion. */
  readonly #groups = new Map<string, Set<T>>();
  #size = 0;

  get size(): number {
    return this.#size;
  }

  push(group: string, item: T): void {
    const items = this.#groups.get(group) ?? new Set<T>();
    if (!items.has(item)) this.#size++;
    this.#groups.set(group, items.add(item));
  }

  /** Takes the oldest item of the next group that may have a turn, and sends that group to the back. */
  shift(mayHaveTurn: (group: string) => boolean = () => true): T | undefined {
    for (const [group, items] of this.#groups) {
      if (!mayHaveTurn(group)) continue;
      for (const item of items) {
        this.delete(group, item);
        if (this.#groups.delete(group)) this.#groups.set(group, items);
        return item;
      }
    }
    return undefined;
  }

  delete(group: string, item: T): boolean {
    const items = this.#groups.get(group);
    if (!items?.delete(item)) return false;
    if (items.size === 0) this.#groups.delete(group);
    this.#size--;
    return true;
  }
}
