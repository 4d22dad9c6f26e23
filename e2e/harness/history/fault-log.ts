import { sinceBoot } from '../processes/proc.ts';

export type InjectedFault =
  /** The API server is down, or a program's connections are cut, held or silenced, or the program is frozen. */
  | { readonly kind: 'down' | 'cut' | 'silenced' | 'frozen' }
  /** Each round trip takes longer. */
  | { readonly kind: 'delayed'; readonly delayMs: number }
  /** One request, its reply, or the events of one watch were kept waiting. */
  | { readonly kind: 'held'; readonly method: string; readonly path: string }
  /** One request or watch was answered with an error, or lost its reply. */
  | { readonly kind: 'failed'; readonly method: string; readonly path: string; readonly retryAfterMs: number }
  /** An admission webhook stands before the writes to these resources. */
  | { readonly kind: 'webhook'; readonly plurals: readonly string[] }
  /** A node's kubelet reports nothing, so its pod may look Ready when it is not. */
  | { readonly kind: 'kubeletDown' };

/** `to` is infinite while the fault lasts. */
export type FaultRecord = InjectedFault & { readonly from: number; to: number };

/** The faults that one part of the harness has injected, with their times, so that the invariants can allow for them. */
export class FaultLog {
  readonly records: FaultRecord[] = [];

  /** Returns the function that marks the fault's end. */
  begin(fault: InjectedFault): () => void {
    const record = { ...fault, from: sinceBoot(), to: Infinity };
    this.records.push(record);
    return () => {
      record.to = Math.min(record.to, sinceBoot());
    };
  }

  /** For a fault that is over as soon as it happens. */
  note(fault: InjectedFault): void {
    this.begin(fault)();
  }

  /** For a fault that is switched on and off. */
  end(...kinds: InjectedFault['kind'][]): void {
    for (const record of this.records) if (kinds.includes(record.kind)) record.to = Math.min(record.to, sinceBoot());
  }
}
