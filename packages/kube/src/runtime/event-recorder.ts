import { createHash } from 'node:crypto';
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

export interface RecordOptions {
  /** Events of one object that have the same ID are one event, whichever process records them. */
  readonly id?: string;
  /** Called when the event is stored, or the server has refused it or failed too often. */
  readonly onDone?: () => void;
}

interface PendingEvent extends Pick<RecordOptions, 'onDone'> {
  readonly type: EventContent['type'];
  readonly write: Write;
}

/** The events of one object that are still to be written, oldest first. */
interface Backlog {
  readonly events: PendingEvent[];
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

  record(resource: Resource, object: KubeObject, content: EventContent, { id, onDone }: RecordOptions = {}): void {
    const { uid } = object.metadata;
    const backlog = this.#backlogs.get(uid) ?? { events: [], failures: 0 };
    const { events } = backlog;
    if (events.length >= MOST_EVENTS_PER_OBJECT) {
      // The newest event says what is true now, so an old one is dropped, and a Warning only if there is no other.
      const oldestNormal = events.findIndex(({ type }) => type === 'Normal');
      events.splice(Math.max(0, oldestNormal), 1);
    }
    events.push({ type: content.type, write: this.#create(resource, object, content, id), onDone });
    this.#backlogs.set(uid, backlog);
    const [oldest] = this.#backlogs.keys();
    if (oldest !== undefined && this.#backlogs.size > MOST_OBJECTS) this.#backlogs.delete(oldest);
    this.#recorded.send(uid);
  }

  async reconcile({ key, log, call }: Request): Promise<Result> {
    const { client, random } = this.#options;
    const backlog = this.#backlogs.get(key);
    const event = backlog?.events[0];
    if (!backlog || !event) return {};
    try {
      await client.write(event.write, call);
      this.#isFailing = false;
    } catch (error) {
      // A conflict means that an earlier try landed, and only its reply was lost, or that the ID was recorded before.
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
    event.onDone?.();
    if (backlog.events[0] === event) backlog.events.shift();
    if (backlog.events.length > 0) return { requeueAfterMs: 0 };
    if (this.#backlogs.get(key) === backlog) this.#backlogs.delete(key);
    return {};
  }

  /** The name is chosen here and not by the server, so that a retry cannot make a second copy. */
  #create({ apiVersion, kind }: Resource, { metadata }: KubeObject, content: EventContent, id?: string): Write {
    const { clock, random, component, instance } = this.#options;
    const { name, namespace, uid } = metadata;
    const time = timestamp(clock.date());
    const suffix =
      id === undefined
        ? Math.floor(random() * 2 ** 48).toString(36)
        : createHash('sha256').update(`${uid} ${id}`).digest('hex').slice(0, 16);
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
