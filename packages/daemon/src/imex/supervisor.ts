import type { EntryReason } from '@compute-domains/api/reasons';
import type { Finding } from '@compute-domains/api/roster';
import { oneLine } from '@compute-domains/api/text';
import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import { unlessAborted, withDeadline } from '@compute-domains/service/clock';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { messageOf } from '@compute-domains/service/errors';
import { Wakeup } from '@compute-domains/service/wakeup';
import type { ProbeAnswer } from './answer.ts';
import type { Imex } from './imex.ts';
import { nextProblemState, type ProblemState, problemAfterProbe, STARTING } from './problem.ts';
import type { ImexProcess } from './process.ts';
import { nextTask, type ProbeHistory } from './schedule.ts';

export type RestartCause = 'exited' | 'index_changed';

export interface SupervisorOptions extends Dependencies {
  readonly imex: Imex;
  /** Called when `problem` or `namesPending` changes, and after each probe. */
  readonly onChange: () => void;
  /** Called last thing before each start, to write the files that IMEX reads. If it throws, the start is put off. */
  readonly beforeStart: () => void;
  /** Puts the config back if another pod on the node has overwritten it, and returns whether it had to. It may throw. */
  readonly restoreConfig: () => boolean;
  readonly onStart: (restartCause: RestartCause | undefined) => void;
  /**
   * Called when IMEX has died, or is being stopped because its index has changed. A shutdown does not count. Nor does a
   * process that was never ready: it served no job, so its end lost nothing.
   */
  readonly onEnd: (cause: string) => void;
  /** Hears each line that IMEX logs while it is ready. */
  readonly onReadyLine: (line: string) => void;
  readonly onSignal: () => void;
}

interface Running {
  readonly kind: 'running';
  readonly process: ImexProcess;
  /** Aborted when the process ends or is told to stop, so that a late answer about it is dropped. */
  readonly probes: AbortController;
  history: ProbeHistory;
  wasReady: boolean;
  isStopping: boolean;
  /** How it ended, once it has. */
  exit?: string;
}

interface Stopped {
  readonly kind: 'stopped';
  readonly notBefore: number;
  readonly cause?: RestartCause | undefined;
}

const RESTART: Backoff = { firstMs: 200, maxMs: 30_000 };
/** A process that was ready and lived this long was not in a crash loop. */
const STABLE_MS = 10_000;
/** Longer than the wait before SIGKILL. A process that is stuck in the GPU driver does not end even on that. */
const STOP_TIMEOUT_MS = 12_000;

/** Keeps one IMEX running under the wanted index. It restarts IMEX when it dies or the index changes, and never else. */
export class Supervisor {
  readonly #options: SupervisorOptions;
  readonly #wakeup: Wakeup;
  #state: Running | Stopped = { kind: 'stopped', notBefore: 0 };
  #index: number | undefined;
  #problem: ProblemState = STARTING;
  #failedStarts = 0;

  constructor(options: SupervisorOptions) {
    this.#options = options;
    this.#wakeup = new Wakeup(options.clock);
  }

  /** The index that IMEX runs under, or will when it next starts. */
  get index(): number | undefined {
    return this.#index;
  }

  /** Undefined exactly when IMEX runs under `index` and answered READY when last asked. */
  get problem(): Finding<EntryReason> | undefined {
    return this.#problem.problem;
  }

  /** IMEX runs and has been ready, so a job may have exported memory through it. */
  get mayHaveExports(): boolean {
    const state = this.#state;
    return state.kind === 'running' && state.wasReady && !state.isStopping;
  }

  get namesPending(): boolean {
    return this.#state.kind === 'running' && this.#state.history.namesChangedAt !== undefined;
  }

  /** Undefined stops IMEX. Its node ID is fixed at start, so another index restarts it. */
  setIndex(index: number | undefined): void {
    const former = this.#index;
    this.#moveTo(index, () => this.#options.onEnd(`IMEX was stopped because the node lost index ${former}`));
  }

