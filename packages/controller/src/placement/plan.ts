/** Chooses racks for all gangs that wait. It remembers nothing: released pods and stored choices say what was promised. */
import { RACK_LABEL } from '@compute-domains/api/names';
import type { Obstacle, RackChoice } from '@compute-domains/api/rack-choice';
import { type Block, blocksOf, type Gang, type GangPod, podsInAll } from './blocks.ts';
import type { Fleet, Hosts, Need } from './fleet.ts';
import { type Demand, goesBefore, Promises } from './promises.ts';

export interface Release {
  readonly pod: GangPod;
  /** Undefined for a pod that prefers a rack, when none has a node for it. */
  readonly rack: string | undefined;
}

export interface Decision<G extends Gang = Gang> {
  readonly gang: G;
  readonly releases: readonly Release[];
  /** Where its pods are or will be. Empty while it has no place. */
  readonly racks: RackChoice['racks'];
  readonly obstacle: Obstacle | undefined;
}

export function hasStarted({ pods }: Gang): boolean {
  return pods.some(({ state }) => state === 'released' || state === 'bound');
}

export type Turn = Pick<Gang, 'priority' | 'createdAt' | 'key'>;

export function byPriorityAndAge(a: Turn, b: Turn): number {
  const compare = (x: string, y: string): number => Number(x > y) - Number(x < y);
  return b.priority - a.priority || compare(a.createdAt, b.createdAt) || compare(a.key, b.key);
}

/** `rivals` are the other pods that the scheduler is about to place, in whichever rack it likes. */
export function planPlacement<G extends Gang>(
  fleet: Fleet,
  gangs: readonly G[],
  rivals: readonly Need[],
): Decision<G>[] {
  const promises = new Promises();
  const ordered = gangs.toSorted(byPriorityAndAge);
  const plannerOf = (gang: G): GangPlanner<G> => new GangPlanner(gang, fleet, promises);
  const started = ordered.filter(hasStarted).map(plannerOf);
  for (const planner of started) planner.promiseReleased();
  for (const planner of started) planner.followChoice();
  const decisions = started.map((planner) => planner.decide());
  for (const { need, count } of tally(rivals)) {
    for (const [rack, hosts] of fleet.hostsByRack(need, '')) promises.add(rack, [{ gang: '', hosts, count }]);
  }
  const waiting = ordered.filter((gang) => !hasStarted(gang) && gang.pods.some(({ state }) => state === 'gated'));
  return [...decisions, ...waiting.map((gang) => plannerOf(gang).decide())];
}

function tally(needs: readonly Need[]): { need: Need; count: number }[] {
  const counts = new Map<string, { need: Need; count: number }>();
  for (const need of needs) counts.set(need.id, { need, count: (counts.get(need.id)?.count ?? 0) + 1 });
  return [...counts.values()];
}

const sizeOf = ({ gated, toCome }: Block): number => gated.length + toCome;
const nodes = (count: number): string => `${count} ${count === 1 ? 'node' : 'nodes'}`;

class GangPlanner<G extends Gang> {
  readonly #gang: G;
  readonly #fleet: Fleet;
  readonly #promises: Promises;
  /** Pods that are still to come are taken to be like most of those that exist. */
  readonly #usualNeed: Need;
  /** How many of its pods each rack has, or has been promised. */
  readonly #racks = new Map<string, number>();
  readonly #blocks: readonly Block[];
  /** The blocks that have no rack yet. */
  #open: readonly Block[];
  #releases: Release[] = [];
  #obstacle: Obstacle | undefined;

  constructor(gang: G, fleet: Fleet, promises: Promises) {
    const [usual] = tally(gang.pods.map(({ need }) => need)).sort((a, b) => b.count - a.count);
    if (!usual) throw new Error(`gang ${gang.key} has no pods`);
    this.#gang = gang;
    this.#fleet = fleet;
    this.#promises = promises;
    this.#usualNeed = usual.need;
    for (const { rack } of gang.pods) if (rack) this.#count(rack, 1);
    const blocks = blocksOf(gang);
    if (typeof blocks === 'string') this.#obstacle = { reason: 'CannotBePlaced', message: blocks };
    this.#blocks = typeof blocks === 'string' ? [] : blocks;
    this.#open = this.#blocks.filter(({ rack }) => !rack);
  }

