import { isAutomatic } from '@compute-domains/api/gangs';
import type { CallOptions } from '@compute-domains/kube/client/client';
import { fieldEquals } from '@compute-domains/kube/client/resource';
import { BackgroundTasks } from '@compute-domains/kube/runtime/background-tasks';
import { Channel } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import type { DomainView } from '../cache/view.ts';
import type { Context } from '../context.ts';

const SHORTEST_PAUSE_MS = 250;

interface Check {
  readonly namespace: string;
  readonly isFinal: boolean;
  /** Set once it is done: how often the claims' informer had listed by then. */
  informerLists?: number;
}

/**
 * The watch of the claims may be behind, and a teardown cannot be taken back. So a protected domain is torn down only after
 * the claims of its namespace have been read live. One list serves all domains of a namespace that wait for it.
 */
export class ClaimChecks {
  readonly lists = new BackgroundTasks('claim-lists', 4);
  /** Gets each UID that should be looked at again after a list. */
  readonly news = new Channel();
  readonly #context: Context;
  /** By domain UID. */
  readonly #checks = new Map<string, Check>();

  constructor(context: Context) {
    this.#context = context;
  }

  /** A controller that may not list claims can protect nothing, and must still be able to delete a domain. */
  isChecked(view: DomainView): boolean {
    const informer = this.#context.cache.claims.informerIn();
    const check = this.#checkOf(view);
    // A check holds only until the watch breaks, because a restore of etcd may then have undone the deletion.
    return informer.isForbidden || (informer.isWatching && check?.informerLists === informer.lists);
  }

  request(view: DomainView): void {
    const namespace = view.domain?.metadata.namespace ?? '';
    const check = this.#checkOf(view);
    if (!check || check.informerLists !== undefined)
      this.#checks.set(view.uid, { namespace, isFinal: needsFinalCheck(view) });
    this.lists.submit(namespace, (call) => this.#list(namespace, call));
  }

  forget(uid: string): void {
    this.#checks.delete(uid);
  }

  #checkOf(view: DomainView): Check | undefined {
    const check = this.#checks.get(view.uid);
    return check?.isFinal === needsFinalCheck(view) ? check : undefined;
  }

  async #list(namespace: string, call: CallOptions): Promise<Result> {
    const { cache, clock } = this.#context;
    const informer = cache.claims.informerIn();
    const waiting = (): [string, Check][] =>
      [...this.#checks].filter(([, check]) => check.namespace === namespace && check.informerLists === undefined);
    // The list answers only for the checks that were requested before it was asked for.
    const [asked, informerLists, startedAt] = [waiting(), informer.lists, clock.now()];
    if (asked.length === 0) return {};
    await informer.refreshSome({ fieldSelector: fieldEquals('metadata.namespace', namespace) }, call);
    for (const [uid] of waiting()) this.news.send(uid);
    for (const [, check] of asked) check.informerLists = informerLists;
    return { cooldownMs: Math.max(SHORTEST_PAUSE_MS, clock.now() - startedAt) };
  }
}

/**
 * A new pod can get a claim for as long as the template exists, and is lost if its automatic domain then goes. So the claims
 * are read once more when the children have gone. If there is one, the domain is held and gets its children back.
 */
function needsFinalCheck({ domain, children }: DomainView): boolean {
  return domain !== undefined && isAutomatic(domain) && children.length === 0;
}
