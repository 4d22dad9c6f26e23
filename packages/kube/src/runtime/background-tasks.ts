import type { CallOptions } from '../client/client.ts';
import type { Reconciler, Request } from './controller.ts';
import { Channel } from './source.ts';
import type { Result } from './work-queue.ts';

export type Task = (call: CallOptions) => Promise<Result | undefined>;

/**
 * Runs slow requests, such as lists, for another reconciler. A key is never reconciled twice at once, so a reconciler that
 * awaited a list itself could do nothing else for that key until the list had come back.
 */
export class BackgroundTasks implements Reconciler {
  readonly name: string;
  readonly workers: number;
  /** Gets the key of each task that has succeeded. */
  readonly finished = new Channel();
  readonly #submitted = new Channel();
  readonly watches = [this.#submitted];
  readonly #tasks = new Map<string, Task>();

  constructor(name: string, workers: number) {
    this.name = name;
    this.workers = workers;
  }

  /** Does nothing while the key has a task already. A task that throws is run again. */
  submit(key: string, task: Task): void {
    if (this.#tasks.has(key)) return;
    this.#tasks.set(key, task);
    this.#submitted.send(key);
  }

  /** A try that is under way runs to its end. */
  cancel(key: string): void {
    this.#tasks.delete(key);
  }

  async reconcile({ key, call }: Request): Promise<Result> {
    const task = this.#tasks.get(key);
    if (!task) return {};
    const result = await task(call);
    if (this.#tasks.get(key) === task) this.#tasks.delete(key);
    this.finished.send(key);
    return result ?? {};
  }
}
