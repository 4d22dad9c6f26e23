/** Chooses racks for all gangs that wait. It remembers nothing: released pods and stored choices say what was promised. */
import { RACK_LABEL } from '@compute-domains/api/names';
import type { Obstacle, RackChoice } from '@compute-domains/api/rack-choice';
import { firstFew } from '@compute-domains/api/text';
import { type Block, blocksOf, type Gang, type GangPod, podsInAll } from './blocks.ts';
import type { Fleet, Hosts, Need } from './fleet.ts';
import { type Demand, Promises } from './promises.ts';
import { type Assignment, type Release, releasesOf } from './stages.ts';

export interface Decision<G extends Gang = Gang> {
  readonly gang: G;
  readonly releases: readonly Release[];
  /** Its scouts that have no node yet, each with the rack that it may take from now on, if any. */
  readonly scouts: readonly Assignment[];
  /** Whether nodes are promised to pods of it that are not bound. */
  readonly hasPromises: boolean;
  /** Where its pods are or will be. Empty while it has no place. */
  readonly racks: RackChoice['racks'];
  readonly obstacle: Obstacle | undefined;
}

function hasStarted({ pods }: Gang): boolean {
  return pods.some(({ state }) => state === 'released' || state === 'bound');
}

export function isUnderWay(gang: Gang): boolean {
  return hasStarted(gang) || gang.pods.some(({ state }) => state === 'scouting');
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
  const hasPlace = (gang: G): boolean =>
    hasStarted(gang) || gang.pods.some(({ state, rack }) => state === 'scouting' && rack);
  const placed = ordered.filter(hasPlace).map(plannerOf);
  for (const planner of placed) planner.promiseReleased();
  for (const planner of placed) planner.completeBlocks();
  for (const planner of placed) planner.followChoice();
  for (const planner of placed) planner.place();
  for (const { need, count } of tally(rivals)) {
    for (const [rack, hosts] of fleet.hostsByRack(need, '')) promises.add(rack, [{ gang: '', hosts, count }]);
  }
  const waits = (gang: G): boolean => isUnderWay(gang) || gang.pods.some(({ state }) => state === 'gated');
  const waiting = ordered.filter((gang) => !hasPlace(gang) && waits(gang)).map(plannerOf);
  for (const planner of waiting) planner.place();
  const planners = [...placed, ...waiting];
  for (const planner of planners) planner.tryRefusedRacks();
  return planners.map((planner) => planner.decision);
}

function tally(needs: readonly Need[]): { need: Need; count: number }[] {
  const counts = new Map<string, { need: Need; count: number }>();
  for (const need of needs) counts.set(need.id, { need, count: (counts.get(need.id)?.count ?? 0) + 1 });
  return [...counts.values()];
}

/** Pods that are still to come are taken to be like most of the gang's: by its templates if those differ, or else by its pods. */
function usualNeedOf({ key, pods, size }: Gang): Need {
  const usual = tally(pods.map(({ need }) => need.common ?? need)).sort((a, b) => b.count - a.count)[0]?.need;
  if (!usual) throw new Error(`gang ${key} has no pods`);
  if (!size?.main) return usual;
  const { placement, requests } = size.main;
  // Admission gives pods tolerations that their templates lack.
  const tolerations = [...placement.tolerations, ...usual.placement.tolerations];
  const { evictsBelow } = usual;
  const main = { placement: { ...placement, tolerations }, requests, evictsBelow, mayClaimGpus: false, podTerms: [] };
  return { ...main, id: JSON.stringify(main) };
}

const sizeOf = ({ gated, toCome }: Block): number => gated.length + toCome;
const nodes = (count: number): string => `${count} ${count === 1 ? 'node' : 'nodes'}`;

class GangPlanner<G extends Gang> {
  readonly #gang: G;
  readonly #fleet: Fleet;
  readonly #promises: Promises;
  readonly #usualNeed: Need;
  /** How many of its pods each rack has, or has been promised. */
  readonly #racks = new Map<string, number>();
  readonly #blocks: readonly Block[];
  /** The blocks that have no rack yet. */
  #open: readonly Block[];
  #assigned: Assignment[] = [];
  /** The racks that have refused its scouts, oldest first. */
  readonly #refused: readonly string[];
  #obstacle: Obstacle | undefined;

  constructor(gang: G, fleet: Fleet, promises: Promises) {
    this.#gang = gang;
    this.#fleet = fleet;
    this.#promises = promises;
    this.#usualNeed = usualNeedOf(gang);
    this.#refused = [...(gang.refusals?.keys() ?? [])];
    for (const { rack, state } of gang.pods) if (rack && state !== 'scouting') this.#count(rack, 1);
    const blocks = blocksOf(gang, fleet.nodeCount);
    if (typeof blocks === 'string') this.#obstacle = { reason: 'CannotBePlaced', message: blocks };
    this.#blocks = typeof blocks === 'string' ? [] : blocks;
    this.#open = this.#blocks.filter(({ rack }) => !rack);
  }

