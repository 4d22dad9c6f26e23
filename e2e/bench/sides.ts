import type { Side, SideName, Suite } from './suite.ts';

/** The clusters that are running. Those of one suite are stopped before another's start, unless the two share them. */
export class Sides {
  readonly #running = new Map<SideName, Side>();
  #owner: Suite<Side> | string | undefined;

  async get(suite: Suite<Side>, name: SideName): Promise<Side> {
    const owner = suite.sharedCluster ?? suite;
    if (owner !== this.#owner) await this.stop();
    this.#owner = owner;
    const side = this.#running.get(name) ?? (await suite.start(name));
    this.#running.set(name, side);
    return side;
  }

  async stop(): Promise<void> {
    await Promise.all([...this.#running.values()].map((side) => side.stop()));
    this.#running.clear();
  }
}
