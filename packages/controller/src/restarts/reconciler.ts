import { DOMAINS, isDnsLabel, isDnsSubdomain } from '@compute-domains/api/names';
import { restartKey } from '@compute-domains/api/restarts';
import { oneLine } from '@compute-domains/api/text';
import { isRefusal } from '@compute-domains/kube/client/api-error';
import { NODES } from '@compute-domains/kube/client/resource';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import type { EventRecorder } from '@compute-domains/kube/runtime/event-recorder';
import type { Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { Wakeup } from '@compute-domains/service/wakeup';
import { nodeNameOf } from '../cache/node-keys.ts';
import { parseMetadata } from '../cache/projections.ts';
import type { Context } from '../context.ts';
import type { ControllerMetrics } from '../metrics.ts';
import { type Restart, recordOnNode, restartOf, restartWarning } from './plan.ts';

export interface RestartCollaborators {
  readonly events: Pick<EventRecorder, 'record'>;
  readonly metrics: Pick<ControllerMetrics, 'countRestarts'>;
}

/** How far this leader has come with a pod's latest restart. */
interface Progress {
  readonly restart: Restart;
  /** A pod shows only its latest restart, so one record can stand for several. */
  readonly count: number;
  stage: 'seen' | 'announced' | 'done';
}

/** Events may have an etcd of their own. When that is down, the Node gets its record first. */
const EVENT_PATIENCE_MS = 2000;

/**
 * Gives each restart that a daemon has recorded its Warning, its count and its record on the Node, once. The Node's record
 * comes last, and tells a new leader that the rest was done. One that finds no record sends the Warning again under the same
 * name, which makes no copy.
 */
export class RestartReconciler implements Reconciler {
  readonly name = 'restarts';
  readonly workers = 4;
  readonly watches: readonly Source[];
  readonly #context: Context;
  readonly #collaborators: RestartCollaborators;
  /** By node, and then by the UID of the pod. It spares a read of the Node at each change of the pod. */
  readonly #progress = new Map<string, ReadonlyMap<string, Progress>>();

  constructor(context: Context, collaborators: RestartCollaborators) {
    this.#context = context;
    this.#collaborators = collaborators;
    this.watches = [context.cache.nodeChanges];
  }

  async reconcile(request: Request): Promise<Result> {
    const { name, pods, claim } = this.#context.cache.nodeView(nodeNameOf(request.key) ?? '');
    // A restart is recorded even if its pod goes meanwhile.
    const earlier = this.#progress.get(name) ?? new Map<string, Progress>();
    const progress = new Map([...earlier].filter(([, { stage }]) => stage !== 'done'));
    for (const pod of pods) {
      const [restart, known] = [restartOf(pod, claim), earlier.get(pod.metadata.uid)];
      if (!restart) continue;
      const count = known ? Math.max(1, restart.count - known.restart.count) : 1;
      const isKnown = known && restartKey(known.restart) === restartKey(restart);
      progress.set(pod.metadata.uid, isKnown ? known : { restart, count, stage: 'seen' });
    }
    if (progress.size > 0) this.#progress.set(name, progress);
    else this.#progress.delete(name);

    for (const each of progress.values()) {
      if (each.stage === 'done') continue;
      await this.#record(each, request).catch(async (error: unknown) => {
        if (!isRefusal(error)) throw error;
        request.log.error('cannot record a restart on its Node', { error: error.message });
        await this.#announce(each, request);
      });
      each.stage = 'done';
    }
    return {};
  }

  /** Restarts are rare, so the Node is read when it is needed. The cache has it only while it is labelled. */
  async #record(progress: Progress, request: Request): Promise<void> {
    const { client, cache } = this.#context;
    const { restart } = progress;
    const node = await client.get({ resource: NODES, name: restart.node }, request.call);
    if (!node) return this.#announce(progress, request);
    const known = cache.domain(restart.domainUID)?.metadata;
    const domain = known ? `${known.namespace}/${known.name}` : oneLine(restart.domain || restart.domainUID);
    const write = recordOnNode(parseMetadata(node).metadata, domain, restart);
    if (!write) return;
    await this.#announce(progress, request);
    await client.write(write, request.call);
  }

  async #announce(progress: Progress, { log, call }: Request): Promise<void> {
    if (progress.stage !== 'seen') return;
    progress.stage = 'announced';
    const { cache, clock } = this.#context;
    const { events, metrics } = this.#collaborators;
    const { restart, count } = progress;
    const warning = restartWarning(restart);
    log.warn(warning.message, { reason: warning.reason, ...cache.describeKey(restart.domainUID).logFields });
    // A job that the restart has killed may have taken its domain with it. The daemon then still knows its name.
    const [namespace, name] = restart.domain?.split('/') ?? [];
    const gone =
      isDnsLabel(namespace ?? '') && isDnsSubdomain(name ?? '') && name
        ? { namespace, name, uid: restart.domainUID, resourceVersion: '' }
        : undefined;
    const metadata = cache.domain(restart.domainUID)?.metadata ?? gone;
    if (!metadata) return;
    const done = new Wakeup(clock);
    metrics.countRestarts(metadata, count);
    events.record(DOMAINS, { metadata }, warning, { id: restartKey(restart), onDone: done.ring });
    await done.wait(EVENT_PATIENCE_MS);
    call.signal?.throwIfAborted();
  }
}
