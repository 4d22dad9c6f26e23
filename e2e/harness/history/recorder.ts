import { type ChannelClaim, parseChannelClaim } from '@compute-domains/api/claim';
import { type Clique, parseClique } from '@compute-domains/api/clique';
import { type ComputeDomain, parseDomain } from '@compute-domains/api/domain';
import { type Meta, metaSchema } from '@compute-domains/api/meta';
import { CLIQUES, DOMAIN_LABEL, DOMAINS, HINT_LABEL, RESIDENT_LABEL } from '@compute-domains/api/names';
import { type DaemonPod, parseDaemonPod } from '@compute-domains/api/pod';
import type { Client, Selection } from '@compute-domains/kube/client/client';
import { DAEMON_SETS, type KubeObject, LEASES, NODES, PODS } from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import { systemClock } from '@compute-domains/service/clock';
import { silentLogger } from '@compute-domains/service/log';
import * as v from 'valibot';
import type { Dra } from '../control-plane/dra.ts';
import { sinceBoot } from '../processes/proc.ts';
import { until } from '../wait.ts';
import { type Lease, parseLease } from './terms.ts';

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
  readonly cache: Informer<T>;
  #lists = 0;

  constructor(client: Client, selection: Selection, parse: (raw: unknown) => T) {
    const onChange = (_: string, before?: T, after?: T): void =>
      void this.changes.push({ at: sinceBoot(), before, after });
    this.cache = new Informer({
      client,
      clock: systemClock,
      random: Math.random,
      log: silentLogger,
      selection,
      parse,
      indexBy: () => '',
      onChange,
      onSync: (fault) => {
        if (!fault) this.#lists++;
      },
    });
  }

  /** Lists, and then watches until aborted. It resolves after the list. */
  async follow(signal: AbortSignal): Promise<void> {
    const before = this.#lists;
    void this.cache.run(signal);
    await until('a list', () => this.#lists > before);
  }

  get current(): T[] {
    return this.cache.byIndex('');
  }
}

export function parseMeta(raw: unknown): WithMeta {
  return v.parse(v.object({ metadata: metaSchema }), raw);
}

/** Leaves out the resident daemons' pods, DaemonSet, claim template and holder domain. */
export const OF_JOBS = { labelSelector: `!${RESIDENT_LABEL}` } as const;

/** The watch history of a scenario. */
export class Recorder {
  readonly domains: Track<ComputeDomain>;
  readonly cliques: Track<Clique>;
  /** The daemon pods that serve a domain. */
  readonly pods: Track<DaemonPod>;
  /** The resident daemons' pods, idle or not. */
  readonly residents: Track<DaemonPod>;
  readonly daemonSets: Track<WithMeta>;
  readonly templates: Track<WithMeta>;
  /** Only those that carry a domain's label. */
  readonly nodes: Track<WithMeta>;
  /** The nodes that carry our hint. */
  readonly hints: Track<WithMeta>;
  readonly claims: Track<ChannelClaim>;
  readonly leases: Track<Lease>;
  #life = new AbortController();

  constructor(client: Client, dra: Dra) {
    this.domains = new Track(client, { resource: DOMAINS, ...OF_JOBS }, parseDomain);
    this.cliques = new Track(client, { resource: CLIQUES }, parseClique);
    this.pods = new Track(client, { resource: PODS, labelSelector: DOMAIN_LABEL }, parseDaemonPod);
    this.residents = new Track(client, { resource: PODS, labelSelector: RESIDENT_LABEL }, parseDaemonPod);
    this.daemonSets = new Track(client, { resource: DAEMON_SETS, ...OF_JOBS, metadataOnly: true }, parseMeta);
    this.templates = new Track(client, { resource: dra.templates, ...OF_JOBS, metadataOnly: true }, parseMeta);
    this.nodes = new Track(client, { resource: NODES, labelSelector: DOMAIN_LABEL, metadataOnly: true }, parseMeta);
    this.hints = new Track(client, { resource: NODES, labelSelector: HINT_LABEL, metadataOnly: true }, parseMeta);
    this.claims = new Track(client, { resource: dra.claims }, parseChannelClaim);
    this.leases = new Track(client, { resource: LEASES }, parseLease);
  }

  /** Call it again after an outage: left to back off, the watches would show an old state for up to 10 s. */
  async start(): Promise<void> {
    this.stop();
    this.#life = new AbortController();
    const tracks = [
      this.domains,
      this.cliques,
      this.pods,
      this.residents,
      this.daemonSets,
      this.templates,
      this.nodes,
      this.hints,
      this.claims,
      this.leases,
    ];
    await Promise.all(tracks.map((track) => track.follow(this.#life.signal)));
  }

  stop(): void {
    this.#life.abort();
  }
}