  promiseReleased(): void {
    const released = this.#gang.pods.filter(({ state }) => state === 'released');
    for (const rack of released.length > 0 ? this.#racks.keys() : []) {
      const gated = released.filter((pod) => pod.rack === rack);
      const demands = this.#demands(rack, [{ rack, gated, toCome: 0 }]);
      if (demands.some(({ hosts, count }) => hosts.size < count)) this.#rackIsShort(rack, gated);
      this.#promises.add(rack, demands);
    }
  }

  /** Other gangs were placed around the stored choice, so the rest of a gang that has started keeps to it. */
  followChoice(): void {
    for (const block of this.#blocks) if (block.rack) this.#complete(block, block.rack);
    for (const [rack, pods] of Object.entries(this.#gang.formerRacks)) this.#open = this.#fill(rack, this.#open, pods);
  }

  decide(): Decision<G> {
    this.#place(this.#open);
    const racks = Object.fromEntries(this.#racks);
    return { gang: this.#gang, releases: this.#inStages(), racks, obstacle: this.#obstacle };
  }

  #place(open: readonly Block[]): void {
    if (open.length === 0) return;
    const takeBack = this.#promises.checkpoint();
    const left = this.#pack(open);
    if (left.length === 0) return;
    if (!this.#gang.isRequired) {
      // A pod that may go anywhere would take the nodes that are promised to others, so it waits until those are bound.
      const hasNoNode = ({ need }: GangPod): boolean => this.#fleet.hostsByRack(need, this.#gang.domainUID).size === 0;
      const unplaced = left.flatMap(({ gated }) => gated).filter(hasNoNode);
      this.#releases = [...this.#releases, ...unplaced.map((pod) => ({ pod, rack: undefined }))];
      return;
    }
    if (!hasStarted(this.#gang)) {
      takeBack();
      this.#releases = [];
      this.#racks.clear();
    }
    if (open.some(({ gated }) => gated.length > 0)) this.#obstacle ??= this.#nearestMiss(open, left);
  }

  /** The rest of a block can only follow its first pods. Nodes there are kept for it, even while they are too few. */
  #complete(block: Block, rack: string): void {
    const { gated } = block;
    if (this.#promises.admits(rack, this.#demands(rack, [{ ...block, toCome: 0 }]))) {
      this.#take(rack, block);
    } else {
      this.#rackIsShort(rack, gated);
      this.#promises.add(rack, this.#demands(rack, [block]));
      this.#count(rack, sizeOf(block));
    }
  }

  /** Puts blocks into as few racks as it can, and returns those that found no room. */
  #pack(blocks: readonly Block[]): readonly Block[] {
    const { formerRacks, size } = this.#gang;
    const familiar = new Set([...this.#racks.keys(), ...Object.keys(formerRacks)]);
    const candidates = this.#spareByRack(blocks).map((each) => ({ ...each, isNew: Number(!familiar.has(each.rack)) }));
    // A gang of unknown size may be larger than it looks, so it gets the most room and not the least.
    const tightestFirst = candidates.toSorted((a, b) => a.isNew - b.isNew || (size ? 1 : -1) * (a.spare - b.spare));
    const roomiestFirst = candidates.toSorted((a, b) => b.spare - a.spare || a.isNew - b.isNew);
    const count = (some: readonly Block[]): number => some.reduce((sum, block) => sum + sizeOf(block), 0);
    const known = roomiestFirst.filter(({ isNew }) => !isNew);
    const fitsAsBefore = known.reduce((sum, { spare }) => sum + spare, 0) >= count(blocks);

    let left = blocks;
    for (const next of fitsAsBefore ? new Set([...known, ...roomiestFirst]) : roomiestFirst) {
      const [rest, pods] = [left, count(left)];
      const whole = tightestFirst.find(
        ({ rack }) =>
          pods <= (this.#fleet.sizes.get(rack) ?? 0) && this.#promises.admits(rack, this.#demands(rack, rest)),
      );
      if (whole) {
        for (const block of rest) this.#take(whole.rack, block);
        return [];
      }
      if (blocks.length === 1) break;
      left = this.#fill(next.rack, rest);
      if (left.length === 0) break;
    }
    return left;
  }

  /** Returns the blocks that the rack has no room for. */
  #fill(rack: string, blocks: readonly Block[], mostPods = Infinity): Block[] {
    const refused = new Set<string>();
    return blocks.filter((block) => {
      if ((this.#racks.get(rack) ?? 0) + sizeOf(block) > mostPods) return true;
      const kind = `${block.toCome} ${block.gated.map(({ need }) => need.id)}`;
      if (refused.has(kind) || !this.#promises.admits(rack, this.#demands(rack, [block]))) return refused.add(kind);
      this.#take(rack, block);
      return false;
    });
  }

  /** For each rack that has a node for any of the blocks' pods, how many of them it could take at most. In order of name. */
  #spareByRack(blocks: readonly Block[]): { rack: string; spare: number }[] {
    const { key, domainUID } = this.#gang;
    const spares = new Map<string, number>();
    for (const { need } of tally([this.#usualNeed, ...blocks.flatMap(({ gated }) => gated.map(({ need }) => need))])) {
      for (const [rack, hosts] of this.#fleet.hostsByRack(need, domainUID)) {
        spares.set(rack, Math.max(spares.get(rack) ?? 0, this.#promises.spare(rack, key, hosts)));
      }
    }
    return [...spares.keys()].sort().map((rack) => ({ rack, spare: spares.get(rack) ?? 0 }));
  }

  #take(rack: string, block: Block): void {
    this.#promises.add(rack, this.#demands(rack, [block]));
    this.#count(rack, sizeOf(block));
    for (const pod of block.gated) this.#releases.push({ pod, rack });
  }

  #count(rack: string, pods: number): void {
    this.#racks.set(rack, (this.#racks.get(rack) ?? 0) + pods);
  }

  #hosts(rack: string, need: Need): Hosts {
    return this.#fleet.hostsIn(rack, need, this.#gang.domainUID);
  }

  #demands(rack: string, blocks: readonly Block[]): Demand[] {
    const counts = new Map<Hosts, number>();
    const add = (need: Need, count: number): void => {
      const hosts = this.#hosts(rack, need);
      if (count > 0) counts.set(hosts, (counts.get(hosts) ?? 0) + count);
    };
    for (const { gated, toCome } of blocks) {
      for (const { need } of gated) add(need, 1);
      add(this.#usualNeed, toCome);
    }
    return [...counts].map(([hosts, count]) => ({ gang: this.#gang.key, hosts, count }));
  }

  /** Holds a pod back while it could take one of the few nodes that suit another pod of the gang. */
  #inStages(): Release[] {
    const released = this.#gang.pods.flatMap((pod) => (pod.state === 'released' ? { pod, rack: pod.rack } : []));
    const unbound = new Map<string, Set<Hosts>>();
    for (const { pod, rack } of [...released, ...this.#releases]) {
      if (rack) unbound.set(rack, (unbound.get(rack) ?? new Set<Hosts>()).add(this.#hosts(rack, pod.need)));
    }
    return this.#releases.filter(
      ({ pod, rack }) =>
        !rack || ![...(unbound.get(rack) ?? [])].some((hosts) => goesBefore(hosts, this.#hosts(rack, pod.need))),
    );
  }

  #rackIsShort(rack: string, pods: readonly GangPod[]): void {
    const spares = pods.map(({ need }) => this.#promises.spare(rack, this.#gang.key, this.#hosts(rack, need)));
    const free = spares.reduce((least, spare) => Math.min(least, spare), pods.length - 1);
    const message = `needs ${nodes(pods.length)} more in rack ${rack}, which has ${free} free`;
    this.#obstacle ??= { reason: 'RackTooFull', message };
  }

  #nearestMiss(blocks: readonly Block[], left: readonly Block[]): Obstacle {
    const { segment } = this.#gang;
    const wanted = segment ?? podsInAll(this.#gang);
    const largest = Math.max(0, ...this.#fleet.sizes.values());
    if (largest < wanted) {
      const fact = largest > 0 ? `the largest has ${largest}` : `no node has the label ${RACK_LABEL}`;
      return { reason: 'CannotBePlaced', message: `needs ${nodes(wanted)} in one rack; ${fact}` };
    }
    const reason = 'WaitingForRack';
    if (segment !== undefined) {
      const room = blocks.length - left.length;
      return {
        reason,
        message: `needs ${blocks.length} × ${nodes(segment)}, each in one rack; there is room for ${room}`,
      };
    }
    const [best] = this.#spareByRack(blocks).sort((a, b) => b.spare - a.spare);
    if (!best?.spare)
      return { reason, message: `needs ${nodes(wanted)}; no rack has a free node that its pods may use` };
    const but = best.spare >= wanted ? ', but some of its pods cannot use them' : '';
    return { reason, message: `needs ${nodes(wanted)}; rack ${best.rack} has ${best.spare} free${but}` };
  }
}
