import { type ChildProcess, spawn } from 'node:child_process';
import { constants } from 'node:os';
import { LineSplitter } from '@compute-domains/service/lines';
import { FaultLog } from '../history/fault-log.ts';
import { descendantsOf, sinceBoot } from './proc.ts';

export interface Command {
  readonly command: string;
  readonly args: readonly string[];
  readonly env: Readonly<Record<string, string | undefined>>;
}

export interface Exit {
  readonly code: number | null;
  readonly signal: string | null;
}

const KEPT_LINES = 5000;
const running = new Set<Child>();
const captured = new Set<ChildProcess>();
process.on('exit', () => {
  for (const child of running) child.killNow();
  for (const { pid } of captured) if (pid) signalQuietly(-pid, 'SIGTERM');
});

/** Exiting runs the hooks that kill every child and remove every file; dying of a signal would not. */
export function exitOnSignals(): void {
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
    process.on(signal, () => process.exit(128 + constants.signals[signal]));
  }
  process.stdout.on('error', () => process.exit(1));
}

/** A process in a group of its own, which ends with all that it started, as a container does. */
export class Child {
  readonly pid: number;
  /** The latest lines of its output. */
  readonly lines: string[] = [];
  readonly exited: Promise<Exit>;
  readonly startedAt: number = sinceBoot();
  /** When it was frozen, if that was done through `signal`. */
  readonly faults: FaultLog = new FaultLog();
  readonly #process: ChildProcess;
  #exit: Exit | undefined;
  #stoppedAt = Infinity;

  constructor({ command, args, env }: Command, onLine?: (line: string) => void) {
    this.#process = spawn(command, args, { env, detached: true, stdio: ['ignore', 'pipe', 'pipe'] });
    this.#process.on('error', () => {});
    if (this.#process.pid === undefined) throw new Error(`cannot run ${command}`);
    this.pid = this.#process.pid;
    running.add(this);
    const hear = (line: string): void => {
      if (this.lines.push(line) > 2 * KEPT_LINES) this.lines.splice(0, KEPT_LINES);
      onLine?.(line);
    };
    for (const stream of [this.#process.stdout, this.#process.stderr]) {
      const lines = new LineSplitter(1024 * 1024, { onLine: hear, onOverflow: () => {} });
      stream?.on('data', (chunk: Buffer) => lines.push(chunk));
    }
    this.#process.once('exit', () => {
      running.delete(this);
      this.#noteStop();
      this.faults.end('frozen');
      signalQuietly(-this.pid, 'SIGKILL');
    });
    this.exited = new Promise((resolve) => {
      this.#process.once('close', (code, signal) => {
        this.#exit = { code, signal };
        resolve(this.#exit);
      });
    });
  }

  get exit(): Exit | undefined {
    return this.#exit;
  }

  /** When it was told to stop, or exited by itself. Infinite until then. */
  get stoppedAt(): number {
    return this.#stoppedAt;
  }

  /** To the process alone. */
  signal(signal: NodeJS.Signals): void {
    if (signal === 'SIGSTOP' && running.has(this)) this.faults.begin({ kind: 'frozen' });
    if (signal === 'SIGCONT') this.faults.end('frozen');
    if (signal === 'SIGTERM') this.#noteStop();
    this.#process.kill(signal);
  }

  killNow(): void {
    if (!running.has(this)) return;
    const descendants = descendantsOf(this.pid);
    for (const pid of [-this.pid, ...descendants.map((info) => info.pid)]) signalQuietly(pid, 'SIGKILL');
  }

  kill(): Promise<Exit> {
    this.killNow();
    return this.exited;
  }

  /** SIGTERM, and SIGKILL after the grace period. */
  async stop(graceMs = 30_000): Promise<Exit> {
    this.signal('SIGTERM');
    this.signal('SIGCONT');
    const timer = setTimeout(() => this.killNow(), graceMs);
    return this.exited.finally(() => clearTimeout(timer));
  }

  #noteStop(): void {
    this.#stoppedAt = Math.min(this.#stoppedAt, sinceBoot());
  }
}

export function signalQuietly(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch {
    // It has already gone.
  }
}

export interface Output {
  readonly code: number | null;
  readonly stdout: string;
  readonly stderr: string;
}

/** Runs a command to its end. It rejects only if the command cannot start. */
export function capture({ command, args, env }: Command, input = ''): Promise<Output> {
  return new Promise((resolve, reject) => {
    // Linux may share the processors out by session. In the harness's own, a command would take its time from the workers,
    // which carry every program's requests.
    const child = spawn(command, args, { env, detached: true });
    captured.add(child);
    child.once('close', () => captured.delete(child));
    const [stdout, stderr] = [child.stdout, child.stderr].map((stream) => stream.setEncoding('utf8').toArray());
    child.stdin.on('error', () => {}).end(input);
    child.on('error', reject).on('close', async (code) => {
      resolve({ code, stdout: (await stdout)?.join('') ?? '', stderr: (await stderr)?.join('') ?? '' });
    });
  });
}

/** The output of a command that must succeed. */
export async function outputOf(command: Command, input?: string): Promise<string> {
  const { code, stdout, stderr } = await capture(command, input);
  if (code !== 0) throw new Error(`${[command.command, ...command.args].join(' ')} failed: ${stderr}`);
  return stdout;
}
