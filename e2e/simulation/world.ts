import { CLIQUES, DOMAIN_LABEL, DOMAINS, HINT_ANNOTATION } from '@compute-domains/api/names';
import type { ControllerSettings } from '@compute-domains/controller/flags';
import { ApiError, isConflict } from '@compute-domains/kube/client/api-error';
import { DAEMON_SETS, EVENTS, LEASES, NODES, PODS } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { Random } from '@compute-domains/service/random';
import { Controller } from './controller.ts';
import type { Daemon } from './daemon.ts';
import { syncStatus } from './daemon-set-controller.ts';
import type { Author, Environment, RequestFault } from './environment.ts';
import {
  ANOTHER_DOMAIN_UID,
  CLAIMS,
  DOMAIN_UID,
  GPU_LABEL,
  type Milestone,
  POOL_LABEL,
  TEMPLATES,
} from './fixtures.ts';
import { Gang } from './gang.ts';
import { GangSafety } from './gang-safety.ts';
import { collectGarbage } from './garbage-collector.ts';
import { ImexSafety } from './imex-safety.ts';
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

/** Twice the longest way of a request that meets no fault. */
const LATE_MS = 25;

/** Two domains, their nodes and their pods, perhaps some labelled pods, and two controllers. */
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
  readonly imexJudge: ImexSafety;
  readonly controllers: Controller[] = [];
  readonly reached = new Set<Milestone>();
  /** By the programs, leases and events apart. */
  writes = 0;
  /** When a program last tried to write, or anyone changed anything, leases apart. */
  activeAt = 0;
  cliquesHeldUntil = 0;
  faultsEndAt = 0;
  statusHeldUntil = 0;
  /** When a controller's write last landed that a fault had delayed. */
  lateWriteAt = -Infinity;
  /** The chart's values, for the next controller that starts. */
  values: Partial<ControllerSettings> = {};
  readonly #jobSafety: JobSafety;
  readonly #safety: Safety;
  readonly #timeliness: Timeliness;
  #violation: string | undefined;
  #isTouched = false;
  readonly #collectGarbageSoon = this.#soon(() => collectGarbage(this));
  readonly #countPodsSoon = this.#soon(() => syncStatus(this, this.machines.slice(0, this.shape.nodes.length)));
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
    if (this.trace) traceChanges(this.server, this.trace);
    this.imexJudge = new ImexSafety(this);
    this.gangs = shape.gangs?.map((script, number) => new Gang(`gang-${number}`, script, this)) ?? [];
    this.faultsEndAt = Math.max(0, ...this.gangs.map(({ endsAt }) => endsAt));
    this.machines = shape.nodes.map((cliqueID, number) => new Machine(number, `node-${number}`, cliqueID, this));
    this.workloads = shape.job
      ? this.machines.map((machine) => new Workload(machine, shape.job?.statusLagMs ?? 0, this))
      : [];
    for (const [number, workload] of this.workloads.entries()) {
      watchPromptness(this, workload);
      workload.onReleased = (pod) => this.imexJudge.onRelease(workload, pod);
      workload.submit(shape.job?.othersNodes?.includes(number) ? ANOTHER_DOMAIN_UID : DOMAIN_UID);
    }
    for (const { plural } of [PODS, NODES, DAEMON_SETS, TEMPLATES]) {
      this.server.subscribe(plural, ({ before, after }) => {
        if (before?.status !== after?.status && before?.spec === after?.spec && plural === DAEMON_SETS.plural) return;
        // The name of a daemon's pod begins with that of its node.
        const name = plural === PODS.plural || plural === NODES.plural ? (after ?? before)?.metadata.name : undefined;
        const machines = this.machines.filter((machine) => name?.startsWith(machine.name) ?? true);
        for (const machine of machines) machine.notice();
        if (machines.length > 0) this.#countPodsSoon();
      });
    }
    for (const { plural } of [PODS, CLIQUES, DAEMON_SETS, DOMAINS, TEMPLATES]) {
      this.server.subscribe(plural, ({ before, after }) => {
        if (!after || before?.metadata.ownerReferences !== after.metadata.ownerReferences) this.#collectGarbageSoon();
      });
    }
    for (const { plural } of [PODS, CLIQUES, DOMAINS, NODES, CLAIMS]) this.server.subscribe(plural, () => this.touch());
  }

  get daemons(): Daemon[] {
    return this.machines.flatMap(({ daemons }) => daemons);
  }

  get programs(): Program[] {
    return [...this.controllers, ...this.daemons].filter(({ hasExited }) => !hasExited);
  }

  get isHeldSinceDeletion(): boolean {
    return this.#jobSafety.isHeld;
  }

  /** Whether the chart's values give the node a daemon while it has no job. */
  isChosen({ labels }: Machine): boolean {
    const pool = this.values.daemonNodeSelector?.[POOL_LABEL];
    return pool === undefined ? GPU_LABEL in labels : labels[POOL_LABEL] === pool;
  }

  newController(): Controller {
    const settings = {
      leaderElection: this.shape.leaderElection,
      ...this.values,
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
    if (author.kind === 'controller' && this.time.now > author.sentAt + LATE_MS && plural === DOMAINS.plural)
      this.lateWriteAt = this.time.now;
    this.trace?.(
      author.kind === 'daemon' ? author.nodeName : author.identity,
      `${write.verb} ${plural}`,
      reply instanceof ApiError ? reply.message : summaryOf(reply),
    );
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
    for (const machine of this.machines) {
      machine.pod?.forgetReport();
      machine.notice();
    }
    for (const workload of this.workloads) workload.followStatus();
    this.imexJudge.followCliques();
    this.#countPodsSoon();
    this.#safety.forgetWithdrawals();
    this.#collectGarbageSoon();
    this.touch();
  }

  /** For one of Kubernetes' controllers, which does its work once for all the changes of a moment. */
  #soon(work: () => void): () => void {
    let isDue = false;
    return () => {
      if (isDue) return;
      isDue = true;
      this.time.after(this.random() * 300, () => {
        isDue = false;
        work();
      });
    };
  }
}

/** The changes that no program's write shows: those of the kubelet plugin, the kubelet and Kubernetes' controllers. */
function traceChanges(server: ModelStore, trace: NonNullable<Environment['trace']>): void {
  const describe = (object: Stored | undefined): string => {
    const { labels, deletionTimestamp } = object?.metadata ?? {};
    const isReady = object?.status?.conditions?.[0]?.status === 'True';
    const facts = [
      labels?.[DOMAIN_LABEL],
      object?.spec?.nodeName && 'bound',
      isReady && 'Ready',
      deletionTimestamp && 'terminating',
    ];
    return object ? facts.filter(Boolean).join(', ') : 'gone';
  };
  for (const { plural } of [NODES, PODS, DAEMON_SETS]) {
    server.subscribe(plural, ({ before, after }) => {
      if (describe(before) !== describe(after))
        trace((after ?? before)?.metadata.name ?? '', `is now [${describe(after)}]`);
    });
  }
}

function summaryOf({ metadata: { name, labels, annotations }, daemons, status }: Stored): unknown[] {
  const entries = daemons?.map(
    ({ nodeName, ipAddress, index, status }) => `${nodeName} ${ipAddress} ${index} ${status}`,
  );
  const rows = status?.nodes?.map((row) => `${row.name} ${row.status}`);
  return [name, entries ?? rows ?? { label: labels?.[DOMAIN_LABEL], hint: annotations?.[HINT_ANNOTATION] }];
}
