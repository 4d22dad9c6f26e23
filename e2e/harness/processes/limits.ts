import { existsSync, writeFileSync } from 'node:fs';
import { setPriority } from 'node:os';
import { BASE_PATH } from '../paths.ts';
import { until } from '../wait.ts';
import { outputOf } from './child.ts';

/**
 * Lowers a soft limit of a running process, and returns the function that puts it back. With `nofile` at 3 it can open
 * nothing. With `fsize` at 0 every write to a file fails as on a full disk, for root too.
 */
export async function lowerLimit(pid: number, limit: 'nofile' | 'fsize', value: number): Promise<() => Promise<void>> {
  const prlimit = (...args: string[]): Promise<string> =>
    outputOf({ command: 'prlimit', args: [`--pid=${pid}`, ...args], env: { PATH: BASE_PATH } });
  const before = (await prlimit(`--${limit}`, '--output=SOFT', '--noheadings', '--raw')).trim();
  await prlimit(`--${limit}=${value}:`);
  return async () => void (await prlimit(`--${limit}=${before}:`));
}

const NICE = 15;

/**
 * Lets other processes go first. Where the kernel groups processes by session, only the group's value counts, and a user
 * other than root may change only ten of those a second.
 */
export async function lowerPriority(pid: number): Promise<void> {
  const group = `/proc/${pid}/autogroup`;
  setPriority(pid, NICE);
  await until(`a lower priority for ${pid}`, () => {
    if (existsSync(group)) writeFileSync(group, String(NICE));
    return true;
  });
}
