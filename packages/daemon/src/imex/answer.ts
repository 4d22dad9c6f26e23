import { oneLine } from '@compute-domains/api/text';

export interface CtlFailure {
  readonly kind: 'failed';
  readonly message: string;
  /** The tool is not on PATH. */
  readonly isMissing?: boolean | undefined;
  /** What the tool printed, for the log. The message has room for one line at most. */
  readonly output?: string | undefined;
}

export type CtlResult =
  | { readonly kind: 'exited'; readonly code: number | string; readonly stdout: string; readonly stderr: string }
  | CtlFailure;

const MAX_OUTPUT_LENGTH = 4096;

/** All that the tool printed, or its start and its end if that is too much for one line of the log. */
export function outputOf({ stdout, stderr }: { readonly stdout: string; readonly stderr: string }): string | undefined {
  const text = [stdout.trim(), stderr.trim()].filter((part) => part !== '').join('\n');
  if (text.length <= MAX_OUTPUT_LENGTH) return text || undefined;
  const half = MAX_OUTPUT_LENGTH / 2;
  return `${text.slice(0, half)}\n(${text.length - MAX_OUTPUT_LENGTH} characters left out)\n${text.slice(-half)}`;
}

export type ProbeAnswer =
  | { readonly kind: 'ready' }
  /** `up` means that IMEX has finished starting, so that a signal will not kill it. */
  | { readonly kind: 'notReady'; readonly up: boolean; readonly message: string }
  | CtlFailure;

/** Reads the result of `nvidia-imex-ctl -q`. Nothing but exit code 0 with exactly `READY\n` is ready. */
export function readProbe(result: CtlResult): ProbeAnswer {
  if (result.kind === 'failed') return result;
  const { code, stdout, stderr } = result;
  if (code === 0 && stdout === 'READY\n') return { kind: 'ready' };
  const state = /^([A-Z_]{1,64})\n$/.exec(stdout)?.[1];
  if (state && state !== 'READY') {
    return { kind: 'notReady', up: state.startsWith('WAITING_'), message: `IMEX answers ${state}` };
  }
  const said = withoutLogPrefix(`${stdout}\n${stderr}`.trim().split('\n').at(-1) ?? '');
  const fault =
    code === 0 ? `printed ${JSON.stringify(stdout.slice(0, 80))}` : `exited with ${code}${said && `: ${said}`}`;
  return { kind: 'failed', message: oneLine(`nvidia-imex-ctl ${fault}`), output: outputOf(result) };
}

/** Drops `[time] [level] [tid n]`. They differ on every line, and each different message is a write. */
export function withoutLogPrefix(line: string): string {
  return line.replace(/^(\s*\[[^\]]{0,40}\])+/, '').trim();
}
