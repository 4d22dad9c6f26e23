import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { DOMAIN_LABEL, DOMAINS, HINT_LABEL } from '@compute-domains/api/names';
import { claimTemplates } from '@compute-domains/controller/cache/resources';
import { NODES, PODS, refTo } from '@compute-domains/kube/client/resource';
import type { V1PodTemplateSpec } from '@kubernetes/client-node';
import { type Api, JOBS } from '../../harness/control-plane/api.ts';
import { parseMeta } from '../../harness/history/recorder.ts';
import type { ImexFaults } from '../../harness/nodes/imex-journal.ts';
import { sinceBoot } from '../../harness/processes/proc.ts';
import { until } from '../../harness/wait.ts';
import { domainManifest, podManifest } from '../../real-nodes/rig/manifests.ts';
import { setImexFaults } from '../../real-nodes/rig/stand-in.ts';
import type { SeenPod, Timeline } from '../timeline.ts';

export interface Site {
  readonly nodes: readonly string[];
  readonly folder: string;
  readonly logs: string;
}

export interface Domain {
  readonly name: string;
  readonly uid: string;
}

/** The steps of a start on one node, in milliseconds since boot. */
export interface Start {
  readonly bound: number;
  readonly assigned: number;
  readonly ready: number;
  readonly started: number;
}

const namespace = 'default';
const PATIENT = { timeoutMs: 240_000 } as const;

/** Creates and deletes domains and pods as a user would, and finds out when each step happened. */
export class Tenant {
  readonly #api: Api;
  readonly #timeline: Timeline;
  readonly #site: Site;

  constructor(api: Api, timeline: Timeline, site: Site) {
    this.#api = api;
    this.#timeline = timeline;
    this.#site = site;
  }

  get nodeCount(): number {
    return this.#site.nodes.length;
  }

  async submitDomain(annotations?: Readonly<Record<string, string>>): Promise<Domain> {
    const name = `domain-${randomUUID()}`;
    const raw = await this.#api.create({ resource: DOMAINS, namespace }, domainManifest(name, annotations));
    return { name, uid: parseMeta(raw).metadata.uid };
  }

  /** Resolves once the controller has made the domain's claim template. */
  async createDomain(annotations?: Readonly<Record<string, string>>): Promise<Domain> {
    const { name, uid } = await this.submitDomain(annotations);
    await until('its template', () =>
      this.#api.get({ resource: claimTemplates('resource.k8s.io/v1'), namespace, name }),
    );
    return { name, uid };
  }

  /** Creates a pod for each node, and returns the moment before the first request. */
  async createPods({ name }: Domain): Promise<number> {
    const createdAt = sinceBoot();
    const pods = this.#site.nodes.map(() => podManifest(`worker-${randomUUID()}`, name));
    await Promise.all(pods.map((pod) => this.#api.create({ resource: PODS, namespace }, pod)));
    return createdAt;
  }

  /** Creates a Job with a pod for each node. */
  async createJob({ metadata, spec }: V1PodTemplateSpec): Promise<void> {
    const template = { metadata: { labels: metadata?.labels }, spec: { ...spec, restartPolicy: 'Never' } };
    const job = { metadata: { generateName: 'job-' }, spec: { parallelism: this.nodeCount, template } };
    await this.#api.create({ resource: JOBS, namespace }, job);
  }

  /** The first domain that a daemon serves. */
  untilDaemonPod(): Promise<string> {
    return until('a daemon pod', () => this.#timeline.daemons[0]?.domainUID, PATIENT);
  }

  async untilStarted({ uid }: Pick<Domain, 'uid'>): Promise<Start[]> {
    const timeline = this.#timeline;
    const pairs = await until(
      'the pods to run',
      () => {
        const found = timeline.workers.flatMap((worker) => {
          const daemon = timeline.daemonOf(worker, uid);
          return worker.containerID && daemon ? [{ worker, daemon }] : [];
        });
        return found.length === this.nodeCount && found;
      },
      PATIENT,
    );
    return pairs.map(({ worker, daemon }) => ({
      bound: timeline.timesOf(worker).bound,
      assigned: timeline.assignedAt(daemon, uid),
      ready: timeline.readyAt(worker, uid),
      started: this.#containerStart(worker),
    }));
  }

  async deletePods(): Promise<void> {
    await Promise.all(this.#timeline.workers.map((pod) => this.#api.delete(refTo(PODS, pod))));
    await until('the pods to go', () => this.#timeline.workers.length === 0, { ...PATIENT, intervalMs: 5 });
  }

  /** For the stand-in IMEX on every node. */
  setImexFaults(faults: ImexFaults, domain?: Domain): void {
    for (const node of this.#site.nodes) setImexFaults(this.#site.folder, node, faults, domain?.uid);
  }

  async leave(): Promise<void> {
    for (const job of await this.#api.list({ resource: JOBS })) {
      await this.#api.delete(refTo(JOBS, parseMeta(job)), { propagationPolicy: 'Background' });
    }
    this.setImexFaults({});
    await this.deletePods();
    const domains = (): Promise<unknown[]> => this.#api.list({ resource: DOMAINS, namespace });
    for (const domain of await domains()) await this.#api.delete(refTo(DOMAINS, parseMeta(domain)));
    const isEmpty = async (): Promise<boolean> =>
      this.#timeline.daemons.length === 0 &&
      (await domains()).length === 0 &&
      (await this.#api.list({ resource: NODES, labelSelector: `!${DOMAIN_LABEL},!${HINT_LABEL}` })).length ===
        this.nodeCount;
    await until('the domains to go', isEmpty, { ...PATIENT, intervalMs: 200 });
  }

  /** A pod's status gives whole seconds, and comes late. The log of containerd has the moment itself. */
  #containerStart({ nodeName = '', containerID = '' }: SeenPod): number {
    const log = readFileSync(path.join(this.#site.logs, nodeName, 'containerd.log'), 'utf8');
    const id = containerID.replace('containerd://', '');
    const time = new RegExp(`^time="(\\S+)".*StartContainer for \\\\"${id}\\\\" returns successfully`, 'm').exec(
      log,
    )?.[1];
    if (!time) throw new Error(`containerd on ${nodeName} has not logged the start of ${id}`);
    return sinceBoot() - (Date.now() - Date.parse(time));
  }
}
