export interface Clock {
  /** Monotonic milliseconds. It keeps counting while the process is frozen. */
  now(): number;
  /** The wall clock, for timestamps only. It can be stepped in either direction, so no wait may depend on it. */
  date(): Date;
  /** Calls back once after a delay, and returns a function that cancels the call. 0 means after the pending I/O. */
  after(ms: number, callback: () => void): () => void;
}

export const systemClock: Clock = {
  now: () => performance.now(),
  date: () => new Date(),
  after(ms, callback) {
    if (ms <= 0) {
      const immediate = setImmediate(callback);
      return () => clearImmediate(immediate);
    }
    const timer = setTimeout(callback, Math.min(Math.ceil(ms), 2 ** 31 - 1));
    return () => clearTimeout(timer);
  },
};

/** Resolves after the delay or on abort, whichever is first. It never rejects. */
export function sleep(clock: Clock, ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const finish = (): void => {
      cancel();
      signal?.removeEventListener('abort', finish);
      resolve();
    };
    const cancel = Number.isFinite(ms) ? clock.after(ms, finish) : (): void => {};
    signal?.addEventListener('abort', finish);
  });
}

export function untilAborted(signal: AbortSignal): Promise<void> {
  return sleep(systemClock, Number.POSITIVE_INFINITY, signal);
}

/** Runs work with a signal that aborts after a delay, or with its parent. Nothing stays attached to the parent. */
export async function withDeadline<T>(
  clock: Clock,
  ms: number,
  work: (signal: AbortSignal) => Promise<T>,
  parent?: AbortSignal,
): Promise<T> {
  const deadline = new AbortController();
  const cancel = clock.after(ms, () => deadline.abort(new Error(`no answer within ${Math.round(ms) / 1000}s`)));
  const follow = (): void => deadline.abort(parent?.reason);
  if (parent?.aborted) follow();
  parent?.addEventListener('abort', follow);
  try {
    return await work(deadline.signal);
  } finally {
    cancel();
    parent?.removeEventListener('abort', follow);
  }
}

/** Stops waiting on abort, and leaves the work itself running. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener('abort', abort);
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}

/** RFC 3339 to the second, as the API server stores it. */
export function timestamp(date: Date): string {
  return date.toISOString().replace(/\.\d+Z$/, 'Z');
}
