import type { ComputeDomain } from '@compute-domains/api/domain';
import { isAutomatic } from '@compute-domains/api/gangs';
import { DOMAINS, GROUP_LABEL, KEEP_WARM_ANNOTATION } from '@compute-domains/api/names';
import { oneLine } from '@compute-domains/api/text';
import { isRefusal } from '@compute-domains/kube/client/api-error';
import { type ObjectRef, PODS, refTo } from '@compute-domains/kube/client/resource';
import type { Informer } from '@compute-domains/kube/informer/informer';
import type { KeyDescription, Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import type { EventRecorder } from '@compute-domains/kube/runtime/event-recorder';
import type { Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { create, remove } from '../children/steps.ts';
import type { Context } from '../context.ts';
import { Executor, type Step } from '../executor.ts';
import type { Lookups } from './lookups.ts';
import { type MemberPod, projectMemberPod } from './member-pod.ts';
import { hasOwnerSucceeded, isAbandoned } from './owners.ts';
import { domainManifest, isIdle, isOutcomeInDoubt, planDomain } from './plan.ts';

export interface AutomaticInputs {
  /** Indexed by `keyOf` their domain. */
  readonly pods: Informer<MemberPod>;
  readonly podChanges: Source;
  readonly lookups: Pick<Lookups, 'gang'>;
  readonly events: EventRecorder;
}

const ABANDONED_RETRY_MS = 5000;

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
  readonly #context: Context;
  readonly #inputs: AutomaticInputs;
  readonly #executor: Executor;
  /** A new leader starts these clocks again, which only makes a domain stay longer. */
  readonly #idleSince = new Map<string, number>();
  /** For each key, the last Warning, which is not repeated. */
  readonly #warnings = new Map<string, string>();

  constructor(context: Context, inputs: AutomaticInputs) {
    this.#context = context;
    this.#inputs = inputs;
    this.#executor = new Executor(context);
    this.watches = [inputs.podChanges, this.#domainChanges()];
  }

  async reconcile(request: Request): Promise<Result> {
    const { key, call } = request;
    const { cache, client, clock, settings } = this.#context;
    const [namespace = '', name = ''] = key.split('/');
    const ref = { resource: DOMAINS, namespace, name };
    const domain = cache.domains.informerIn().get(ref);
    const pods = this.#inputs.pods.byIndex(key);

    const idleSince = this.#idleSince.get(key) ?? clock.now();
    if (domain && isIdle(pods)) this.#idleSince.set(key, idleSince);
    else this.#idleSince.delete(key);
    if (pods.length === 0) this.#warnings.delete(key);

    const plan = planDomain({
      domain,
      pods,
      hasJobSucceeded: !!domain && isOutcomeInDoubt(domain, pods) && (await hasOwnerSucceeded(client, domain, call)),
      idleMs: clock.now() - idleSince,
      lingerMs: settings.automaticLingerMs,
    });
    switch (plan.action) {
      case 'wait':
        return { requeueAfterMs: plan.ms };
      case 'warn':
        this.#warn(key, plan.pod, plan.message);
        return {};
      case 'create':
        return this.#create(ref, plan.pods, request);
      case 'setKeepWarm':
        return this.#run(setKeepWarm(plan.domain, plan.value), request);
      case 'delete':
        if (await this.#hasPodsNow(plan.domain, request)) {
          this.#idleSince.delete(key);
          return { requeueAfterMs: settings.automaticLingerMs };
        }
        return this.#run(remove(DOMAINS, plan.domain), request);
    }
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
    try {
      return await this.#run(create(ref, domainManifest(ref.name, pod.gang.group, owner)), request);
    } catch (error) {
      if (isRefusal(error)) this.#warn(request.key, pod, `cannot create ComputeDomain ${ref.name}: ${error.message}`);
      throw error;
    }
  }

  async #run(step: Step, request: Request): Promise<Result> {
    return { requeueAfterMs: await this.#executor.run(step, request) };
  }

  /** The cache may be behind, and a pod whose domain is deleted before it is placed keeps a claim that can never work. */
  async #hasPodsNow({ metadata }: ComputeDomain, { key, call }: Request): Promise<boolean> {
    const selection = {
      resource: PODS,
      namespace: metadata.namespace,
      labelSelector: `${GROUP_LABEL}=${metadata.labels?.[GROUP_LABEL] ?? ''}`,
      fieldSelector: 'status.phase!=Succeeded,status.phase!=Failed',
    };
    const { items } = await this.#context.client.list(selection, projectMemberPod, call);
    return items.some(({ domainName }) => domainName === metadata.name) || !isIdle(this.#inputs.pods.byIndex(key));
  }

  #warn(key: string, pod: MemberPod, message: string): void {
    if (this.#warnings.get(key) === message) return;
    this.#warnings.set(key, message);
    this.#inputs.events.record(PODS, pod, { type: 'Warning', reason: 'AutomaticDomainFailed', message });
  }

  /** The cache reports UIDs. It no longer has the name of a domain that is gone, so names are remembered here. */
  #domainChanges(): Source {
    const { cache } = this.#context;
    const keys = new Map<string, string>();
    return {
      subscribe: (enqueue) =>
        cache.domains.subscribe((uid) => {
          const domain = cache.domain(uid);
          const key = domain ? keyOf(domain.metadata.namespace, domain.metadata.name) : keys.get(uid);
          if (domain && key) keys.set(uid, key);
          else keys.delete(uid);
          if (key && (!domain || isAutomatic(domain))) enqueue(key);
        }),
    };
  }
}

function setKeepWarm(domain: ComputeDomain, value: string): Step {
  const subject = refTo(DOMAINS, domain);
  const body = { metadata: { uid: domain.metadata.uid, annotations: { [KEEP_WARM_ANNOTATION]: value } } };
  return { action: 'set keep-warm on', content: value, subject, write: { verb: 'merge', target: subject, body } };
}
