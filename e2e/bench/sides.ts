import type { Side, SideName, Suite } from './suite.ts';

/** The clusters that are running. Those of one suite are stopped before another's start, unless the two share them. */
export class Sides {
  readonly #running = new Map<SideName, Side>();
  #owner: Suite<Side> | string | undefined;

  async get(suite: Suite<Side>, names: readonly SideName[]): Promise<Side[]> {
    const owner = suite.sharedCluster ?? suite;
    if (owner !== this.#owner) await this.stop();
    this.#owner = owner;
    const sides = await Promise.all(names.map((name) => this.#running.get(name) ?? suite.start(name)));
    for (const side of sides) this.#running.set(side.name, side);
    return sides;
  }

  async stop(): Promise<void> {
    await Promise.all([...this.#running.values()].map((side) => side.stop()));
    this.#running.clear();
  }
}
