import { isConflict, isRefusal } from '@compute-domains/kube/api-error';
import type { ObjectRef } from '@compute-domains/kube/resource';
import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import type { DomainContext } from './context.ts';
import { executeAll, type FailedStep } from './execute.ts';
import { describeRef, type SetUpState } from './plan/assessment.ts';
import { planSetUp } from './plan/set-up.ts';
import type { Step } from './plan/steps.ts';
import { isTerminating } from './plan/view.ts';

interface Obstacle {
  readonly finding: NonNullable<SetUpState['obstacle']>;
  readonly tries: number;
  readonly retryAt: number;
}

export interface Provisioned {
  readonly state: SetUpState;
  readonly errors: readonly unknown[];
  readonly retryAt: number | undefined;
}

/** No watch shows a quota rise or someone else's object go, so these are tried again on a timer. */
const RETRY: Backoff = { firstMs: 1000, maxMs: 15_000 };
/** Add the finalizer, release a child that was deleted by hand, create it again. */
const MOST_ROUNDS = 3;

/** Creates and updates one domain's children, and remembers why it could not. */
export class Provisioner {
  readonly #context: DomainContext;
  /** By child. */
  readonly #obstacles = new Map<string, Obstacle>();

  constructor(context: DomainContext) {
    this.#context = context;
  }

  async run(): Promise<Provisioned> {
    const { cluster, uid } = this.#context;
    const errors: unknown[] = [];
    for (let round = 0; ; round++) {
      const view = cluster.view(uid);
      const { domain } = view;
      if (!domain?.spec || isTerminating(domain))
        return { state: { missing: [], outdated: [] }, errors, retryAt: undefined };
      const { steps, missing, outdated } = planSetUp(view, domain, domain.spec, this.#context);
      const missingNames = missing.map(describeRef);
      for (const child of this.#obstacles.keys()) if (!missingNames.includes(child)) this.#obstacles.delete(child);

      const due: Step[] = [];
      for (const step of round < MOST_ROUNDS && errors.length === 0 ? steps : []) {
        if (await this.#isDue(step).catch((error: unknown) => void errors.push(error))) due.push(step);
      }
      if (due.length === 0) {
        const obstacles = missingNames.flatMap((child) => this.#obstacles.get(child) ?? []);
        const retryAt = obstacles.length > 0 ? Math.min(...obstacles.map((obstacle) => obstacle.retryAt)) : undefined;
        return { state: { missing, outdated, obstacle: obstacles[0]?.finding }, errors, retryAt };
      }
      for (const failure of await executeAll(this.#context, due)) {
        if (!(await this.#explain(failure).catch(() => false))) errors.push(failure.error);
      }
    }
  }

  async #isDue({ subject }: Step): Promise<boolean> {
    const obstacle = this.#obstacles.get(describeRef(subject));
    if (!obstacle) return true;
    if (this.#context.clock.now() < obstacle.retryAt) return false;
    // A read is enough to see that the name is still taken.
    return obstacle.finding.reason !== 'TemplateNameConflict' || !(await this.#noteIfTaken(subject));
  }

  /** Whether a failure is accounted for, and so no error. */
  async #explain({ step: { subject, write }, error }: FailedStep): Promise<boolean> {
    if (write.verb !== 'create') return false;
    // The child of an earlier try whose reply was lost is in the cache by now.
    if (isConflict(error)) return this.#isOurs(subject) || this.#noteIfTaken(subject);
    if (!isRefusal(error)) return false;
    this.#note(subject, { reason: 'ChildRefused', message: `${describeRef(subject)} was refused: ${error.message}` });
    return true;
  }

  #isOurs(subject: ObjectRef): boolean {
    const { cluster, uid } = this.#context;
    const { daemonSets, templates } = cluster.view(uid);
    const cached = cluster.cacheOf(subject).get(subject);
    return [...daemonSets, ...templates].some((child) => child === cached);
  }

  async #noteIfTaken(subject: ObjectRef): Promise<boolean> {
    const { cluster, call } = this.#context;
    if (!(await cluster.cacheOf(subject).refresh(subject, call)) || this.#isOurs(subject)) return false;
    const reason = subject.resource.kind === 'DaemonSet' ? 'ChildRefused' : 'TemplateNameConflict';
    this.#note(subject, { reason, message: `${describeRef(subject)} exists and does not belong to this domain` });
    return true;
  }

  #note(subject: ObjectRef, finding: Obstacle['finding']): void {
    const tries = (this.#obstacles.get(describeRef(subject))?.tries ?? 0) + 1;
    this.#obstacles.set(describeRef(subject), {
      finding,
      tries,
      retryAt: this.#context.clock.now() + backoffDelay(RETRY, tries),
    });
  }
}
