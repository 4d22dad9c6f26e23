import { DOMAINS } from '@compute-domains/api/names';
import type { CallOptions } from '@compute-domains/kube/client/client';
import { BackgroundTasks } from '@compute-domains/kube/runtime/background-tasks';
import { Channel } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { parseMetadata } from '../cache/projections.ts';
import type { Context } from '../context.ts';

const ALL = '';
const SHORTEST_PAUSE_MS = 250;

/**
 * Knows which UIDs belong to no domain. Absence from the cache proves nothing: NVIDIA's plugin may label a node before the
 * watch has shown its domain. An object cannot be fetched by UID, so one list of all domains answers for all suspects.
 */
export class DeadDomains {
  readonly lists = new BackgroundTasks('domain-lists', 1);
  /** Gets each UID that should be looked at again after a list. */
  readonly news = new Channel();
  readonly #context: Context;
  /**
   * For each dead UID, how often the domains' informer had listed by then. A restore of etcd can bring a domain back, and
   * is always followed by a list, so the verdict holds only until the next one.
   */
  readonly #dead = new Map<string, number>();

  constructor(context: Context) {
    this.#context = context;
  }

  get #informerLists(): number {
    return this.#context.cache.domains.informerIn().lists;
  }

  isDead(uid: string): boolean {
    return this.#dead.get(uid) === this.#informerLists;
  }

  /** A domain that was seen terminating needs no list once it has gone. */
  markDeleted(uid: string): void {
    this.#dead.set(uid, this.#informerLists);
  }

  forget(uid: string): void {
    this.#dead.delete(uid);
  }

  requestList(): void {
    this.lists.submit(ALL, (call) => this.#list(call));
  }

  async #list(call: CallOptions): Promise<Result> {
    const { client, cache, clock } = this.#context;
    const suspects = (): string[] => [...cache.domainUIDs()].filter((uid) => !cache.domains.has(uid));
    // The list answers only for UIDs that were seen before it was asked for. A later one may be a domain made since.
    const [asked, informerLists, startedAt] = [suspects(), this.#informerLists, clock.now()];
    const uidOf = (raw: unknown): string => parseMetadata(raw).metadata.uid;
    const live = new Set((await client.list({ resource: DOMAINS, metadataOnly: true }, uidOf, call)).items);
    for (const uid of asked) if (!live.has(uid) && cache.isNamed(uid)) this.#dead.set(uid, informerLists);
    for (const uid of suspects()) if (!live.has(uid)) this.news.send(uid);
    return { cooldownMs: Math.max(SHORTEST_PAUSE_MS, clock.now() - startedAt) };
  }
}