  promiseReleased(): void {
    const released = this.#gang.pods.filter(({ state }) => state === 'released');
    for (const rack of released.length > 0 ? this.#racks.keys() : []) {
      const gated = released.filter((pod) => pod.rack === rack);
      const demands = this.#demands(rack, [{ rack, gated, toCome: 0 }]);
      if (this.#gang.isRequired && demands.some(({ hosts, count }) => hosts.size < count))
        this.#rackIsShort(rack, gated);
      this.#promises.add(rack, demands);
    }
  }

  completeBlocks(): void {
    for (const block of this.#blocks) if (block.rack) this.#complete(block, block.rack);
  }

  /** Other gangs were placed around a scout's rack and around the stored choice, so the gang keeps to them while they fit. */
  followChoice(): void {
    this.#open = this.#open.filter((block) => {
      const rack = block.gated.find(({ state }) => state === 'scouting')?.rack;
      return !rack || this.#refused.includes(rack) || this.#fill(rack, [block]).length > 0;
    });
    for (const [rack, pods] of Object.entries(this.#gang.formerRacks)) {
      if (!this.#refused.includes(rack)) this.#open = this.#fill(rack, this.#open, pods);
    }
  }

  place(): void {
    const open = this.#open;
    const left = this.#placeAvoiding(this.#refused);
    if (left.length === 0) return;
    if (!this.#gang.isRequired) {
      // A pod that may go anywhere would take the nodes that are promised to others, so it waits until those are bound.
      const hasNoNode = ({ need }: GangPod): boolean => this.#fleet.hostsByRack(need, this.#gang.domainUID).size === 0;
      const unplaced = left.flatMap(({ gated }) => gated).filter(hasNoNode);
      this.#assigned = [...this.#assigned, ...unplaced.map((pod) => ({ pod, rack: undefined }))];
    } else if (open.some(({ gated }) => gated.length > 0)) this.#obstacle ??= this.#nearestMiss(open, left);
  }

  /** What made the scheduler refuse a scout may pass. So it tries the racks again in turn, but only those that no other gang takes. */
  tryRefusedRacks(): void {
    const verdict = [...(this.#gang.refusals?.values() ?? [])].at(-1);
    if (verdict === undefined || this.#open.length === 0 || this.#placeAvoiding([]).length > 0) return;
    const message = `the scheduler has refused its first pod in each rack that has room: ${verdict}`;
    this.#obstacle = { reason: 'WaitingForRack', message };
  }

  get decision(): Decision<G> {
    const gang = this.#gang;
    const rackOf = new Map(this.#assigned.map(({ pod, rack }) => [pod, rack]));
    const bound = gang.pods.filter(({ state, rack }) => state === 'bound' && rack).length;
    return {
      gang,
      releases: releasesOf(gang, this.#blocks, this.#assigned, (rack, need) => this.#hosts(rack, need)),
      scouts: gang.pods.flatMap((pod) => (pod.state === 'scouting' ? { pod, rack: rackOf.get(pod) } : [])),
      hasPromises: [...this.#racks.values()].reduce((sum, pods) => sum + pods, 0) > bound,
      racks: Object.fromEntries(this.#racks),
      obstacle: this.#obstacle,
    };
  }

  /** Returns the blocks that found no room. A gang that must be whole and has not started then keeps nothing. */
  #placeAvoiding(avoided: readonly string[]): readonly Block[] {
    if (this.#open.length === 0) return [];
    const takeBack = this.#promises.checkpoint();
    const left = this.#pack(this.#open, avoided);
    this.#open = left;
    if (left.length > 0 && this.#gang.isRequired && !hasStarted(this.#gang)) {
      takeBack();
      [this.#assigned, this.#open] = [[], this.#blocks];
      this.#racks.clear();
    }
    return left;
  }

  /**
   * The rest of a block can only follow its first pods. Nodes there are kept for it, even while they are too few. The pods that fit go
   * at once: a rolling update removes more old pods only when some new ones run.
   */
  #complete(block: Block, rack: string): void {
    if (this.#promises.admits(rack, this.#demands(rack, [{ ...block, toCome: 0 }]))) {
      this.#take(rack, block);
      return;
    }
    const singly = block.gated.map((pod) => ({ rack, gated: [pod], toCome: 0 }));
    const rest = { ...block, gated: this.#fill(rack, singly).flatMap(({ gated }) => gated) };
    if (rest.gated.length > 0) this.#rackIsShort(rack, rest.gated);
    this.#promises.add(rack, this.#demands(rack, [rest]));
    this.#count(rack, sizeOf(rest));
  }

  /** Puts blocks into as few racks as it can, and returns those that found no room. */
  #pack(blocks: readonly Block[], avoided: readonly string[]): readonly Block[] {
    const { formerRacks, size } = this.#gang;
    const count = (some: readonly Block[]): number => some.reduce((sum, block) => sum + sizeOf(block), 0);
    const wanted = count(blocks);
    const familiar = new Set([...this.#racks.keys(), ...Object.keys(formerRacks)]);
    const candidates = this.#spareByRack(blocks)
      .filter(({ rack }) => !avoided.includes(rack))
      .map(({ rack, spare, evictions }) => ({
        ...{ rack, spare, isNew: Number(!familiar.has(rack)) },
        // A rack in which nobody has to be evicted comes first, and one that has just refused the gang comes last.
        doubt: 2 * (this.#refused.indexOf(rack) + 1) + Number(evictions > 0 && spare - evictions < wanted),
      }));
    // A gang of unknown size may be larger than it looks, so it gets the most room and not the least.
    const tightestFirst = candidates.toSorted(
      (a, b) => a.doubt - b.doubt || a.isNew - b.isNew || (size ? 1 : -1) * (a.spare - b.spare),
    );
    const roomiestFirst = candidates.toSorted((a, b) => a.doubt - b.doubt || b.spare - a.spare || a.isNew - b.isNew);
    const known = roomiestFirst.filter(({ isNew }) => !isNew);
    const fitsAsBefore = known.reduce((sum, { spare }) => sum + spare, 0) >= wanted;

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
  #spareByRack(blocks: readonly Block[]): { rack: string; spare: number; evictions: number }[] {
    const { key, domainUID } = this.#gang;
    const needs = blocks.flatMap(({ gated, toCome }) => [
      ...gated.map(({ need }) => need),
      ...(toCome > 0 ? [this.#usualNeed] : []),
    ]);
    const best = new Map<string, { rack: string; spare: number; evictions: number }>();
    for (const { need } of tally(needs)) {
      for (const [rack, hosts] of this.#fleet.hostsByRack(need, domainUID)) {
        const spare = this.#promises.spare(rack, key, hosts);
        if (spare > (best.get(rack)?.spare ?? -1))
          best.set(rack, { rack, spare, evictions: this.#fleet.evictionsAmong(hosts) });
      }
    }
    return [...best.values()].sort((a, b) => (a.rack < b.rack ? -1 : 1));
  }

  #take(rack: string, block: Block): void {
    this.#promises.add(rack, this.#demands(rack, [block]));
    this.#count(rack, sizeOf(block));
    for (const pod of block.gated) this.#assigned.push({ pod, rack });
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

  #rackIsShort(rack: string, pods: readonly GangPod[]): void {
    const spares = pods.map(({ need }) => this.#promises.spare(rack, this.#gang.key, this.#hosts(rack, need)));
    const free = spares.reduce((least, spare) => Math.min(least, spare), pods.length - 1);
    const message = `needs ${nodes(pods.length)} more in rack ${rack}, which has ${free} free${this.#outOfService(rack)}`;
    this.#obstacle ??= { reason: 'RackTooFull', message };
  }

  #outOfService(rack: string): string {
    const rooms = this.#fleet.outOfService.get(rack) ?? [];
    const named = rooms.map(({ node, problems }) => `${node.name} (${problems[0]?.reason})`).sort();
    return named.length > 0 ? `; out of service there: ${firstFew(named)}` : '';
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
      const needs = `needs ${blocks.length} × ${nodes(segment)}, each in one rack`;
      const most = [...this.#fleet.sizes.values()].reduce((sum, size) => sum + Math.floor(size / segment), 0);
      if (most < blocks.length)
        return { reason: 'CannotBePlaced', message: `${needs}; even empty, the racks hold ${most}` };
      return { reason, message: `${needs}; there is room for ${blocks.length - left.length}` };
    }
    const byRoom = this.#spareByRack(blocks).sort((a, b) => b.spare - a.spare);
    // No job's end will bring back a node that is cordoned or broken, so a rack that lacks only such nodes is the one to name.
    const lacksOnlyRepair = ({ rack, spare }: (typeof byRoom)[number]): boolean =>
      spare + (this.#fleet.outOfService.get(rack)?.length ?? 0) >= wanted;
    const best = byRoom.find(lacksOnlyRepair) ?? byRoom[0];
    if (!best?.spare)
      return { reason, message: `needs ${nodes(wanted)}; no rack has a free node that its pods may use` };
    const but = best.spare >= wanted ? ', but some of its pods cannot use them' : this.#outOfService(best.rack);
    return { reason, message: `needs ${nodes(wanted)}; rack ${best.rack} has ${best.spare} free${but}` };
  }
}
