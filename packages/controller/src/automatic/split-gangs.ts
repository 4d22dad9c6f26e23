import type { MemberPod } from './member-pod.ts';

/** Pods that are alike in all of this were meant to share a domain. */
function kinOf({ metadata, gang }: MemberPod): string {
  const { group, namedGang, job, owner, candidates } = gang;
  const replicas = candidates.flatMap(({ replica }) => replica ?? []);
  return JSON.stringify([metadata.namespace, group, namedGang ?? [owner?.uid, job, replicas]]);
}

/**
 * A pod keeps the domain that it was created with. So when a workload adopts running pods, or loses its own owner, its new pods
 * get another domain than the old ones and cannot share memory with them. This finds such gangs.
 */
export class SplitGangs {
  /** For each kin, how many of its pods run or wait in each domain. */
  readonly #counts = new Map<string, Map<string, number>>();

  update(before: MemberPod | undefined, after: MemberPod | undefined): void {
    this.#count(before, -1);
    this.#count(after, 1);
  }

  /** Another domain that has pods of this pod's gang. */
  otherDomainOf(pod: MemberPod): string | undefined {
    if (pod.state !== 'active') return undefined;
    return [...(this.#counts.get(kinOf(pod))?.keys() ?? [])].find((name) => name !== pod.domainName);
  }

  #count(pod: MemberPod | undefined, change: number): void {
    // The pods of two jobs that have both been orphaned look alike, and were never one gang.
    if (!pod?.domainName || pod.state !== 'active' || !(pod.gang.owner || pod.gang.namedGang)) return;
    const kin = kinOf(pod);
    const domains = this.#counts.get(kin) ?? new Map<string, number>();
    const count = (domains.get(pod.domainName) ?? 0) + change;
    if (count > 0) domains.set(pod.domainName, count);
    else domains.delete(pod.domainName);
    if (domains.size > 0) this.#counts.set(kin, domains);
    else this.#counts.delete(kin);
  }
}
