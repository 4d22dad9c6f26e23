/** Which nodes of each rack can take a pod. */
import { type Amounts, isGpuResource } from '@compute-domains/api/gpus';
import { RACK_LABEL } from '@compute-domains/api/names';
import { exclusionOf, meets, type Placement, type Requirement, selects } from '@compute-domains/api/placement';
import { isHostPort, sumOf } from '@compute-domains/api/requests';
import type { NodeRoom } from '@compute-domains/api/room';
import type { ClusterPod, Shape } from './pod.ts';

export interface Host {
  readonly room: NodeRoom;
  /** By the pods that are bound to it, in thousandths. */
  readonly requested: Amounts;
  readonly pods: readonly Pick<ClusterPod, 'priority' | 'requests'>[];
  /** The UID of a domain that still has the node, although its pod there is terminating or gone. */
  readonly leftBy: string | undefined;
}

/** A shape, with what its affinities to other pods and its volumes ask of a node just now. They are part of its `id`. */
export interface Need extends Shape {
  readonly nearOthers?: readonly Requirement[];
  /** The node affinity of each volume that has one. */
  readonly volumes?: readonly Placement['terms'][];
  /** The same need without the volumes, which may be this pod's alone. */
  readonly common?: Need;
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
  readonly nodeCount: number;
  /** By rack, the nodes that no job has and none can get. */
  readonly outOfService = new Map<string, NodeRoom[]>();
  readonly #vacant: Host[] = [];
  readonly #leftBy = new Map<string, Host[]>();
  readonly #resources = new Set<string>();
  readonly #found = new Map<string, ReadonlyMap<string, Hosts>>();
  readonly #evictions = new Map<Hosts, number>();

  constructor(hosts: Iterable<Host>) {
    for (const host of hosts) {
      const { room, leftBy } = host;
      const rack = rackOf(host);
      if (!rack) continue;
      this.sizes.set(rack, (this.sizes.get(rack) ?? 0) + 1);
      for (const name in room.node.offers) this.#resources.add(name);
      if (room.problems.length > 0) {
        if (!room.isHeld) this.outOfService.set(rack, [...(this.outOfService.get(rack) ?? []), room]);
        continue;
      }
      if (!room.isHeld) this.#vacant.push(host);
      else if (leftBy) this.#leftBy.set(leftBy, [...(this.#leftBy.get(leftBy) ?? []), host]);
    }
    this.nodeCount = [...this.sizes.values()].reduce((sum, size) => sum + size, 0);
  }

  hostsIn(rack: string, need: Need, domainUID: string): Hosts {
    return this.hostsByRack(need, domainUID).get(rack) ?? NONE;
  }

  /** On how many of these nodes the scheduler would first have to evict a pod of lower priority. */
  evictionsAmong(hosts: Hosts): number {
    return this.#evictions.get(hosts) ?? 0;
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
      const isRoomy = this.#hasResources(host, requests, need.mayClaimGpus);
      if (!isRoomy && !this.#hasResourcesAfterEviction(host, requests, need)) continue;
      if (exclusionOf(need.placement, node)) continue;
      if (need.nearOthers?.some((requirement) => !meets(node.labels, requirement))) continue;
      if (need.volumes?.some((terms) => !selects({ nodeSelector: {}, terms }, node))) continue;
      const hosts = (byRack.get(rackOf(host)) ?? new Set<Host>()).add(host);
      byRack.set(rackOf(host), hosts);
      if (!isRoomy) this.#evictions.set(hosts, this.evictionsAmong(hosts) + 1);
    }
    this.#found.set(key, byRack);
    return byRack;
  }

  #hasResourcesAfterEviction(host: Host, requests: readonly [string, number][], need: Need): boolean {
    const staying = host.pods.filter(({ priority }) => priority >= (need.evictsBelow ?? -Infinity));
    if (staying.length === host.pods.length) return false;
    const requested = sumOf(staying.map((pod) => pod.requests));
    return this.#hasResources({ ...host, requested }, requests, need.mayClaimGpus);
  }

  #hasResources({ room, requested }: Host, requests: readonly [string, number][], mayClaimGpus: boolean): boolean {
    // A node that is held comes here only for the gang that is leaving it, and so giving its resources back.
    const areGpusFree = room.isHeld || !room.usesGpus;
    if (mayClaimGpus && !areGpusFree) return false;
    return requests.every(([name, amount]) => {
      const offered = isHostPort(name) ? amount : room.node.offers?.[name];
      if (offered) return amount + (room.isHeld ? 0 : (requested[name] ?? 0)) <= offered;
      // A DeviceClass can serve an extended resource that no Node lists.
      if (isGpuResource(name)) return areGpusFree && amount <= room.gpus * 1000;
      return !this.#resources.has(name);
    });
  }
}
