import { CLIQUES, DOMAIN_LABEL, HINT_ANNOTATION, HINT_LABEL } from '@compute-domains/api/names';
import { formatPeerSettings } from '@compute-domains/api/peer-settings';
import { cliqueRef } from '@compute-domains/daemon/membership/identity';
import { NODES, PODS } from '@compute-domains/kube/client/resource';
import type { ImexJudge } from './environment.ts';
import { DOMAIN_UIDS, domainWith } from './fixtures.ts';
import type { ModelImex } from './imex.ts';
import { type Change, isDeletion, type Stored } from './model-store.ts';
import type { Workload, WorkloadPod } from './workload.ts';
import type { World } from './world.ts';

/** What has happened around one IMEX process since it started. */
interface Life {
  readonly imex: ModelImex;
  /** When its node last ceased to have the domain's label or a hint in use. Undefined if it never has. */
  unneededAt: number | undefined;
  /** When its node last ceased to need another domain. */
  otherLeftAt: number;
  /** Its node has been without the domain's label. */
  wasUnlabelled: boolean;
  /** It has run without its entry, so a peer that joined then could not know of it. */
  wasUnlisted: boolean;
  /** It was stopped because its node no longer needed it, and not for a fault. */
  hasLeft: boolean;
  /** It has left for another domain. */
  wasHandedOver?: boolean;
}

/** A controller needs a moment to catch up after a fault has ended. */
const CATCH_UP_MS = 500;
/** The reply to a daemon's last read of its Node takes up to this long, and the other domain can leave meanwhile. */
const HAND_OVER_MS = 15;

function needs(node: Stored | undefined, domainUID: string): boolean {
  const { labels = {}, annotations = {} } = node?.metadata ?? {};
  const isHinted = labels[HINT_LABEL] === domainUID && annotations[HINT_ANNOTATION]?.includes('"inUse":true') === true;
  return labels[DOMAIN_LABEL] === undefined ? isHinted : labels[DOMAIN_LABEL] === domainUID;
}

function needsAnother(node: Stored | undefined, domainUID: string): boolean {
  return DOMAIN_UIDS.some((uid) => uid !== domainUID && needs(node, uid));
}

/** Judges what each IMEX can read, whom it meets in its clique, and when it is stopped. */
export class ImexSafety implements ImexJudge {
  readonly #world: World;
  /** Oldest first. */
  readonly #lives: Life[] = [];
  /** `domain index address` of every entry that a clique has had. */
  readonly #listed = new Set<string>();
  /** The pods that a fault had already left without a sound IMEX when they were released. */
  readonly #misled = new Set<WorkloadPod>();
  /** The cliques whose members a fault has left with different settings. */
  readonly #split = new Set<string | undefined>();

