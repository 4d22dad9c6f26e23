import { parseDaemonSet } from '@compute-domains/api/daemon-set';
import type { ComputeDomain } from '@compute-domains/api/domain';
import { CLIQUES, DOMAIN_LABEL, DOMAINS } from '@compute-domains/api/names';
import { type DaemonPod, parseDaemonPod } from '@compute-domains/api/pod';
import {
  domainOf,
  domainOfTemplate,
  parseMetadata,
  projectClique,
  projectDomain,
  projectNode,
} from '@compute-domains/controller/cache/projections';
import { type DomainView, hasLeftovers, isTerminating } from '@compute-domains/controller/cache/view';
import { planSetUp } from '@compute-domains/controller/children/set-up';
import type { Step } from '@compute-domains/controller/children/steps';
import { planTeardown } from '@compute-domains/controller/children/teardown';
import { afterDemotions, type Doubts } from '@compute-domains/controller/cliques/plan';
import { CONTROLLER_FLAGS, CONTROLLER_PROGRAM, type ControllerSettings } from '@compute-domains/controller/flags';
import { planRepairPass } from '@compute-domains/controller/plan/repair-pass';
import { assessDomain, type SetUpState } from '@compute-domains/controller/status/assessment';
import { applyStatus, desiredStatus, isCurrent, updateStatus } from '@compute-domains/controller/status/plan';
import { ApiError, isConflict, isStale } from '@compute-domains/kube/client/api-error';
import { DAEMON_SETS, type KubeObject, NODES, PODS, type Resource } from '@compute-domains/kube/client/resource';
import { timestamp } from '@compute-domains/service/clock';
import { parseCommandLine } from '@compute-domains/service/flags';
import type { Stored } from './model-store.ts';
import { type Agent, Process, type Routine, request } from './process.ts';
import { parsedOnce, Replica } from './replica.ts';
import {
  CLAIM_API,
  DOMAIN,
  DOMAIN_UID,
  DRIVER_NAMESPACE,
  MAX_NODES,
  type Stage,
  TEMPLATES,
  withoutGuard,
} from './stage.ts';

const settings = parseCommandLine(CONTROLLER_PROGRAM, [], {
  POD_NAME: 'controller',
  IMAGE_NAME: 'image',
  NAMESPACE: DRIVER_NAMESPACE,
  MAX_NODES_PER_IMEX_DOMAIN: String(MAX_NODES),
})?.read(CONTROLLER_FLAGS) as ControllerSettings;

const read = {
  domain: parsedOnce(projectDomain),
  daemonSet: parsedOnce(parseDaemonSet),
  template: parsedOnce(parseMetadata),
  clique: parsedOnce(projectClique),
  pod: parsedOnce(parseDaemonPod),
  node: parsedOnce(projectNode),
};

type AnyReplica = Agent & Pick<Replica<KubeObject>, 'get' | 'absorb' | 'forget' | 'refresh' | 'relist'>;

/** One run of the controller. It holds no lease: any number of them may act at once. */
export class Controller {
  readonly process: Process;
  readonly caches = new Map<string, AnyReplica>();
  recheckAt: number | undefined;
  hasWritten = false;
  readonly #stage: Stage;
  readonly #pods: Replica<DaemonPod>;
  readonly #view: () => DomainView;
  #doubts: Doubts = new Map();

