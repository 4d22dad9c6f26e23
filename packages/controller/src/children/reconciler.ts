import { ApiError, isConflict, isRefusal } from '@compute-domains/kube/client/api-error';
import type { ObjectRef } from '@compute-domains/kube/client/resource';
import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import { type DomainView, isTerminating } from '../cache/view.ts';
import type { DomainContext } from '../context.ts';
import { execute, executeAll, type FailedStep, gravest } from '../execute.ts';
import { describeRef, type SetUpState } from '../status/assessment.ts';
import { planRelabel } from './relabel.ts';
import { planSetUp, type SetUpPlan } from './set-up.ts';
import type { Step } from './steps.ts';

interface Obstacle {
  readonly finding: NonNullable<SetUpState['obstacle']>;
  readonly tries: number;
  /** Undefined for a failure that the work queue retries. */
  readonly retryAt: number | undefined;
}

/** No watch shows a quota rise or someone else's object go, so these are tried again on a timer. */
const RETRY: Backoff = { firstMs: 1000, maxMs: 15_000 };
/** Add the finalizer, release a child that was deleted by hand, create it again. */
const MOST_ROUNDS = 3;
const NOTHING: SetUpPlan = { steps: [], missing: [], outdated: [] };

/** Creates and updates one domain's children, and remembers why it could not. */
export class Provisioner {
  readonly #context: DomainContext;
  readonly #onObstacle: () => void;
  /** By child. */
  readonly #obstacles = new Map<string, Obstacle>();

  constructor(context: DomainContext, onObstacle: () => void) {
    this.#context = context;
    this.#onObstacle = onObstacle;
  }

  stateOf(view: DomainView): SetUpState {
    const { missing, outdated } = this.#plan(view);
    const findings = missing.flatMap((child) => this.#obstacles.get(describeRef(child))?.finding ?? []);
    return { missing, outdated, obstacle: findings.find(({ reason }) => reason !== 'Provisioning') ?? findings[0] };
  }

  /** Returns when to try again what was refused. */
  async run(): Promise<number> {
    const { cluster, uid } = this.#context;
    const errors: unknown[] = [];
    for (let round = 0; round < MOST_ROUNDS && errors.length === 0; round++) {
      const { steps, missing } = this.#plan(cluster.view(uid));
      const missingNames = missing.map(describeRef);
      for (const child of this.#obstacles.keys()) if (!missingNames.includes(child)) this.#obstacles.delete(child);

      const due: Step[] = [];
      for (const step of steps) {
        if (await this.#isDue(step).catch((error: unknown) => void errors.push(error))) due.push(step);
      }
      if (due.length === 0) break;
      for (const failure of await executeAll(this.#context, due)) {
        if (!(await this.#explain(failure).catch(() => false))) errors.push(failure.error);
      }
    }
    if (errors.length > 0) throw gravest(errors);
    return Math.min(...[...this.#obstacles.values()].map(({ retryAt }) => retryAt ?? Infinity));
  }

  #plan(view: DomainView): SetUpPlan {
    const { domain } = view;
    return domain?.spec && !isTerminating(domain) ? planSetUp(view, domain, domain.spec, this.#context) : NOTHING;
  }

  async #isDue(step: Step): Promise<boolean> {
    const obstacle = this.#obstacles.get(describeRef(step.subject));
    if (obstacle?.retryAt === undefined) return true;
    if (this.#context.clock.now() < obstacle.retryAt) return false;
    // A read is enough to see that the name is still taken.
    return obstacle.finding.reason !== 'TemplateNameConflict' || !(await this.#lookAtNamesake(step));
  }

  /** Whether a failure is accounted for, and so no error. */
  async #explain({ step, error }: FailedStep): Promise<boolean> {
    const { subject, write } = step;
    if (write.verb !== 'create' || !(error instanceof ApiError)) return false;
    const { code, message } = error;
    // The child of an earlier try whose reply was lost is in the cache by now.
    if (isConflict(error)) return this.#isOurs(subject) || this.#lookAtNamesake(step);
    // To a create, 404 means that the namespace is missing.
    if (isRefusal(error) || code === 404) {
      this.#note(subject, { reason: 'ChildRefused', message: `${describeRef(subject)} was refused: ${message}` });
      return true;
    }
    this.#note(subject, { reason: 'Provisioning', message: `waiting for ${describeRef(subject)}: ${message}` });
    return false;
  }

  #isOurs(subject: ObjectRef): boolean {
    const { cluster, uid } = this.#context;
    const { daemonSets, templates } = cluster.view(uid);
    const cached = cluster.cacheOf(subject).get(subject);
    return [...daemonSets, ...templates].some((child) => child === cached);
  }

  /** Returns whether an object has the child's name. It may be the child itself, without its label. */
  async #lookAtNamesake(create: Step): Promise<boolean> {
    const { client, cluster, uid, call } = this.#context;
    const { subject } = create;
    const namesake = await client.get(subject, call);
    if (!namesake) return false;
    cluster.cacheOf(subject).absorb(namesake);
    if (this.#isOurs(subject)) return true;
    const relabel = planRelabel(create, namesake, uid);
    const reason = subject.resource.kind === 'DaemonSet' ? 'ChildRefused' : 'TemplateNameConflict';
    if (relabel) await execute(this.#context, relabel);
    else this.#note(subject, { reason, message: `${describeRef(subject)} exists and does not belong to this domain` });
    return true;
  }

  #note(subject: ObjectRef, finding: Obstacle['finding']): void {
    const tries = (this.#obstacles.get(describeRef(subject))?.tries ?? 0) + 1;
    const retryAt =
      finding.reason === 'Provisioning' ? undefined : this.#context.clock.now() + backoffDelay(RETRY, tries);
    this.#obstacles.set(describeRef(subject), { finding, tries, retryAt });
    this.#onObstacle();
  }
}
