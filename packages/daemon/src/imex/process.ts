import { type ChildProcess, spawn } from 'node:child_process';
import { oneLine } from '@compute-domains/api/text';
import type { Clock } from '@compute-domains/service/clock';
import { LineSplitter } from '@compute-domains/service/lines';
import { withoutLogPrefix } from './answer.ts';
import { whySpawnFailed } from './ctl.ts';

const IMEX = 'nvidia-imex';
const MAX_LINE_BYTES = 64 * 1024;
const KILL_AFTER_MS = 10_000;
/** Its last words can arrive after its exit, and something that it started may hold the pipes open for ever. */
const LAST_WORDS_MS = 50;

export interface ImexProcess {
  readonly pid: number | undefined;
  /** Resolves once it has gone, with how it ended and its last error line. */
  readonly ended: Promise<string>;
  refreshPeers(): void;
  /** SIGTERM, then SIGKILL. A later call with a grace period replaces the first one's. */
  stop(graceMs?: number): void;
}

export function startImex(configPath: string, clock: Clock, onLine: (line: string) => void): ImexProcess {
  let child: ChildProcess | undefined;
  let cancelKill: (() => void) | undefined;
  const ended = new Promise<string>((resolve) => {
    const started = spawn(IMEX, ['-c', configPath], { stdio: ['ignore', 'pipe', 'pipe'] });
    child = started;
    started.on('error', (error) => started.pid === undefined && resolve(oneLine(whySpawnFailed(IMEX, error))));
    const words = new LastWords();
    const hear = (line: string): void => {
      words.hear(line);
      onLine(line);
    };
    const splitters = [started.stdout, started.stderr].map((stream) => {
      const onOverflow = (): void => onLine(`(dropped a line of over ${MAX_LINE_BYTES} bytes)`);
      const lines = new LineSplitter(MAX_LINE_BYTES, { onLine: hear, onOverflow });
      stream?.on('data', (chunk: Buffer) => lines.push(chunk));
      return lines;
    });
    started.once('exit', (code, signal) => {
      const finish = (): void => {
        cancelWait();
        cancelKill?.();
        for (const lines of splitters) lines.flush();
        started.stdout?.destroy();
        started.stderr?.destroy();
        resolve(
          oneLine(`${IMEX} ${signal ? `was killed by ${signal}` : `exited with ${code}`}${words.suffix(!signal)}`),
        );
      };
      const cancelWait = clock.after(LAST_WORDS_MS, finish);
      started.once('close', finish);
    });
  }).catch((error: unknown) => oneLine(whySpawnFailed(IMEX, error)));

  const send = (signal: NodeJS.Signals): void => void (child?.pid && child.kill(signal));
  return {
    pid: child?.pid,
    ended,
    refreshPeers: () => send('SIGUSR1'),
    stop(graceMs?: number): void {
      const isOver = child?.pid === undefined || child.exitCode !== null || child.signalCode !== null;
      if (isOver || (cancelKill && graceMs === undefined)) return;
      send('SIGTERM');
      cancelKill?.();
      cancelKill = clock.after(graceMs ?? KILL_AFTER_MS, () => send('SIGKILL'));
    },
  };
}

class LastWords {
  #error = '';
  #any = '';

  hear(line: string): void {
    this.#any = withoutLogPrefix(line) || this.#any;
    if (/\b(error|fatal|failed)\b|NV_ERR/i.test(line)) this.#error = this.#any;
  }

  /** An ordinary line explains an exit that IMEX chose, but not a kill. */
  suffix(exitedByItself: boolean): string {
    const text = this.#error || (exitedByItself ? this.#any : '');
    return text && `: ${text}`;
  }
}
