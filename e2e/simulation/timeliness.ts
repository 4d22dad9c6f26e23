/** Invariant 9: withdrawing a Ready waits for nothing but its own write. */
import { CLIQUES, DOMAIN_LABEL } from '@compute-domains/api/names';
import type { Daemon } from './daemon.ts';
import type { Environment } from './environment.ts';
import { DOMAIN_UIDS, domainWith } from './fixtures.ts';
import { entryBacks, podBacks, podWith } from './readiness.ts';

/** Enough for a watch event, a write that is already under way, a few conflicts and the withdrawal's own write. */
export const WITHDRAWAL_BOUND_MS = 500;

/** A Ready that has lost its basis. */
interface Obligation {
  readonly what: string;
  /** Until when a fault explains that it still stands. */
  readonly excusedUntil: () => number;
}

export interface Suspects {
  readonly daemons: readonly Daemon[];
  /** Until when a fault explains a late write by the controllers. */
  controllersExcusedUntil(): number;
  /** Until when the server itself holds writes to cliques. */
  readonly cliquesHeldUntil: number;
  /** The same for the status of domains. */
  readonly statusHeldUntil: number;
}

/** Notices each Ready that must be withdrawn, and fails the run if it stands longer than the faults in force explain. */
export class Timeliness {
  readonly #environment: Environment;
  readonly #suspects: Suspects;
  /** For each obligation, the function that cancels its deadline. */
  readonly #deadlines = new Map<string, () => void>();

  constructor(environment: Environment, suspects: Suspects) {
    this.#environment = environment;
    this.#suspects = suspects;
  }

  /** Call it after anything has changed. */
  update(): void {
    const { time, requestFaults } = this.#environment;
    const obligations = [...this.#rowObligations(), ...this.#entryObligations()];
    for (const [what, cancel] of this.#deadlines) {
      if (obligations.some((obligation) => obligation.what === what)) continue;
      cancel();
      this.#deadlines.delete(what);
      if (requestFaults.some(({ until }) => until > time.now))
        this.#environment.reach('withdrawal beside a slow request');
    }
    for (const obligation of obligations)
      if (!this.#deadlines.has(obligation.what)) this.#setDeadline(obligation, WITHDRAWAL_BOUND_MS);
  }

  #setDeadline(obligation: Obligation, ms: number): void {
    const { time } = this.#environment;
    const check = (): void => {
      const leftMs = obligation.excusedUntil() + WITHDRAWAL_BOUND_MS - time.now;
      if (leftMs > 1) this.#setDeadline(obligation, leftMs);
      else this.#environment.fail(`${obligation.what} was not withdrawn within ${WITHDRAWAL_BOUND_MS} ms`);
    };
    this.#deadlines.set(obligation.what, time.after(ms, check));
  }

  *#rowObligations(): Iterable<Obligation> {
    const { server } = this.#environment;
    const suspects = this.#suspects;
    for (const uid of DOMAIN_UIDS) {
      for (const row of domainWith(server, uid)?.status?.nodes ?? []) {
        if (row.status !== 'Ready' || (podBacks(server, uid, row) && entryBacks(server, uid, row))) continue;
        yield {
          what: `the Ready row of ${row.name} at ${row.ipAddress} in ${uid}`,
          excusedUntil: () => Math.max(suspects.controllersExcusedUntil(), suspects.statusHeldUntil),
        };
      }
    }
  }

  *#entryObligations(): Iterable<Obligation> {
    const { server } = this.#environment;
    const suspects = this.#suspects;
    const { daemons } = suspects;
    for (const clique of server.list(CLIQUES)) {
      const uid = clique.metadata.labels?.[DOMAIN_LABEL];
      for (const { nodeName, ipAddress, cliqueID, index, status } of clique.daemons ?? []) {
        if (status !== 'Ready') continue;
        const daemon = daemons.find(({ pod: { self } }) => self.podIP === ipAddress && self.cliqueID === cliqueID);
        if (daemon && daemon.readyIndexIn(uid) !== index && daemon.pod.domainUID === uid && daemon.isWorking) {
          const excusedUntil = (): number => Math.max(daemon.excusedUntil, suspects.cliquesHeldUntil);
          yield { what: `the Ready entry of ${daemon.name}, whose IMEX is not ready,`, excusedUntil };
        }
        if (podWith(server, ipAddress)?.metadata.deletionTimestamp) {
          const excusedUntil = (): number => Math.max(suspects.controllersExcusedUntil(), suspects.cliquesHeldUntil);
          yield { what: `the Ready entry of the terminating pod on ${nodeName}`, excusedUntil };
        }
      }
    }
  }
}
