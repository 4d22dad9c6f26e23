import { isAutomatic } from '@compute-domains/api/gangs';
import { AUTOMATIC_LABEL } from '@compute-domains/api/names';
import type { CallOptions } from '@compute-domains/kube/client/client';
import { fieldEquals } from '@compute-domains/kube/client/resource';
import { BackgroundTasks } from '@compute-domains/kube/runtime/background-tasks';
import { Channel } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { messageOf } from '@compute-domains/service/errors';
import type { DomainView } from '../cache/view.ts';
import type { Context } from '../context.ts';

const SHORTEST_PAUSE_MS = 250;
/** More would make the URL too long for some proxies, and so many domains may as well share a whole list. */
const MOST_NAMES = 100;
/** A watch that breaks is back in moments, which is not worth a Warning. */
const PATIENCE_MS = 5000;

interface Check {
  readonly namespace: string;
  /** Set for an automatic domain whose claims are known to have its name in a label. */
  readonly automaticName: string | undefined;
  readonly isFinal: boolean;
  /** Set once it is done: how often the claims' informer had listed by then. */
  informerLists?: number;
}

/** A deletion that is waiting for the claims to be known. */
interface Wait {
  readonly since: number;
  fault?: unknown;
  /** Set once it has lasted too long. It then stays the same, so that errors whose text varies cause no writes. */
  explanation?: string;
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
  /** By domain UID. */
  readonly #waits = new Map<string, Wait>();

  constructor(context: Context) {
    this.#context = context;
  }

  isChecked(view: DomainView): boolean {
    const informer = this.#context.cache.claims.informerIn();
    const check = this.#checkOf(view);
    // A check holds only until the watch breaks, because a restore of etcd may then have undone the deletion.
    return informer.isWatching && check?.informerLists === informer.lists;
  }

  request(view: DomainView): void {
    const namespace = view.domain?.metadata.namespace ?? '';
    const check = this.#checkOf(view);
    if (!check || check.informerLists !== undefined) {
      // The final check comes when the template has gone.
      const automaticName = claimLabelOf(view) ?? this.#checks.get(view.uid)?.automaticName;
      this.#checks.set(view.uid, { namespace, automaticName, isFinal: needsFinalCheck(view) });
    }
    // The live read is refused while the informer is not watching.
    const { isWatching } = this.#context.cache.claims.informerIn();
    if (isWatching) this.lists.submit(namespace, (call) => this.#list(namespace, call));
    this.noteWait(view.uid);
  }

  /** Call it on each pass in which a deletion waits because the claims are not known. */
  noteWait(uid: string): void {
    const { cache, clock } = this.#context;
    const now = clock.now();
    const wait = this.#waits.get(uid) ?? { since: now };
    this.#waits.set(uid, wait);
    wait.fault = cache.claims.informerIn().lastFault ?? wait.fault;
    if (now - wait.since >= PATIENCE_MS)
      wait.explanation ??= messageOf(wait.fault ?? 'the API server has not answered');
  }

  /** Why the claims of a domain cannot be read, once its teardown has waited for them for a while. */
  faultOf(uid: string): string | undefined {
    return this.#waits.get(uid)?.explanation;
  }

  endWait(uid: string): void {
    this.#waits.delete(uid);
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
    try {
      const labelSelector = selectorFor(asked.map(([, check]) => check));
      await informer.refreshSome({ fieldSelector: fieldEquals('metadata.namespace', namespace), labelSelector }, call);
    } catch (error) {
      for (const wait of asked.flatMap(([uid]) => this.#waits.get(uid) ?? [])) wait.fault ??= error;
      throw error;
    }
    for (const [uid] of waiting()) this.news.send(uid);
    for (const [, check] of asked) check.informerLists = informerLists;
    return { cooldownMs: Math.max(SHORTEST_PAUSE_MS, clock.now() - startedAt) };
  }
}

/** A template that labels its claims has that label itself. Those of release 0.1.0 do neither. */
function claimLabelOf({ domain, children }: DomainView): string | undefined {
  const name = domain && isAutomatic(domain) ? domain.metadata.name : undefined;
  return children.some(({ metadata }) => metadata.labels?.[AUTOMATIC_LABEL] === name) ? name : undefined;
}

/** The end of a job must not cost a list of all other jobs' claims. */
function selectorFor(checks: readonly Check[]): string | undefined {
  const names = checks.flatMap(({ automaticName }) => automaticName ?? []);
  return names.length === checks.length && names.length <= MOST_NAMES
    ? `${AUTOMATIC_LABEL} in (${names.join(',')})`
    : undefined;
}

/**
 * A new pod can get a claim for as long as the template exists, and is lost if its automatic domain then goes. So the claims
 * are read once more when the children have gone. If there is one, the domain is held and gets its children back.
 */
function needsFinalCheck({ domain, children }: DomainView): boolean {
  return domain !== undefined && isAutomatic(domain) && children.length === 0;
}
