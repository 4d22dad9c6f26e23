import { originalOf } from '@compute-domains/api/children';
import { isTerminating } from '@compute-domains/api/meta';
import { DOMAIN_LABEL, TARGET_LABEL } from '@compute-domains/api/names';
import { refTo } from '@compute-domains/kube/client/resource';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import type { Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import type { Child } from '../cache/view.ts';
import type { Context } from '../context.ts';
import { Executor, gravest, type Step } from '../executor.ts';
import { mergeMetadata, releaseFinalizer } from './steps.ts';

/**
 * Looks after the objects that have our finalizer and are no domain's children: copies, and children that have lost their
 * labels. Nobody else would release them, and their namespace could never be deleted.
 */
export class StrayReconciler implements Reconciler {
  readonly name = 'strays';
  readonly workers = 2;
  readonly watches: readonly Source[];
  readonly #context: Context;
  readonly #executor: Executor;

  constructor(context: Context) {
    const { cache } = context;
    this.#context = context;
    this.#executor = new Executor(context, (subject) => cache.finalizedInformerOf(subject));
    this.watches = [cache.domains, ...cache.finalized];
  }

  async reconcile(request: Request): Promise<Result> {
    const { cache } = this.#context;
    const hasDomain = cache.domains.has(request.key);
    const steps = cache.finalized
      .flatMap((kind) => kind.of(request.key))
      .filter((object) => !cache.isChild(object))
      .flatMap((stray) => planStray(stray, hasDomain) ?? []);
    const { done, failed, heldForMs } = await this.#executor.runAll(steps, request);
    return { requeueAfterMs: done.length > 0 ? 0 : heldForMs, error: gravest(failed.map(({ error }) => error)) };
  }
}

function planStray(stray: Child, hasDomain: boolean): Step | undefined {
  if (isTerminating(stray)) return releaseFinalizer(stray.resource, stray);
  // A live domain gives its template the labels back itself. The template of a dead one needs them to be swept.
  const uid = hasDomain ? undefined : originalOf(stray);
  if (uid === undefined) return undefined;
  const labels = { [DOMAIN_LABEL]: uid, [TARGET_LABEL]: 'Workload' };
  return mergeMetadata('relabel', refTo(stray.resource, stray), stray, { labels });
}
