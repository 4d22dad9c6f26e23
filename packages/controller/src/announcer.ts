import type { ComputeDomain } from '@compute-domains/api/domain';
import { timestamp } from '@compute-domains/service/clock';
import { messageOf } from '@compute-domains/service/errors';
import type { DomainContext } from './context.ts';
import type { Assessment } from './status/assessment.ts';
import { type EventLedger, planEvents, recordEvent } from './status/events.ts';

/** Turns changes of one domain's state into events and lines in the log. */
export class Announcer {
  readonly #context: DomainContext;
  #ledger: EventLedger;
  #eventsFail = false;

  constructor(context: DomainContext, ledger: EventLedger) {
    this.#context = context;
    this.#ledger = ledger;
  }

  /** Returns when to come back for what was left unsaid. */
  announce(domain: ComputeDomain, assessment: Assessment): number {
    const { client, clock, log, call, settings } = this.#context;
    const plan = planEvents(this.#ledger, assessment, clock.now());
    this.#ledger = plan.ledger;
    for (const notice of plan.notices) {
      log[notice.type === 'Warning' ? 'warn' : 'info'](notice.message, { reason: notice.reason });
      // Not awaited and not repeated: an event must never delay the next status, and the log has the same line.
      client
        .write(recordEvent(domain, notice, settings.podName, timestamp(clock.date())), call)
        .catch((error: unknown) => {
          log[this.#eventsFail || call.signal?.aborted ? 'debug' : 'warn']('cannot record an event', {
            error: messageOf(error),
          });
          this.#eventsFail = true;
        });
    }
    return clock.now() + (plan.requeueAfterMs ?? Infinity);
  }
}
