import { CLIQUES, DOMAINS } from '@compute-domains/api/names';
import { ApiError, isConflict } from '@compute-domains/kube/client/api-error';
import { DAEMON_SETS, EVENTS, LEASES, NODES, PODS, refTo } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { Random } from '@compute-domains/service/random';
import { Controller } from './controller.ts';
import type { Daemon } from './daemon.ts';
import type { Author, Environment, RequestFault } from './environment.ts';
import { CLAIMS, DOMAIN_UID, type Milestone } from './fixtures.ts';
import { Gang } from './gang.ts';
import { GangSafety } from './gang-safety.ts';
import { JobSafety } from './job-safety.ts';
import { Machine } from './machine.ts';
import { ModelStore, type Stored } from './model-store.ts';
import type { Program } from './program.ts';
import { watchPromptness } from './promptness.ts';
import type { Sabotage } from './sabotage.ts';
import { Safety } from './safety.ts';
import { createObjects, type Shape } from './shape.ts';
import { Timeliness } from './timeliness.ts';
import { VirtualTime } from './virtual-time.ts';
import { Workload } from './workload.ts';

export type Trace = (line: string) => void;

const CONFLICT_MILESTONES: Readonly<Record<string, Milestone>> = {
  update: 'claim conflict',
  patch: 'entry guard failed',
  merge: 'repair conflict',
};

/** One domain, its nodes and their pods, perhaps some labelled pods, and two controllers. */
export class World implements Environment {
  readonly shape: Shape;
  readonly time = new VirtualTime();
  readonly random: Random;
  readonly server: ModelStore;
  readonly sabotage: Sabotage | undefined;
  readonly trace: Environment['trace'];
  readonly requestFaults: RequestFault[] = [];
  readonly machines: Machine[];
  /** One for each node, if the shape has a job. */
  readonly workloads: Workload[];
  readonly gangs: Gang[];
  readonly gangSafety: GangSafety;
  readonly controllers: Controller[];
  readonly reached = new Set<Milestone>();
  /** By the programs, leases and events apart. */
  writes = 0;
  /** When a program last tried to write, or anyone changed anything, leases apart. */
  activeAt = 0;
  cliquesHeldUntil = 0;
  faultsEndAt = 0;
  /** Whether a program's wall clock has ever been ahead of the others. */
  hasClockAhead = false;
  /** For the next controller that starts. */
  image = 'image';
  readonly #jobSafety: JobSafety;
  readonly #safety: Safety;
  readonly #timeliness: Timeliness;
  #violation: string | undefined;
  #isTouched = false;
  #isCollecting = false;
  #controllerRuns = 0;

