import { randomUUID } from 'node:crypto';
import { setTimeout as pause } from 'node:timers/promises';
import { type Clique, parseClique } from '@compute-domains/api/clique';
import { parseDomain } from '@compute-domains/api/domain';
import { CLIQUES, DEFAULT_MAX_NODES, DOMAIN_LABEL, DOMAINS } from '@compute-domains/api/names';
import { DAEMON_SETS, NODES, type ObjectRef, PODS, type Resource, refTo } from '@compute-domains/kube/client/resource';
import {
  type Api,
  DEPLOYMENTS,
  inParallel,
  JOBS,
  NAMESPACES,
  REPLICA_SETS,
  SERVICE_ACCOUNTS,
  STATEFUL_SETS,
} from './control-plane/api.ts';
import type { ControlPlane } from './control-plane/control-plane.ts';
import { Dra } from './control-plane/dra.ts';
import type { Snapshot } from './control-plane/etcd.ts';
import { DomainHandle } from './domain-handle.ts';
import { HistoryBuilder, QUIET_MS } from './history/history-builder.ts';
import { OF_JOBS, parseMeta, Recorder } from './history/recorder.ts';
import { checkInvariants, type Violation } from './invariants/check.ts';
import type { SeenRequest } from './network/interceptor.ts';
import { type Link, openLink } from './network/link.ts';
import type { SimNode } from './nodes/sim-node.ts';
import type { Readiness } from './nodes/sim-pod.ts';
import { Simulator } from './nodes/simulator.ts';
import { type ControllerOptions, ControllerProcess } from './processes/controller-process.ts';
import { sinceBoot } from './processes/proc.ts';
import { until } from './wait.ts';
import { Workload, type WorkloadSelection } from './workload.ts';
import { type JobOptions, jobManifest, type PodsOptions, podManifests, WORKLOAD_LABEL } from './workload-manifests.ts';

export type LinkedController = ControllerProcess & { readonly link: Link };

export interface DomainOptions {
  readonly name?: string;
  readonly namespace?: string;
  readonly numNodes?: number;
  readonly templateName?: string;
  readonly allocationMode?: string;
  readonly annotations?: Readonly<Record<string, string>>;
}

const SILENCE_MS = 16_000;
/** Owners come before what they own, or they would make it again. */
const POD_OWNERS = [JOBS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS];

export function cliqueID(rack: number): string {
  return `6a130f54-faaa-4b8f-847f-be44ab70f917.${rack}`;
}

/** The controllers, simulated nodes and domains of one scenario, and the record of all that they do. */
export class World {
  readonly plane: ControlPlane;
  readonly api: Api;
  readonly templates: Resource;
  readonly claims: Resource;
  readonly slices: Resource;
  readonly recorder: Recorder;
  readonly simulator: Simulator;
  readonly controllers: LinkedController[] = [];
  /** The output of every daemon and controller. */
  readonly logs: { source: string; line: string }[] = [];
  /** The slots of a clique, for the invariants. Starting a controller sets it. */
  maxNodes: number = DEFAULT_MAX_NODES;
  readonly #historyBuilder = new HistoryBuilder(this);
  #domainCount = 0;
  #workloadCount = 0;

  private constructor(plane: ControlPlane, dra: Dra, readiness: Readiness) {
    this.plane = plane;
    this.api = plane.api;
    this.templates = dra.templates;
    this.claims = dra.claims;
    this.slices = dra.slices;
    this.recorder = new Recorder(plane.api.client, dra);
    this.simulator = new Simulator(plane, dra, {
      readiness,
      onLine: (source, line) => this.logs.push({ source, line }),
    });
  }

  static async create(plane: ControlPlane, readiness: Readiness = 'frequent'): Promise<World> {
    const dra = await Dra.discover(plane.api);
    if (!dra) throw new Error('simulated nodes need the API resource.k8s.io');
    const world = new World(plane, dra, readiness);
    await world.recorder.start();
    return world;
  }

