import { isStale, retryAfterOf } from '@compute-domains/kube/client/api-error';
import * as v from 'valibot';
import type { Step } from './children/steps.ts';
import type { DomainContext } from './context.ts';
import { describeRef } from './status/assessment.ts';

export interface FailedStep {
  readonly step: Step;
  readonly error: unknown;
}

/** Of one domain at a time, so that unlabelling 5,000 nodes does not fill the rate limiter's queue for all others. */
const PARALLEL_STEPS = 8;

const replySchema = v.object({
  metadata: v.optional(
    v.object({ deletionTimestamp: v.optional(v.string()), finalizers: v.optional(v.array(v.string())) }),
  ),
});

/** Sends a write and brings the caches up to its outcome, so that the next plan does not repeat it. */
export async function execute(
  { client, cluster, log, call }: DomainContext,
  { action, subject, write }: Step,
): Promise<void> {
  const cache = cluster.cacheOf(subject);
  const before = cache.get(subject);
  let reply: unknown;
  try {
    reply = await client.write(write, call);
  } catch (error) {
    if (isStale(error)) await cache.refresh(subject, call);
    throw error;
  }
  log[['create', 'update', 'relabel', 'delete'].includes(action) ? 'info' : 'debug'](
    `${action} ${describeRef(subject)}`,
  );
  const { deletionTimestamp, finalizers = [] } = v.parse(replySchema, reply).metadata ?? {};
  const isGone = (write.verb === 'delete' || deletionTimestamp !== undefined) && finalizers.length === 0;
  if (!isGone) cache.absorb(reply);
  else if (before) cache.forget(before);
}

/** Runs independent steps, each whatever becomes of the others, and returns those that failed. */
export async function executeAll(context: DomainContext, steps: readonly Step[]): Promise<FailedStep[]> {
  const failed: FailedStep[] = [];
  const pending = steps.values();
  const work = async (): Promise<void> => {
    for (const step of pending) {
      await execute(context, step).catch((error: unknown) => failed.push({ step, error }));
      // A server that is down, or asks for a pause, need not hear the thousands of steps that may follow.
      if (failed.filter(({ error }) => !isStale(error)).length >= PARALLEL_STEPS) return;
    }
  };
  await Promise.all(Array.from({ length: Math.min(PARALLEL_STEPS, steps.length) }, work));
  return failed;
}

/** Of several faults, the one that the work queue should hear: its Retry-After is honoured, and it may be logged. */
export function gravest(errors: readonly unknown[]): unknown {
  return errors.find((error) => retryAfterOf(error) > 0) ?? errors.find((error) => !isStale(error)) ?? errors[0];
}