  constructor(shape: Shape, random: Random, sabotage?: Sabotage, print?: Trace) {
    this.trace =
      print &&
      ((who, what, detail) => print(`${Math.round(this.time.now)} ${who}: ${what} ${JSON.stringify(detail) ?? ''}`));
    this.shape = shape;
    this.random = random;
    this.sabotage = sabotage;
    this.server = new ModelStore(shape.flavor);
    this.#safety = new Safety(this, shape.leaderElection);
    this.#timeliness = new Timeliness(this, this);
    this.#jobSafety = new JobSafety(this);
    this.gangSafety = new GangSafety(this);
    createObjects(shape, this.server);
    this.gangs = shape.gangs?.map((script, number) => new Gang(`gang-${number}`, script, this)) ?? [];
    this.faultsEndAt = Math.max(0, ...this.gangs.map(({ endsAt }) => endsAt));
    this.controllers = [this.newController(), this.newController()];
    this.machines = shape.nodes.map((cliqueID, number) => new Machine(number, `node-${number}`, cliqueID, this));
    this.workloads = shape.job ? this.machines.map((machine) => new Workload(machine, this)) : [];
    for (const workload of this.workloads) {
      watchPromptness(this, workload);
      workload.submit(DOMAIN_UID);
    }
    for (const { plural } of [PODS, NODES, DAEMON_SETS]) {
      this.server.subscribe(plural, () => {
        for (const machine of this.machines) machine.wake();
      });
    }
    for (const { plural } of [PODS, CLIQUES]) this.server.subscribe(plural, () => this.#collectGarbageSoon());
    for (const { plural } of [PODS, CLIQUES, DOMAINS, NODES, CLAIMS]) this.server.subscribe(plural, () => this.touch());
  }

  get daemons(): Daemon[] {
    return this.machines.flatMap(({ daemons }) => daemons);
  }

  get programs(): Program[] {
    return [...this.controllers, ...this.daemons].filter(({ hasExited }) => !hasExited);
  }

  newController(): Controller {
    const settings = {
      leaderElection: this.shape.leaderElection,
      image: this.image,
      automaticDomains: this.gangs.length > 0,
    };
    const controller = new Controller(`controller-${this.#controllerRuns++}`, settings, this);
    controller.onLine = (message) => {
      if (message !== 'leading') return;
      controller.excuseFor(0);
      if (this.time.now > 1000) this.reach('leader changed');
    };
    return controller;
  }

  /** Throws the first violation. */
  advance(ms: number): Promise<void> {
    return this.time.advance(ms, () => {
      if (this.#isTouched) {
        this.#isTouched = false;
        this.#safety.update();
        this.#timeliness.update();
      }
      if (this.#violation) throw new Error(`at ${Math.round(this.time.now)} ms: ${this.#violation}`);
    });
  }

  /** With no leader nothing can be withdrawn. That a leader comes is checked when the world has to converge. */
  controllersExcusedUntil(): number {
    // A controller that has been told to stop only finishes the requests that it has begun.
    const acting = this.controllers.filter(
      ({ manager, hasExited, sigterm }) => manager.isLeader && !hasExited && !sigterm.signal.aborted,
    );
    return acting.length > 0 ? Math.max(...acting.map(({ excusedUntil }) => excusedUntil)) : this.time.now;
  }

  reach(milestone: Milestone): void {
    this.reached.add(milestone);
  }

  fail(message: string): void {
    this.#violation ??= message;
  }

  touch(): void {
    this.#isTouched = true;
    this.activeAt = this.time.now;
  }

  land(author: Author, write: Write): Stored | ApiError {
    const { plural } = write.target.resource;
    const position = this.server.journal.length;
    const reply = this.server.write(write);
    if (plural === LEASES.plural) return reply;
    const outcome = reply instanceof ApiError ? reply.message : (reply.daemons ?? reply.status ?? reply.metadata.name);
    this.trace?.(author.kind === 'daemon' ? author.nodeName : author.identity, `${write.verb} ${plural}`, outcome);
    if (plural !== EVENTS.plural) this.writes++;
    this.activeAt = this.time.now;
    const conflict = plural === CLIQUES.plural && isConflict(reply) && CONFLICT_MILESTONES[write.verb];
    if (conflict) this.reach(conflict);
    const change = this.server.journal[position];
    if (change && this.gangSafety.concerns(change)) this.gangSafety.check(author, change);
    else if (change) {
      this.#safety.check(author, change, this.daemons);
      this.#jobSafety.check(author, change);
    }
    if (change?.after?.status?.status === 'Ready' && change.after.status.nodes?.length) this.reach('domain Ready');
    return reply;
  }

  /** Takes the store back by up to so many changes. Every connection ends, as it does when the API server restarts. */
  restoreBackup(changes: number): void {
    if (!this.server.rewind(changes)) return;
    this.reach('etcd restored');
    for (const { client } of this.programs) client.cutConnections(false);
    for (const machine of this.machines) machine.reportAgain();
    this.#safety.forgetWithdrawals();
    this.#collectGarbageSoon();
    this.touch();
  }

  #collectGarbageSoon(): void {
    if (this.#isCollecting) return;
    this.#isCollecting = true;
    this.time.after(this.random() * 300, () => {
      this.#isCollecting = false;
      const exists = ({ uid }: { uid: string }): boolean =>
        this.server.get({ resource: PODS, name: uid }) !== undefined;
      for (const clique of this.server.list(CLIQUES)) {
        const ownerReferences = clique.metadata.ownerReferences?.filter(exists) ?? [];
        if (ownerReferences.length === 0) this.server.remove(refTo(CLIQUES, clique));
        else if (ownerReferences.length !== clique.metadata.ownerReferences?.length)
          this.server.edit(refTo(CLIQUES, clique), { metadata: { ownerReferences } });
      }
    });
  }
}
