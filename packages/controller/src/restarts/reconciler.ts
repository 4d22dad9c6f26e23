import type { ComputeDomain } from '@compute-domains/api/domain';
import { DOMAINS } from '@compute-domains/api/names';
import { restartKey } from '@compute-domains/api/restarts';
import { isRefusal } from '@compute-domains/kube/client/api-error';
import { NODES } from '@compute-domains/kube/client/resource';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import type { EventRecorder } from '@compute-domains/kube/runtime/event-recorder';
import { Channel } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { Wakeup } from '@compute-domains/service/wakeup';
import { parseMetadata } from '../cache/projections.ts';
import type { Context } from '../context.ts';
import type { ControllerMetrics } from '../metrics.ts';
import { recordOnNode, restartWarning } from './plan.ts';
import type { Restart } from './tracker.ts';

export interface RestartCollaborators {
  readonly events: Pick<EventRecorder, 'record'>;
  readonly metrics: Pick<ControllerMetrics, 'countRestarts'>;
}

interface PendingRestart extends Restart {
  readonly domain: Pick<ComputeDomain, 'metadata'>;
  isAnnounced: boolean;
}

/** Events may have an etcd of their own. When that is down, the Node gets its record first. */
const EVENT_PATIENCE_MS = 2000;
/** Enough for every node of the largest domain, while the API server is away. */
const MOST_PENDING_PER_DOMAIN = 10_000;

/**
 * Gives each restart its Warning, its count and its record on the Node, once. The Node's record comes last, and tells a new
 * leader that the rest was done. One that finds no record sends the Warning again under the same name, which makes no copy.
 */
export class RestartReconciler implements Reconciler {
  readonly name = 'restarts';
  readonly workers = 4;
  readonly #added = new Channel();
  readonly watches = [this.#added];
  readonly #context: Context;
  readonly #collaborators: RestartCollaborators;
  /** By domain UID, oldest first. They are written even if the domain goes meanwhile. */
  readonly #pending = new Map<string, PendingRestart[]>();

  constructor(context: Context, collaborators: RestartCollaborators) {
    this.#context = context;
    this.#collaborators = collaborators;
  }

  add({ metadata }: ComputeDomain, restarts: readonly Restart[]): void {
    if (restarts.length === 0) return;
    const added = restarts.map((restart) => ({ ...restart, domain: { metadata }, isAnnounced: false }));
    const pending = [...(this.#pending.get(metadata.uid) ?? []), ...added];
    this.#pending.set(metadata.uid, pending.slice(0, MOST_PENDING_PER_DOMAIN));
    this.#added.send(metadata.uid);
  }

  async reconcile(request: Request): Promise<Result> {
    const { key, log } = request;
    const restart = this.#pending.get(key)?.[0];
    if (!restart) return {};
    try {
      await this.#record(restart, request);
    } catch (error) {
      if (!isRefusal(error)) throw error;
      log.error('cannot record a restart on its Node', { node: restart.record.node, error: error.message });
      await this.#announce(restart, request);
    }
    const pending = this.#pending.get(key) ?? [];
    pending.shift();
    if (pending.length > 0) return { requeueAfterMs: 0 };
    this.#pending.delete(key);
    return {};
  }

  /** Restarts are rare, so the Node is read when it is needed. The cache has it only while it is labelled. */
  async #record(restart: PendingRestart, request: Request): Promise<void> {
    const { client } = this.#context;
    const { record, domain } = restart;
    const node = await client.get({ resource: NODES, name: record.node }, request.call);
    if (!node) return this.#announce(restart, request);
    const write = recordOnNode(parseMetadata(node).metadata, domain.metadata, record);
    if (!write) return;
    await this.#announce(restart, request);
    await client.write(write, request.call);
  }

  async #announce(restart: PendingRestart, { log, call }: Request): Promise<void> {
    if (restart.isAnnounced) return;
    restart.isAnnounced = true;
    const { events, metrics } = this.#collaborators;
    const { record, domain, count } = restart;
    const warning = restartWarning(record);
    const done = new Wakeup(this.#context.clock);
    log.warn(warning.message, { reason: warning.reason, node: record.node });
    metrics.countRestarts(domain.metadata, count);
    events.record(DOMAINS, domain, warning, { id: restartKey(record), onDone: done.ring });
    await done.wait(EVENT_PATIENCE_MS);
    call.signal?.throwIfAborted();
  }
}
