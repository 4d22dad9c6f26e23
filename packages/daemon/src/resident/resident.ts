import { isAbsent, isRefusal, isReplaced } from '@compute-domains/kube/client/api-error';
import { fieldEquals, NODES } from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { timestamp } from '@compute-domains/service/clock';
import { restartOnError } from '@compute-domains/service/restart';
import { Wakeup } from '@compute-domains/service/wakeup';
import { type HealthChecks, HealthMonitor } from '../health/monitor.ts';
import type { DomainIdentity, Identity } from '../membership/identity.ts';
import type { PodStanding } from '../membership/own-pod.ts';
import { RestartRecord } from '../restart-record.ts';
import { type ServeOptions, serveDomain } from '../serve-domain.ts';
import type { Daemon, Service } from '../service.ts';
import { untilFreeToLeave } from './departure.ts';
import { mayBeListedReady } from './domain-status.ts';
import { JobLosses } from './job-losses.ts';
import { OwnDaemonSet } from './own-daemon-set.ts';
import { type OwnNode, parseOwnNode } from './own-node.ts';
import { neededDomain, whyRenew } from './plan.ts';
import type { ServedDomain } from './pod-metadata.ts';
import { ResidentPod } from './resident-pod.ts';
import { type Workspace, wipedFiles, wipeIfPossible } from './workspace.ts';

export interface ResidentOptions
  extends Omit<ServeOptions, 'self' | 'announcePod' | 'lacksLabel' | 'onImexEnd' | 'onImexChange' | 'filesFor'> {
  readonly self: Omit<Identity, keyof DomainIdentity>;
  readonly workspace: Workspace;
  readonly healthChecks?: HealthChecks | undefined;
}

/** No watch tells when a domain's own DaemonSet has been retired. Until then Kubernetes is about to evict this pod anyway. */
const ADOPTED_RECHECK_MS = 1000;

/** A daemon that stays on its node, and serves one domain after another with a fresh IMEX for each. */
export class Resident implements Daemon {
  readonly #options: ResidentOptions;
  readonly #nodes: Informer<OwnNode>;
  readonly #pod: ResidentPod;
  readonly #daemonSet: OwnDaemonSet;
  readonly #restarts: RestartRecord;
  readonly #losses: JobLosses;
  readonly #health: HealthMonitor;
  readonly #changed: Wakeup;
  readonly #nodeListeners = new Set<() => void>();
  #service: Service | undefined;
  #firstRack: string | undefined;
  /** `starting` lasts until an entry that an earlier container may have left as Ready has been dealt with. */
  #stage: 'starting' | 'working' | 'leavingDomain' | 'ending' = 'starting';

