import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import * as v from 'valibot';
import { isRunning } from '../processes/proc.ts';

/** The faults that the stand-in IMEX and its ctl tool can act out; their headers describe each. */
export interface ImexFaults {
  readonly exitAtStart?: string;
  readonly startDelay?: number;
  readonly ignoreSigterm?: 1;
  readonly state?: string;
  readonly version?: string;
  readonly unreachable?: string;
  readonly print?: `${number} ${string}`;
  readonly ctl?: string;
  readonly ctlError?: string;
  readonly links?: string;
  readonly nodeList?: string;
}

export const JOURNAL = 'stand-in.journal';

export function writeImexFaults(imexDir: string, faults: ImexFaults): void {
  const file = path.join(imexDir, 'stand-in.faults');
  writeFileSync(
    `${file}.new`,
    Object.entries(faults)
      .map(([key, value]) => `${key}=${value}\n`)
      .join(''),
  );
  renameSync(`${file}.new`, file);
}

/** One IMEX process, by its own account. Times are milliseconds since boot. */
export interface ImexRun {
  readonly pid: number;
  readonly daemonPid: number;
  readonly startedAt: number;
  /** Once it is up. */
  nodeID?: number;
  upAt?: number;
  sigtermAt?: number;
  /** When the scenario killed it. A killed process cannot write that down, so its node adds it. */
  killedAt?: number | undefined;
  /** What it found at its last look-up, by index. */
  addresses: string[];
  signalsAt: number[];
  ignoredSignals: number;
  running: boolean;
}

const lineSchema = v.object({
  uptime: v.number(),
  pid: v.number(),
  daemonPid: v.number(),
  event: v.string(),
  nodeID: v.optional(v.number()),
  addresses: v.optional(v.array(v.string())),
});

export function readImexRuns(imexDir: string): ImexRun[] {
  const runs: ImexRun[] = [];
  for (const line of readFileSync(path.join(imexDir, JOURNAL), 'utf8').split('\n').slice(0, -1)) {
    const { uptime, pid, daemonPid, event, nodeID, addresses } = v.parse(lineSchema, JSON.parse(line));
    const at = uptime * 1000;
    if (event === 'start')
      runs.push({ pid, daemonPid, startedAt: at, addresses: [], signalsAt: [], ignoredSignals: 0, running: false });
    const run = runs.findLast((candidate) => candidate.pid === pid);
    if (!run) continue;
    if (event === 'up') Object.assign(run, { nodeID, upAt: at });
    if (event === 'sigterm') run.sigtermAt ??= at;
    if (event === 'signal') run.signalsAt.push(at);
    if (event === 'signalIgnored') run.ignoredSignals++;
    run.addresses = addresses ?? run.addresses;
  }
  // Only the latest can be alive; the PIDs of earlier ones may have been reused.
  const last = runs.at(-1);
  if (last) last.running = isRunning(last.pid);
  return runs;
}