  /** Starts a controller behind a link of its own and waits until it is ready. `prepare` can set faults up first. */
  async startController(
    options: Pick<ControllerOptions, 'env' | 'args'> & { prepare?: (link: Link) => void } = {},
  ): Promise<LinkedController> {
    const name = `controller-${this.controllers.length}`;
    const link = await openLink(this.plane);
    options.prepare?.(link);
    const onLine = (line: string): void => void this.logs.push({ source: name, line });
    const process = await ControllerProcess.start(this.plane, { ...options, name, server: link.tcp.url, onLine });
    const controller = Object.assign(process, { link });
    this.controllers.push(controller);
    this.maxNodes = Number(options.env?.MAX_NODES_PER_IMEX_DOMAIN ?? this.maxNodes);
    await controller.untilReady();
    return controller;
  }

  /**
   * Adds nodes named `rack<rack>-node<n>`, each behind a link of its own; rack `none` has no fabric. Once a controller has
   * run, a new node's daemon starts at once. To set a node's environment or launcher, add it before the first controller.
   */
  async addNodes(count: number, rack: number | 'none' = 1): Promise<SimNode[]> {
    const prefix = rack === 'none' ? 'no-fabric-node' : `rack${rack}-node`;
    const first = [...this.simulator.nodes.keys()].filter((name) => name.startsWith(prefix)).length + 1;
    const nodes: SimNode[] = [];
    for (let number = first; number < first + count; number++) {
      const name = `${prefix}${String(number).padStart(2, '0')}`;
      nodes.push(await this.simulator.addNode(name, rack === 'none' ? '' : cliqueID(rack), await openLink(this.plane)));
    }
    return nodes;
  }

  /** Until each node has a resident daemon that is ready, and serves no domain. */
  async untilIdle(nodes: readonly SimNode[]): Promise<void> {
    const isIdle = ({ pod }: SimNode): boolean =>
      this.recorder.residents.current.some(
        ({ metadata, ready, terminating, domainUID }) =>
          metadata.uid === pod?.uid && ready && !terminating && !domainUID,
      );
    await until('the daemons to be idle', () => nodes.every(isIdle));
  }

  /** A node whose kubelet never says a word. The scheduler binds pods to it, where a bare Node would get them refused. */
  async addSilentNode(name: string): Promise<SimNode> {
    return Object.assign(await this.simulator.addNode(name, '', this.plane.server), { kubeletIsUp: false });
  }

  /** The API server refuses a pod until the controller manager has given its namespace a service account. */
  async createNamespace(name: string): Promise<void> {
    await this.api.create({ resource: NAMESPACES }, { metadata: { name } });
    await until(`the account of ${name}`, () =>
      this.api.get({ resource: SERVICE_ACCOUNTS, namespace: name, name: 'default' }),
    );
  }

  async createDomain(options: DomainOptions = {}): Promise<DomainHandle> {
    const { name = `domain-${++this.#domainCount}`, namespace = 'default', numNodes, allocationMode } = options;
    const channel = { resourceClaimTemplate: { name: options.templateName ?? `${name}-channel` }, allocationMode };
    return this.adopt(
      await this.api.create(
        { resource: DOMAINS, namespace },
        { metadata: { name, annotations: options.annotations }, spec: { numNodes, channel } },
      ),
    );
  }

  /** A handle for a domain that was created some other way. */
  adopt(raw: unknown): DomainHandle {
    return new DomainHandle(parseDomain(raw), this.api, this.recorder);
  }

  /** Creates a domain over the nodes and waits until it is Ready. */
  async formDomain(nodes: readonly SimNode[], options: DomainOptions = {}): Promise<DomainHandle> {
    const domain = await this.createDomain({ numNodes: nodes.length, ...options });
    await domain.add(nodes);
    await domain.untilReady(nodes);
    return domain;
  }

  /** Creates pods named `<name>-<index>`, each with a claim from the template. */
  async startPods(options: PodsOptions): Promise<Workload> {
    const { name = `pods-${++this.#workloadCount}`, namespace = 'default', count } = options;
    await inParallel(podManifests(name, options), (pod) => this.api.create({ resource: PODS, namespace }, pod));
    return this.adoptWorkload({ name, namespace, count, labelSelector: `${WORKLOAD_LABEL}=${name}` });
  }

