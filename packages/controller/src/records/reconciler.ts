import type { ChannelClaim } from '@compute-domains/api/claim';
import { JOB_RECORDS, parseJobRecord, RECORD_STATE_LABEL } from '@compute-domains/api/job-record';
import { ApiError, isAbsent, isConflict } from '@compute-domains/kube/client/api-error';
import type { CallOptions } from '@compute-domains/kube/client/client';
import type { Succession } from '@compute-domains/kube/leader/election';
import { BackgroundTasks } from '@compute-domains/kube/runtime/background-tasks';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import { Channel, type Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { timestamp } from '@compute-domains/service/clock';
import { parseMetadata } from '../cache/projections.ts';
import { cooldownMsOf } from '../cache/view.ts';
import type { Context } from '../context.ts';
import { DomainJobs, type FollowedJob } from './domain-jobs.ts';
import { fabricOf } from './fabric.ts';
import { GangReader } from './gangs.ts';
import { unwatchedSince, writeRecord } from './plan.ts';
import { RETRY_REFUSED_MS, RecordRefusals } from './refusals.ts';
import { RecordSweeper } from './sweeper.ts';

/** The key under which a leader reads the open records. Every other key is the UID of a domain. */
const TAKEOVER = '';
/** The pods of a job come in a burst, and share their reads. */
const READ_PAUSE_MS = 250;
/** No change announces that a broken watch is back. */
const RECHECK_WATCH_MS = 1000;

/**
 * Keeps a JobRecord for each job. A pass only looks, so that it misses no fault while a request is under way. The reads and
 * writes run in queues and lanes of their own, and nothing else in the controller waits for them.
 */
export class RecordReconciler implements Reconciler {
  readonly name = 'records';
  readonly workers = 1;
  readonly watches: readonly Source[];
  readonly helpers: readonly Reconciler[];
  readonly #context: Context;
  readonly #succession: Succession | undefined;
  readonly #reads = new BackgroundTasks('record-reads', 4);
  readonly #writes = new BackgroundTasks('record-writes', 4);
  readonly #wakeups = new Channel(() => [TAKEOVER]);
  readonly #refusals: RecordRefusals;
  readonly #sweeper: RecordSweeper;
  readonly #domains = new Map<string, DomainJobs>();
  #hasTakenOver = false;

  constructor(context: Context, succession: Succession | undefined) {
    const { domains, claims, cliques, pods, nodes, residentChanges, watchFaults } = context.cache;
    this.#context = context;
    this.#succession = succession;
    this.#refusals = new RecordRefusals(context.log);
    this.#sweeper = new RecordSweeper(context, this.#refusals);
    this.helpers = [this.#reads, this.#writes, this.#sweeper];
    const finished = [this.#reads.finished, this.#writes.finished];
    this.watches = [this.#wakeups, domains, claims, cliques, pods, nodes, residentChanges, watchFaults, ...finished];
  }

  async reconcile({ key: uid, call }: Request): Promise<Result> {
    if (!this.#hasTakenOver) return uid === TAKEOVER ? this.#takeOver(call) : {};
    const { cache, clock, settings } = this.#context;
    const known = this.#domains.get(uid);
    const domain = known?.domain ?? cache.domain(uid)?.metadata;
    const claims = domain ? this.#claimsOf(domain) : [];
    if (!domain || (!known && claims.length === 0)) return {};
    const jobs = known ?? new DomainJobs(domain, clock);
    this.#domains.set(uid, jobs);

    const view = cache.view(uid);
    const { isWatching } = cache;
    const sources = {
      view,
      claims,
      isWatching,
      restartedResidents: cache.residents.restarted.get(uid),
      flavor: cache.flavorOf(view.domain),
    };
    jobs.observe(claims, fabricOf(sources, settings));
    if (jobs.unknownPods(claims).length > 0) this.#reads.submit(uid, (call) => this.#readGangs(jobs, call));
    if (jobs.due().length > 0) this.#writes.submit(uid, (call) => this.#writeDue(jobs, call));
    if (jobs.isEmpty && claims.length === 0) this.#domains.delete(uid);
    return {
      requeueAfterMs: Math.min(jobs.nextDeadline() - clock.now(), isWatching ? Infinity : RECHECK_WATCH_MS),
      cooldownMs: 2 * cooldownMsOf(view),
    };
  }

  /** A claim from another namespace gets no channel, and its tenant must learn nothing of the domain. */
  #claimsOf({ uid, namespace }: DomainJobs['domain']): ChannelClaim[] {
    return this.#context.cache.claims.of(uid).filter(({ metadata }) => metadata.namespace === namespace);
  }

  /** No job is followed until this has succeeded, so a controller without the CRD or the rights spends nothing on records. */
  async #takeOver(call: CallOptions): Promise<Result> {
    const { client, cache, clock } = this.#context;
    const selection = { resource: JOB_RECORDS, labelSelector: `${RECORD_STATE_LABEL}=open` };
    const open = await client.list(selection, parseJobRecord, call).catch((error) => this.#refusals.note(error));
    if (!open) return { requeueAfterMs: RETRY_REFUSED_MS };
    for (const record of open.items) {
      const domain = { ...record.job.domain, namespace: record.metadata.namespace, resourceVersion: '' };
      const jobs = this.#domains.get(domain.uid) ?? new DomainJobs(domain, clock);
      jobs.inherit(record, unwatchedSince(record, this.#succession));
      this.#domains.set(domain.uid, jobs);
    }
    this.#hasTakenOver = true;
    for (const uid of [...this.#domains.keys(), ...cache.claims.domainUIDs()]) this.#wakeups.send(uid);
    return {};
  }

  async #readGangs(jobs: DomainJobs, call: CallOptions): Promise<Result> {
    const { client, cache } = this.#context;
    const [domain] = cache.domains.of(jobs.domain.uid);
    const reader = new GangReader(client, domain?.metadata ?? jobs.domain, call);
    try {
      if (domain?.isOurs) jobs.setOnlyGang(await reader.ofAutomaticDomain());
      else
        jobs.addGangs(await reader.ofPods(jobs.unknownPods(this.#claimsOf(jobs.domain))), this.#claimsOf(jobs.domain));
      return { cooldownMs: READ_PAUSE_MS };
    } catch (error) {
      this.#refusals.note(error);
      return { cooldownMs: RETRY_REFUSED_MS };
    }
  }

  async #writeDue(jobs: DomainJobs, call: CallOptions): Promise<undefined> {
    for (const followed of jobs.due()) {
      await this.#write(jobs.domain.namespace ?? '', followed, call).catch((error: unknown) => {
        this.#refusals.note(error);
        followed.refusedUntil = this.#context.clock.now() + RETRY_REFUSED_MS;
      });
    }
  }

  async #write(namespace: string, followed: FollowedJob, call: CallOptions): Promise<void> {
    const { client, clock } = this.#context;
    const { name, resourceVersion, track } = followed;
    const { job } = track;
    const writer = { time: timestamp(clock.date()), term: this.#succession?.term };
    try {
      const reply = await client.write(writeRecord({ namespace, name, resourceVersion }, job, writer), call);
      followed.resourceVersion = parseMetadata(reply).metadata.resourceVersion;
    } catch (error) {
      if (!isConflict(error) && !(resourceVersion && isAbsent(error))) throw error;
      const raw = await client.get({ resource: JOB_RECORDS, namespace, name }, call);
      const stored = raw === undefined ? undefined : parseJobRecord(raw);
      followed.resourceVersion = stored?.metadata.resourceVersion;
      if (stored) track.absorb(stored.job);
      // The work queue tries again, quietly and with a back-off.
      throw new ApiError(409, 'Conflict', `the record ${namespace}/${name} has changed`);
    }
    if (job.endedAt && !followed.stored?.endedAt) this.#sweeper.countEnded(namespace);
    Object.assign(followed, {
      stored: job,
      writes: followed.writes + 1,
      writtenAt: clock.now(),
      refusedUntil: -Infinity,
    });
  }
}
