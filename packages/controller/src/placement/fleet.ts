/** Which nodes of each rack can take a pod. */
import { type Amounts, isGpuResource } from '@compute-domains/api/gpus';
import { RACK_LABEL } from '@compute-domains/api/names';
import { exclusionOf, meets, type Requirement } from '@compute-domains/api/placement';
import type { NodeRoom } from '@compute-domains/api/room';
import type { Shape } from './pod.ts';

export interface Host {
  readonly room: NodeRoom;
  /** By the pods that are bound to it, in thousandths. */
  readonly requested: Amounts;
  /** The UID of a domain that still has the node, although its pod there is terminating or gone. */
  readonly leftBy: string | undefined;
}

/** A shape, with what its affinities to other pods ask of a node just now. They are part of its `id`. */
export interface Need extends Shape {
  readonly nearOthers?: readonly Requirement[];
}

export type Hosts = ReadonlySet<Host>;

const NONE: Hosts = new Set();

function rackOf({ room }: Host): string {
  return room.node.labels[RACK_LABEL] ?? '';
}

/** The nodes that are in racks, at one moment. */
export class Fleet {
  /** How many nodes each rack has, in whatever state. */
  readonly sizes = new Map<string, number>();
  readonly #vacant: Host[] = [];
  readonly #leftBy = new Map<string, Host[]>();
  readonly #resources = new Set<string>();
  readonly #found = new Map<string, ReadonlyMap<string, Hosts>>();

  constructor(hosts: Iterable<Host>) {
    for (const host of hosts) {
      const { room, leftBy } = host;
      const rack = rackOf(host);
      if (!rack) continue;
      this.sizes.set(rack, (this.sizes.get(rack) ?? 0) + 1);
      for (const name in room.node.offers) this.#resources.add(name);
      if (room.problems.length > 0) continue;
      if (!room.isHeld) this.#vacant.push(host);
      else if (leftBy) this.#leftBy.set(leftBy, [...(this.#leftBy.get(leftBy) ?? []), host]);
    }
  }

  hostsIn(rack: string, need: Need, domainUID: string): Hosts {
    return this.hostsByRack(need, domainUID).get(rack) ?? NONE;
  }

  /** A job that restarts finds its nodes still held by its former pods. They count for that job, and for no other. */
  hostsByRack(need: Need, domainUID: string): ReadonlyMap<string, Hosts> {
    const own = this.#leftBy.get(domainUID) ?? [];
    const key = own.length > 0 ? `${need.id} ${domainUID}` : need.id;
    const known = this.#found.get(key);
    if (known) return known;
    const byRack = new Map<string, Set<Host>>();
    const requests = Object.entries(need.requests);
    for (const host of [...this.#vacant, ...own]) {
      const { node } = host.room;
      if (!this.#hasResources(host, requests, need.mayClaimGpus) || exclusionOf(need.placement, node)) continue;
      if (need.nearOthers?.some((requirement) => !meets(node.labels, requirement))) continue;
      byRack.set(rackOf(host), (byRack.get(rackOf(host)) ?? new Set<Host>()).add(host));
    }
    this.#found.set(key, byRack);
    return byRack;
  }

  #hasResources({ room, requested }: Host, requests: readonly [string, number][], mayClaimGpus: boolean): boolean {
    // A node that is held comes here only for the gang that is leaving it, and so giving its resources back.
    const areGpusFree = room.isHeld || !room.usesGpus;
    if (mayClaimGpus && !areGpusFree) return false;
    return requests.every(([name, amount]) => {
      const offered = room.node.offers?.[name];
      if (offered) return amount + (room.isHeld ? 0 : (requested[name] ?? 0)) <= offered;
      // A DeviceClass can serve an extended resource that no Node lists.
      if (isGpuResource(name)) return areGpusFree && amount <= room.gpus * 1000;
      return !this.#resources.has(name);
    });
  }
}