  /** Creates an indexed Job whose pods all run at once. */
  async startJob(options: JobOptions): Promise<Workload> {
    const { name = `job-${++this.#workloadCount}`, namespace = 'default', count } = options;
    await this.api.create({ resource: JOBS, namespace }, jobManifest(name, options));
    const owner = { resource: JOBS, namespace, name };
    return this.adoptWorkload({ owner, namespace, count, labelSelector: `${WORKLOAD_LABEL}=${name}` });
  }

  /** A handle for pods that were created some other way. */
  adoptWorkload(selection: WorkloadSelection): Workload {
    return new Workload(selection, this.simulator);
  }

  /** A request for one device, in the shape that `claims` and `templates` take. */
  claimRequest(name: string, deviceClassName: string): object {
    return this.simulator.dra.request(name, deviceClassName);
  }

  /** Edits a clique as a stranger would. The invariants do not hold that version against the programs. */
  async tamper(clique: ObjectRef, change: (clique: Clique) => void): Promise<void> {
    let before: Clique | undefined;
    const stored = await this.api.edit<Clique>(clique, (object) => {
      before = parseClique(structuredClone(object));
      change(Object.assign(object, { daemons: object.daemons ?? [] }));
    });
    this.#historyBuilder.tampered.push({ at: sinceBoot(), before, after: parseClique(stored) });
  }

  /** Declares that a clique was written by the scenario, given the reply to that write. */
  excuse(rawClique: unknown): void {
    this.#historyBuilder.tampered.push({ at: sinceBoot(), after: parseClique(rawClique) });
  }

  /** All that Kubernetes shows of a node without power is that its pod is not Ready. `kubeletIsUp` revives it. */
  async cutPower(node: SimNode): Promise<void> {
    const { pod } = node;
    if (!pod) throw new Error(`${node.name} has no pod`);
    node.kubeletIsUp = false;
    await pod.endContainer('SIGKILL');
    const status = { conditions: [{ type: 'Ready', status: 'False' }] };
    await this.api.merge({ ...pod.ref, subresource: 'status' }, { status });
  }

  /** Starts the API server after a kill, and waits until the record is current again. */
  async restoreApiServer(): Promise<void> {
    await this.plane.startApiServer();
    await this.recorder.start();
    this.simulator.resync();
  }

  /** Takes a snapshot of etcd, which pauses the cluster for a moment. */
  snapshotEtcd(): Promise<Snapshot> {
    return this.plane.etcd.snapshot().finally(this.plane.faults.begin({ kind: 'frozen' }));
  }

  /**
   * Takes the cluster back to a snapshot. Meanwhile each link holds new connections, as a load balancer does, so a
   * program sees its connection end and the next one succeed. No program can write before the record is current again,
   * and so the changes that it shows until then are known to be the restore's.
   */
  async restoreEtcd(snapshot: Snapshot): Promise<void> {
    const relays = this.#linked().map(({ link }) => link.tcp);
    for (const relay of relays) relay.hold();
    await Promise.all([this.plane.killApiServer(), this.plane.stopControllerManager()]);
    this.recorder.stop();
    const from = sinceBoot();
    await this.plane.etcd.restore(snapshot);
    await this.restoreApiServer();
    this.#historyBuilder.restores.push({ snapshotAt: snapshot.at, from, to: sinceBoot() });
    for (const relay of relays) relay.open();
    this.plane.startControllerManager();
  }

  /** Moves etcd's revision on, as the rest of a busy cluster would. */
  async writeElsewhere(count: number): Promise<void> {
    const ref = { resource: NAMESPACES, name: 'kube-public' };
    await inParallel(
      Array(count).keys(),
      () => this.api.merge(ref, { metadata: { annotations: { filler: randomUUID() } } }),
      1,
    );
  }

  /** Declares an object as someone else's, given the reply that created it. It must not change. */
  protect(resource: Resource, raw: unknown): void {
    const object = parseMeta(raw);
    this.#historyBuilder.foreign.push({ ref: refTo(resource, object), version: object.metadata.resourceVersion });
  }

