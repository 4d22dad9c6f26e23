import type { EntryReason } from '@compute-domains/api/reasons';
import type { Finding } from '@compute-domains/api/roster';
import { type Backoff, backoffDelay } from '@compute-domains/service/backoff';
import type { Clock } from '@compute-domains/service/clock';
import type { Logger } from '@compute-domains/service/log';
import type { ProbeAnswer } from './answer.ts';
import { probeImex } from './ctl.ts';
import { type Diagnosis, rediagnose, STARTING } from './problem.ts';
import { type ImexProcess, startImex } from './process.ts';
import { nextChore, type Progress } from './schedule.ts';

export type RestartCause = 'exited' | 'index_changed';

export interface SupervisorOptions {
  readonly clock: Clock;
  readonly log: Logger;
  readonly configPath: string;
  /** Called when `problem` or `namesPending` changes, and after each probe. */
  readonly onChange: () => void;
  /** Called last thing before each start, to write the files that IMEX reads. False calls the start off. */
  readonly beforeStart: () => boolean;
  /** Puts the config back if another pod on the node has overwritten it, and returns whether it had to. */
  readonly restoreConfig: () => boolean;
  readonly onRestart: (cause: RestartCause) => void;
  readonly onSignal: () => void;
}

interface Running {
  readonly kind: 'running';
  readonly process: ImexProcess;
  readonly probes: AbortController;
  progress: Progress;
  wasReady: boolean;
}

type State =
  | { readonly kind: 'stopped'; readonly notBefore: number; readonly cause?: RestartCause }
  | Running
  | { readonly kind: 'stopping'; readonly process: ImexProcess };

const RESTART: Backoff = { firstMs: 200, maxMs: 30_000 };
/** A process that was ready and lived this long was not in a crash loop. */
const STABLE_MS = 10_000;
/** A ctl tool that cannot connect yet is no news this soon after a start. */
const STARTUP_GRACE_MS = 10_000;

/** Keeps one IMEX running under the wanted index. It restarts IMEX when it dies or the index changes, and never else. */
export class Supervisor {
  readonly #options: SupervisorOptions;
  #state: State = { kind: 'stopped', notBefore: 0 };
  #index: number | undefined;
  #diagnosis: Diagnosis = STARTING;
  #crashes = 0;
  #cancelTimer: (() => void) | undefined;

  constructor(options: SupervisorOptions) {
    this.#options = options;
  }

  /** The index that IMEX runs under, or will when it next starts. */
  get index(): number | undefined {
    return this.#index;
  }

  /** Undefined exactly when IMEX runs under `index` and answered READY when last asked. */
  get problem(): Finding<EntryReason> | undefined {
    return this.#diagnosis.problem;
  }

  get namesPending(): boolean {
    return this.#state.kind === 'running' && this.#state.progress.namesChangedAt !== undefined;
  }

