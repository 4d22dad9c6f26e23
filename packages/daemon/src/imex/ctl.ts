import { spawn } from 'node:child_process';
import type { Clock } from '@compute-domains/service/clock';
import { codeOf, messageOf } from '@compute-domains/service/errors';
import { type CtlResult, outputOf, type ProbeAnswer, readProbe } from './answer.ts';

const CTL = 'nvidia-imex-ctl';

export interface CtlLimits {
  readonly timeoutMs: number;
  readonly maxBytes: number;
}

const PROBE_LIMITS: CtlLimits = { timeoutMs: 5000, maxBytes: 64 * 1024 };
/** The report grows with the square of the slots: about 2 MiB at 144. */
const LINKS_LIMITS: CtlLimits = { timeoutMs: 30_000, maxBytes: 32 * 1024 * 1024 };

export async function probeImex(config: string, clock: Clock, signal?: AbortSignal): Promise<ProbeAnswer> {
  return readProbe(await runTool(CTL, ['-c', config, '-q'], PROBE_LIMITS, clock, signal));
}

export function queryLinks(config: string, clock: Clock, signal: AbortSignal): Promise<CtlResult> {
  return runTool(CTL, ['-c', config, '-N', '-j'], LINKS_LIMITS, clock, signal);
}

export function whySpawnFailed(command: string, error: unknown): string {
  return codeOf(error) === 'ENOENT' ? `${command} was not found on PATH` : `cannot run ${command}: ${messageOf(error)}`;
}

/** Runs a tool to its end within limits. It never rejects, and leaves no process behind. */
export function runTool(
  command: string,
  args: readonly string[],
  { timeoutMs, maxBytes }: CtlLimits,
  clock: Clock,
  signal?: AbortSignal,
): Promise<CtlResult> {
  return new Promise<CtlResult>((resolve) => {
    // In a group of its own, so that a kill also reaches whatever a wrapper script started.
    const child = spawn(command, args, { stdio: ['ignore', 'pipe', 'pipe'], detached: true });
    let settled = false;
    const settle = (result: CtlResult): void => {
      settled = true;
      cancel();
      signal?.removeEventListener('abort', abort);
      resolve(result);
    };
    const giveUp = (message: string, isMissing?: boolean): void => {
      if (settled) return;
      killGroup(child.pid);
      child.stdout?.destroy();
      child.stderr?.destroy();
      settle({ kind: 'failed', message, isMissing, output: outputOf(printed()) });
    };
    const abort = (): void => giveUp(`${command} was cancelled`);
    // When a frozen daemon wakes, its timers run before it reads its pipes. The short second wait lets an answer that has
    // already arrived be read first.
    const cancel = clock.after(timeoutMs, () => {
      clock.after(20, () => giveUp(`${command} did not answer within ${timeoutMs / 1000}s`));
    });
    signal?.addEventListener('abort', abort);
    child.on('error', (error) => giveUp(whySpawnFailed(command, error), codeOf(error) === 'ENOENT'));

    let size = 0;
    const [stdout, stderr] = [child.stdout, child.stderr].map((stream) => {
      const chunks: Buffer[] = [];
      stream?.on('data', (chunk: Buffer) => {
        size += chunk.length;
        chunks.push(chunk);
        if (size > maxBytes) giveUp(`${command} printed over ${maxBytes} bytes`);
      });
      return chunks;
    });
    const text = (chunks: Buffer[] = []): string => Buffer.concat(chunks).toString();
    const printed = (): { stdout: string; stderr: string } => ({ stdout: text(stdout), stderr: text(stderr) });
    child.on('close', (code, killedBy) => settle({ kind: 'exited', code: code ?? String(killedBy), ...printed() }));
  }).catch((error: unknown) => ({ kind: 'failed', message: whySpawnFailed(command, error) }));
}

function killGroup(pid: number | undefined): void {
  try {
    if (pid) process.kill(-pid, 'SIGKILL');
  } catch {
    // It has ended by itself.
  }
}