  constructor(world: World) {
    this.#world = world;
    world.server.subscribe(NODES.plural, (change) => this.#followNode(change));
    world.server.subscribe(CLIQUES.plural, (change) => this.#followClique(change));
    world.server.subscribe(PODS.plural, (change) => isDeletion(change) && this.#checkDeletion(change));
  }

  onStart(imex: ModelImex): void {
    const { server, time } = this.#world;
    const { nodeName, domainUID } = imex.self;
    const node = server.get({ resource: NODES, name: nodeName });
    if (!imex.pod.isEnding && imex.pod.domainUID !== domainUID)
      this.#world.fail(`${nodeName} started IMEX while its pod did not have the domain's label`);
    if (this.#lives.some((life) => life.imex.pod === imex.pod && life.imex.self.domainUID !== domainUID))
      this.#world.reach('node changed hands');
    this.#lives.push({
      imex,
      unneededAt: needs(node, domainUID) ? undefined : time.now,
      otherLeftAt: -Infinity,
      wasUnlabelled: node?.metadata.labels?.[DOMAIN_LABEL] !== domainUID,
      wasUnlisted: !isListed(imex, server.get(cliqueRef(imex.self))),
      hasLeft: false,
    });
    this.#checkSettings(server.get(cliqueRef(imex.self)));
  }

  onRead({ self, pod: { workspace } }: ModelImex): void {
    for (const [file, { domainUID }] of workspace.files) {
      if (domainUID !== self.domainUID)
        this.#world.fail(`the IMEX on ${self.nodeName} has another domain's ${file} file`);
    }
    for (const [index, address] of workspace.hosts) {
      if (!this.#listed.has(`${self.domainUID} ${index} ${address}`))
        this.#world.fail(`the IMEX on ${self.nodeName} has the address ${address}, which is not of its domain`);
    }
  }

  onStop(imex: ModelImex): void {
    const life = this.#lives.find((each) => each.imex === imex);
    const { nodeName, domainUID } = imex.self;
    if (!life || imex.pod.isDoomed) return;
    if (!imex.pod.isEnding && this.#wasDisplaced(imex)) {
      this.#world.reach('index lost');
      return;
    }
    if (this.#hasJob(life)) this.#world.fail(`${nodeName} stopped the IMEX on which a pod had been released`);
    if (imex.pod.endsWithLabel) return;
    life.hasLeft = true;
    if (imex.pod.isEnding) return;
    if (life.unneededAt === undefined || imex.pod.fixedDomainUID !== undefined)
      this.#world.fail(`${nodeName} stopped IMEX although no one had taken index ${imex.nodeID}`);

    // A node has one channel, so while another domain has it, no pod of this one can be released.
    const workload = this.#workloadOn(nodeName);
    const label = workload?.labels[DOMAIN_LABEL] ?? workload?.placed?.domainUID ?? domainUID;
    const node = this.#world.server.get({ resource: NODES, name: nodeName });
    life.wasHandedOver =
      label !== domainUID || needsAnother(node, domainUID) || this.#world.time.now < life.otherLeftAt + HAND_OVER_MS;
    // The kubelet plugin does not read the clique that a node has moved from.
    const isReady = workload?.isNodeReady(domainUID, imex.self.cliqueID);
    if (!life.wasHandedOver && isReady && !this.#isStaleReadyExcused(life))
      this.#world.fail(`${nodeName} stopped IMEX while the kubelet plugin could still find the node Ready`);
  }

  /** Call it when the kubelet plugin has released a pod. */
  onRelease({ nodeName }: Workload, pod: WorkloadPod): void {
    const lives = this.#lives.filter(
      ({ imex }) => imex.self.nodeName === nodeName && imex.self.domainUID === pod.domainUID,
    );
    const life = lives.findLast(({ imex }) => imex.isRunning && !imex.pod.isDoomed) ?? lives.at(-1);
    if (!life) {
      this.#world.fail(`${pod.name} was released on a node that never had its IMEX`);
      return;
    }
    const { imex } = life;
    if (imex.isRunning && !imex.pod.isEnding && life.unneededAt !== undefined) this.#world.reach('job came back');
    if (imex.pod.endsWithLabel) this.#misled.add(pod);
    else if (life.hasLeft && !this.#isStaleReadyExcused(life))
      this.#world.fail(`${pod.name} was released on an IMEX that its daemon had stopped`);
  }

  /** Only a controller keeps the status true, and its hint keeps IMEX running meanwhile. A domain that is going has none. */
  #isStaleReadyExcused({ imex, wasHandedOver, unneededAt = 0 }: Life): boolean {
    const world = this.#world;
    const domain = domainWith(world.server, imex.self.domainUID);
    if (!domain || domain.metadata.deletionTimestamp) return true;
    // Another domain's label overrules the hint, which then cannot wait for a write of the status that is held up.
    const heldUntil = wasHandedOver ? world.statusHeldUntil : 0;
    return Math.max(world.controllersExcusedUntil(), heldUntil, world.lateWriteAt) > unneededAt - CATCH_UP_MS;
  }

  #workloadOn(nodeName: string): Workload | undefined {
    return this.#world.workloads.find((workload) => workload.nodeName === nodeName);
  }

  /** Where there are no pods, the label stands for the job. The teardown of a domain takes it from under its pods. */
  #hasJob({ imex: { self }, wasUnlabelled }: Life): boolean {
    const workload = this.#workloadOn(self.nodeName);
    const domain = domainWith(this.#world.server, self.domainUID);
    const pod = workload?.placed;
    if (!domain || (domain.metadata.deletionTimestamp && !this.#world.isHeldSinceDeletion)) return false;
    if (!workload) return !wasUnlabelled;
    return pod?.state === 'running' && pod.domainUID === self.domainUID && !this.#misled.has(pod);
  }

  #checkDeletion({ before }: Change): void {
    // A rollout replaces a pod in a crash loop, since the new template may mend it. The kubelet's word on that can be old.
    if (before?.status?.containerStatuses?.[0]?.state?.waiting) {
      for (const { pod } of this.#world.machines) if (pod?.ref.name === before.metadata.name) pod.isDoomed = true;
    }
    const life = this.#lives.find(({ imex }) => imex.isRunning && imex.pod.ref.name === before?.metadata.name);
    if (life && !life.imex.pod.isDoomed && this.#hasJob(life))
      this.#world.fail(`the daemon pod on ${life.imex.self.nodeName} was taken from its job`);
  }

  #followNode({ before, after }: Change): void {
    for (const life of this.#lives) {
      const { nodeName, domainUID } = life.imex.self;
      if (nodeName !== after?.metadata.name || !life.imex.isRunning) continue;
      life.wasUnlabelled ||= after.metadata.labels?.[DOMAIN_LABEL] !== domainUID;
      if (needsAnother(before, domainUID)) life.otherLeftAt = this.#world.time.now;
      if (needs(before, domainUID) && !needs(after, domainUID)) life.unneededAt = this.#world.time.now;
    }
  }

  #followClique({ before, after }: Change): void {
    const { name, labels } = (after ?? before)?.metadata ?? {};
    for (const { index, ipAddress } of after?.daemons ?? [])
      this.#listed.add(`${labels?.[DOMAIN_LABEL]} ${index} ${ipAddress}`);
    for (const life of this.#lives) {
      if (life.imex.isRunning && cliqueRef(life.imex.self).name === name)
        life.wasUnlisted ||= !isListed(life.imex, after);
    }
  }

  /** After a restore. */
  followCliques(): void {
    for (const life of this.#lives)
      life.wasUnlisted ||= !isListed(life.imex, this.#world.server.get(cliqueRef(life.imex.self)));
  }

  /** A running IMEX is never restarted for its peers, so the settings can differ once a fault has erased a member. */
  #checkSettings(clique: Stored | undefined): void {
    const name = clique?.metadata.name;
    const members = this.#lives.filter(({ imex }) => cliqueRef(imex.self).name === name && imex.isRunning);
    const settings = new Set(members.map(({ imex }) => formatPeerSettings(imex.self)));
    if (members.some(({ imex }) => formatPeerSettings(imex.self) !== formatPeerSettings(imex.pod.self)))
      this.#world.reach("peers' settings used");
    if (settings.size > 1 && members.some(({ wasUnlisted }) => wasUnlisted)) this.#split.add(name);
    else if (settings.size === 1 && members.length === 1) this.#split.delete(name);
    if (settings.size > 1 && !this.#split.has(name)) this.#world.fail(`the members of ${name} have different settings`);
  }

  /** Whether someone else has had its index or its node's entry since it joined. */
  #wasDisplaced({ self, nodeID, servedSince }: ModelImex): boolean {
    const { nodeName, podIP } = self;
    const { name } = cliqueRef(self);
    const versions = this.#world.server.journal.flatMap(({ after }, position) =>
      after?.metadata.name === name ? { position, entries: after.daemons ?? [] } : [],
    );
    const since = Math.max(
      0,
      versions.findLastIndex(({ position }) => position < servedSince),
    );
    const entries = versions.slice(since).map((version) => version.entries);
    const joined = entries.findIndex((all) =>
      all.some(({ ipAddress, index }) => ipAddress === podIP && index === nodeID),
    );
    return entries
      .slice(joined)
      .flat()
      .some((entry) =>
        entry.nodeName === nodeName ? entry.ipAddress !== podIP || entry.index !== nodeID : entry.index === nodeID,
      );
  }
}

function isListed({ self }: ModelImex, clique: Stored | undefined): boolean {
  return clique?.daemons?.some(({ ipAddress }) => ipAddress === self.podIP) ?? false;
}
