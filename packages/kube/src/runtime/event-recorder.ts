import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import { timestamp } from '@compute-domains/service/clock';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { messageOf } from '@compute-domains/service/errors';
import { isAbsent, isConflict, isRefusal, retryAfterOf } from '../client/api-error.ts';
import type { Client } from '../client/client.ts';
import { EVENTS, type KubeObject, type Resource } from '../client/resource.ts';
import type { Write } from '../client/write.ts';
import type { Reconciler, Request } from './controller.ts';
import { Channel } from './source.ts';
import type { Result } from './work-queue.ts';

export interface EventContent {
  readonly type: 'Normal' | 'Warning';
  readonly reason: string;
  readonly message: string;
}

export interface EventRecorderOptions extends Dependencies {
  readonly client: Client;
  /** The program and its pod, as the events name them. */
  readonly component: string;
  readonly instance: string;
}

/** The events of one object that are still to be written, oldest first. */
interface Backlog {
  readonly writes: Write[];
  failures: number;
}

const RETRY: Backoff = { firstMs: 500, maxMs: 30_000 };
/** About ten minutes of retries. The log has the same lines, so nothing is lost for good. */
const MOST_TRIES = 30;
const MOST_EVENTS_PER_OBJECT = 16;
const MOST_OBJECTS = 10_000;

/** Writes events in the background, a few at a time, so that slow or failing events delay nothing else. */
export class EventRecorder implements Reconciler {
  readonly name = 'events';
  readonly workers = 4;
  readonly #recorded = new Channel();
  readonly watches = [this.#recorded];
  readonly #options: EventRecorderOptions;
  /** By the object's UID. */
  readonly #backlogs = new Map<string, Backlog>();
  #isFailing = false;

  constructor(options: EventRecorderOptions) {
    this.#options = options;
  }

  record(resource: Resource, object: KubeObject, content: EventContent): void {
    const { uid } = object.metadata;
    const backlog = this.#backlogs.get(uid) ?? { writes: [], failures: 0 };
    // The newest event says what is true now, so it is the oldest that is dropped.
    if (backlog.writes.push(this.#create(resource, object, content)) > MOST_EVENTS_PER_OBJECT) backlog.writes.shift();
    this.#backlogs.set(uid, backlog);
    const [oldest] = this.#backlogs.keys();
    if (oldest !== undefined && this.#backlogs.size > MOST_OBJECTS) this.#backlogs.delete(oldest);
    this.#recorded.send(uid);
  }

  async reconcile({ key, log, call }: Request): Promise<Result> {
    const { client, random } = this.#options;
    const backlog = this.#backlogs.get(key);
    const write = backlog?.writes[0];
    if (!backlog || !write) return {};
    try {
      await client.write(write, call);
      this.#isFailing = false;
    } catch (error) {
      // A conflict means that an earlier try landed, and only its reply was lost.
      if (!isConflict(error)) {
        log[this.#isFailing || call.signal?.aborted ? 'debug' : 'warn']('cannot record an event', {
          error: messageOf(error),
        });
        this.#isFailing = true;
        if (!isRefusal(error) && !isAbsent(error) && ++backlog.failures < MOST_TRIES) {
          const delay = retryAfterOf(error) + backoffDelay(RETRY, backlog.failures, random());
          return { requeueAfterMs: delay, cooldownMs: delay };
        }
      }
    }
    backlog.failures = 0;
    if (backlog.writes[0] === write) backlog.writes.shift();
    if (backlog.writes.length > 0) return { requeueAfterMs: 0 };
    if (this.#backlogs.get(key) === backlog) this.#backlogs.delete(key);
    return {};
  }

  /** The name is chosen here and not by the server, so that a retry cannot make a second copy. */
  #create({ apiVersion, kind }: Resource, { metadata }: KubeObject, content: EventContent): Write {
    const { clock, random, component, instance } = this.#options;
    const { name, namespace, uid } = metadata;
    const time = timestamp(clock.date());
    const suffix = Math.floor(random() * 2 ** 48).toString(36);
    const body = {
      metadata: { name: `${name.slice(0, 50).replace(/[.-]+$/, '')}-${suffix}` },
      involvedObject: { apiVersion, kind, name, namespace, uid },
      ...content,
      source: { component },
      reportingComponent: component,
      reportingInstance: instance,
      firstTimestamp: time,
      lastTimestamp: time,
      count: 1,
    };
    return { verb: 'create', target: { resource: EVENTS, namespace: namespace ?? 'default' }, body };
  }
}
