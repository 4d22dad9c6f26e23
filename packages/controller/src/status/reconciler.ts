import { type ComputeDomain, findCondition } from '@compute-domains/api/domain';
import type { NodeCounts, Verdict } from '@compute-domains/api/verdict';
import { timestamp } from '@compute-domains/service/clock';
import { Announcer } from '../announcer.ts';
import type { DomainView } from '../cache/view.ts';
import type { DomainContext } from '../context.ts';
import { type Assessment, assessDomain, type SetUpState } from './assessment.ts';
import { openLedger } from './events.ts';
import { setUpPatienceMs } from './pacing.ts';
import { type DesiredStatus, desiredStatus, isCurrent, sameRows } from './plan.ts';
import { firstDeadlines, nextDeadline, nextDeadlines, overdueNodes, type PodDeadlines } from './podless.ts';
import { StatusWriter } from './writer.ts';

export interface DomainSummary {
  readonly verdict: Verdict;
  readonly counts: NodeCounts;
  /** Nodes that have asked to join and have no entry yet. */
  readonly joining: number;
}

/** Decides what there is to say about one domain, and has it written and announced. */
export class Reporter {
  readonly #context: DomainContext;
  readonly #setUpOf: (view: DomainView) => SetUpState;
  readonly #onReady: (seconds: number) => void;
  readonly #writer: StatusWriter;
  #announcer: Announcer | undefined;
  #summary: DomainSummary | undefined;
  #podDeadlines: PodDeadlines | undefined;
  #childMissingSince: number | undefined;
  /** Wall-clock time, for NVIDIA's CRD, which has no condition to hold it. */
  #notReadySince: number | undefined;

  constructor(context: DomainContext, setUpOf: (view: DomainView) => SetUpState, onReady: (seconds: number) => void) {
    this.#context = context;
    this.#setUpOf = setUpOf;
    this.#onReady = onReady;
    this.#writer = new StatusWriter(context);
  }

  get summary(): DomainSummary | undefined {
    return this.#summary;
  }

  /** Returns when to come back. */
  async run(): Promise<number> {
    const { cluster, uid, clock } = this.#context;
    const view = cluster.view(uid);
    const { domain } = view;
    if (!domain) return Infinity;
    const now = clock.now();
    const setUp = this.#setUpOf(view);
    this.#childMissingSince = setUp.missing.length > 0 ? (this.#childMissingSince ?? now) : undefined;
    const patienceEndsAt = (this.#childMissingSince ?? -Infinity) + setUpPatienceMs(domain.status);
    if (!setUp.obstacle && now < patienceEndsAt) return patienceEndsAt;

    const deadlines = this.#podDeadlines ?? firstDeadlines(domain, view);
    const [assessment, desired] = await this.#plan(view, domain, { ...setUp, podless: overdueNodes(deadlines, now) });
    const { verdict, counts, roster } = assessment;
    this.#podDeadlines = nextDeadlines(deadlines, roster, now);
    this.#summary = { verdict, counts, joining: roster.length - counts.joinedNodes };
    this.#announcer ??= new Announcer(this.#context, openLedger(domain, assessment, now));

    if (!isCurrent(domain.status, desired.status)) {
      const hold = this.#writer.holdMs(domain, desired);
      if (hold > 0) return clock.now() + hold;
      const mustUpdate = cluster.flavorOf(domain) === 'stock' || assessment.preClique;
      if (!(await this.#writer.write(domain, desired, mustUpdate))) return now;
      this.#timeTransition(domain, verdict.ready);
    }
    return Math.min(this.#announcer.announce(domain, assessment), nextDeadline(this.#podDeadlines, now));
  }

  async #plan(view: DomainView, domain: ComputeDomain, setUp: SetUpState): Promise<[Assessment, DesiredStatus]> {
    const { cluster, uid, clock, call, settings } = this.#context;
    const plan = (from: DomainView): [Assessment, DesiredStatus] => {
      const assessed = assessDomain(from, domain, setUp, settings);
      return [assessed, desiredStatus(domain, assessed, cluster.flavorOf(domain), timestamp(clock.date()))];
    };
    const [assessment, desired] = plan(view);
    if (!assessment.preClique || sameRows(domain.status?.nodes ?? [], desired.status.nodes))
      return [assessment, desired];
    // These rows are their daemons' only record, so a lagging cache must not cost one its place.
    return plan({ ...view, pods: await cluster.livePods(uid, undefined, call) });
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
}
