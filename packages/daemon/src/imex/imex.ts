import type { Clock } from '@compute-domains/service/clock';
import type { CtlResult, ProbeAnswer } from './answer.ts';
import { probeImex, queryLinks } from './ctl.ts';
import { type ImexProcess, startImex } from './process.ts';

/** NVIDIA's two programs, as the daemon uses them. None of these calls rejects. */
export interface Imex {
  start(onLine: (line: string) => void): ImexProcess;
  probe(signal: AbortSignal): Promise<ProbeAnswer>;
  queryLinks(signal: AbortSignal): Promise<CtlResult>;
}

export function imexOnPath(configPath: string, clock: Clock): Imex {
  return {
    start: (onLine) => startImex(configPath, clock, onLine),
    probe: (signal) => probeImex(configPath, clock, signal),
    queryLinks: (signal) => queryLinks(configPath, clock, signal),
  };
}
