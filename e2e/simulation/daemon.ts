import assert from 'node:assert';
import { type Clique, type Entry, type EntryReport, parseClique } from '@compute-domains/api/clique';
import { CLIQUES } from '@compute-domains/api/names';
import { absenteesAfter } from '@compute-domains/daemon/membership/absentees';
import { cliqueRef, type Identity, nodeEntry } from '@compute-domains/daemon/membership/identity';
import {
  imexIndexFor,
  JOINING,
  type MembershipPlan,
  planLeave,
  planMembership,
  sameReport,
  writeFor,
} from '@compute-domains/daemon/membership/plan';
import { labelPod } from '@compute-domains/daemon/membership/writes';
import { type AddressBook, EMPTY_BOOK, planAddressBook } from '@compute-domains/daemon/peers/address-book';
import { ApiError, isConflict, isStale } from '@compute-domains/kube/client/api-error';
import { type ObjectRef, PODS } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { Stored } from './model-store.ts';
import { type Agent, Process, type Routine, request } from './process.ts';
import { parsedOnce, Replica } from './replica.ts';
import { type Stage, withoutGuard } from './stage.ts';

const readClique = parsedOnce(parseClique);

/** One run of the daemon's container: the product's plans, in the order that the product asks for them. */
export class Daemon {
  readonly self: Identity;
  readonly process: Process;
  readonly cache: Replica<Clique>;
  readonly agents: readonly Agent[];
  /** IMEX's node ID; undefined while it does not run. */
  index: number | undefined;
  imexReady = false;
  /** Another node's entry has held its index since IMEX started. Nothing else excuses a restart. */
  displaced = false;
  book: AddressBook = EMPTY_BOOK;
  leaving = false;
  readonly #stage: Stage;
  readonly #target: ObjectRef;
  #pruned: EntryReport | undefined;
  #absentees: readonly Entry[] = [];

