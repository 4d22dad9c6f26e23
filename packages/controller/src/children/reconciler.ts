import { hasFinalizer } from '@compute-domains/api/children';
import type { ComputeDomain } from '@compute-domains/api/domain';
import { isAutomatic } from '@compute-domains/api/gangs';
import { nameTakenMessage } from '@compute-domains/api/hindrance';
import { isTerminating } from '@compute-domains/api/meta';
import { protectionOf } from '@compute-domains/api/protection';
import { ApiError, isConflict, isRefusal } from '@compute-domains/kube/client/api-error';
import { describeRef, type ObjectRef } from '@compute-domains/kube/client/resource';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import { Channel, type Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { readDomainsWithPods } from '../automatic/pod-checks.ts';
import { cooldownMsOf, type DomainView } from '../cache/view.ts';
import type { Context } from '../context.ts';
import { Executor, type FailedStep, gravest, type Step } from '../executor.ts';
import type { ChildKind } from './child-kind.ts';
import { ClaimChecks } from './claim-checks.ts';
import { DeadDomains } from './dead-domains.ts';
import { type ObstacleFinding, Obstacles } from './obstacles.ts';
import { planRelabel } from './relabel.ts';
import { isKeptRunning, planSetUp, type SetUpPlan } from './set-up.ts';
import { planTeardown } from './teardown.ts';

/** How far a domain's children have come. */
export interface SetUpState extends Omit<SetUpPlan, 'steps'> {
  readonly obstacle?: ObstacleFinding | undefined;
  /** Why the claims cannot be read, if the deletion of a protected domain waits for that. */
  readonly claimsFault?: string | undefined;
}

/** How soon a teardown looks again when it cannot trust the cache yet. */
const AWAIT_CACHE_MS = 2000;
/** For this long, the write of a domain's finalizer shows as well as a read would that the domain exists. */
const RECENT_MS = 500;

/** Creates the children of a live or held domain, and removes all that a dying or dead one leaves. */
export class ChildrenReconciler implements Reconciler {
  readonly name = 'children';
  readonly workers = 6;
  readonly watches: readonly Source[];
  readonly helpers: readonly Reconciler[];
  /** Gets the UID of a domain when a child could not be created or its claims could not be read, which no watch shows. */
  readonly obstacleChanges = new Channel();
  readonly #context: Context;
  readonly #kinds: readonly ChildKind[];
  readonly #executor: Executor;
  readonly #deadDomains: DeadDomains;
  readonly #claimChecks: ClaimChecks;
  /** By domain UID, for the domains that have any. */
  readonly #obstacles = new Map<string, Obstacles>();
  /** By UID, when the finalizer was sent to a domain whose children are still to be created. It only spares a read. */
  readonly #finalizedAt = new Map<string, number>();

  constructor(context: Context, kinds: readonly ChildKind[]) {
    this.#context = context;
    this.#kinds = kinds;
    this.#executor = new Executor(context);
    this.#deadDomains = new DeadDomains(context);
    this.#claimChecks = new ClaimChecks(context);
    const { kinds: cached, claims, claimFaults, memberChanges, residentChanges } = context.cache;
    // The resident DaemonSet says when an adopted domain's own can be retired.
    this.watches = [
      ...cached,
      claims,
      claimFaults,
      memberChanges,
      residentChanges,
      this.#deadDomains.news,
      this.#claimChecks.news,
    ];
    this.helpers = [this.#deadDomains.lists, this.#claimChecks.lists];
  }

  stateOf(view: DomainView): SetUpState {
    const { missing } = planSetUp(view, this.#kinds, this.#context.settings.protectDomains);
    const obstacle = this.#obstacles.get(view.uid)?.gravestOf(missing);
    return { missing, obstacle, claimsFault: this.#claimChecks.faultOf(view.uid) };
  }

  async reconcile(request: Request): Promise<Result> {
    const view = this.#context.cache.view(request.key);
    const isRunning = isKeptRunning(view, this.#context.settings.protectDomains);
    const claimsFault = this.#claimChecks.faultOf(view.uid);
    const result = await (isRunning ? this.#setUp(view, request) : this.#tearDown(view, request));
    if (this.#claimChecks.faultOf(view.uid) !== claimsFault) this.obstacleChanges.send(view.uid);
    return { ...result, cooldownMs: cooldownMsOf(view) };
  }

  /** Each successful write changes the cache, which brings the next pass with the steps that follow from it. */
  async #setUp(view: DomainView, request: Request): Promise<Result> {
    const { cache, clock } = this.#context;
    const { uid, domain } = view;
    const startedAt = clock.now();
    this.#deadDomains.forget(uid);
    this.#claimChecks.forget(uid);
    // While the watch of the claims is broken, the pods that hold a deleted domain may have ended unseen.
    const isHoldInDoubt = domain !== undefined && isTerminating(domain) && !cache.claims.informerIn().isWatching;
    if (isHoldInDoubt) this.#claimChecks.noteWait(uid);
    else this.#claimChecks.endWait(uid);
    const { steps, missing } = planSetUp(view, this.#kinds, this.#context.settings.protectDomains);
    const obstacles = this.#obstacles.get(uid);
    obstacles?.keepOnly(missing);
    if (obstacles?.isEmpty) this.#obstacles.delete(uid);

    const errors: unknown[] = [];
    const due: Step[] = [];
    for (const step of steps) {
      if (await this.#isDue(step, request).catch((error: unknown) => void errors.push(error))) due.push(step);
    }
    const isCreating = domain !== undefined && due.some(({ write }) => write.verb === 'create');
    if (isCreating && !(await this.#isAsPlanned(domain, request))) return { requeueAfterMs: 0 };
    if (isCreating && (await this.#hasLostItsPods(domain, request))) return { requeueAfterMs: AWAIT_CACHE_MS };
    const { done, failed, heldForMs } = await this.#executor.runAll(due, request);
    if (domain && !hasFinalizer(domain) && done.length > 0) this.#finalizedAt.set(uid, startedAt);
    else this.#finalizedAt.delete(uid);
    for (const failure of failed) {
      if (!(await this.#explain(failure, request).catch(() => false))) errors.push(failure.error);
    }
    // A write that admission has undone changes nothing, so no watch would bring the next pass.
    const nextPassInMs =
      done.length > 0 ? 0 : (this.#obstacles.get(uid)?.nextRetryAfter(startedAt) ?? Infinity) - clock.now();
    const requeueAfterMs = Math.min(nextPassInMs, heldForMs, isHoldInDoubt ? AWAIT_CACHE_MS : Infinity);
    return { requeueAfterMs, error: gravest(errors) };
  }

  async #tearDown(view: DomainView, request: Request): Promise<Result> {
    const { cache, settings } = this.#context;
    const { uid, domain } = view;
    this.#obstacles.delete(uid);
    this.#finalizedAt.delete(uid);
    if (domain) this.#deadDomains.markDeleted(uid);
    else if (!cache.isNamed(uid)) this.#deadDomains.forget(uid);
    if (!domain) this.#claimChecks.forget(uid);
    const steps = planTeardown(view);
    const isProtected = domain !== undefined && protectionOf(domain, settings.protectDomains) !== undefined;
    const awaitsClaims = isProtected && steps.length > 0 && !this.#claimChecks.isChecked(view);
    if (!awaitsClaims) this.#claimChecks.endWait(uid);
    if (steps.length === 0) return {};
    // While the watch of the domains is broken, a restore of etcd may have brought this one back unseen.
    if (!cache.domains.informerIn().isWatching) return { requeueAfterMs: AWAIT_CACHE_MS };
    // A new leader may not have seen the pods that hold the domain.
    if (isProtected && view.unplacedPods === undefined) return { requeueAfterMs: AWAIT_CACHE_MS };
    if (!this.#deadDomains.isDead(uid)) {
      this.#deadDomains.requestList();
      return { requeueAfterMs: AWAIT_CACHE_MS };
    }
    if (awaitsClaims) {
      this.#claimChecks.request(view);
      return { requeueAfterMs: AWAIT_CACHE_MS };
    }
    const { done, failed, heldForMs } = await this.#executor.runAll(steps, request);
    return { requeueAfterMs: done.length > 0 ? 0 : heldForMs, error: gravest(failed.map(({ error }) => error)) };
  }

  /**
   * The cache may have missed the domain's deletion. A pod that gets its claim from the template of a domain that has gone, or
   * that another controller is letting go, can never start.
   */
  async #isAsPlanned(domain: ComputeDomain, { call }: Request): Promise<boolean> {
    const { cache, clock } = this.#context;
    const { metadata } = domain;
    if (clock.now() - (this.#finalizedAt.get(metadata.uid) ?? -Infinity) < RECENT_MS) return true;
    await cache.domains.informerIn().refresh(metadata, call);
    const current = cache.domain(metadata.uid);
    return current !== undefined && hasFinalizer(current) && isTerminating(current) === isTerminating(domain);
  }

  /**
   * The pods that seem to hold a deleted automatic domain may have gone unseen. Another controller is then about to let it go, and
   * the job's next pod would get its claim from a template that this one has put back.
   */
  async #hasLostItsPods(domain: ComputeDomain, { call }: Request): Promise<boolean> {
    if (!isTerminating(domain) || !isAutomatic(domain)) return false;
    const { namespace = '', name } = domain.metadata;
    return !(await readDomainsWithPods(this.#context.client, namespace, [name], call)).includes(name);
  }

  async #isDue(step: Step, request: Request): Promise<boolean> {
    const obstacle = this.#obstacles.get(request.key)?.get(step.subject);
    // An obstacle is about creating a child. Releasing the old one of that name may be just what removes it.
    if (step.write.verb !== 'create' || obstacle?.retryAt === undefined) return true;
    if (this.#context.clock.now() < obstacle.retryAt) return false;
    // A read is enough to see that the name is still taken, and unlike a create it is no write.
    return obstacle.finding.reason !== 'TemplateNameConflict' || !(await this.#inspectNamesake(step, request));
  }

  /** Returns whether the status accounts for a failure, so that it is no error of the reconcile. */
  async #explain({ step, error }: FailedStep, request: Request): Promise<boolean> {
    const { subject, write } = step;
    if (write.verb !== 'create' || !(error instanceof ApiError)) return false;
    // If an earlier try landed and only its reply was lost, the conflict has brought that child into the cache.
    if (isConflict(error)) return this.#isChild(subject, request.key) || this.#inspectNamesake(step, request);
    // To a create, 404 means that the namespace is missing.
    const { code, message } = error;
    const isRefused = code === 404 || isRefusal(error);
    const finding: ObstacleFinding = isRefused
      ? { reason: 'ChildRefused', message: `${describeRef(subject)} was refused: ${message}` }
      : { reason: 'Provisioning', message: `waiting for ${describeRef(subject)}: ${message}` };
    this.#note(request.key, subject, finding);
    return isRefused;
  }

  #isChild(subject: ObjectRef, uid: string): boolean {
    const { cache } = this.#context;
    const cached = cache.informerOf(subject).get(subject);
    return cache.view(uid).children.some((child) => child === cached);
  }

  /** Returns whether an object has the child's name. It may be the child itself, without its labels. */
  async #inspectNamesake(create: Step, request: Request): Promise<boolean> {
    const { client, cache } = this.#context;
    const { subject } = create;
    const { key: uid, call } = request;
    const namesake = await client.get(subject, call);
    if (!namesake) return false;
    cache.informerOf(subject).absorb(namesake);
    const relabel = planRelabel(create, namesake, uid);
    if (relabel) await this.#executor.run(relabel, request);
    if (this.#isChild(subject, uid)) return true;
    this.#note(uid, subject, { reason: 'TemplateNameConflict', message: nameTakenMessage(describeRef(subject)) });
    return true;
  }

  #note(uid: string, child: ObjectRef, finding: ObstacleFinding): void {
    const obstacles = this.#obstacles.get(uid) ?? new Obstacles(this.#context);
    this.#obstacles.set(uid, obstacles);
    obstacles.note(child, finding);
    this.obstacleChanges.send(uid);
  }
}
