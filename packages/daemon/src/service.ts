import type { Membership } from './membership/membership.ts';
import type { PodStanding } from './membership/own-pod.ts';

/** A daemon's work for one domain, from joining it to leaving it. */
export interface Service {
  /** Undefined on a node without a fabric. */
  readonly membership?: Membership | undefined;
  /** IMEX runs and has been ready, so its end would be a job's loss. */
  readonly mayHaveExports: boolean;
  whyNotReady(): string | undefined;
  /** Works until the signal is aborted or the pod ends, and then leaves the domain. It throws if it cannot work at all. */
  run(stop: AbortSignal): Promise<PodStanding>;
  /**
   * Turns the node's entry NotReady while IMEX runs on. It resolves once the API server has confirmed that, or on abort.
   * The entry stays so until `restoreReady`.
   */
  withdrawReady(signal: AbortSignal): Promise<void>;
  restoreReady(): void;
}

/** What the daemon's process runs: the service of one fixed domain, or a resident that serves one domain after another. */
export interface Daemon {
  /** Undefined while it is idle. */
  readonly service: Service | undefined;
  whyNotReady(): string | undefined;
  run(shutdown: AbortSignal): Promise<PodStanding>;
}
