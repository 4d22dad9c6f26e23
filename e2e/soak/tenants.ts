import { hintOf } from '@compute-domains/api/hint';
import { KEEP_WARM_ANNOTATION, WAKE_ANNOTATION } from '@compute-domains/api/names';
import type { DomainHandle } from '../harness/domain-handle.ts';
import type { SimNode } from '../harness/nodes/sim-node.ts';
import { REAL_TIMING } from '../harness/nodes/sim-plugin.ts';
import { sinceBoot } from '../harness/processes/proc.ts';
import { until } from '../harness/wait.ts';
import type { Workload } from '../harness/workload.ts';
import type { World } from '../harness/world.ts';

type Tenant = 'warm' | 'cold';

/** How each pod of the tenants found its IMEX, and how many of them the controller woke. */
export interface Starts {
  warm: number;
  early: number;
  afterLabel: number;
  woken: number;
}

const KEEP_WARM = { warm: '5m', cold: '0s' } as const;
const START_TIMEOUT_MS = 120_000;
/** Far less than the kubelet waits by itself. */
const WAKE_TIMEOUT_MS = 20_000;

/** Two protected domains, of which one is kept warm. Their jobs take turns on a few nodes that no other fault hits. */
export class Tenants {
  readonly starts: Starts = { warm: 0, early: 0, afterLabel: 0, woken: 0 };
  readonly #world: World;
  readonly #nodes: readonly SimNode[];
  readonly #domains: Record<Tenant, DomainHandle>;
  #tenant: Tenant = 'warm';
  #job: Workload | undefined;
  #turns: Promise<unknown> = Promise.resolve();

  private constructor(world: World, nodes: readonly SimNode[], domains: Record<Tenant, DomainHandle>) {
    this.#world = world;
    this.#nodes = nodes;
    this.#domains = domains;
  }

  static async start(world: World, nodes: readonly SimNode[]): Promise<Tenants> {
    const domains = { warm: await createDomain(world, 'warm'), cold: await createDomain(world, 'cold') };
    const tenants = new Tenants(world, nodes, domains);
    await tenants.#runJob();
    return tenants;
  }

  /** Begins a turn once the earlier ones are over, and returns the function that waits for it. */
  queue(turn: (tenants: Tenants) => Promise<void>): () => Promise<void> {
    const done = this.#turns.then(() => turn(this));
    this.#turns = done.catch(() => undefined);
    return () => done;
  }

  async restart(how: 'finished' | 'deleted' | 'force-deleted'): Promise<void> {
    if (how === 'finished') await this.#job?.finish();
    await this.#job?.delete({ force: how === 'force-deleted' });
    await this.#runJob();
  }

  /** The other domain's job is submitted first, and waits for the channels. */
  async handOver(): Promise<void> {
    const leaving = this.#job;
    this.#tenant = this.#tenant === 'warm' ? 'cold' : 'warm';
    await this.#runJob(async () => leaving?.delete());
  }

  async coolDown(): Promise<void> {
    await this.#keepWarm('1s');
    await this.#vacate();
    await this.#keepWarm(KEEP_WARM[this.#tenant]);
    await this.#runJob();
  }

  /** The invariants check that the daemons stay for as long as the job runs. */
  async deleteDomainUnderJob(): Promise<void> {
    const domain = this.#domains[this.#tenant];
    await this.#world.api.delete(domain.ref);
    await until('the status to name the job', () => domain.condition()?.message.includes(this.#job?.name ?? ''), {
      timeoutMs: START_TIMEOUT_MS,
    });
    await this.#job?.delete();
    await domain.delete();
    this.#domains[this.#tenant] = await createDomain(this.#world, this.#tenant);
    await this.#runJob();
  }

  /** IMEX fails until the plugin has given up and `meanwhile` is over. Then only a wake starts the pods in time. */
  async strand(meanwhile: () => Promise<unknown>): Promise<void> {
    const { timing } = this.#world.simulator;
    await this.#keepWarm('0s');
    await this.#vacate();
    await this.#keepWarm(KEEP_WARM[this.#tenant]);
    for (const node of this.#nodes) node.setImexFaults({ exitAtStart: 'down until the plugin has given up' });
    timing.limitMs = 1000;
    await this.#runJob(async (job) => {
      await job.untilPrepareFailed();
      timing.limitMs = REAL_TIMING.limitMs;
      await meanwhile();
      for (const node of this.#nodes) node.setImexFaults();
      // A new container does not sit out the back-off of the old one's crash loop.
      await Promise.all(this.#nodes.map(({ pod }) => pod?.endContainer('SIGKILL')));
      await job.untilRunning(WAKE_TIMEOUT_MS);
    });
  }

  /** Until the controller has no hint left to change, which would be a write in a settled system. */
  async untilQuiet(): Promise<void> {
    const isSettled = ({ name }: SimNode): boolean => {
      const hint = hintOf(this.#world.recorder.hints.cache.get({ name })?.metadata ?? {});
      return hint?.inUse === true && hint.domainUID === this.#domains[this.#tenant].uid;
    };
    await until('the hints to name the running job', () => this.#nodes.every(isSettled));
  }

  #keepWarm(duration: string): Promise<unknown> {
    const annotations = { [KEEP_WARM_ANNOTATION]: duration };
    return this.#world.api.merge(this.#domains[this.#tenant].ref, { metadata: { annotations } });
  }

  async #vacate(): Promise<void> {
    await this.#job?.delete();
    await until('IMEX to stop', () => this.#nodes.every((node) => !node.imex()), { timeoutMs: START_TIMEOUT_MS });
  }

  async #runJob(whilePending?: (job: Workload) => Promise<unknown>): Promise<void> {
    const [world, nodes] = [this.#world, this.#nodes];
    const submittedAt = sinceBoot();
    const job = await world.startJob({ templateName: this.#tenant, count: nodes.length, nodes });
    this.#job = job;
    await whilePending?.(job);
    await job.untilRunning(START_TIMEOUT_MS);
    await this.#domains[this.#tenant].untilReady(nodes, START_TIMEOUT_MS);
    for (const { node, times } of job.admitted) {
      const startedAt = node.imex()?.startedAt ?? Infinity;
      const isEarly = startedAt < (times.labelledAt ?? -Infinity);
      this.starts[startedAt < submittedAt ? 'warm' : isEarly ? 'early' : 'afterLabel']++;
    }
    this.starts.woken += job.pods.filter(({ metadata }) => metadata.annotations?.[WAKE_ANNOTATION]).length;
  }
}

async function createDomain(world: World, tenant: Tenant): Promise<DomainHandle> {
  const annotations = { [KEEP_WARM_ANNOTATION]: KEEP_WARM[tenant] };
  return world.createDomain({ name: tenant, templateName: tenant, annotations });
}