  /** Every request of every program, as its link saw it. */
  requests(): (SeenRequest & { source: string })[] {
    return this.#linked().flatMap(({ name, link }) =>
      link.http.requests.map((request) => ({ ...request, source: name })),
    );
  }

  /**
   * `settle` waits too briefly to notice a slow retry loop. This waits longer than any back-off, and returns the
   * requests made meanwhile, except those for leases.
   */
  async requestsDuringSilence(): Promise<SeenRequest[]> {
    const from = sinceBoot();
    await pause(SILENCE_MS);
    return this.requests().filter(({ at, path }) => at > from && !path.includes('/leases'));
  }

  /** The lines that were logged at level error. */
  errors(): string[] {
    return this.logs
      .filter(({ line }) => /^\S+ ERROR |"level":"error"/.test(line))
      .map(({ source, line }) => `${source}: ${line}`);
  }

  async violations(): Promise<Violation[]> {
    return checkInvariants(await this.#historyBuilder.history());
  }

  /** Waits until all nine invariants hold, and throws with the violations if they do not come to. */
  async settle(timeoutMs = 60_000): Promise<void> {
    const startedAt = sinceBoot();
    const describe = (violations: Violation[]): string =>
      violations.map(({ invariant, message }) => `\n  ${invariant}: ${message}`).join('');
    const check = async (): Promise<boolean> => {
      const violations = await this.violations();
      if (violations.length > 0) throw new Error(describe(violations));
      return sinceBoot() - startedAt >= QUIET_MS;
    };
    await until('the invariants to hold', check, { timeoutMs, intervalMs: 200 });
  }

  /** Deletes the workloads and then every domain, and waits until the programs have left nothing of them. */
  async deleteDomains(): Promise<void> {
    await this.#forceOut(POD_OWNERS);
    await this.#forceOut([PODS], `!${DOMAIN_LABEL},${OF_JOBS.labelSelector}`);
    await inParallel(await this.api.list({ resource: DOMAINS, ...OF_JOBS, metadataOnly: true }), (raw) =>
      this.adopt(raw).delete(),
    );
    await until('what the domains left to go', async () => {
      // Only a kubelet ends a pod that is bound, so an administrator has to force out those of a silent node.
      const stuck = this.recorder.pods.current.filter(
        ({ terminating, nodeName }) => terminating && !this.simulator.nodes.get(nodeName)?.kubeletIsUp,
      );
      await inParallel(stuck, (pod) => this.api.delete(refTo(PODS, pod), { gracePeriodSeconds: 0 }));
      const left = this.#historyBuilder.dependents();
      if (left.length > 0) throw new Error(left.map(({ what }) => what).join(', '));
      return true;
    });
  }

  /** Ends the programs and empties the cluster by force, so that the next scenario can use it. */
  async close(): Promise<void> {
    await Promise.all([...this.controllers.map((controller) => controller.kill()), this.simulator.stop()]);
    for (const { link } of this.controllers) link.close();
    this.recorder.stop();
    await this.#forceOut([
      ...POD_OWNERS,
      DOMAINS,
      NODES,
      DAEMON_SETS,
      this.templates,
      PODS,
      this.claims,
      this.slices,
      CLIQUES,
    ]);
  }

  async #forceOut(resources: readonly Resource[], labelSelector?: string): Promise<void> {
    for (const resource of resources) {
      await inParallel(await this.api.list({ resource, labelSelector, metadataOnly: true }), async (raw) => {
        const object = parseMeta(raw);
        const ref = refTo(resource, object);
        // A controller puts its finalizer back on an object that is not being deleted.
        await this.api.delete(ref, { gracePeriodSeconds: 0, propagationPolicy: 'Background' });
        if (object.metadata.finalizers)
          await this.api.merge(ref, { metadata: { finalizers: null } }).catch(() => undefined);
      });
    }
  }

  #linked(): (LinkedController | SimNode)[] {
    return [...this.controllers, ...[...this.simulator.nodes.values()].filter(({ hasLink }) => hasLink)];
  }
}
