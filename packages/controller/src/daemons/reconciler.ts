import { isDeepStrictEqual } from 'node:util';
import type { ComputeDomain } from '@compute-domains/api/domain';
import { isTerminating } from '@compute-domains/api/meta';
import { DOMAINS, HOLDER_DOMAIN, RESIDENT_DAEMON_SET } from '@compute-domains/api/names';
import type { DaemonPod } from '@compute-domains/api/pod';
import type { ResidentDaemonSet } from '@compute-domains/api/resident';
import { ApiError, isRefusal } from '@compute-domains/kube/client/api-error';
import {
  DAEMON_SETS,
  describeRef,
  type ObjectRef,
  PODS,
  type Resource,
  refTo,
} from '@compute-domains/kube/client/resource';
import { pointer } from '@compute-domains/kube/client/write';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import { Channel, type Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { UsageError } from '@compute-domains/service/errors';
import type { V1PodTemplateSpec } from '@kubernetes/client-node';
import type { AnyInformer } from '../cache/kind-cache.ts';
import { parseMetadata } from '../cache/projections.ts';
import { claimTemplates } from '../cache/resources.ts';
import type { MetadataOnly } from '../cache/view.ts';
import type { ObstacleFinding } from '../children/obstacles.ts';
import { create, remove, removeUnchanged } from '../children/steps.ts';
import type { ClaimApiVersion } from '../children/template-manifests.ts';
import type { Context } from '../context.ts';
import { Executor, gravest, type Step } from '../executor.ts';
import { staysAdopted } from './adoption.ts';
import {
  claimTemplateManifest,
  claimTemplateName,
  daemonSetManifest,
  holderManifest,
  NEVER_ROLL,
  podTemplate,
} from './manifests.ts';
import { placementTerms } from './placement.ts';
import { lockedOutPods, planRollout, predates, STUCK_AFTER_MS } from './rollout.ts';
import { planDaemonWakes } from './stranded.ts';

const SERVICE_ACCOUNTS: Resource = { apiVersion: 'v1', kind: 'ServiceAccount', plural: 'serviceaccounts' };
/** Every change on any node brings a pass, and no job waits for one. */
const COOLDOWN_MS = 200;
/** No watch shows a quota rise or an account appear. */
const AFTER_REFUSAL_MS = 5000;

/** Keeps a resident daemon on each GPU node: their holder domain, claim template and DaemonSet, and the rollout of a new template. */
export class DaemonsReconciler implements Reconciler {
  readonly name = 'daemons';
  readonly workers = 1;
  readonly watches: readonly Source[];
  /** Gets every domain's UID when `obstacle` changes. */
  readonly obstacleChanges = new Channel();
  readonly #context: Context;
  readonly #claimApiVersion: ClaimApiVersion;
  readonly #executor: Executor;
  #refusal: string | undefined;
  #isRollingOut = false;
  #accountAge: { readonly holderUID: string; readonly createdAt: string } | undefined;

  constructor(context: Context, claimApiVersion: ClaimApiVersion) {
    const { cache } = context;
    this.#context = context;
    this.#claimApiVersion = claimApiVersion;
    this.#executor = new Executor(context, (subject) => this.#informerOf(subject));
    const sources = [cache.daemonSetChanges, cache.nodeChanges, cache.domains, ...cache.children];
    this.watches = sources.map((source) => ({ subscribe: (enqueue) => source.subscribe(() => enqueue('')) }));
  }

  /** Why there is no DaemonSet, and so no daemon for any domain. */
  get obstacle(): ObstacleFinding | undefined {
    const message = this.#context.cache.residents.daemonSet ? undefined : this.#refusal;
    return message === undefined ? undefined : { reason: 'ChildRefused', message };
  }

  async reconcile(request: Request): Promise<Result> {
    try {
      const { cache, clock, settings } = this.#context;
      const labelledFor = (nodeName: string): string | undefined => cache.nodeView(nodeName).node?.domainUID;
      const wakes = planDaemonWakes(settings.wakePods ? cache.residents.allPods : [], labelledFor, clock.date());
      const planned = settings.imexMode === 'hostManaged' ? this.#planRemoval() : await this.#plan(request);
      const steps = planned.length > 0 ? planned : wakes.steps;
      const { done, failed, heldForMs } = await this.#executor.runAll(steps, request);
      const refused = failed.find(({ error }) => isRefusal(error) || isWebhookFailure(error));
      if (refused?.error instanceof ApiError) {
        throw new UsageError(`${describeRef(refused.step.subject)} was refused: ${refused.error.message}`);
      }
      if (failed.length === 0) this.#noteRefusal(undefined, request);
      const error = gravest(failed.map(({ error }) => error));
      const isRollout = steps.every(({ subject }) => subject.resource === PODS);
      return {
        requeueAfterMs:
          done.length > 0
            ? 0
            : Math.min(heldForMs, wakes.recheckInMs, this.#isRollingOut ? STUCK_AFTER_MS / 4 : Infinity),
        cooldownMs: isRollout ? COOLDOWN_MS : 0,
        error,
      };
    } catch (error) {
      if (!(error instanceof UsageError) && !isRefusal(error)) throw error;
      this.#noteRefusal(error.message, request);
      return { requeueAfterMs: 0, cooldownMs: AFTER_REFUSAL_MS };
    }
  }

  /** Each object names the one before it, so they are made one at a time. */
  async #plan(request: Request): Promise<Step[]> {
    const { cache, settings } = this.#context;
    const { namespace } = settings;
    const holder = this.#holder();
    if (!holder)
      return [
        create({ resource: DOMAINS, namespace, name: HOLDER_DOMAIN }, holderManifest(await this.#account(request))),
      ];
    if (isTerminating(holder)) return [];
    const templateRef = {
      resource: claimTemplates(this.#claimApiVersion),
      namespace,
      name: claimTemplateName(holder.metadata.uid),
    };
    if (!cache.residents.templates.get(templateRef))
      return [create(templateRef, claimTemplateManifest(this.#claimApiVersion, holder))];

    const terms = placementTerms(settings, this.#adoptedDomains());
    const { template, hash } = podTemplate(settings, holder.metadata.uid, terms);
    const { daemonSet } = cache.residents;
    if (!daemonSet) {
      const ref = { resource: DAEMON_SETS, namespace, name: RESIDENT_DAEMON_SET };
      return [create(ref, daemonSetManifest(await this.#account(request), template))];
    }
    if (isTerminating(daemonSet)) return [];
    if (daemonSet.templateHash !== hash || daemonSet.isRolledBack || !isDeepStrictEqual(daemonSet.terms, terms)) {
      return [replaceTemplate(daemonSet, template)];
    }
    const lockedOut = await this.#lockedOut(holder, request);
    if (lockedOut.length > 0) return lockedOut.map((pod) => removeUnchanged(PODS, pod));
    if (daemonSet.desiredPods === undefined) return [];
    const { replace, isUnfinished } = planRollout({
      now: this.#context.clock.date(),
      pods: cache.residents.allPods,
      templateHash: hash,
      desiredPods: daemonSet.desiredPods,
      maxUnavailable: settings.daemonMaxUnavailable,
      isIdle: (nodeName) => {
        const { node, claim } = cache.nodeView(nodeName);
        return node === undefined && claim === undefined;
      },
    });
    this.#isRollingOut = isUnfinished;
    // A daemon labels its pod before it serves a domain, so a deletion that names the pod's version loses to that.
    return replace.map((pod) => removeUnchanged(PODS, pod));
  }

  async #lockedOut({ metadata: holder }: ComputeDomain, request: Request): Promise<DaemonPod[]> {
    const { cache } = this.#context;
    // The holder goes with the account, so the account need only be read for a pod that is older than the holder.
    if (!cache.residents.allPods.some((pod) => predates(pod, holder.creationTimestamp))) return [];
    if (this.#accountAge?.holderUID !== holder.uid) {
      const { creationTimestamp = '' } = (await this.#account(request)).metadata;
      this.#accountAge = { holderUID: holder.uid, createdAt: creationTimestamp };
    }
    return lockedOutPods(cache.residents.allPods, this.#accountAge.createdAt, ({ nodeName, domainUID }) => {
      const { node, claim } = cache.nodeView(nodeName);
      return domainUID !== undefined && [node?.domainUID, claim?.domainUID].includes(domainUID);
    });
  }

  /** Daemons that serve a domain outlast their DaemonSet. */
  #planRemoval(): Step[] {
    const [{ daemonSet }, holder] = [this.#context.cache.residents, this.#holder()];
    return [
      ...(daemonSet && !isTerminating(daemonSet) ? [remove(DAEMON_SETS, daemonSet)] : []),
      ...(holder && !isTerminating(holder) ? [remove(DOMAINS, holder)] : []),
    ];
  }

  #holder(): ComputeDomain | undefined {
    const { cache, settings } = this.#context;
    return cache.domains.informerIn().get({ namespace: settings.namespace, name: HOLDER_DOMAIN });
  }

  #adoptedDomains(): string[] {
    const { cache } = this.#context;
    const withDaemonSet = cache.children
      .filter(({ resource }) => resource === DAEMON_SETS)
      .flatMap((kind) => kind.domainUIDs());
    const isRolledBack = cache.residents.daemonSet?.isRolledBack ?? false;
    return [...new Set(withDaemonSet)].filter((uid) => staysAdopted(cache.view(uid), isRolledBack)).sort();
  }

  async #account({ call }: Request): Promise<MetadataOnly> {
    const { client, settings } = this.#context;
    const ref = { resource: SERVICE_ACCOUNTS, namespace: settings.namespace, name: settings.daemonServiceAccount };
    const account = await client.get(ref, call);
    if (!account) throw new UsageError(`the daemons' ${describeRef(ref)} does not exist`);
    return parseMetadata(account);
  }

  #noteRefusal(message: string | undefined, { log }: Request): void {
    if (message === this.#refusal) return;
    if (message !== undefined) log.error('cannot keep the daemons running; retrying', { error: message });
    this.#refusal = message;
    for (const uid of this.#context.cache.domains.domainUIDs()) this.obstacleChanges.send(uid);
  }

  #informerOf({ resource }: ObjectRef): AnyInformer {
    const { domains, residents } = this.#context.cache;
    if (resource === DOMAINS) return domains.informerIn();
    if (resource === PODS) return residents.pods;
    return resource === DAEMON_SETS ? residents.daemonSets : residents.templates;
  }
}

/** The API server answers 500 for a webhook that it cannot reach. Like a refusal, that lasts until someone mends it. */
function isWebhookFailure(error: unknown): boolean {
  return error instanceof ApiError && error.message.includes('failed calling webhook');
}

/** It tests the generation and not the version, which changes with every pod. The strategy is set too, in case someone changed it. */
function replaceTemplate(current: ResidentDaemonSet, template: V1PodTemplateSpec): Step {
  const subject = refTo(DAEMON_SETS, current);
  const body = [
    { op: 'test', path: pointer('metadata', 'uid'), value: current.metadata.uid },
    { op: 'test', path: pointer('metadata', 'generation'), value: current.metadata.generation },
    { op: 'add', path: pointer('spec', 'updateStrategy'), value: NEVER_ROLL },
    { op: 'add', path: pointer('spec', 'template'), value: template },
  ] as const;
  return {
    action: 'update',
    isNotable: true,
    content: JSON.stringify(template),
    subject,
    write: { verb: 'patch', target: subject, body },
  };
}
