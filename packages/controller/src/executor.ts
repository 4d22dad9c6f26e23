import { isStale, retryAfterOf } from '@compute-domains/kube/client/api-error';
import { describeRef, type ObjectRef } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { Request } from '@compute-domains/kube/runtime/controller';
import { type Intent, WriteBackoff } from '@compute-domains/kube/runtime/write-backoff';
import * as v from 'valibot';
import type { AnyInformer } from './cache/kind-cache.ts';
import type { Context } from './context.ts';

/** One planned write. */
export interface Step {
  /** For the log, such as `create`. */
  readonly action: string;
  readonly subject: ObjectRef;
  readonly write: Write;
  /** Tells a repeat from a new write, where one action on one subject can mean different changes. */
  readonly content?: Intent['content'];
  /** It is logged at level info, and not only at level debug. */
  readonly isNotable?: boolean;
  /** `runAll` sends these once this step has succeeded. Nothing repeats them, so they may only hasten what would happen anyway. */
  readonly followUps?: readonly Step[];
}

export interface FailedStep {
  readonly step: Step;
  readonly error: unknown;
}

export interface Execution {
  readonly done: readonly Step[];
  readonly failed: readonly FailedStep[];
  /** When the first of the steps that were held back, because they keep being undone, may be sent. */
  readonly heldForMs: number;
}

/** A domain can have 5,000 nodes to unlabel. Sending a few at a time leaves the other domains their turns. */
const PARALLEL_STEPS = 8;

const PLAN_AGAIN_MS = 1;

const replySchema = v.object({
  metadata: v.optional(
    v.object({
      resourceVersion: v.optional(v.string()),
      deletionTimestamp: v.optional(v.string()),
      finalizers: v.optional(v.array(v.string())),
    }),
  ),
});

/** Sends the writes of one reconciler, and brings the cache up to each outcome so that the next plan does not repeat it. */
export class Executor {
  readonly #context: Context;
  readonly #backoff: WriteBackoff;
  readonly #informerOf: (subject: ObjectRef) => AnyInformer;

  /** `informerOf` is for a reconciler that writes objects which the shared cache does not hold. */
  constructor(context: Context, informerOf = (subject: ObjectRef): AnyInformer => context.cache.informerOf(subject)) {
    this.#context = context;
    this.#informerOf = informerOf;
    this.#backoff = new WriteBackoff(context);
  }

  /** Runs independent steps, each whatever becomes of the others. */
  async runAll(steps: readonly Step[], request: Request): Promise<Execution> {
    const [done, failed]: [Step[], FailedStep[]] = [[], []];
    let [heldForMs, faults] = [Infinity, 0];
    const pending = steps.values();
    const work = async (): Promise<void> => {
      for (const step of pending) {
        try {
          const delayMs = await this.run(step, request);
          if (delayMs === 0) done.push(step);
          else heldForMs = Math.min(heldForMs, delayMs);
        } catch (error) {
          failed.push({ step, error });
          if (!isStale(error)) faults++;
        }
        // A server that is down, or asks for a pause, need not hear the thousands of steps that may follow.
        if (faults >= PARALLEL_STEPS) return;
      }
    };
    await Promise.all(Array.from({ length: Math.min(PARALLEL_STEPS, steps.length) }, work));
    const followUps = done.flatMap((step) => step.followUps ?? []);
    if (followUps.length > 0) failed.push(...(await this.runAll(followUps, request)).failed);
    return { done, failed, heldForMs };
  }

  /** Returns 0 once the step is done, or how long it is held back: it keeps being undone, or a withdrawal must go first. */
  async run({ action, subject, write, content, isNotable }: Step, request: Request): Promise<number> {
    const { key, log, call } = request;
    const { client } = this.#context;
    // A domain that is created again has children of the same names, and writing those is no repeat.
    const intent = { subject: `${action} ${describeRef(subject)}`, content: `${key} ${content}` };
    const delayMs = this.#backoff.delayMs(intent, log);
    if (delayMs > 0) return delayMs;
    if (!call.urgent && !(await request.awaitTurn())) return PLAN_AGAIN_MS;

    const informer = this.#informerOf(subject);
    const before = informer.get(subject);
    let reply: unknown;
    try {
      reply = await client.write(write, { ...call, unthrottled: !call.urgent });
    } catch (error) {
      if (isStale(error)) await informer.refresh(subject, call);
      throw error;
    }
    log[isNotable ? 'info' : 'debug'](intent.subject);
    const { resourceVersion, deletionTimestamp, finalizers = [] } = v.parse(replySchema, reply).metadata ?? {};
    const isGone = (write.verb === 'delete' || deletionTimestamp !== undefined) && finalizers.length === 0;
    this.#backoff.wrote(intent, !isGone && resourceVersion === before?.metadata.resourceVersion);
    if (!isGone) informer.absorb(reply);
    else if (before) informer.forget(before);
    return 0;
  }
}

/** Of several faults, the one that the work queue should hear: its Retry-After is honoured, and it may be logged. */
export function gravest(errors: readonly unknown[]): unknown {
  return errors.find((error) => retryAfterOf(error) > 0) ?? errors.find((error) => !isStale(error)) ?? errors[0];
}
