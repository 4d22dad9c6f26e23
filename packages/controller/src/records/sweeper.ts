import { JOB_RECORDS, RECORD_STATE_LABEL } from '@compute-domains/api/job-record';
import { isAbsent, isConflict } from '@compute-domains/kube/client/api-error';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import { Channel } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { parseMetadata } from '../cache/projections.ts';
import type { Context } from '../context.ts';
import { endedRecordOf, planSweep } from './plan.ts';
import type { RecordRefusals } from './refusals.ts';

const SWEEP_EVERY_MS = 3_600_000;
/** The key of the sweep of all namespaces. Any other key is one namespace. */
const EVERYWHERE = '';

/** Deletes the records that are too old or too many. A day's records are too many to cache, so it lists their metadata. */
export class RecordSweeper implements Reconciler {
  readonly name = 'record-sweeps';
  readonly workers = 1;
  readonly #due = new Channel(() => [EVERYWHERE]);
  readonly watches = [this.#due];
  readonly #context: Context;
  readonly #refusals: RecordRefusals;
  /** By namespace, since its last sweep. */
  readonly #ended = new Map<string, number>();

  constructor(context: Context, refusals: RecordRefusals) {
    this.#context = context;
    this.#refusals = refusals;
  }

  /** A busy namespace is swept early, so that it never exceeds its limit by more than a tenth. */
  countEnded(namespace: string): void {
    const count = (this.#ended.get(namespace) ?? 0) + 1;
    this.#ended.set(namespace, count);
    if (count >= this.#context.settings.maxRecords / 10) this.#due.send(namespace);
  }

  async reconcile(request: Request): Promise<Result> {
    await this.#sweep(request).catch((error: unknown) => this.#refusals.note(error));
    const everyMs = Math.min(SWEEP_EVERY_MS, Math.max(1000, this.#context.settings.recordRetentionMs));
    return request.key === EVERYWHERE ? { requeueAfterMs: everyMs } : {};
  }

  async #sweep({ key, call }: Request): Promise<void> {
    const { client, clock, settings } = this.#context;
    if (key === EVERYWHERE) this.#ended.clear();
    else this.#ended.delete(key);
    const labelSelector = `${RECORD_STATE_LABEL}!=open`;
    const selection = { resource: JOB_RECORDS, namespace: key || undefined, labelSelector, metadataOnly: true };
    const { items } = await client.list(selection, (raw) => endedRecordOf(parseMetadata(raw).metadata), call);
    const expiredBefore = clock.date().getTime() - settings.recordRetentionMs;
    for (const { name, namespace, uid, resourceVersion } of planSweep(items, expiredBefore, settings.maxRecords)) {
      // The version spares a record whose job has come back since the list.
      const body = { preconditions: { uid, resourceVersion } };
      await client
        .write({ verb: 'delete', target: { resource: JOB_RECORDS, namespace, name }, body }, call)
        .catch((error: unknown) => {
          if (!isAbsent(error) && !isConflict(error)) throw error;
        });
    }
  }
}
