import assert from 'node:assert';
import type { CrdFlavor } from '@compute-domains/api/domain';
import { CLIQUES } from '@compute-domains/api/names';
import { ApiError, isStale } from '@compute-domains/kube/client/api-error';
import { PODS, refTo } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import { Controller } from './controller.ts';
import type { Daemon } from './daemon.ts';
import { Machine } from './machine.ts';
import { ModelStore, type Stored } from './model-store.ts';
import type { Agent, Request } from './process.ts';
import { Safety } from './safety.ts';
import { type Author, DOMAIN, DOMAIN_UID, type Milestone, type Sabotage, type Stage } from './stage.ts';

export interface Shape {
  readonly flavor: CrdFlavor;
  /** The clique of each node. */
  readonly nodes: readonly string[];
  readonly numNodes: number;
  /** The domain carries someone else's finalizer, as under an orchestrator. */
  readonly held: boolean;
}

/** One domain, its nodes and two controllers that both believe they lead. */
export class World implements Stage {
  readonly shape: Shape;
  readonly server: ModelStore;
  readonly flavor: CrdFlavor;
  readonly sabotage: Sabotage | undefined;
  readonly strays: Request[] = [];
  readonly machines: readonly Machine[];
  readonly controllers: Controller[];
  readonly reached = new Set<Milestone>();
  /** The agents that take no turns for now, by name. */
  readonly stalled = new Set<string>();
  now = 0;
  writes = 0;
  readonly #safety: Safety;
  readonly #collector: Agent = { name: 'garbage collector', step: () => this.#collectGarbage() };

  constructor(shape: Shape, sabotage?: Sabotage) {
    this.shape = shape;
    this.flavor = shape.flavor;
    this.sabotage = sabotage;
    this.server = new ModelStore(shape.flavor);
    this.#safety = new Safety(this.server);
    this.controllers = [0, 1].map((number) => new Controller(`controller-${number}`, this));
    const finalizers = shape.held ? ['example.com/held'] : [];
    const metadata = { name: DOMAIN.name, uid: DOMAIN_UID, generation: 1, finalizers };
    const spec = { numNodes: shape.numNodes, channel: { resourceClaimTemplate: { name: 'channel' } } };
    this.server.write({ verb: 'create', target: DOMAIN, body: { metadata, spec } });
    this.machines = shape.nodes.map((cliqueID, number) => new Machine(number, cliqueID, this));
  }

  get daemons(): Daemon[] {
    return this.machines.flatMap(({ daemons }) => daemons).filter(({ process }) => !process.ended);
  }

  get agents(): Agent[] {
    const agents = [this.#collector];
    for (const owner of [...this.controllers, ...this.machines]) agents.push(...owner.agents);
    return agents.filter(({ name }) => !this.stalled.has(name));
  }

  reach(milestone: Milestone): void {
    this.reached.add(milestone);
  }

  land(author: Author, write: Write): Stored | ApiError {
    const position = this.server.history.length;
    const reply = this.server.write(write);
    this.writes++;
    if (reply instanceof ApiError) assert(isStale(reply), `a write was refused, and would be logged: ${reply.message}`);
    const change = this.server.history[position];
    if (change) this.#safety.check(author, change, this.daemons);
    if (change?.after?.status?.status === 'Ready' && change.after.status.nodes?.length) this.reach('domain Ready');
    return reply;
  }

  landStray(position: number): void {
    const before = this.server.version;
    this.strays.splice(position, 1)[0]?.();
    if (this.server.version !== before) this.reach('write landed late');
  }

  passTime(ms: number): void {
    this.now += ms;
    for (const daemon of this.daemons) daemon.giveUpAbsentees();
    for (const { recheckAt, process } of this.controllers) if (recheckAt && recheckAt <= this.now) process.wake();
  }

  #collectGarbage(): boolean {
    const isOwner = ({ uid }: { uid: string }): boolean => this.server.get({ resource: PODS, name: uid }) !== undefined;
    const clique = this.server.list(CLIQUES).find(({ metadata }) => !metadata.ownerReferences?.every(isOwner));
    if (!clique) return false;
    const ownerReferences = clique.metadata.ownerReferences?.filter(isOwner);
    if (ownerReferences?.length) this.server.edit(refTo(CLIQUES, clique), { metadata: { ownerReferences } });
    else this.server.remove(refTo(CLIQUES, clique));
    return true;
  }
}
