import { type Clique, parseClique } from '@compute-domains/api/clique';
import { type ComputeDomain, parseDomain } from '@compute-domains/api/domain';
import { type Meta, metaSchema } from '@compute-domains/api/meta';
import { CLIQUES, DOMAIN_LABEL, DOMAINS } from '@compute-domains/api/names';
import { type DaemonPod, parseDaemonPod } from '@compute-domains/api/pod';
import { Cache } from '@compute-domains/kube/cache';
import type { KubeClient, Selection } from '@compute-domains/kube/client';
import { DAEMON_SETS, type KubeObject, NODES, PODS, type Resource } from '@compute-domains/kube/resource';
import { systemClock } from '@compute-domains/service/clock';
import { silentLogger } from '@compute-domains/service/log';
import * as v from 'valibot';
import { sinceBoot } from './proc.ts';
import { until } from './wait.ts';

export interface Change<T> {
  readonly at: number;
  readonly before: T | undefined;
  readonly after: T | undefined;
}

export interface WithMeta {
  readonly metadata: Meta;
}

/** Every version of one kind that a watch delivered, and the latest of each object. */
export class Track<T extends KubeObject> {
  readonly changes: Change<T>[] = [];
  readonly cache: Cache<T>;

  constructor(client: KubeClient, selection: Selection, parse: (raw: unknown) => T) {
    const onChange = (_: string, before?: T, after?: T): void =>
      void this.changes.push({ at: sinceBoot(), before, after });
    this.cache = new Cache({
      client,
      clock: systemClock,
      log: silentLogger,
      selection,
      parse,
      groupOf: () => '',
      onChange,
    });
  }

  get current(): T[] {
    return this.cache.group('');
  }
}

export function parseMeta(raw: unknown): WithMeta {
  return v.parse(v.object({ metadata: metaSchema }), raw);
}

/** The watch history of a scenario. */
export class Recorder {
  readonly domains: Track<ComputeDomain>;
  readonly cliques: Track<Clique>;
  readonly pods: Track<DaemonPod>;
  readonly daemonSets: Track<WithMeta>;
  readonly templates: Track<WithMeta>;
  /** Only those that carry a domain's label. */
  readonly nodes: Track<WithMeta>;
  readonly #life = new AbortController();

  constructor(client: KubeClient, templates: Resource) {
    this.domains = new Track(client, { resource: DOMAINS }, parseDomain);
    this.cliques = new Track(client, { resource: CLIQUES }, parseClique);
    this.pods = new Track(client, { resource: PODS, labelSelector: DOMAIN_LABEL }, parseDaemonPod);
    this.daemonSets = new Track(client, { resource: DAEMON_SETS, metadataOnly: true }, parseMeta);
    this.templates = new Track(client, { resource: templates, metadataOnly: true }, parseMeta);
    this.nodes = new Track(client, { resource: NODES, labelSelector: DOMAIN_LABEL, metadataOnly: true }, parseMeta);
  }

  async start(): Promise<void> {
    const tracks = [this.domains, this.cliques, this.pods, this.daemonSets, this.templates, this.nodes];
    for (const { cache } of tracks) void cache.run(this.#life.signal);
    await until('the first lists', () => tracks.every(({ cache }) => cache.synced));
  }

  stop(): void {
    this.#life.abort();
  }
}
