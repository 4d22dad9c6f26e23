/** Who owns whom among a namespace's pods and workloads. */

import type { OwnerReference } from '@compute-domains/api/domain';
import { compareText } from '@compute-domains/api/text';
import { groupBy } from '../group.ts';
import type { Owned } from './metadata.ts';
import type { PodOwner } from './owner.ts';
import type { Pod } from './pod.ts';

export interface Selected {
  readonly pods: readonly Pod[];
  readonly owners: readonly PodOwner[];
}

export class Family {
  readonly #pods: ReadonlyMap<string | undefined, Pod>;
  readonly #owners: ReadonlyMap<string | undefined, PodOwner>;
  readonly #children: ReadonlyMap<string, readonly { readonly child: Owned }[]>;

  constructor({
    pods = [],
    owners,
  }: { readonly pods?: readonly Pod[] | undefined; readonly owners: readonly PodOwner[] }) {
    this.#pods = new Map(pods.map((pod) => [pod.uid, pod]));
    this.#owners = new Map(owners.map((owner) => [owner.uid, owner]));
    const links = [...pods, ...owners].flatMap((child) => child.owners.map(({ uid }) => ({ uid, child })));
    this.#children = groupBy(links, ({ uid }) => uid);
  }

  pod(uid: string | undefined): Pod | undefined {
    return this.#pods.get(uid);
  }

  owner(uid: string | undefined): PodOwner | undefined {
    return this.#owners.get(uid);
  }

  /** The chain of an object's owners, nearest first. It ends with the first that was not read. */
  above(object: Owned): OwnerReference[] {
    const chain = new Map<string, OwnerReference>();
    let next = object.owners[0];
    // Nothing forbids owner references that form a circle.
    while (next && !chain.has(next.uid)) {
      chain.set(next.uid, next);
      next = (this.owner(next.uid) ?? this.pod(next.uid))?.owners[0];
    }
    return [...chain.values()];
  }

  /** These objects, and all that they own at any depth. */
  below(roots: readonly Owned[]): Selected {
    const found = new Set(roots.map(({ uid }) => uid));
    for (const uid of found) for (const { child } of this.#children.get(uid) ?? []) found.add(child.uid);
    const uids = [...found];
    const pods = uids.flatMap((uid) => this.pod(uid) ?? []).sort((a, b) => compareText(a.name, b.name));
    return { pods, owners: uids.flatMap((uid) => this.owner(uid) ?? []) };
  }
}
