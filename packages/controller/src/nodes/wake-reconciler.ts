import { isAbsent, isConflict, isRefusal } from '@compute-domains/kube/client/api-error';
import { describeRef, type ObjectRef, PODS } from '@compute-domains/kube/client/resource';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import type { Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { parseMetadata } from '../cache/projections.ts';
import { cooldownMsOf } from '../cache/view.ts';
import type { Context } from '../context.ts';
import { gravest } from '../executor.ts';
import { followPods, type PodRecord, type PodRecords, wakePatches } from './wake-plan.ts';

const WAKES_PER_PASS = 16;

/** Makes the kubelet ask again for a pod whose node has turned Ready after NVIDIA's plugin gave up. */
export class WakeReconciler implements Reconciler {
  readonly name = 'wake';
  readonly workers = 8;
  readonly watches: readonly Source[];
  readonly #context: Context;
  /** By domain UID. */
  readonly #records = new Map<string, PodRecords>();
  /** By namespace, the UIDs of the pods that were Pending when this leader first asked. */
  readonly #pendingAtTakeover = new Map<string | undefined, Promise<ReadonlySet<string>>>();

  constructor(context: Context) {
    const { cache, settings } = context;
    this.#context = context;
    this.watches = settings.wakePods ? [cache.domains, cache.claims, cache.cliques] : [];
  }

  async reconcile(request: Request): Promise<Result> {
    const { cache, clock } = this.#context;
    const view = cache.view(request.key);
    if (!view.domain?.spec) {
      this.#records.delete(view.uid);
      return {};
    }
    const records = followPods(view, this.#records.get(view.uid), clock.now(), clock.date());
    this.#records.set(view.uid, records);
    for (const [uid, record] of records) {
      if (record.state !== 'unknown') continue;
      const pending = await this.#pendingIn(record.pod.namespace, request);
      records.set(uid, { ...record, state: pending.has(uid) ? 'stranded' : 'waiting' });
    }

    const stranded = [...records].filter(([, { state }]) => state === 'stranded');
    const errors: unknown[] = [];
    const wakes = stranded.slice(0, WAKES_PER_PASS).map(async ([uid, record]) => {
      try {
        records.set(uid, { ...record, state: await this.#wake(record.pod, uid, request) });
      } catch (error) {
        errors.push(error);
      }
    });
    await Promise.all(wakes);
    const hasMore = stranded.length > WAKES_PER_PASS && errors.length === 0;
    return { requeueAfterMs: hasMore ? 0 : undefined, cooldownMs: cooldownMsOf(view), error: gravest(errors) };
  }

  /** One list serves all domains of a namespace. */
  #pendingIn(namespace: string | undefined, { call, log }: Request): Promise<ReadonlySet<string>> {
    const list = async (): Promise<ReadonlySet<string>> => {
      const selection = { resource: PODS, namespace, fieldSelector: 'status.phase=Pending', metadataOnly: true };
      try {
        return new Set(
          (await this.#context.client.list(selection, (raw) => parseMetadata(raw).metadata.uid, call)).items,
        );
      } catch (error) {
        if (isRefusal(error)) {
          log.warn('cannot look for pods that were stranded before this leader came', { error: error.message });
          return new Set();
        }
        this.#pendingAtTakeover.delete(namespace);
        throw error;
      }
    };
    const pending = this.#pendingAtTakeover.get(namespace) ?? list();
    this.#pendingAtTakeover.set(namespace, pending);
    return pending;
  }

  /** Returns the pod's next state. */
  async #wake(pod: ObjectRef, uid: string, { call, log }: Request): Promise<PodRecord['state']> {
    const { client, clock } = this.#context;
    for (const patch of wakePatches(pod, uid, clock.date().toISOString())) {
      try {
        await client.write(patch, call);
        log.info(`woke ${describeRef(pod)}, whose node turned Ready late`);
        return 'waiting';
      } catch (error) {
        // The kubelet asks again by itself in the end, so a refusal is not worth a retry.
        if (isRefusal(error)) {
          log.warn(`cannot wake ${describeRef(pod)}`, { error: error.message });
          return 'waiting';
        }
        if (!isConflict(error) && !isAbsent(error)) throw error;
      }
    }
    return 'released';
  }
}
