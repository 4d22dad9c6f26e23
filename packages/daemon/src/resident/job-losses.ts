import { CONTAINER_ENDED, POD_REPLACED } from '@compute-domains/api/restarts';
import { timestamp } from '@compute-domains/service/clock';
import type { Dependencies } from '@compute-domains/service/dependencies';
import type { RestartRecord } from '../restart-record.ts';
import type { ServedDomain, StoredPod } from './pod-metadata.ts';
import type { Workspace } from './workspace.ts';

export interface JobLossesOptions extends Dependencies {
  readonly workspace: Workspace;
  readonly restarts: RestartRecord;
  readonly podUID: string;
}

/** Records each end of IMEX under a job, also one that took the daemon's container or pod with it. */
export class JobLosses {
  readonly #options: JobLossesOptions;
  #isMarked = false;

  constructor(options: JobLossesOptions) {
    this.#options = options;
  }

  /** Call it once, before the first service. */
  inherit(pod: StoredPod): void {
    const { workspace, restarts, podUID } = this.#options;
    const mark = workspace.readJobMark();
    if (!mark) return;
    const { domainUID, domain } = mark;
    // The kubelet may not have reported the last exit yet, and the pod then shows the one before it.
    const exit = (pod.containerExit?.time ?? '') >= mark.time ? pod.containerExit : undefined;
    if (mark.podUID !== podUID) restarts.noteEnd(POD_REPLACED, { domainUID, domain });
    else restarts.noteEnd(exit?.cause ?? CONTAINER_ENDED, { domainUID, domain, time: exit?.time });
    workspace.writeJobMark(undefined);
  }

  /** Takes the domain whose job relies on the running IMEX, if there is one. */
  follow(relying: ServedDomain | undefined): void {
    const { workspace, clock, podUID } = this.#options;
    if (this.#isMarked === (relying !== undefined)) return;
    this.#isMarked = relying !== undefined;
    const time = timestamp(clock.date());
    workspace.writeJobMark(relying && { domainUID: relying.domainUID, domain: relying.domain, podUID, time });
  }

  noteImexEnd({ domainUID, domain }: ServedDomain, cause: string): void {
    this.#options.restarts.noteEnd(cause, { domainUID, domain });
  }
}
