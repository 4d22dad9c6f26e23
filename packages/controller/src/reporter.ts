import { type ComputeDomain, findCondition } from '@compute-domains/api/domain';
import { DOMAINS } from '@compute-domains/api/names';
import type { NodeCounts, Verdict } from '@compute-domains/api/verdict';
import { hasCode } from '@compute-domains/kube/api-error';
import { refTo } from '@compute-domains/kube/resource';
import type { Write } from '@compute-domains/kube/write';
import { timestamp } from '@compute-domains/service/clock';
import { messageOf } from '@compute-domains/service/errors';
import type { DomainContext } from './context.ts';
import { execute } from './execute.ts';
import { type Assessment, assessDomain, type SetUpState } from './plan/assessment.ts';
import { type EventLedger, openLedger, planEvents, recordEvent } from './plan/events.ts';
import { applyStatus, type DesiredStatus, desiredStatus, isCurrent, sameRows, updateStatus } from './plan/status.ts';
import { afterWrite, holdMs, NO_WRITES } from './plan/status-pace.ts';
import type { DomainView } from './plan/view.ts';

export interface DomainSummary {
  readonly verdict: Verdict;
  readonly counts: NodeCounts;
  /** Nodes that have asked to join and have no entry yet. */
  readonly joining: number;
}

/** Tells the world about one domain: its status, its events and a line in the log. */
export class Reporter {
  readonly #context: DomainContext;
  readonly #onReady: (seconds: number) => void;
  #summary: DomainSummary | undefined;
  #history = NO_WRITES;
  #ledger: EventLedger | undefined;
  /** Wall-clock time, for NVIDIA's CRD, which has no condition to hold it. */
  #notReadySince: number | undefined;
  #eventsFail = false;

  constructor(context: DomainContext, onReady: (seconds: number) => void) {
    this.#context = context;
    this.#onReady = onReady;
  }

  get summary(): DomainSummary | undefined {
    return this.#summary;
  }

  /** Returns when to come back for what was held. */
  async run(setUp: SetUpState): Promise<number | undefined> {
    const { cluster, uid, clock, call, settings } = this.#context;
    const view = cluster.view(uid);
    const { domain } = view;
    if (!domain) return undefined;
    const plan = (from: DomainView): [Assessment, DesiredStatus] => {
      const assessed = assessDomain(from, domain, setUp, settings);
      return [assessed, desiredStatus(domain, assessed, cluster.flavor, timestamp(clock.date()))];
    };
    let [assessment, desired] = plan(view);
    if (assessment.preClique && !sameRows(domain.status?.nodes ?? [], desired.status.nodes)) {
      // These rows are their daemons' only record, so a lagging cache must not cost one its place.
      [assessment, desired] = plan({ ...view, pods: await cluster.livePods(uid, undefined, call) });
    }
    const { verdict, counts, roster } = assessment;
    this.#summary = { verdict, counts, joining: roster.length - counts.joinedNodes };
    this.#ledger ??= openLedger(domain, assessment, clock.now());

    if (!isCurrent(domain.status, desired.status)) {
      const hold = holdMs(domain.status, desired, this.#history, clock.now());
      if (hold > 0) return clock.now() + hold;
      await this.#writeStatus(domain, desired, cluster.flavor === 'stock' || assessment.preClique);
      this.#timeTransition(domain, verdict.ready);
    }
    return this.#emitEvents(domain, assessment, this.#ledger);
  }

  async #writeStatus(domain: ComputeDomain, desired: DesiredStatus, mustUpdate: boolean): Promise<void> {
    const { status } = desired;
    const { cluster, uid, clock } = this.#context;
    const send = (write: Write): Promise<void> =>
      execute(this.#context, { action: 'report on', subject: refTo(DOMAINS, domain), write });
    const sentAt = clock.now();
    if (mustUpdate) await send(updateStatus(domain, status));
    else {
      // Just after the CRD is swapped, the server may still hold the other schema than the watch has shown.
      const isSchemaLag = (error: unknown): boolean =>
        hasCode(error, 400, 500) && /not declared in schema/.test(error.message);
      await send(applyStatus(domain, status)).catch((error: unknown) =>
        isSchemaLag(error) ? undefined : Promise.reject(error),
      );
      // What another field manager has written, such as a condition from a pre-clique spell, survives an apply.
      const applied = cluster.domain(uid);
      if (applied && !isCurrent(applied.status, status)) await send(updateStatus(applied, status));
    }
    this.#history = afterWrite(this.#history, desired, sentAt, clock.now());
  }

  /** From the stored condition, so that the time is right even if another controller saw the domain turn NotReady. */
  #timeTransition({ status, metadata }: ComputeDomain, ready: boolean): void {
    const now = this.#context.clock.date().getTime();
    const stored =
      findCondition(status, 'Ready')?.lastTransitionTime ?? (status ? undefined : metadata.creationTimestamp);
    const since = this.#notReadySince ?? (stored === undefined ? undefined : Date.parse(stored));
    if (ready && status?.status === 'NotReady' && since !== undefined) this.#onReady(Math.max(0, now - since) / 1000);
    if (ready) this.#notReadySince = undefined;
    else this.#notReadySince = status?.status === 'Ready' ? now : since;
  }

  async #emitEvents(domain: ComputeDomain, assessment: Assessment, ledger: EventLedger): Promise<number | undefined> {
    const { client, clock, log, call, settings } = this.#context;
    const plan = planEvents(ledger, assessment, clock.now());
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
    return plan.againInMs === undefined ? undefined : clock.now() + plan.againInMs;
  }
}
