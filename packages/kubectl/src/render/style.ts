import type { Environment } from '@compute-domains/service/flags';

export type Tone = 'good' | 'bad' | 'warn' | 'faint' | 'strong' | 'command';
export type Mark = 'ready' | 'notReady' | 'starting' | 'degraded' | 'warm' | 'empty';

export interface Style {
  /** Whether a line may be redrawn. */
  readonly live: boolean;
  /** Columns; Infinity in a pipe, where a wrapped line would defeat grep. */
  readonly width: number;
  /** Set by `-o wide`: no list or message is shortened. */
  readonly wide: boolean;
  readonly unicode: boolean;
  paint(tone: Tone, text: string): string;
  mark(mark: Mark): string;
}

export interface Output {
  readonly isTTY?: boolean;
  readonly columns?: number;
}

const CODES: Readonly<Record<Tone, number>> = { good: 32, bad: 31, warn: 33, faint: 2, strong: 1, command: 36 };

/** Each state has a shape of its own, so that colour is never the only sign. */
const MARKS: Readonly<Record<Mark, readonly [unicode: string, ascii: string, tone: Tone]>> = {
  ready: ['●', '#', 'good'],
  notReady: ['✗', 'X', 'bad'],
  starting: ['○', 'o', 'warn'],
  degraded: ['▲', '!', 'warn'],
  warm: ['◌', 'w', 'command'],
  empty: ['·', '.', 'faint'],
};

export function styleFor(output: Output, env: Environment, wide: boolean): Style {
  const live = Boolean(output.isTTY) && env.TERM !== 'dumb';
  const forced = Boolean(env.FORCE_COLOR) && env.FORCE_COLOR !== '0';
  const colour = !env.NO_COLOR && (live || forced);
  const unicode = /utf-?8/i.test(env.LC_ALL || env.LC_CTYPE || env.LANG || '');
  const paint = (tone: Tone, text: string): string => (colour ? `\x1b[${CODES[tone]}m${text}\x1b[0m` : text);
  return {
    live,
    width: output.isTTY ? output.columns || 80 : Infinity,
    wide,
    unicode,
    paint,
    mark: (mark) => paint(MARKS[mark][2], MARKS[mark][unicode ? 0 : 1]),
  };
}
