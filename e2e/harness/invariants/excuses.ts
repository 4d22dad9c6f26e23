/** Which injected faults explain a wait, and for how long after their end. */
import type { FaultRecord } from '../history/fault-log.ts';
import type { History } from '../history/history.ts';
import type { Span } from './spans.ts';

/** The longest pause that the programs make between two tries. */
const BACK_OFF_MS = 10_000;
/** How long their pings take to find a silent connection. */
const PING_MS = 20_000;

/** What a program cannot do its task without. */
export interface Needs {
  /** The resource that it writes, as a webhook's rule names it. */
  readonly writes: string;
  readonly request: (method: string, path: string) => boolean;
  readonly kubelet?: true;
}

/** The times at which a fault of that program, or of the whole cluster, stood between it and what it needs. */
export function excusesOf({ faults }: History, program: string, needs: Needs): Span[] {
  return faults
    .filter((fault) => (fault.program ?? program) === program && hinders(fault, needs))
    .map((fault) => ({ from: fault.from, to: fault.to + recoveryMs(fault) }));
}

function hinders(fault: FaultRecord, needs: Needs): boolean {
  switch (fault.kind) {
    case 'held':
    case 'failed':
      return needs.request(fault.method, fault.path);
    case 'webhook':
      return fault.plurals.includes(needs.writes);
    case 'kubeletDown':
      return needs.kubelet === true;
    default:
      return true;
  }
}

function recoveryMs(fault: FaultRecord): number {
  switch (fault.kind) {
    case 'silenced':
      return PING_MS + BACK_OFF_MS;
    case 'failed':
      return fault.retryAfterMs + BACK_OFF_MS;
    case 'delayed':
      return fault.delayMs;
    // A short pause fails nothing. A long one can time a request out or cost the lease, and then a back-off follows.
    case 'held':
    case 'frozen':
      return Math.min(fault.to - fault.from, BACK_OFF_MS);
    default:
      return BACK_OFF_MS;
  }
}
