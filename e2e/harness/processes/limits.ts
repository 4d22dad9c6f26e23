import { BASE_PATH } from '../paths.ts';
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
