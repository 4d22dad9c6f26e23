/** Gangs that ask for racks, with controllers that take turns and a scheduler that binds released pods. No daemon runs. */
import {
  AUTOMATIC_CLAIM,
  AUTOMATIC_LABEL,
  DRIVER_NAME,
  GROUP_LABEL,
  RACK_GATE,
  RACK_LABEL,
  SAME_RACK_ANNOTATION,
} from '@compute-domains/api/names';
import { ApiError } from '@compute-domains/kube/client/api-error';
import { NODES, PODS, type Resource, refTo } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { Random } from '@compute-domains/service/random';
import type { V1Pod } from '@kubernetes/client-node';
import { Controller } from './controller.ts';
import type { Author, Environment, ImexJudge, RequestFault } from './environment.ts';
import { CLAIM_API, GANG_NAMESPACE, INJECTED, JOBS } from './fixtures.ts';
import { ModelStore, type Stored } from './model-store.ts';
import { createObjects } from './shape.ts';
import { VirtualTime } from './virtual-time.ts';

const SLICES: Resource = { apiVersion: CLAIM_API, kind: 'ResourceSlice', plural: 'resourceslices' };
const BIND_EVERY_MS = 40;

export class PlacementWorld implements Environment {
  readonly time = new VirtualTime();
  readonly server = new ModelStore('extended');
  readonly random: Random;
  readonly sabotage = undefined;
  readonly trace = undefined;
  readonly requestFaults: RequestFault[] = [];
  readonly imexJudge: ImexJudge = { onStart() {}, onRead() {}, onStop() {} };
  /** Called after each write that stores a choice or releases a pod. */
  onPlacing: () => void = () => {};
  #controllers = 0;
  #violation: string | undefined;

  constructor(random: Random) {
    this.random = random;
    createObjects({ flavor: 'extended', nodes: [], numNodes: 0, held: false, leaderElection: true }, this.server);
  }

  startController(): Controller {
    return new Controller(
      `controller-${this.#controllers++}`,
      { automaticDomains: true, rackPlacement: true, leaderElection: true },
      this,
    );
  }

  addRack(rack: string, size: number): void {
    for (let number = 0; number < size; number++) {
      const name = `${rack}-${number}`;
      this.#create(NODES, { metadata: { name, labels: { [RACK_LABEL]: rack } } });
      const spec = { driver: DRIVER_NAME, nodeName: name, pool: { name }, devices: [{ name: 'channel-0' }] };
      this.#create(SLICES, { metadata: { name }, spec });
    }
  }

  /** A Job, and its pods as the webhook would leave them. */
  submit(name: string, size: number): void {
    const domainName = `${name}-g-0123456789`;
    const labels = { [GROUP_LABEL]: 'g', [AUTOMATIC_LABEL]: domainName, job: name };
    const metadata = { labels, annotations: { [SAME_RACK_ANNOTATION]: 'required' } };
    this.#create(JOBS, { metadata: { name, uid: name }, spec: { parallelism: size, template: { metadata } } });
    const ownerReferences = [{ apiVersion: JOBS.apiVersion, kind: JOBS.kind, name, uid: name, controller: true }];
    const resourceClaims = [{ name: AUTOMATIC_CLAIM, resourceClaimTemplateName: domainName }];
    for (let index = 0; index < size; index++) {
      const spec = { resourceClaims, schedulingGates: [{ name: RACK_GATE }] };
      this.#create(PODS, { metadata: { ...metadata, name: `${name}-${index}`, ownerReferences }, spec });
    }
  }

  /** For each pod of a job, the rack that it is bound in, or else `gated` or `pending`. */
  placesOf(job: string): string[] {
    return this.#pods
      .filter(({ metadata }) => metadata?.labels?.job === job)
      .map(({ spec }) => spec?.nodeName?.split('-')[0] ?? (spec?.schedulingGates ? 'gated' : 'pending'));
  }

  async advance(ms: number): Promise<void> {
    for (let passed = 0; passed < ms; passed += BIND_EVERY_MS) {
      await this.time.advance(BIND_EVERY_MS, () => {
        if (this.#violation) throw new Error(`at ${Math.round(this.time.now)} ms: ${this.#violation}`);
      });
      this.#bindOne();
    }
  }

  land(_: Author, write: Write): Stored | ApiError {
    const isRelease = write.verb === 'merge' && write.target.resource === PODS;
    if (isRelease && !(this.server.get(write.target) as V1Pod).spec?.schedulingGates) {
      return new ApiError(422, 'Invalid', `${INJECTED}: the node selector of a released pod cannot change`);
    }
    const reply = this.server.write(write);
    if (isRelease || JSON.stringify(write.body).includes('~1placement')) this.onPlacing();
    return reply;
  }

  fail(message: string): void {
    this.#violation ??= message;
  }

  reach(): void {}

  touch(): void {}

  get #pods(): (V1Pod & Stored)[] {
    return this.server.list(PODS) as (V1Pod & Stored)[];
  }

  #create(resource: Resource, body: object): void {
    const namespace = [PODS, JOBS].includes(resource) ? GANG_NAMESPACE : undefined;
    this.server.write({ verb: 'create', target: { resource, namespace }, body });
  }

  #bindOne(): void {
    const pods = this.#pods;
    const released = pods.filter(({ spec }) => !spec?.nodeName && !spec?.schedulingGates);
    const pod = released[Math.floor(this.random() * released.length)];
    const rack = pod?.spec?.nodeSelector?.[RACK_LABEL];
    const node = this.server
      .list(NODES)
      .find(
        ({ metadata }) =>
          metadata.labels?.[RACK_LABEL] === rack && !pods.some(({ spec }) => spec?.nodeName === metadata.name),
      );
    if (pod && node) this.server.edit(refTo(PODS, pod), { spec: { nodeName: node.metadata.name } });
  }
}