  constructor(options: ResidentOptions) {
    const { self, client, clock } = options;
    this.#options = options;
    this.#changed = new Wakeup(clock);
    const node = (): OwnNode | undefined => this.#node;
    const onPodChange = (): void => {
      this.#health.update();
      this.#changed.ring();
    };
    this.#pod = new ResidentPod({ ...options, node, onChange: onPodChange });
    this.#health = new HealthMonitor({ ...options, node, pod: this.#pod, onReading: this.#changed.ring });
    const onChange = (): void => {
      onPodChange();
      this.#pod.wakeup.ring();
      for (const listener of this.#nodeListeners) listener();
    };
    this.#nodes = new Informer({
      ...options,
      selection: { resource: NODES, fieldSelector: fieldEquals('metadata.name', self.nodeName) },
      parse: parseOwnNode,
      indexBy: () => self.nodeName,
      onChange,
      onSync: onChange,
    });
    this.#daemonSet = new OwnDaemonSet(client, self.podNamespace);
    this.#restarts = new RestartRecord({ ...options, earlierCount: () => this.#pod.stored?.imexRestart?.count ?? 0 });
    this.#losses = new JobLosses({ ...options, restarts: this.#restarts, podUID: self.podUID });
  }

  get service(): Service | undefined {
    return this.#service;
  }

  get #node(): OwnNode | undefined {
    return this.#nodes.get({ name: this.#options.self.nodeName });
  }

  /** An idle daemon is ready: it can serve a domain. */
  whyNotReady(): string | undefined {
    if (this.#stage === 'starting') return 'reading its node and its pod';
    if (this.#stage === 'ending') return 'shutting down';
    return this.#stage === 'working' ? this.#service?.whyNotReady() : undefined;
  }

  async run(shutdown: AbortSignal): Promise<PodStanding> {
    const running = new AbortController();
    const { signal } = running;
    const watches = [
      restartOnError(this.#options, 'node watch', signal, () => this.#nodes.run(signal)),
      restartOnError(this.#options, 'pod watch', signal, () => this.#pod.informer.run(signal)),
    ];
    shutdown.addEventListener('abort', () => this.#enter('ending'));
    try {
      while (!shutdown.aborted && !(this.#node && this.#pod.informer.synced))
        await this.#changed.wait(Infinity, shutdown);
      const { stored } = this.#pod;
      if (shutdown.aborted || !stored) return shutdown.aborted ? 'live' : 'gone';
      this.#losses.inherit(stored);
      const { domainUID, assignment } = stored;
      const resumed = domainUID === undefined ? undefined : { ...this.#assignmentTo(domainUID), ...assignment };
      // An earlier container may have written a domain's files, and ended before its pod got that domain's label.
      if (!resumed) wipeIfPossible(this.#options.workspace);
      this.#pod.assign(resumed);
      watches.push(restartOnError(this.#options, 'pod', signal, () => this.#pod.keepCurrent(signal)));
      watches.push(this.#health.run(signal));
      return await this.#restarts.during(shutdown, () => this.#serveDomains(resumed, shutdown));
    } finally {
      this.#enter('ending');
      running.abort();
      await Promise.all(watches);
    }
  }

  #enter(stage: 'working' | 'leavingDomain' | 'ending'): void {
    if (this.#stage !== 'ending') this.#stage = stage;
  }

  async #serveDomains(resumed: ServedDomain | undefined, shutdown: AbortSignal): Promise<PodStanding> {
    const { self, clock } = this.#options;
    const [startedAt, firstRack] = [clock.now(), this.#node?.rack];
    this.#firstRack = firstRack;
    const daemonSet = this.#daemonSet;
    const readDaemonSet = (): Promise<void> =>
      retryUntilAborted({ ...this.#options, signal: shutdown, task: 'read the DaemonSet' }, () =>
        daemonSet.read(shutdown),
      );
    let [wasDrained, mayRenew] = [false, true];
    let standing = resumed ? await this.#serve(resumed, shutdown, { lacksLabel: false }) : this.#pod.standing;
    this.#enter('working');

    for (; standing === 'live' && !shutdown.aborted; standing = standing === 'live' ? this.#pod.standing : standing) {
      const [node, pod] = [this.#node, this.#pod.stored];
      const needed = node && neededDomain(node);
      wasDrained ||= node?.isCordoned === true && needed === undefined;
      const facts = { cliqueID: self.cliqueID, firstRack, wasDrained, runsForMs: clock.now() - startedAt };
      const why =
        node &&
        pod &&
        whyRenew({ ...facts, node, pod, gpuCliques: this.#health.findings.cliques, daemonSet: daemonSet.stored });
      if (needed === undefined) this.#pod.assign(undefined);
      if (why && mayRenew) {
        if (await this.#deletePod(why, shutdown)) return 'terminating';
        mayRenew = false;
      } else if (!daemonSet.isRead) {
        // An idle daemon reads it too, so that its next job need not wait for that.
        await readDaemonSet();
      } else if (needed === undefined) {
        await this.#changed.wait(Infinity, shutdown);
      } else if (daemonSet.givesWayTo(needed)) {
        this.#pod.assign(undefined);
        await readDaemonSet();
        if (daemonSet.givesWayTo(needed)) await this.#changed.wait(ADOPTED_RECHECK_MS, shutdown);
      } else {
        standing = await this.#serve(this.#assignmentTo(needed), shutdown, { lacksLabel: true });
        // An upgrade, or a rollback and a new migration, may have changed it during the job.
        daemonSet.forget();
      }
    }
    return standing;
  }

  #assignmentTo(domainUID: string): ServedDomain {
    const hint = this.#node?.hint;
    const since = timestamp(this.#options.clock.date());
    return { domainUID, domain: hint?.domainUID === domainUID ? hint.domain : '', since };
  }

  /** Serves one domain for as long as the node needs it. */
  async #serve(
    served: ServedDomain,
    shutdown: AbortSignal,
    { lacksLabel }: { lacksLabel: boolean },
  ): Promise<PodStanding> {
    const { self, workspace, metrics } = this.#options;
    const { domainUID, domain } = served;
    const log = this.#options.log.child({ domain: domain || domainUID });
    const stop = new AbortController();
    const abort = (): void => stop.abort();
    const hasJob = (): boolean => this.#node?.labelledFor === domainUID;
    // A daemon that is being ended leaves the mark as it is, so that the next one records what the job has lost.
    const followJob = (): void => {
      if (!hasJob() || !stop.signal.aborted)
        this.#losses.follow(hasJob() && service.mayHaveExports ? served : undefined);
    };

    const imex = await this.#health.acquire(domainUID);
    const filesFor = wipedFiles(workspace);
    this.#pod.assign(served);
    const service = serveDomain({
      ...this.#options,
      imex,
      log,
      self: { ...self, domainUID, domainLabel: domain },
      filesFor,
      lacksLabel,
      announcePod: (call) => this.#pod.announce(call),
      onImexEnd: (cause) => hasJob() && this.#losses.noteImexEnd(served, cause),
      onImexChange: followJob,
    });
    const onNodeChange = (listener: () => void): (() => void) => {
      this.#nodeListeners.add(listener);
      return () => this.#nodeListeners.delete(listener);
    };
    // Only a hint names the domain. It can come after the kubelet plugin's label, and a rollback removes it.
    let name = domain;
    const followName = (): void => {
      name ||= this.#assignmentTo(domainUID).domain;
    };
    followName();
    const stopFollowing = onNodeChange(() => {
      followName();
      followJob();
    });
    shutdown.addEventListener('abort', abort);
    // An earlier container served this domain, and its job has gone since. Only its entry is left to remove.
    if (shutdown.aborted || (this.#node && neededDomain(this.#node) !== domainUID)) abort();
    else this.#enter('working');
    this.#service = service;
    this.#health.follow(service);

    const departure = restartOnError(this.#options, 'departure', stop.signal, async () => {
      const node = (): OwnNode | undefined => this.#node;
      const refreshNode = (signal: AbortSignal): Promise<void> =>
        this.#nodes.refresh({ name: self.nodeName }, { signal, urgent: true });
      const hasMoved = ({ rack }: OwnNode): boolean => ![undefined, self.cliqueID, this.#firstRack].includes(rack);
      // A node without a clique runs no IMEX, so it has nothing that a late pod could miss.
      const readStatus = async (signal: AbortSignal): Promise<boolean> =>
        self.cliqueID !== '' &&
        mayBeListedReady({ ...this.#options, log, domainUID, domain: name, nodeName: self.nodeName }, signal);
      const watch = {
        node,
        hasMoved,
        refreshNode,
        mayBeListedReady: readStatus,
        nodeChanged: this.#changed,
        onNodeChange,
      };
      await untilFreeToLeave({ ...this.#options, ...watch, log, service, domainUID }, stop.signal);
      if (!stop.signal.aborted) this.#enter('leavingDomain');
      abort();
    });
    try {
      const standing = await service.run(stop.signal);
      if (standing === 'live' && !shutdown.aborted) {
        this.#losses.follow(undefined);
        workspace.wipe();
        metrics.forgetDomain();
      }
      return standing;
    } finally {
      abort();
      await departure;
      stopFollowing();
      shutdown.removeEventListener('abort', abort);
      this.#service = undefined;
      this.#health.release();
      this.#enter('working');
    }
  }

  /** Returns false if the API server refuses. The daemon then works on as it is, which is better than none. */
  async #deletePod(why: string, signal: AbortSignal): Promise<boolean> {
    const { log } = this.#options;
    const isDeleted = await retryUntilAborted({ ...this.#options, signal, task: 'delete the pod' }, async () => {
      log.info(`deleting this pod, because ${why}`);
      try {
        await this.#pod.delete(signal);
      } catch (error) {
        if (isRefusal(error)) log.error('may not delete this pod; delete it by hand', { error: error.message });
        else if (!isAbsent(error) && !isReplaced(error)) throw error;
        return !isRefusal(error);
      }
      return true;
    });
    return isDeleted ?? true;
  }
}
