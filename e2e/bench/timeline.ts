/** When each step between a workload pod's creation and its start showed in a watch. */
import { type Clique, parseClique } from '@compute-domains/api/clique';
import { CLIQUES, DOMAIN_LABEL } from '@compute-domains/api/names';
import type { Client } from '@compute-domains/kube/client/client';
import { type KubeObject, PODS } from '@compute-domains/kube/client/resource';
import type { V1Pod } from '@kubernetes/client-node';
import { Track } from '../harness/history/recorder.ts';

export interface SeenPod extends KubeObject {
  /** Only a daemon pod has it, while it serves that domain. */
  readonly domainUID: string | undefined;
  readonly nodeName: string | undefined;
  readonly hasClaim: boolean;
  /** Set once the container runs. */
  readonly containerID: string | undefined;
}

/** Milliseconds since boot; NaN for a step that has not happened. */
export interface PodTimes {
  readonly created: number;
  readonly claimed: number;
  readonly bound: number;
  /** When the kubelet's report arrived, which can be a second after the container started. */
  readonly running: number;
}

function parsePod(raw: unknown): SeenPod {
  const { metadata, spec, status } = raw as V1Pod & KubeObject;
  const { name, namespace, uid, resourceVersion, labels } = metadata;
  const container = status?.containerStatuses?.find(({ state }) => state?.running);
  return {
    metadata: { name, namespace, uid, resourceVersion },
    domainUID: labels?.[DOMAIN_LABEL],
    nodeName: spec?.nodeName,
    hasClaim: status?.resourceClaimStatuses !== undefined,
    containerID: container && (container.containerID ?? ''),
  };
}

export class Timeline {
  readonly #pods: Track<SeenPod>;
  readonly #cliques: Track<Clique>;
  readonly #life = new AbortController();

  private constructor(client: Client) {
    this.#pods = new Track(client, { resource: PODS }, parsePod);
    this.#cliques = new Track(client, { resource: CLIQUES }, parseClique);
  }

  static async start(client: Client): Promise<Timeline> {
    const timeline = new Timeline(client);
    await Promise.all([timeline.#pods, timeline.#cliques].map((track) => track.follow(timeline.#life.signal)));
    return timeline;
  }

  /** The pods of the namespace `default`, where the benchmark's workloads run. */
  get workers(): SeenPod[] {
    return this.#pods.current.filter(({ metadata }) => metadata.namespace === 'default');
  }

  get daemons(): SeenPod[] {
    return this.#pods.current.filter(({ domainUID }) => domainUID);
  }

  /** The running daemon that serves a worker. */
  daemonOf({ nodeName }: SeenPod, domainUID: string): SeenPod | undefined {
    return this.daemons.find(
      (pod) => pod.nodeName === nodeName && pod.domainUID === domainUID && pod.containerID !== undefined,
    );
  }

  timesOf({ metadata }: SeenPod): PodTimes {
    const versions = this.#pods.changes.filter(({ after }) => after?.metadata.uid === metadata.uid);
    const first = (holds: (pod: SeenPod) => unknown): number =>
      versions.find(({ after }) => after && holds(after))?.at ?? Number.NaN;
    return {
      created: first(() => true),
      claimed: first(({ hasClaim }) => hasClaim),
      bound: first(({ nodeName }) => nodeName),
      running: first(({ containerID }) => containerID !== undefined),
    };
  }

  /** When a daemon's pod first had the domain's label. The incumbent's has it from its creation. */
  assignedAt({ metadata }: SeenPod, domainUID: string): number {
    const isAssigned = (pod: SeenPod | undefined): boolean =>
      pod?.metadata.uid === metadata.uid && pod.domainUID === domainUID;
    return this.#pods.changes.find(({ after }) => isAssigned(after))?.at ?? Number.NaN;
  }

  /** When the node's entry last turned Ready. */
  readyAt({ nodeName }: SeenPod, domainUID: string): number {
    const isReady = (clique: Clique | undefined): boolean =>
      clique?.metadata.labels?.[DOMAIN_LABEL] === domainUID &&
      clique.daemons.some((entry) => entry.nodeName === nodeName && entry.status === 'Ready');
    return this.#cliques.changes.findLast(({ before, after }) => isReady(after) && !isReady(before))?.at ?? Number.NaN;
  }

  stop(): void {
    this.#life.abort();
  }
}
