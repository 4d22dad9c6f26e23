import type { Client } from '@compute-domains/kube/client/client';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { restartOnError } from '@compute-domains/service/restart';
import { CliqueWatch } from './clique-watch.ts';
import type { MembershipContext } from './context.ts';
import { EntryWriter } from './entry-writer.ts';
import { type Identity, nodeEntry } from './identity.ts';
import { Joiner } from './join.ts';
import { leave } from './leave.ts';
import { type AnnouncePod, OwnPod } from './own-pod.ts';
import { type LeaveStage, type LocalState, type MembershipPlan, planMembership } from './plan.ts';
import { Reporter } from './report.ts';

export interface MembershipOptions extends Dependencies {
  readonly self: Identity;
  readonly client: Client;
  readonly announcePod: AnnouncePod;
  readonly local: () => LocalState;
  /** Called when the clique has changed. */
  readonly onChange: () => void;
  /** Called when the daemon's pod turns out to be terminating or gone. It must abort the signal of `keepEntry`. */
  readonly onPodEnding: () => void;
  readonly onWrite: (ms: number) => void;
}

/** Keeps one daemon's entry in its clique. It knows IMEX only through `local`. */
export class Membership {
  readonly watch: CliqueWatch;
  readonly pod: OwnPod;
  readonly #options: MembershipOptions;
  readonly #context: MembershipContext;
  readonly #writer: EntryWriter;
  readonly #joiner: Joiner;
  readonly #reporter: Reporter;

  constructor(options: MembershipOptions) {
    const onChange = (): void => {
      options.onChange();
      this.#wake();
    };
    this.#options = options;
    this.watch = new CliqueWatch({ ...options, onChange });
    this.pod = new OwnPod(options.announcePod, options.clock, options.onPodEnding);
    this.#context = { ...options, watch: this.watch, pod: this.pod, plan: () => this.plan() };
    this.#writer = new EntryWriter(this.#context);
    this.#reporter = new Reporter(this.#context, this.#writer);
    this.#joiner = new Joiner(this.#context, this.#writer);
  }

  get hasWorkWaiting(): boolean {
    return this.#reporter.wakeup.pending;
  }

  /** Whether the entry is Ready as far as is known, or a write that has been sent may yet make it so. */
  get mayBeReady(): boolean {
    const { self } = this.#options;
    const entry = nodeEntry(self, this.watch.clique);
    const plan = this.plan();
    // An unanswered Ready can pass its guard until the report that is due has changed the entry.
    const mayLand = this.#writer.hasUnansweredReady && plan?.kind === 'member' && plan.outdated;
    return this.#writer.isSending || mayLand || (entry?.status === 'Ready' && entry.ipAddress === self.podIP);
  }

  /** Undefined until the clique has been read. */
  plan(): MembershipPlan | undefined {
    if (!this.watch.synced) return undefined;
    const { self, local } = this.#options;
    const { clique, absentees } = this.watch;
    const [discarded, rival] = [this.#writer.discarded, this.#joiner.rival];
    return planMembership({ self, clique, absentees, local: local(), discarded, rival });
  }

  /** Call it when `local` has changed. */
  localChanged(): void {
    this.#wake();
    this.#reporter.hurry.ring();
  }

  /** Joins, and keeps the entry current until aborted. */
  async keepEntry(signal: AbortSignal): Promise<void> {
    await Promise.all([
      restartOnError(this.#options, 'join', signal, () => this.#joiner.run(signal)),
      restartOnError(this.#options, 'report', signal, () => this.#reporter.run(signal)),
    ]);
  }

  leave(stage: LeaveStage, signal: AbortSignal): Promise<boolean> {
    return leave(this.#context, stage, signal);
  }

  #wake(): void {
    this.#joiner.wakeup.ring();
    this.#reporter.wakeup.ring();
  }
}
