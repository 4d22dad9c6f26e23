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
/** The stand-in's clock ticks in hundredths of a second. */
export const TICK_MS = 10;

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
  /** Every look-up, with the daemons' names in its node list and its hosts file, less their slot numbers. */
  lookups: { at: number; addresses: string[]; nameStems: string[] }[];
  /** The PID of the IMEX whose persist.dat it found at its start. */
  recoveredFrom?: number;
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
  nameStems: v.optional(v.array(v.string()), []),
  recoveredFrom: v.optional(v.number()),
});

export function readImexRuns(imexDir: string): ImexRun[] {
  const runs: ImexRun[] = [];
  for (const line of readFileSync(path.join(imexDir, JOURNAL), 'utf8').split('\n').slice(0, -1)) {
    const { uptime, pid, daemonPid, event, nodeID, addresses, nameStems, recoveredFrom } = v.parse(
      lineSchema,
      JSON.parse(line),
    );
    const at = uptime * 1000;
    if (event === 'start')
      runs.push({
        pid,
        daemonPid,
        startedAt: at,
        addresses: [],
        lookups: [],
        signalsAt: [],
        ignoredSignals: 0,
        running: false,
      });
    const run = runs.findLast((candidate) => candidate.pid === pid);
    if (!run) continue;
    if (event === 'up') Object.assign(run, { nodeID, upAt: at });
    if (event === 'sigterm') run.sigtermAt ??= at;
    if (event === 'signal') run.signalsAt.push(at);
    if (event === 'signalIgnored') run.ignoredSignals++;
    if (event === 'recovery') run.recoveredFrom = recoveredFrom;
    if (addresses) run.lookups.push({ at, addresses, nameStems });
    run.addresses = addresses ?? run.addresses;
  }
  // Only the latest can be alive; the PIDs of earlier ones may have been reused.
  const last = runs.at(-1);
  if (last) last.running = isRunning(last.pid);
  return runs;
}