  #moveTo(index: number | undefined, onStop?: () => void): void {
    if (index === this.#index) return;
    this.#index = index;
    this.#problem = STARTING;
    if (this.#state.kind === 'running' && !this.#state.isStopping && this.#state.exit === undefined) {
      this.#state.isStopping = true;
      this.#state.probes.abort();
      this.#state.process.stop();
      if (this.#state.wasReady) onStop?.();
      this.#options.log.info('stopping IMEX', { pid: this.#state.process.pid });
    }
    this.#wakeup.ring();
  }

  namesChanged(): void {
    if (this.#state.kind !== 'running' || this.namesPending) return;
    this.#record(this.#state, { namesChangedAt: this.#options.clock.now() });
  }

  /** All state is in the fields and none in this loop, so after an exception it can run again over the same IMEX. */
  async run(signal: AbortSignal): Promise<void> {
    const cancelProbe = (): void => void (this.#state.kind === 'running' && this.#state.probes.abort());
    signal.addEventListener('abort', cancelProbe);
    try {
      while (!signal.aborted) {
        const waitMs = await this.#step();
        if (waitMs > 0) await this.#wakeup.wait(waitMs, signal);
      }
    } finally {
      signal.removeEventListener('abort', cancelProbe);
    }
  }

  /** Returns false if the process is still there. */
  async stop(): Promise<boolean> {
    const { clock, log } = this.#options;
    this.#moveTo(undefined);
    if (this.#state.kind !== 'running') return true;
    const { ended, pid } = this.#state.process;
    try {
      await withDeadline(clock, STOP_TIMEOUT_MS, (signal) => unlessAborted(ended, signal));
      return true;
    } catch {
      log.error('IMEX has not ended on SIGKILL; leaving it', { pid });
      return false;
    }
  }

  /** Does what is due, or returns how long it is until something will be. */
  async #step(): Promise<number> {
    const state = this.#state;
    const now = this.#options.clock.now();
    if (state.kind === 'stopped') {
      if (this.#index === undefined) return Infinity;
      if (now < state.notBefore) return state.notBefore - now;
      this.#start(state);
    } else if (state.exit !== undefined) {
      this.#handleExit(state, state.exit);
    } else {
      if (state.isStopping) return Infinity;
      const { kind, at } = nextTask(state.history);
      if (now < at) return at - now;
      if (kind === 'probe') await this.#probe(state);
      else this.#signal(state);
    }
    return 0;
  }

  #record(running: Running, change: Partial<ProbeHistory>): void {
    running.history = { ...running.history, ...change };
    this.#wakeup.ring();
  }

  #start({ cause }: Stopped): void {
    const { imex, clock, log, beforeStart, onStart, onReadyLine } = this.#options;
    try {
      beforeStart();
    } catch (error) {
      this.#retryLater('cannot start IMEX; retrying', oneLine(messageOf(error)), cause);
      return;
    }
    const process = imex.start((line) => {
      log.info(line, { source: 'imex' });
      const { ready, spokeAt } = running.history;
      if (!this.problem) onReadyLine(line);
      if (!ready && spokeAt === undefined) this.#record(running, { spokeAt: clock.now() });
    });
    const history = { startedAt: clock.now(), probedAt: clock.now(), ready: false, up: false };
    const running: Running = {
      kind: 'running',
      process,
      probes: new AbortController(),
      history,
      wasReady: false,
      isStopping: false,
    };
    this.#state = running;
    void process.ended.then((exit) => {
      running.exit = exit;
      running.probes.abort();
      this.#wakeup.ring();
    });
    onStart(cause);
    log.info('started IMEX', { index: this.#index, pid: process.pid, restartCause: cause });
  }

  #handleExit({ isStopping, wasReady, history }: Running, exit: string): void {
    if (isStopping) {
      this.#state = { kind: 'stopped', notBefore: 0, cause: 'index_changed' };
      return;
    }
    if (wasReady && this.#options.clock.now() - history.startedAt > STABLE_MS) this.#failedStarts = 0;
    if (wasReady) this.#options.onEnd(exit);
    this.#retryLater('IMEX ended; restarting it', exit, 'exited');
  }

  #retryLater(logMessage: string, detail: string, cause: RestartCause | undefined): void {
    const { clock, random, log, onChange } = this.#options;
    const delay = backoffDelay(RESTART, ++this.#failedStarts, random());
    this.#state = { kind: 'stopped', notBefore: clock.now() + delay, cause };
    this.#setProblem({ reason: 'IMEXExited', message: detail });
    onChange();
    log.error(logMessage, { detail, delayMs: Math.round(delay) });
  }

  async #probe(running: Running): Promise<void> {
    const { clock, log, onChange } = this.#options;
    running.history = { ...running.history, spokeAt: undefined };
    const answer = await this.#ask(running.probes.signal);
    // An answer about a process that has since ended, or is being stopped, must not make its successor Ready.
    if (running.probes.signal.aborted) return;
    const now = clock.now();
    if (!answer) return this.#record(running, { probedAt: now });
    const ready = answer.kind === 'ready';
    const up = ready || (answer.kind === 'notReady' && answer.up);
    const problem = problemAfterProbe(this.problem, answer, running.history, now);
    const hasChanged = this.#setProblem(problem);
    const confirmsSignal = up && running.history.signalSeenAt === 'unconfirmed';
    running.wasReady ||= ready;
    this.#record(running, { probedAt: now, ready, up, ...(confirmsSignal && { signalSeenAt: now }) });
    onChange();
    const output = answer.kind === 'failed' ? answer.output : undefined;
    if (hasChanged && problem) log.warn('IMEX is not ready', { detail: problem.message, output });
    else if (hasChanged) log.info('IMEX is ready', { index: this.#index });
  }

  /** Undefined when the tool may have read another pod's config, and so have asked that pod's IMEX. */
  async #ask(signal: AbortSignal): Promise<ProbeAnswer | undefined> {
    const { imex, restoreConfig } = this.#options;
    try {
      restoreConfig();
      const answer = await unlessAborted(imex.probe(signal), signal);
      return answer.kind === 'ready' && restoreConfig() ? undefined : answer;
    } catch (error) {
      return { kind: 'failed', message: oneLine(messageOf(error)) };
    }
  }

  /** Returns whether `problem` has changed. */
  #setProblem(problem: Finding<EntryReason> | undefined): boolean {
    const before = this.#problem;
    this.#problem = nextProblemState(before, problem, this.#options.clock.now());
    return this.#problem !== before;
  }

  #signal(running: Running): void {
    const { log, onSignal, onChange } = this.#options;
    running.process.refreshPeers();
    this.#record(running, { namesChangedAt: undefined, signalSeenAt: 'unconfirmed' });
    log.debug('asked IMEX to look its peers up again');
    onSignal();
    onChange();
  }
}