  /** Undefined stops IMEX. Its node ID is fixed at start, so another index restarts it. */
  setIndex(index: number | undefined): void {
    if (index === this.#index) return;
    this.#index = index;
    this.#diagnosis = STARTING;
    if (this.#state.kind === 'running') {
      const { process, probes } = this.#state;
      this.#options.log.info('stopping IMEX', { pid: process.pid });
      probes.abort();
      process.stop();
      this.#state = { kind: 'stopping', process };
    }
    this.#schedule();
  }

  namesChanged(): void {
    if (this.#state.kind !== 'running' || this.namesPending) return;
    this.#advance(this.#state, { namesChangedAt: this.#options.clock.now() });
  }

  async stop(): Promise<void> {
    this.setIndex(undefined);
    if (this.#state.kind === 'stopping') await this.#state.process.ended;
  }

  #advance(running: Running, change: Partial<Progress>): void {
    running.progress = { ...running.progress, ...change };
    this.#schedule();
  }

  #schedule(): void {
    const { clock } = this.#options;
    const state = this.#state;
    this.#cancelTimer?.();
    const at = (time: number, work: () => void): void => {
      this.#cancelTimer = clock.after(Math.max(0, time - clock.now()), work);
    };
    if (state.kind === 'stopped' && this.#index !== undefined) at(state.notBefore, () => this.#start(state.cause));
    if (state.kind !== 'running') return;
    const chore = nextChore(state.progress);
    if (chore) at(chore.at, () => (chore.kind === 'probe' ? void this.#probe(state) : this.#signal(state)));
  }

  #start(cause: RestartCause | undefined): void {
    const { clock, log, configPath, beforeStart, onRestart } = this.#options;
    if (!beforeStart()) return;
    const process = startImex(configPath, clock, (line) => {
      log.info(line, { source: 'imex' });
      const { ready, spokeAt } = running.progress;
      if (this.#state === running && !ready && spokeAt === undefined) this.#advance(running, { spokeAt: clock.now() });
    });
    const now = clock.now();
    const untimed = { spokeAt: undefined, namesChangedAt: undefined, signalSeenAt: undefined };
    const progress = { startedAt: now, probedAt: now, ready: false, up: false, probing: false, ...untimed };
    const running: Running = { kind: 'running', process, probes: new AbortController(), progress, wasReady: false };
    this.#state = running;
    log.info('started IMEX', { index: this.#index, pid: process.pid, restartCause: cause });
    if (cause) onRestart(cause);
    void process.ended.then((epitaph) => this.#ended(running, epitaph));
    this.#schedule();
  }

  #ended(running: Running, epitaph: string): void {
    const { clock, log, onChange } = this.#options;
    if (this.#state === running) {
      running.probes.abort();
      this.#crashes = running.wasReady && clock.now() - running.progress.startedAt > STABLE_MS ? 1 : this.#crashes + 1;
      const delay = backoffDelay(RESTART, this.#crashes);
      log.error('IMEX ended; restarting it', { detail: epitaph, delayMs: Math.round(delay) });
      this.#diagnose({ reason: 'IMEXExited', message: epitaph });
      this.#state = { kind: 'stopped', notBefore: clock.now() + delay, cause: 'exited' };
    } else {
      this.#state = { kind: 'stopped', notBefore: 0, cause: 'index_changed' };
    }
    this.#schedule();
    onChange();
  }

  async #probe(running: Running): Promise<void> {
    const { clock, log, configPath, restoreConfig, onChange } = this.#options;
    this.#advance(running, { probing: true, spokeAt: undefined });
    restoreConfig();
    const answer = await probeImex(configPath, clock, running.probes.signal);
    // An answer about a process that has since ended, or is being stopped, must not make its successor Ready.
    if (this.#state !== running) return;
    const now = clock.now();
    const ready = answer.kind === 'ready';
    // The tool may have read the other pod's config, and asked that pod's IMEX.
    if (ready && restoreConfig()) return this.#advance(running, { probing: false, probedAt: now });
    const up = ready || (answer.kind === 'notReady' && answer.up);
    const problem = this.#problemAfter(
      answer,
      running.progress.up || now - running.progress.startedAt > STARTUP_GRACE_MS,
    );
    running.wasReady ||= ready;
    if (this.#diagnose(problem)) {
      if (problem) log.warn('IMEX is not ready', { detail: problem.message });
      else log.info('IMEX is ready', { index: this.#index });
    }
    const confirmed = up && running.progress.signalSeenAt === 'unconfirmed';
    this.#advance(running, { probing: false, probedAt: now, ready, up, ...(confirmed && { signalSeenAt: now }) });
    onChange();
  }

  /** Returns whether `problem` has changed. */
  #diagnose(problem: Finding<EntryReason> | undefined): boolean {
    const before = this.#diagnosis;
    this.#diagnosis = rediagnose(before, problem, this.#options.clock.now());
    return this.#diagnosis !== before;
  }

  #problemAfter(answer: ProbeAnswer, pastStartup: boolean): Finding<EntryReason> | undefined {
    if (answer.kind === 'ready') return undefined;
    const toolIsMissing = answer.message.endsWith('not found on PATH');
    // Keeping the cause of the last exit through a start spares a crash loop two writes a lap.
    if (this.problem && !pastStartup && !toolIsMissing && !(answer.kind === 'notReady' && answer.up))
      return this.problem;
    return { reason: answer.kind === 'notReady' ? 'IMEXNotReady' : 'ProbeFailed', message: answer.message };
  }

  #signal(running: Running): void {
    const { log, onSignal, onChange } = this.#options;
    log.debug('asking IMEX to look its peers up again');
    running.process.refreshPeers();
    onSignal();
    this.#advance(running, { namesChangedAt: undefined, signalSeenAt: 'unconfirmed' });
    onChange();
  }
}
