/** What /proc says about processes. */
import { readdirSync, readFileSync } from 'node:fs';

export interface ProcessInfo {
  readonly pid: number;
  readonly parent: number;
  /** R, S, T (stopped), Z (zombie) and so on. */
  readonly state: string;
}

function read(file: string): string {
  try {
    return readFileSync(file, 'utf8');
  } catch {
    return '';
  }
}

/** The fields of /proc/PID/stat after the command's name. */
function statFields(pid: number): string[] {
  const stat = read(`/proc/${pid}/stat`);
  return stat ? stat.slice(stat.lastIndexOf(')') + 2).split(' ') : [];
}

export function processInfo(pid: number): ProcessInfo | undefined {
  const [state, parent] = statFields(pid);
  return state ? { pid, parent: Number(parent), state } : undefined;
}

export function isRunning(pid: number): boolean {
  return !['Z', 'X', undefined].includes(processInfo(pid)?.state);
}

export function descendantsOf(pid: number): ProcessInfo[] {
  const all = readdirSync('/proc').flatMap((name) => (/^\d+$/.test(name) && processInfo(Number(name))) || []);
  const below = (parent: number): ProcessInfo[] =>
    all.filter((info) => info.parent === parent).flatMap((info) => [info, ...below(info.pid)]);
  return below(pid);
}

export interface Footprint {
  readonly rssMiB: number;
  readonly peakRssMiB: number;
  /** Anonymous memory: what one more copy of the program costs a node. */
  readonly privateMiB: number;
  readonly descriptors: number;
}

export function footprintOf(pid: number): Footprint {
  const status = read(`/proc/${pid}/status`);
  const mib = (field: string): number => Number(new RegExp(`^${field}:\\s+(\\d+)`, 'm').exec(status)?.[1]) / 1024;
  const descriptors = readdirSync(`/proc/${pid}/fd`).length;
  return { rssMiB: mib('VmRSS'), peakRssMiB: mib('VmHWM'), privateMiB: mib('RssAnon'), descriptors };
}

/** User and system time, with or without that of the children that it has reaped. */
export function cpuSecondsOf(pid: number, withChildren = false): number {
  const ticks = statFields(pid).slice(11, withChildren ? 15 : 13);
  return ticks.reduce((sum, field) => sum + Number(field), 0) / 100;
}

/** The time that all cores have spent working: in user, niced and system code, and on interrupts. */
export function machineCpuSeconds(): number {
  const [user = 0, nice = 0, system = 0, , , irq = 0, softIrq = 0] = read('/proc/stat')
    .split(/\s+/, 8)
    .slice(1)
    .map(Number);
  return (user + nice + system + irq + softIrq) / 100;
}

/** Milliseconds since boot: the one clock that the harness and the stand-in IMEX share. */
export const sinceBoot: () => number = (() => {
  const offset = Number.parseFloat(read('/proc/uptime')) * 1000 - performance.now();
  return (): number => offset + performance.now();
})();
