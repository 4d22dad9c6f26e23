/** Gangs that ask for racks, with controllers that take turns and a scheduler that binds released pods. No daemon runs. */
import {
  AUTOMATIC_CLAIM,
  AUTOMATIC_LABEL,
  DRIVER_NAME,
  GROUP_LABEL,
  RACK_GATE,
  RACK_LABEL,
  SAME_RACK_ANNOTATION,
  SCOUT_LABEL_PREFIX,
} from '@compute-domains/api/names';
import { ApiError } from '@compute-domains/kube/client/api-error';
import { NODES, PODS, type Resource, refTo } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { Random } from '@compute-domains/service/random';
import type { V1Pod } from '@kubernetes/client-node';
import { BareEnvironment } from './bare-environment.ts';
import { Controller } from './controller.ts';
import type { Author } from './environment.ts';
import { CLAIM_API, GANG_NAMESPACE, INJECTED, JOBS } from './fixtures.ts';
import type { Stored } from './model-store.ts';
import { fitsNode } from './placement.ts';
import { createObjects } from './shape.ts';

const SLICES: Resource = { apiVersion: CLAIM_API, kind: 'ResourceSlice', plural: 'resourceslices' };
const RAY_CLUSTERS: Resource = { apiVersion: 'ray.io/v1', kind: 'RayCluster', plural: 'rayclusters' };
const REQUIRED = { [SAME_RACK_ANNOTATION]: 'required' };
const BIND_EVERY_MS = 40;

export class PlacementWorld extends BareEnvironment {
  /** Called after each write that stores a choice or releases a pod. */
  onPlacing: () => void = () => {};
  /** The nodes on which the scheduler puts no pod, for a reason that the controller cannot see. */
  isUnusable: (nodeName: string) => boolean = () => false;
  #controllers = 0;

  constructor(random: Random) {
    super(random);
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

  submit(name: string, size: number): void {
    const template = { metadata: { labels: { [GROUP_LABEL]: 'g' }, annotations: REQUIRED } };
    this.#addJob(JOBS, name, { parallelism: size, template }, Array(size).fill({}));
  }

  /** A Job whose template does not say that its pods ask for a rack, as when a webhook annotates them. */
  submitUnsized(name: string, size: number): void {
    this.#addJob(JOBS, name, {}, Array(size).fill({}));
  }

  /** A RayCluster with one group of multi-host replicas. */
  submitRay(name: string, replicas: number, numOfHosts: number): void {
    const labels = Array.from({ length: replicas * numOfHosts }, (_, index) => ({
      'ray.io/group': 'gpu',
      'ray.io/worker-group-replica-name': `gpu-r${Math.floor(index / numOfHosts)}`,
      'ray.io/worker-group-replica-index': `${Math.floor(index / numOfHosts)}`,
    }));
    this.#addJob(RAY_CLUSTERS, name, { workerGroupSpecs: [{ groupName: 'gpu', replicas, numOfHosts }] }, labels);
  }

  /** A workload, and its pods as the webhook would leave them. */
  #addJob(resource: Resource, name: string, jobSpec: object, labelsByPod: readonly object[]): void {
    const domainName = `${name}-g-0123456789`;
    this.#create(resource, { metadata: { name, uid: name }, spec: jobSpec });
    const ownerReferences = [
      { apiVersion: resource.apiVersion, kind: resource.kind, name, uid: name, controller: true },
    ];
    const resourceClaims = [{ name: AUTOMATIC_CLAIM, resourceClaimTemplateName: domainName }];
    for (const [index, own] of labelsByPod.entries()) {
      const labels = { ...own, [GROUP_LABEL]: 'g', [AUTOMATIC_LABEL]: domainName, job: name };
      const metadata = { name: `${name}-${index}`, labels, annotations: REQUIRED, ownerReferences };
      this.#create(PODS, { metadata, spec: { resourceClaims, schedulingGates: [{ name: RACK_GATE }] } });
    }
  }

  /** For each pod of a job, the rack that it is bound in, or else `gated` or `pending`. */
  placesOf(job: string): string[] {
    return this.#pods
      .filter(({ metadata }) => metadata?.labels?.job === job)
      .map(({ spec }) => spec?.nodeName?.split('-')[0] ?? (spec?.schedulingGates ? 'gated' : 'pending'));
  }

  /** The nodes that have a scout's label, each with its value. */
  get scoutLabels(): string[] {
    return this.server
      .list(NODES)
      .flatMap(({ metadata: { name, labels = {} } }) =>
        Object.entries(labels).flatMap(([key, value]) =>
          key.startsWith(SCOUT_LABEL_PREFIX) ? `${name} ${value}` : [],
        ),
      );
  }

  removePods(job: string): void {
    for (const pod of this.#pods.filter(({ metadata }) => metadata?.labels?.job === job)) {
      this.server.write({
        verb: 'delete',
        target: refTo(PODS, pod),
        body: { preconditions: { uid: pod.metadata.uid } },
      });
    }
  }

  override async advance(ms: number): Promise<void> {
    for (let passed = 0; passed < ms; passed += BIND_EVERY_MS) {
      await super.advance(BIND_EVERY_MS);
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

  get #pods(): (V1Pod & Stored)[] {
    return this.server.list(PODS) as (V1Pod & Stored)[];
  }

  #create(resource: Resource, body: object): void {
    const namespace = [PODS, JOBS, RAY_CLUSTERS].includes(resource) ? GANG_NAMESPACE : undefined;
    this.server.write({ verb: 'create', target: { resource, namespace }, body });
  }

  #bindOne(): void {
    const pods = this.#pods;
    const released = pods.filter(({ spec }) => !spec?.nodeName && !spec?.schedulingGates);
    const pod = released[Math.floor(this.random() * released.length)];
    if (!pod?.spec) return;
    const isFree = (name: string): boolean =>
      !this.isUnusable(name) && !pods.some(({ spec }) => spec?.nodeName === name);
    const node = this.server
      .list(NODES)
      .find(({ metadata: { name, labels = {} } }) => fitsNode(pod.spec ?? {}, labels, false) && isFree(name));
    const conditions = [{ type: 'PodScheduled', status: 'False', reason: 'Unschedulable', message: 'no node' }];
    if (node)
      this.server.edit(refTo(PODS, pod), { spec: { nodeName: node.metadata.name }, status: { conditions: null } });
    else if (!pod.status?.conditions) this.server.edit(refTo(PODS, pod), { status: { conditions } });
  }
}