  constructor(self: Identity, stage: Stage) {
    this.self = self;
    this.#stage = stage;
    this.#target = cliqueRef(self);
    this.process = new Process(`${self.nodeName} daemon`, this.#keepEntry(), stage.strays);
    this.cache = new Replica({
      name: `${self.nodeName} watch`,
      server: stage.server,
      resource: CLIQUES,
      selects: ({ metadata }) => metadata.name === this.#target.name,
      parse: readClique,
      indexBy: () => 'clique',
      onChange: (_group, before, after) => {
        this.#absentees = absenteesAfter(this.#absentees, self.nodeName, before, after);
        this.#reconcile();
      },
    });
    this.agents = [this.process, this.cache, { name: `${self.nodeName} IMEX`, step: () => this.#finishStarting() }];
    this.cache.relist();
  }

  get hasPod(): boolean {
    return this.#stage.server.get({ resource: PODS, name: this.self.podName }) !== undefined;
  }

  get stored(): Stored | undefined {
    return this.#stage.server.get(this.#target);
  }

  crashImex(): void {
    this.imexReady = false;
    this.process.wake();
  }

  giveUpAbsentees(): void {
    this.#absentees = [];
    this.#reconcile();
  }

  terminate(): void {
    if (!this.leaving) this.process.interrupt(this.#leave());
    this.leaving = true;
  }

  #finishStarting(): boolean {
    if (this.index === undefined || this.imexReady) return false;
    this.imexReady = true;
    this.process.wake();
    return true;
  }

  get #clique(): Clique | undefined {
    return this.cache.get(this.#target);
  }

  #plan(): MembershipPlan {
    const local = { index: this.index, report: this.imexReady ? ({ status: 'Ready' } as const) : JOINING };
    return planMembership({
      self: this.self,
      clique: this.#clique,
      local,
      pruned: this.#pruned,
      absentees: this.#absentees,
    });
  }

  #reconcile(): void {
    if (this.leaving) return;
    const { self } = this;
    const index = imexIndexFor(this.#plan(), this.index);
    if (index !== this.index) {
      if (this.index !== undefined && this.hasPod) {
        assert(this.displaced, `${self.nodeName} stopped IMEX although no one had taken index ${this.index}`);
        this.#stage.reach('index lost');
      }
      this.index = index;
      this.imexReady = false;
      this.displaced = this.#wasTakenSince(this.#clique?.metadata.resourceVersion);
    }
    const entries = this.#clique?.daemons ?? [];
    this.book = planAddressBook({ self, index, entries, previous: this.book, reforming: this.#absentees.length > 0 });
    const ownSlots = [...this.book.holders].filter(([, { ipAddress }]) => ipAddress === self.podIP);
    assert(
      index === undefined || (ownSlots.length === 1 && ownSlots[0]?.[0] === index),
      `the hosts file of ${self.nodeName} would give IMEX another node ID than ${index}`,
    );
    this.process.wake();
  }

  /** IMEX may start from a version of the clique that the server has left behind. */
  #wasTakenSince(version: string | undefined): boolean {
    return this.#stage.server.history.slice(Number(version)).some(({ after }) => this.isDisplacedIn(after));
  }

  isDisplacedIn(clique: Stored | undefined): boolean {
    if (clique?.metadata.name !== this.#target.name) return false;
    return (
      clique.daemons?.some(({ nodeName, index }) => nodeName !== this.self.nodeName && index === this.index) ?? false
    );
  }

  *#keepEntry(): Routine {
    for (;;) {
      const pod = yield* this.#send(labelPod(this.self));
      if (pod instanceof ApiError) {
        if (isStale(pod)) return this.#stage.reach('daemon outlived its pod');
        continue;
      }
      if (pod.metadata.deletionTimestamp) return yield* this.#leave();
      while (this.#plan().kind !== 'member') yield* this.#act();
      while (this.#plan().kind === 'member') yield* this.#act();
    }
  }

  *#act(): Routine {
    const plan = this.#plan();
    const [previous, running] = [nodeEntry(this.self, this.#clique), this.index];
    const write = writeFor(plan, this.self, this.#clique);
    if (plan.kind === 'full') this.#stage.reach('clique full');
    if (!write) {
      yield 'wait';
      return;
    }
    const reply = yield* this.#send(write);
    if (reply instanceof ApiError) {
      if (isConflict(reply)) this.#stage.reach(plan.kind === 'claim' ? 'claim conflict' : 'entry guard failed');
      while (!(yield* this.cache.refresh(this.#target)));
      return;
    }
    if (plan.kind === 'claim' && !previous && plan.index === running) this.#stage.reach('index taken back');
    if (plan.kind === 'claim' && previous && running === undefined) this.#stage.reach('entry inherited');
    const stored = nodeEntry(this.self, this.cache.absorb(reply));
    if (plan.kind !== 'full') this.#pruned = stored && sameReport(stored, plan.report) ? undefined : plan.report;
  }

  *#leave(): Routine {
    this.leaving = true;
    yield* this.#leaveStage('withdraw');
    this.index = undefined;
    this.imexReady = false;
    yield* this.#leaveStage('remove');
    this.#stage.reach('daemon left cleanly');
  }

  *#leaveStage(stage: 'withdraw' | 'remove'): Routine {
    for (let isRetry = false; ; isRetry = true) {
      const mustRead = isRetry || !planLeave(this.self, this.#clique, stage);
      if (mustRead && !(yield* this.cache.refresh(this.#target))) continue;
      const write = planLeave(this.self, this.#clique, stage);
      const reply = write && (yield* this.#send(write));
      if (reply instanceof ApiError) continue;
      if (reply) this.cache.absorb(reply);
      return;
    }
  }

  #send(write: Write): Routine<Stored | ApiError> {
    const { sabotage } = this.#stage;
    const isBare = sabotage === (write.verb === 'patch' ? 'entry-guard' : 'claim-guard');
    const readyIndex = this.imexReady ? this.index : undefined;
    const author = { kind: 'daemon', nodeName: this.self.nodeName, readyIndex } as const;
    return request(() => this.#stage.land(author, isBare ? withoutGuard(write) : write));
  }
}
