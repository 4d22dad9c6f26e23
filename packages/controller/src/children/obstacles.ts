import type { Finding } from '@compute-domains/api/roster';
import { describeRef, type ObjectRef } from '@compute-domains/kube/client/resource';
import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import type { Dependencies } from '@compute-domains/service/dependencies';

export type ObstacleFinding = Finding<'TemplateNameConflict' | 'ChildRefused' | 'Provisioning'>;

/** Why one child could not be created. */
export interface Obstacle {
  readonly finding: ObstacleFinding;
  readonly tries: number;
  /** Undefined for a transient failure, which the work queue retries. */
  readonly retryAt: number | undefined;
}

/** No watch shows a quota rise or someone else's object go, so these are tried again on a timer. */
const RETRY: Backoff = { firstMs: 1000, maxMs: 15_000 };

/** What stands in the way of one domain's children. */
export class Obstacles {
  readonly #dependencies: Dependencies;
  readonly #byChild = new Map<string, Obstacle>();

  constructor(dependencies: Dependencies) {
    this.#dependencies = dependencies;
  }

  get isEmpty(): boolean {
    return this.#byChild.size === 0;
  }

  nextRetryAfter(time: number): number {
    return Math.min(
      ...[...this.#byChild.values()].map(({ retryAt = Infinity }) => (retryAt > time ? retryAt : Infinity)),
    );
  }

  get(child: ObjectRef): Obstacle | undefined {
    return this.#byChild.get(describeRef(child));
  }

  /** A refusal says more than a transient failure. */
  gravestOf(children: readonly ObjectRef[]): ObstacleFinding | undefined {
    const obstacles = children.flatMap((child) => this.get(child) ?? []);
    return (obstacles.find(({ retryAt }) => retryAt !== undefined) ?? obstacles[0])?.finding;
  }

  note(child: ObjectRef, finding: ObstacleFinding): void {
    const { clock, random } = this.#dependencies;
    const tries = (this.get(child)?.tries ?? 0) + 1;
    const retryAt = finding.reason === 'Provisioning' ? undefined : clock.now() + backoffDelay(RETRY, tries, random());
    this.#byChild.set(describeRef(child), { finding, tries, retryAt });
  }

  keepOnly(children: readonly ObjectRef[]): void {
    const kept = children.map(describeRef);
    for (const child of this.#byChild.keys()) if (!kept.includes(child)) this.#byChild.delete(child);
  }
}