  constructor(name: string, stage: Stage) {
    this.#stage = stage;
    this.process = new Process(name, this.#run(), stage.strays);
    const domains = this.#watch(DOMAINS, read.domain, ({ metadata }) => metadata.uid);
    const daemonSets = this.#watch(DAEMON_SETS, read.daemonSet, domainOf);
    const templates = this.#watch(TEMPLATES, read.template, domainOfTemplate);
    const cliques = this.#watch(CLIQUES, read.clique, domainOf);
    const nodes = this.#watch(NODES, read.node, (node) => node.domainUID);
    this.#pods = this.#watch(PODS, read.pod, (pod) => pod.domainUID);
    this.#view = () => ({
      uid: DOMAIN_UID,
      domain: domains.byIndex(DOMAIN_UID)[0],
      daemonSets: daemonSets.byIndex(DOMAIN_UID),
      templates: templates.byIndex(DOMAIN_UID),
      cliques: cliques.byIndex(DOMAIN_UID),
      pods: this.#pods.byIndex(DOMAIN_UID),
      nodes: nodes.byIndex(DOMAIN_UID),
    });
  }

  get agents(): Agent[] {
    return [this.process, ...this.caches.values()];
  }

  #watch<T extends KubeObject>(
    resource: Resource,
    parse: (raw: Stored) => T,
    indexBy: (item: T) => string | undefined,
  ): Replica<T> {
    const cache = new Replica({
      name: `${this.process.name} ${resource.plural}`,
      server: this.#stage.server,
      resource,
      selects: ({ metadata }) => resource === DOMAINS || metadata.labels?.[DOMAIN_LABEL] !== undefined,
      parse,
      indexBy,
      onChange: () => this.process.wake(),
    });
    cache.relist();
    this.caches.set(resource.plural, cache);
    return cache;
  }

  *#run(): Routine {
    for (;;) {
      const { domain } = this.#view();
      yield* domain && !isTerminating(domain) ? this.#maintain(domain) : this.#tearDown();
      yield 'wait';
    }
  }

  *#maintain(domain: ComputeDomain): Routine {
    if (!domain.spec) return;
    const plan = planSetUp(this.#view(), domain, domain.spec, { settings, claimApiVersion: CLAIM_API });
    for (const step of plan.steps) yield* this.#execute(step);
    yield* this.#report(plan);
    yield* this.#repair();
  }

  *#report(setUp: SetUpState): Routine {
    const { flavor, now } = this.#stage;
    const view = this.#view();
    const { domain } = view;
    if (!domain) return;
    const assessment = assessDomain(view, domain, setUp, settings);
    const { status } = desiredStatus(domain, assessment, flavor, timestamp(new Date(now)));
    if (isCurrent(domain.status, status)) return;
    const write = flavor === 'stock' ? updateStatus(domain, status) : applyStatus(domain, status);
    yield* this.#execute({ action: 'report on', subject: DOMAIN, write });
  }

  *#repair(): Routine {
    const { server, flavor, now, sabotage } = this.#stage;
    const view = this.#view();
    const domainName = flavor === 'extended' ? `${DOMAIN.namespace}/${DOMAIN.name}` : undefined;
    const { doubts, recheckAt, inquiry, annotations } = planRepairPass(view, this.#doubts, now, domainName);
    this.#doubts = doubts;
    this.recheckAt = recheckAt;
    for (const step of annotations) yield* this.#execute(step);
    if (!inquiry) return;

    const isAsked = (pod: DaemonPod): boolean => (inquiry.nodeName ?? pod.nodeName) === pod.nodeName;
    const pods =
      sabotage === 'live-read' ? view.pods : yield* request(() => server.list(PODS).map(read.pod).filter(isAsked));
    if (pods instanceof ApiError) return this.process.wake();
    for (const pod of pods) this.#pods.remember(pod);
    const confirmed = inquiry.confirm(pods);
    if (confirmed.length === 0) this.#stage.reach('suspicion cleared by the live read');
    for (const { step, repairs } of confirmed) {
      if (!(yield* this.#execute(step))) continue;
      this.#doubts = afterDemotions(this.#doubts, repairs, now);
      if (repairs.prune.length > 0) this.#stage.reach('entry pruned');
      if (repairs.demote.length > 0) this.#stage.reach('entry demoted');
    }
  }

  *#tearDown(): Routine {
    if (!this.#view().domain) {
      if (!hasLeftovers(this.#view())) return;
      const live = yield* request(() => this.#stage.server.get(DOMAIN));
      if (live instanceof ApiError) return this.process.wake();
      if (live) return;
    }
    yield* this.#report({ missing: [], outdated: [] });
    for (const step of planTeardown(this.#view(), TEMPLATES)) yield* this.#execute(step);
  }

  /** Returns whether it succeeded. A failure asks for another pass. */
  *#execute({ action, subject, write }: Step): Routine<boolean> {
    const cache = this.caches.get(subject.resource.plural) as AnyReplica;
    const before = cache.get(subject);
    const isBare = this.#stage.sabotage === `${action}-guard`;
    const reply = yield* request(() => this.#stage.land({ kind: 'controller' }, isBare ? withoutGuard(write) : write));
    if (reply instanceof ApiError) {
      if (action === 'repair' && isConflict(reply)) this.#stage.reach('repair conflict');
      if (isStale(reply)) yield* cache.refresh(subject);
      this.process.wake();
      return false;
    }
    this.hasWritten = true;
    if (!reply.metadata.deletionTimestamp || reply.metadata.finalizers) cache.absorb(reply);
    else if (before) cache.forget(before);
    return true;
  }
}
