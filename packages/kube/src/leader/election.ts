import { setMaxListeners } from 'node:events';
import { type Clock, sleep, withDeadline } from '@compute-domains/service/clock';
import { messageOf } from '@compute-domains/service/errors';
import type { Logger } from '@compute-domains/service/log';
import { isConflict, isStale, retryAfterOf, severityOf } from '../client/api-error.ts';
import type { Client } from '../client/client.ts';
import type { Write } from '../client/write.ts';
import {
  claimLease,
  type Lease,
  type LeaseSettings,
  leaseRef,
  msUntilFree,
  parseLease,
  releaseLease,
} from './lease.ts';

/** One period of leadership. Every request carries it, so that none starts after the period is over. */
export interface Term {
  readonly signal: AbortSignal;
  /** Throws once the term is over. It reads the clock, because a process that was frozen wakes with stale timers. */
  readonly beforeSend: () => void;
}

/** Where a term stands among the terms of all replicas. */
export interface Succession {
  /** It grows by one with each change of the holder. */
  readonly term: number;
  /** The last renewal of the lease before this term, on its holder's clock. */
  readonly lastRenewedAt: string | undefined;
}

export interface ElectionOptions {
  readonly client: Client;
  readonly clock: Clock;
  readonly log: Logger;
  readonly settings: LeaseSettings;
}

const RELEASE_TIMEOUT_MS = 5000;

/** Leader election on a Lease, compatible with client-go's. A deposed leader becomes a standby and does not exit. */
export class Election {
  readonly #options: ElectionOptions;
  #lease: Lease | undefined;
  #changedAt = 0;
  #validUntil = 0;
  #lastRenewedAt: string | undefined;
  #complaint: string | undefined;

  constructor(options: ElectionOptions) {
    this.#options = options;
  }

  /** Calls `lead` for each term until shutdown, then gives the lease up once `lead` has returned. */
  async run(lead: (term: Term, succession: Succession) => Promise<void>, shutdown: AbortSignal): Promise<void> {
    const { log, settings } = this.#options;
    log.info('waiting for the lease', { lease: `${settings.namespace}/${settings.name}`, identity: settings.identity });
    while (await this.#acquire(shutdown)) {
      log.info('leading');
      const term = new AbortController();
      setMaxListeners(0, term.signal);
      const end = (): void => term.abort(new Error('no longer the leader'));
      const beforeSend = (): void => {
        if (this.#remainingMs() <= 0) end();
        term.signal.throwIfAborted();
      };
      shutdown.addEventListener('abort', end);
      const succession = { term: this.#lease?.spec.leaseTransitions ?? 0, lastRenewedAt: this.#lastRenewedAt };
      await Promise.all([
        lead({ signal: term.signal, beforeSend }, succession).finally(end),
        this.#renew(term.signal).finally(end),
      ]);
      shutdown.removeEventListener('abort', end);
      if (!shutdown.aborted) log.warn('lost the lease; standing by');
    }
    await this.#release();
  }

  #remainingMs(): number {
    return this.#validUntil - this.#options.clock.now();
  }

  #holdsLease(): boolean {
    return this.#lease?.spec.holderIdentity === this.#options.settings.identity;
  }

  async #acquire(shutdown: AbortSignal): Promise<boolean> {
    const { clock, settings } = this.#options;
    // Twice a period, so that reading and claiming both fit into one period after a release.
    const pollMs = settings.retryPeriodMs / 2;
    this.#lastRenewedAt = this.#lease?.spec.renewTime;
    const attempt = async (signal: AbortSignal): Promise<number> => {
      await this.#read(signal);
      // A claim whose reply was lost has renewed the lease, although nobody led.
      if (!this.#holdsLease()) this.#lastRenewedAt = this.#lease?.spec.renewTime;
      const freeInMs = msUntilFree(this.#lease, settings.identity, clock.now() - this.#changedAt);
      if (freeInMs === 0) await this.#claim(signal);
      return freeInMs;
    };
    while (!shutdown.aborted) {
      try {
        const freeInMs = await withDeadline(clock, settings.renewDeadlineMs, attempt, shutdown);
        if (freeInMs === 0) return !shutdown.aborted;
        await sleep(clock, Math.min(pollMs, freeInMs), shutdown);
      } catch (error) {
        if (!shutdown.aborted) this.#complain(error);
        await sleep(clock, retryAfterOf(error) + pollMs, shutdown);
      }
    }
    return false;
  }

  async #renew(term: AbortSignal): Promise<void> {
    const { clock, settings } = this.#options;
    let failure: unknown;
    const attempt = async (signal: AbortSignal): Promise<void> => {
      if (failure) await this.#read(signal);
      if (this.#holdsLease()) await this.#claim(signal);
    };
    while (this.#holdsLease()) {
      const pauseMs = failure ? retryAfterOf(failure) + settings.retryPeriodMs / 4 : settings.retryPeriodMs;
      await sleep(clock, Math.min(pauseMs, this.#remainingMs()), term);
      if (term.aborted || this.#remainingMs() <= 0) return;
      failure = await withDeadline(clock, this.#remainingMs(), attempt, term).catch((error: unknown) => error);
      if (failure && !term.aborted) this.#complain(failure);
    }
  }

  async #release(): Promise<void> {
    const { clock, settings, log } = this.#options;
    if (this.#validUntil === 0) return;
    const attempt = async (signal: AbortSignal): Promise<void> => {
      // A claim that the shutdown cut off may have landed, and may even land between this read and the write.
      for (await this.#read(signal); this.#lease && this.#holdsLease(); await this.#read(signal)) {
        try {
          await this.#write(releaseLease(this.#lease, settings), signal);
          return log.info('gave up the lease');
        } catch (error) {
          if (!isStale(error)) throw error;
        }
      }
    };
    await withDeadline(clock, RELEASE_TIMEOUT_MS, attempt).catch((error: unknown) => this.#complain(error));
  }

  async #read(signal: AbortSignal): Promise<void> {
    const { client, clock, settings } = this.#options;
    const raw = await client.get(leaseRef(settings), { signal, unthrottled: true });
    const lease = raw === undefined ? undefined : parseLease(raw);
    if (JSON.stringify(lease?.spec) !== JSON.stringify(this.#lease?.spec)) this.#changedAt = clock.now();
    this.#lease = lease;
  }

  async #claim(signal: AbortSignal): Promise<void> {
    const { clock, settings } = this.#options;
    // The lease counts as valid from before the request is sent. A standby starts its own, longer wait only when it
    // sees this write, so the two can never both believe that they lead.
    const sentAt = clock.now();
    this.#validUntil ||= sentAt;
    await this.#write(claimLease(this.#lease, settings, clock.date()), signal);
    this.#validUntil = sentAt + settings.renewDeadlineMs;
  }

  async #write(write: Write, signal: AbortSignal): Promise<void> {
    this.#lease = parseLease(await this.#options.client.write(write, { signal, unthrottled: true }));
    this.#complaint = undefined;
  }

  #complain(error: unknown): void {
    if (isConflict(error) || this.#complaint === messageOf(error)) return;
    this.#complaint = messageOf(error);
    this.#options.log[severityOf(error)]('cannot read or write the lease', { error: this.#complaint });
  }
}
