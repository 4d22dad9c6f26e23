import { isDeepStrictEqual } from 'node:util';
import type { ComputeDomain } from '@compute-domains/api/domain';
import { asksForLinks, LINKS_ANNOTATION, linkSummaryOf, rackCheckOf } from '@compute-domains/api/link-check';
import { isTerminating } from '@compute-domains/api/meta';
import { DOMAINS } from '@compute-domains/api/names';
import { refTo } from '@compute-domains/kube/client/resource';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import type { Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { cooldownMsOf } from '../cache/view.ts';
import { remove } from '../children/steps.ts';
import type { Context } from '../context.ts';
import { Executor } from '../executor.ts';
import { summarizeLinks } from './link-summary.ts';

/** Every kubelet plugin gets each write of a domain, so news of which link is still missing is told seldom. */
const PROGRESS_EVERY_MS = 10_000;

/** Serves those who ask about links: it sums them up on a job's domain, and deletes a rack check whose time is up. */
export class LinkReconciler implements Reconciler {
  readonly name = 'links';
  readonly workers = 4;
  readonly watches: readonly Source[];
  readonly #context: Context;
  readonly #executor: Executor;
  /** By UID: when this leader first saw a rack check, or last wrote a domain's summary. No other machine's clock counts. */
  readonly #since = new Map<string, number>();

  constructor(context: Context) {
    const { cache, settings } = context;
    this.#context = context;
    this.#executor = new Executor(context);
    const isConcerned = (uid: string): boolean => {
      const domain = cache.domain(uid);
      if (!domain) return this.#since.has(uid);
      return (
        asksForLinks(domain) ||
        linkSummaryOf(domain) !== undefined ||
        rackCheckOf(domain, settings.namespace) !== undefined
      );
    };
    this.watches = [cache.domains, cache.pods].map((source) => ({
      subscribe: (enqueue) => source.subscribe((uid) => isConcerned(uid) && enqueue(uid)),
    }));
  }

  async reconcile(request: Request): Promise<Result> {
    const { cache, clock, settings } = this.#context;
    const domain = cache.domain(request.key);
    if (!domain || isTerminating(domain)) {
      this.#since.delete(request.key);
      return {};
    }
    const since = this.#since.get(request.key) ?? clock.now();
    this.#since.set(request.key, since);
    const check = rackCheckOf(domain, settings.namespace);
    if (!check) return this.#summarize(domain, since, request);
    const leftMs = since + check.seconds * 1000 - clock.now();
    return { requeueAfterMs: leftMs > 0 ? leftMs : await this.#executor.run(remove(DOMAINS, domain), request) };
  }

  async #summarize(domain: ComputeDomain, lastWrittenAt: number, request: Request): Promise<Result> {
    const { cache, clock } = this.#context;
    const view = cache.view(request.key);
    const [stored, summary] = [linkSummaryOf(domain), asksForLinks(domain) ? summarizeLinks(domain, view) : undefined];
    const cooldownMs = cooldownMsOf(view);
    if (isDeepStrictEqual(stored, summary)) return { cooldownMs };
    const isProgress = Boolean(summary?.missing) && (stored?.missing !== '' || stored.members !== summary?.members);
    const waitMs = isProgress ? lastWrittenAt + PROGRESS_EVERY_MS - clock.now() : 0;
    if (waitMs > 0) return { requeueAfterMs: waitMs, cooldownMs };

    const [subject, content] = [refTo(DOMAINS, domain), JSON.stringify(summary ?? null)];
    const annotations = { [LINKS_ANNOTATION]: summary ? content : null };
    const write = {
      verb: 'merge',
      target: subject,
      body: { metadata: { uid: domain.metadata.uid, annotations } },
    } as const;
    const heldForMs = await this.#executor.run({ action: 'sum up the links of', subject, content, write }, request);
    this.#since.set(request.key, clock.now());
    return { requeueAfterMs: heldForMs };
  }
}
