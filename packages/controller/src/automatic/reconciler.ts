import type { ComputeDomain } from '@compute-domains/api/domain';
import { CLOSING_ANNOTATION, DOMAINS, KEEP_WARM_ANNOTATION } from '@compute-domains/api/names';
import { oneLine } from '@compute-domains/api/text';
import { isRefusal } from '@compute-domains/kube/client/api-error';
import { type ObjectRef, PODS, refTo } from '@compute-domains/kube/client/resource';
import type { Informer } from '@compute-domains/kube/informer/informer';
import type { KeyDescription, Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import type { EventRecorder } from '@compute-domains/kube/runtime/event-recorder';
import type { Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import type { CachedDomain } from '../cache/projections.ts';
import { create } from '../children/steps.ts';
import type { Context } from '../context.ts';
import { Executor, type Step } from '../executor.ts';
import { isClosing } from './closing.ts';
import type { Lookups } from './lookups.ts';
import type { MemberPod } from './member-pod.ts';
import { hasOwnerSucceeded, isAbandoned } from './owners.ts';
import { domainManifest, isIdle, isOutcomeInDoubt, type Plan, planDomain } from './plan.ts';
import { PodChecks } from './pod-checks.ts';
import type { SplitGangs } from './split-gangs.ts';

export interface AutomaticInputs {
  /** Indexed by `keyOf` their domain. */
  readonly pods: Informer<MemberPod>;
  readonly podChanges: Source;
  readonly lookups: Pick<Lookups, 'gang'>;
  readonly events: EventRecorder;
  readonly splits: SplitGangs;
}

/** What a leader remembers of one gang. A new leader starts the clocks again, which only makes a domain stay longer. */
interface GangMemory {
  idleSince?: number | undefined;
  closingSince?: number | undefined;
  /** The other domain that its pods were last told about. */
  splitFrom?: string | undefined;
  /** The API server's last refusal, while it keeps refusing. */
  refusal?:
    | { readonly action: Plan['action']; readonly message: string; readonly count: number; readonly retryAt: number }
    | undefined;
  /** The last Warning, which is not repeated while its pod waits. */
  warning?: { readonly podUID: string; readonly message: string } | undefined;
}

const ABANDONED_RETRY_MS = 5000;
const AWAIT_PODS_MS = 1000;
const AFTER_REFUSAL: Backoff = { firstMs: 2000, maxMs: 30_000 };

/** A domain that is still to be created has no UID, so this reconciler's keys are names. */
export function keyOf(namespace: string | undefined, domainName: string): string {
  return `${namespace}/${domainName}`;
}

/** Undefined for the UIDs that the other reconcilers have as keys. */
export function describeNameKey(key: string): KeyDescription | undefined {
  const [namespace = '', name] = key.split('/');
  return name === undefined ? undefined : { namespace, logFields: { domain: oneLine(key) } };
}

/** Creates the domain that a gang's pods name, and deletes it some time after the last of them. */
export class AutomaticReconciler implements Reconciler {
  readonly name = 'automatic';
  readonly workers = 8;
  readonly watches: readonly Source[];
  readonly helpers: readonly Reconciler[];
  readonly #context: Context;
  readonly #inputs: AutomaticInputs;
  readonly #executor: Executor;
  readonly #podChecks: PodChecks;
  readonly #memories = new Map<string, GangMemory>();
  #hasSaidWhyItWaits = false;

  constructor(context: Context, inputs: AutomaticInputs) {
    this.#context = context;
    this.#inputs = inputs;
    this.#executor = new Executor(context);
    this.#podChecks = new PodChecks(context.client);
    this.watches = [inputs.podChanges, this.#domainChanges(), this.#podChecks.news];
    this.helpers = [this.#podChecks.lists];
  }

  async reconcile(request: Request): Promise<Result> {
    const { key, log } = request;
    const { cache, clock, random } = this.#context;
    const [namespace = '', name = ''] = key.split('/');
    const ref = { resource: DOMAINS, namespace, name };
    const domain = cache.domains.informerIn().get(ref);
    const pods = this.#inputs.pods.byIndex(key);
    if (!domain && pods.length === 0) {
      this.#memories.delete(key);
      this.#podChecks.forget(key);
      return {};
    }
    const memory = this.#memories.get(key) ?? {};
    this.#memories.set(key, memory);
    this.#warnIfSplit(pods, memory);

    const plan = await this.#plan(domain, pods, memory, request);
    if (plan.action !== 'delete') this.#podChecks.forget(key);
    const earlier = memory.refusal?.action === plan.action ? memory.refusal : undefined;
    memory.refusal = earlier;
    // A gang's pods change often, and no change of theirs lifts a quota.
    if (earlier && clock.now() < earlier.retryAt) return { requeueAfterMs: earlier.retryAt - clock.now() };
    try {
      return await this.#carryOut(plan, ref, memory, request);
    } catch (error) {
      if (!isRefusal(error)) throw error;
      const count = (earlier?.count ?? 0) + 1;
      const delayMs = backoffDelay(AFTER_REFUSAL, count, random());
      const message = `cannot ${plan.action === 'create' ? 'create' : 'change or delete'} ComputeDomain ${name}: ${error.message}`;
      memory.refusal = { action: plan.action, message, count, retryAt: clock.now() + delayMs };
      if (!isSameComplaint(earlier?.message, message)) log.warn(message);
      if (plan.action === 'create') this.#warn(memory, plan.pods, message);
      return { requeueAfterMs: delayMs };
    }
  }

  async #plan(
    domain: CachedDomain | undefined,
    pods: readonly MemberPod[],
    memory: GangMemory,
    { call }: Request,
  ): Promise<Plan> {
    const { client, clock, settings } = this.#context;
    // Without a view of the pods, a gang that seems to have none may be running. Its linger starts when the view is back.
    const arePodsKnown = this.#arePodsKnown();
    const now = clock.now();
    memory.idleSince = domain && arePodsKnown && isIdle(pods) ? (memory.idleSince ?? now) : undefined;
    memory.closingSince = domain && isClosing(domain) ? (memory.closingSince ?? now) : undefined;
    const isInDoubt = domain !== undefined && arePodsKnown && isOutcomeInDoubt(domain, pods);
    const plan = planDomain({
      domain,
      pods,
      hasJobSucceeded: isInDoubt && (await hasOwnerSucceeded(client, domain, call)),
      idleMs: now - (memory.idleSince ?? now),
      closingMs: now - (memory.closingSince ?? now),
      lingerMs: settings.automaticLingerMs,
    });
    return plan.action === 'wait' && !arePodsKnown ? { action: 'wait', ms: AWAIT_PODS_MS } : plan;
  }

  #arePodsKnown(): boolean {
    const { isWatching } = this.#inputs.pods;
    if (!isWatching && !this.#hasSaidWhyItWaits) {
      this.#context.log.info('no automatic domain is deleted until the labelled pods have been listed');
    }
    this.#hasSaidWhyItWaits = !isWatching;
    return isWatching;
  }

  async #carryOut(plan: Plan, ref: ObjectRef, memory: GangMemory, request: Request): Promise<Result> {
    switch (plan.action) {
      case 'wait':
        return { requeueAfterMs: plan.ms };
      case 'warn':
        this.#warn(memory, plan.pods, plan.message);
        return {};
      case 'create':
        return this.#create(ref, plan.pods, request);
      case 'setKeepWarm':
        return this.#run(annotate(plan.domain, KEEP_WARM_ANNOTATION, plan.value), request);
      case 'close':
        return this.#run(annotate(plan.domain, CLOSING_ANNOTATION, 'true'), request);
      case 'reopen':
        return this.#run(annotate(plan.domain, CLOSING_ANNOTATION, null), request);
      case 'delete':
        return this.#delete(plan.domain, memory, request);
    }
  }

  async #delete(domain: CachedDomain, memory: GangMemory, request: Request): Promise<Result> {
    const hasPods = this.#podChecks.hasPods(request.key, domain);
    if (hasPods === undefined) return {};
    if (!hasPods && isIdle(this.#inputs.pods.byIndex(request.key))) return this.#run(removeUnchanged(domain), request);
    memory.idleSince = undefined;
    return { requeueAfterMs: 0 };
  }

  /** The garbage collector may take a deleted job's domain before its pods, which must not bring the domain back. */
  async #firstWithJob(pods: readonly MemberPod[], { call }: Request): Promise<MemberPod | undefined> {
    for (const pod of new Map(pods.map((each) => [each.gang.owner?.uid, each])).values()) {
      if (!(await isAbandoned(this.#context.client, pod.metadata.namespace ?? '', pod.gang.owner, call))) return pod;
    }
    return undefined;
  }

  async #create(ref: ObjectRef, pods: readonly MemberPod[], request: Request): Promise<Result> {
    const pod = await this.#firstWithJob(pods, request);
    // A job that is deleted with `--cascade=orphan` leaves its pods after all, and those below its Jobs do not change.
    if (!pod) return { requeueAfterMs: ABANDONED_RETRY_MS };
    const gang = await this.#inputs.lookups.gang(ref.namespace ?? '', pod.gang);
    // The name differs when the pod has been orphaned or adopted since its admission. Its present owner did not ask for it.
    const owner = gang.domainName === ref.name ? gang.owner : undefined;
    return this.#run(create(ref, domainManifest(ref.name, pod.gang.group, owner)), request);
  }

  async #run(step: Step, request: Request): Promise<Result> {
    return { requeueAfterMs: await this.#executor.run(step, request) };
  }

  #warnIfSplit(pods: readonly MemberPod[], memory: GangMemory): void {
    const { splits, events } = this.#inputs;
    const pod = pods.find((each) => splits.otherDomainOf(each));
    const other = pod && splits.otherDomainOf(pod);
    if (pod && other !== memory.splitFrom) {
      const message = `its gang is in two domains, ${pod.domainName} and ${other}, which cannot share memory; restart the older pods`;
      events.record(PODS, pod, { type: 'Warning', reason: 'GangSplit', message });
    }
    memory.splitFrom = other;
  }

  #warn(memory: GangMemory, pods: readonly MemberPod[], message: string): void {
    const { warning } = memory;
    const [pod] = pods;
    const isSaid =
      isSameComplaint(warning?.message, message) && pods.some(({ metadata }) => metadata.uid === warning?.podUID);
    if (!pod || isSaid) return;
    memory.warning = { podUID: pod.metadata.uid, message };
    this.#inputs.events.record(PODS, pod, { type: 'Warning', reason: 'AutomaticDomainFailed', message });
  }

  /** The cache reports UIDs. It no longer has the name of a domain that is gone, so names are remembered here. */
  #domainChanges(): Source {
    const { cache } = this.#context;
    const keys = new Map<string, string>();
    return {
      subscribe: (enqueue) =>
        cache.domains.subscribe((uid) => {
          const [domain] = cache.domains.of(uid);
          const key = domain ? keyOf(domain.metadata.namespace, domain.metadata.name) : keys.get(uid);
          if (domain && key) keys.set(uid, key);
          else keys.delete(uid);
          if (key && (!domain || domain.isOurs)) enqueue(key);
        }),
    };
  }
}

/** A quota's message has its current use in it, which is no news. */
function isSameComplaint(earlier: string | undefined, message: string): boolean {
  return earlier?.replace(/\d+/g, '') === message.replace(/\d+/g, '');
}

function annotate(domain: ComputeDomain, key: string, value: string | null): Step {
  const subject = refTo(DOMAINS, domain);
  const body = { metadata: { uid: domain.metadata.uid, annotations: { [key]: value } } };
  return { action: `set ${key} on`, content: String(value), subject, write: { verb: 'merge', target: subject, body } };
}

/** A deletion that lands late must not take a domain that has been reopened since. */
function removeUnchanged(domain: ComputeDomain): Step {
  const subject = refTo(DOMAINS, domain);
  const { uid, resourceVersion } = domain.metadata;
  const body = { preconditions: { uid, resourceVersion } };
  return { action: 'delete', isNotable: true, subject, write: { verb: 'delete', target: subject, body } };
}
