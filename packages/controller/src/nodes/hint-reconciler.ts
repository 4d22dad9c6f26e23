import { hasFinalizer } from '@compute-domains/api/children';
import { claimedNodesOf } from '@compute-domains/api/claim';
import type { DomainStatus } from '@compute-domains/api/domain';
import { type Hint, hintMetadata } from '@compute-domains/api/hint';
import { keepWarmOf } from '@compute-domains/api/keep-warm';
import { asksForLinks, rackCheckOf } from '@compute-domains/api/link-check';
import { isTerminating } from '@compute-domains/api/meta';
import { protectionOf } from '@compute-domains/api/protection';
import { isAbsent } from '@compute-domains/kube/client/api-error';
import { NODES } from '@compute-domains/kube/client/resource';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import type { Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { nodeKey, nodeNameOf } from '../cache/node-keys.ts';
import { type NodeView, namesOf } from '../cache/view.ts';
import type { Context } from '../context.ts';
import { Executor, type Step } from '../executor.ts';
import type { StatusReconciler } from '../status/reconciler.ts';
import { type HintableDomain, planHint } from './hint-plan.ts';

/** A hint and a status can each be on their way while the other is planned. */
type Status = Pick<StatusReconciler, 'statusUnderWay' | 'withoutGrant'>;

/** No watch tells when the claims can be watched again, or when a write of a status has failed. */
const RECHECK_MS = 1000;

/** Tells each node's daemon which domain has the node: early for a job's start, and until the status has dropped it at the end. */
export class HintReconciler implements Reconciler {
  readonly name = 'hints';
  /** Every job's start waits for a hint, so the nodes of a rack should not have to wait for a worker. */
  readonly workers = 32;
  readonly watches: readonly Source[];
  readonly #context: Context;
  readonly #executor: Executor;
  readonly #status: Status;
  /** These three only spare work. By domain UID: what its hints were last planned from, and the nodes that wait for its status. */
  readonly #plannedFrom = new Map<string, string>();
  readonly #awaitingStatus = new Map<string, Set<string>>();
  readonly #readyRows = new WeakMap<DomainStatus, ReadonlySet<string>>();

  constructor(context: Context, status: Status) {
    const { domains, children, residentChanges, nodeChanges } = context.cache;
    this.#context = context;
    this.#status = status;
    this.#executor = new Executor(context);
    const byNode = (source: Source): Source => ({
      subscribe: (enqueue) =>
        source.subscribe((uid) => {
          for (const nodeName of this.#nodesConcerned(uid)) enqueue(nodeKey(nodeName));
        }),
    });
    this.watches = [nodeChanges, ...[domains, residentChanges, ...children].map(byNode)];
  }

  async reconcile(request: Request): Promise<Result> {
    const { cache, settings } = this.#context;
    const view = cache.nodeView(nodeNameOf(request.key) ?? '');
    const isStoredReady = (uid: string): boolean => this.#callsReady(cache.domain(uid)?.status, view.name);
    const plan = planHint({
      view,
      earlyStart: settings.earlyStart,
      hintable: (uid) => this.#hintable(uid),
      isListedReady: (uid) => isStoredReady(uid) || this.#callsReady(this.#status.statusUnderWay(uid), view.name),
      knowsClaims: cache.claims.informerIn().isWatching,
    });
    if (plan.kind === 'awaitStatus') {
      this.#awaitingStatus.set(
        plan.domainUID,
        (this.#awaitingStatus.get(plan.domainUID) ?? new Set<string>()).add(view.name),
      );
      return isStoredReady(plan.domainUID) ? {} : { requeueAfterMs: RECHECK_MS };
    }
    if (plan.kind !== 'write') return plan.kind === 'awaitClaims' ? { requeueAfterMs: RECHECK_MS } : {};
    const stored = view.node?.hint;
    const endsUse = stored?.inUse && !(plan.hint?.inUse && plan.hint.domainUID === stored.domainUID);
    const write = (): Promise<number> => this.#executor.run(writeHint(view, plan.hint), request);
    try {
      // A write that admission has undone changes nothing, so no watch would bring the next pass.
      return {
        requeueAfterMs: await (endsUse ? this.#status.withoutGrant(stored.domainUID, view.name, write) : write()),
      };
    } catch (error) {
      // The claim on a Node that has been deleted stays allocated until Kubernetes has collected its pod.
      if (isAbsent(error)) return {};
      throw error;
    }
  }

  #hintable(domainUID: string): HintableDomain | undefined {
    const { cache, settings } = this.#context;
    const domain = cache.domain(domainUID);
    if (!domain || domain.unsupported || settings.imexMode === 'hostManaged' || cache.isAdopted(domainUID))
      return undefined;
    // The teardown of a protected domain waits for its pods, and they keep their hints meanwhile.
    if (isTerminating(domain) && !(hasFinalizer(domain) && protectionOf(domain, settings.protectDomains)))
      return undefined;
    const { namespace, name } = domain.metadata;
    return {
      domainUID,
      domain: `${namespace}/${name}`,
      keepWarmMs: rackCheckOf(domain, settings.namespace) ? 0 : keepWarmOf(domain, settings).ms,
      ...(asksForLinks(domain) && { reportLinks: true }),
    };
  }

  #callsReady(status: DomainStatus | undefined, nodeName: string): boolean {
    if (!status) return false;
    const ready =
      this.#readyRows.get(status) ?? new Set(status.nodes?.flatMap((row) => (row.status === 'Ready' ? row.name : [])));
    this.#readyRows.set(status, ready);
    return ready.has(nodeName);
  }

  /** Most changes of a domain are of its status, which concerns only the nodes that wait for it. */
  #nodesConcerned(uid: string): Iterable<string> {
    const { cache } = this.#context;
    const waiting = this.#awaitingStatus.get(uid) ?? [];
    const facts = cache.domains.has(uid) ? JSON.stringify(this.#hintable(uid) ?? null) : undefined;
    this.#awaitingStatus.delete(uid);
    if (facts !== undefined && facts === this.#plannedFrom.get(uid)) return waiting;
    if (facts === undefined) this.#plannedFrom.delete(uid);
    else this.#plannedFrom.set(uid, facts);
    return [...namesOf(cache.nodes.of(uid)), ...namesOf(cache.hints.of(uid)), ...claimedNodesOf(cache.claims.of(uid))];
  }
}

/**
 * A hint that is in use has no guard, so that no conflict can delay a job's start. If it lands late, the next pass corrects it.
 * Any other write can stop an IMEX, so it names the version of the Node that it was planned from.
 */
function writeHint({ name, node, claim }: NodeView, hint: Hint | undefined): Step {
  const subject = { resource: NODES, name };
  const guard = hint?.inUse ? {} : { resourceVersion: node?.metadata.resourceVersion };
  const body = { metadata: { ...guard, ...hintMetadata(hint) } };
  return {
    action: 'write the hint of',
    // Jobs that follow each other on a node are no repeats.
    content: JSON.stringify([hint, claim?.metadata.uid]),
    subject,
    write: { verb: 'merge', target: subject, body },
  };
}
