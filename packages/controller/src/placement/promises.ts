/**
 * The nodes that are promised to pods which are not bound yet. A pod is held only to a rack, and the scheduler may give it any
 * node there that suits it. So a promise counts as kept only if it holds whichever nodes the other pods take.
 */
import type { Hosts } from './fleet.ts';

export interface Demand {
  readonly gang: string;
  /** Of one rack. */
  readonly hosts: Hosts;
  readonly count: number;
}

function overlap(a: Hosts, b: Hosts): number {
  if (a === b) return a.size;
  let shared = 0;
  for (const host of a) if (b.has(host)) shared++;
  return shared;
}

/** Within a gang, the pods with fewer nodes to choose from are released first, so the others cannot take those nodes. */
export function goesBefore(first: Hosts, second: Hosts): boolean {
  return first.size < second.size && overlap(first, second) > 0;
}

/** The nodes that are left for a demand if all the others take as many of them as they can. */
function leftFor(demand: Demand, all: readonly Demand[]): number {
  let left = demand.hosts.size;
  for (const other of all) {
    if (other === demand || (other.gang === demand.gang && goesBefore(demand.hosts, other.hosts))) continue;
    left -= Math.min(other.count, overlap(demand.hosts, other.hosts));
  }
  return left;
}

function merged(earlier: readonly Demand[], added: readonly Demand[]): Demand[] {
  const all = [...earlier];
  for (const demand of added) {
    const index = all.findIndex(({ gang, hosts }) => gang === demand.gang && hosts === demand.hosts);
    if (index < 0) all.push(demand);
    else all[index] = { ...demand, count: demand.count + (all[index]?.count ?? 0) };
  }
  return all;
}

export class Promises {
  #byRack = new Map<string, readonly Demand[]>();

  /** Returns the function that takes back all that is promised from now on. */
  checkpoint(): () => void {
    const saved = new Map(this.#byRack);
    return () => {
      this.#byRack = saved;
    };
  }

  /** How many more pods could be promised these nodes. */
  spare(rack: string, gang: string, hosts: Hosts): number {
    return Math.max(0, leftFor({ gang, hosts, count: 0 }, this.#byRack.get(rack) ?? []));
  }

  /** Whether these demands can be met without breaking an earlier promise. */
  admits(rack: string, demands: readonly Demand[]): boolean {
    if (demands.some(({ hosts, count }) => hosts.size < count)) return false;
    const all = merged(this.#byRack.get(rack) ?? [], demands);
    const isAffected = (each: Demand): boolean => demands.some(({ hosts }) => overlap(hosts, each.hosts) > 0);
    return all.every((each) => !isAffected(each) || leftFor(each, all) >= each.count);
  }

  add(rack: string, demands: readonly Demand[]): void {
    this.#byRack.set(rack, merged(this.#byRack.get(rack) ?? [], demands));
  }
}
