import { CLIQUES, DOMAIN_LABEL, DOMAINS, HINT_ANNOTATION, KEEP_WARM_ANNOTATION } from '@compute-domains/api/names';
import type { ControllerSettings } from '@compute-domains/controller/flags';
import { DAEMON_SETS, EVENTS, NODES, PODS, refTo } from '@compute-domains/kube/client/resource';
import { CALL_LIMIT_MS } from '../real-nodes/plugin/rules.ts';
import { prepareRollback, setUpAsEarlierController, tearDownAsEarlierController } from './earlier-controller.ts';
import type { RequestFault } from './environment.ts';
import {
  ANOTHER_DOMAIN_UID,
  CHILDREN,
  CLAIMS,
  DOMAIN,
  DOMAIN_UID,
  DOMAIN_UIDS,
  domainWith,
  GANG_NAMESPACE,
  HOLDER,
  KEEP_WARM_SECONDS,
  POOL_LABEL,
  RESIDENTS,
} from './fixtures.ts';
import { Machine } from './machine.ts';
import type { Program } from './program.ts';
import type { Workload } from './workload.ts';
import type { World } from './world.ts';

export interface Fault {
  readonly weight: number;
  /** `target` is any number: it chooses among whatever the fault can hit. A fault that lasts does so for `ms`. */
  inject(world: World, target: number, ms: number): void;
}

/** The longest back-offs: of a list after a broken watch or a daemon's write, and of a reconcile. */
const RETRY_MS = 5000;
const RECONCILE_RETRY_MS = 10_000;
/** Enough for a pod to end and its daemon to leave. */
const DRAIN_MS = 4000;
/** More than the status reconciler has workers. */
const CROWD = 17;

function pick<T>(choices: readonly T[], target: number): T | undefined {
  return choices[target % choices.length];
}

function fault(weight: number, inject: Fault['inject']): Fault {
  return { weight, inject };
}

/** A fault of the server that has nothing to do with the status, and so excuses no late withdrawal from it. */
function onRequests(weight: number, effect: RequestFault['effect'], matches: RequestFault['matches']): Fault {
  return fault(weight, ({ requestFaults, time }, _, ms) =>
    requestFaults.push({ matches, effect, until: time.now + ms }),
  );
}

function stallWatch({ time }: World, program: Program | undefined, plural: string, ms: number): void {
  const stalls = program?.client.stalledWatches;
  stalls?.set(plural, Math.max(stalls.get(plural) ?? 0, time.now + ms));
  program?.excuseFor(ms);
}

function replaceController(world: World, target: number, end: (controller: Program) => void): void {
  const old = world.controllers[target % 2];
  if (old) end(old);
  world.controllers[target % 2] = world.newController();
}

/** A quarter of the deletions are forced, so that the next pod is placed while the channel is still prepared. */
function replacePod({ workloads }: World, target: number, domainUID: string): void {
  const workload = pick(workloads, target);
  workload?.end(target >= 45);
  workload?.submit(domainUID);
}

function replaceControllers(world: World): void {
  for (const number of [0, 1]) replaceController(world, number, (old) => old.terminate());
}

function upgrade(world: World, values: Partial<ControllerSettings>): void {
  world.values = { ...world.values, ...values };
  replaceControllers(world);
}

function newerImage({ values }: World): Partial<ControllerSettings> {
  return { image: `${values.image ?? 'image'}-newer` };
}

/** For a fault whose later steps would otherwise come after the world has been taken for settled. */
function later(world: World, ms: number, step: () => void): void {
  world.time.after(ms, step);
  world.faultsEndAt = Math.max(world.faultsEndAt, world.time.now + ms);
}

/** Ends a node's job, and calls back once its hint is no longer in use. */
function afterJob(world: World, target: number, step: (workload: Workload, domainUID: string) => void): void {
  const workload = pick(world.workloads, target);
  const domainUID = workload?.placed?.domainUID;
  if (!workload || !domainUID) return;
  workload.end(true);
  const unsubscribe = world.server.subscribe(NODES.plural, ({ after }) => {
    const { name, labels, annotations } = after?.metadata ?? {};
    if (name !== workload.nodeName || labels?.[DOMAIN_LABEL] || annotations?.[HINT_ANNOTATION]?.includes('true'))
      return;
    unsubscribe();
    later(world, 10, () => step(workload, domainUID));
  });
  world.time.after(5000, unsubscribe);
}

function relabelNode(world: World, target: number): void {
  const { server, machines, shape } = world;
  replacePod(world, target, ANOTHER_DOMAIN_UID);
  const machine = shape.job ? undefined : pick(machines, target);
  if (machine) server.edit(machine.ref, { metadata: { labels: { [DOMAIN_LABEL]: ANOTHER_DOMAIN_UID } } });
}

const isRead: RequestFault['matches'] = ({ verb, lane }) => verb === 'list' && lane !== 'informers';

/** Gentlest first, since a failing schedule shrinks towards the top. */
export const FAULTS = {
  nothing: fault(3, () => {}),
  repeatEntryWrites: fault(1, (world, target, ms) => {
    for (const { client } of world.daemons) client.repeatsUntil = world.time.now + DRAIN_MS;
    later(world, 2 * DRAIN_MS, () => {});
    afterJob(world, target, (workload, domainUID) => later(world, ms % 2000, () => workload.submit(domainUID)));
  }),
  stepClock: fault(4, (world, target) => {
    const clock = pick(world.programs, target >> 1)?.clock;
    if (!clock) return;
    clock.wallOffsetMs += target % 2 ? 60_000 : -60_000;
  }),
  slowEvents: onRequests(2, 'hold', ({ plural }) => plural === EVENTS.plural),
  failingEvents: onRequests(1, 'fail', ({ plural }) => plural === EVENTS.plural),
  slowChildren: onRequests(
    2,
    'hold',
    ({ verb, plural }) => verb !== 'list' && [...CHILDREN.keys()].some((kind) => kind.plural === plural),
  ),
  slowReads: onRequests(2, 'hold', isRead),
  failingReads: onRequests(2, 'fail', isRead),
  slowCliques: fault(3, (world, _, ms) => {
    const until = world.time.now + ms;
    world.requestFaults.push({
      matches: ({ verb, plural }) => verb !== 'list' && plural === CLIQUES.plural,
      effect: 'hold',
      until,
    });
    world.cliquesHeldUntil = Math.max(world.cliquesHeldUntil, until);
  }),
  slowStatus: fault(3, (world, target, ms) => {
    const until = world.time.now + ms;
    const matches: RequestFault['matches'] = ({ verb, plural }) => verb !== 'list' && plural === DOMAINS.plural;
    world.requestFaults.push({ matches, effect: 'hold', until });
    world.statusHeldUntil = Math.max(world.statusHeldUntil, until);
    if (target % 2) pick(world.workloads, target >> 1)?.end(false);
  }),
  crowd: fault(1, ({ server, requestFaults, time }, _, ms) => {
    requestFaults.push({ matches: ({ namespace }) => namespace === 'crowd', effect: 'hold', until: time.now + ms });
    for (let number = 0; number < CROWD; number++) {
      server.write({
        verb: 'create',
        target: { resource: DOMAINS, namespace: 'crowd' },
        body: { metadata: { name: `other-${number}` } },
      });
    }
  }),
  stallKubelet: fault(5, ({ machines }, target, ms) =>
    pick(machines, target)?.stall(pick(['scheduling', 'runtime', 'status'] as const, target >> 2) ?? 'status', ms),
  ),
  stallPodWatch: fault(5, (world, target, ms) => stallWatch(world, pick(world.controllers, target), PODS.plural, ms)),
  stallCliqueWatch: fault(5, (world, target, ms) =>
    stallWatch(world, pick(world.programs, target), CLIQUES.plural, ms),
  ),
  stallOtherWatch: fault(3, (world, target, ms) => {
    const plural = pick([DOMAINS.plural, NODES.plural, DAEMON_SETS.plural, CLAIMS.plural], target >> 1) ?? '';
    stallWatch(world, pick(world.controllers, target), plural, ms);
  }),
  stallDaemonWatch: fault(3, (world, target, ms) =>
    stallWatch(world, pick(world.daemons, target >> 1), target % 2 ? NODES.plural : PODS.plural, ms),
  ),
  freeze: fault(4, ({ programs, time }, target, ms) => {
    const program = pick(programs, target);
    if (program) program.clock.frozenUntil = Math.max(program.clock.frozenUntil, time.now + ms);
    program?.excuseFor(ms);
  }),
  holdRequests: fault(4, ({ programs, time }, target, ms) => {
    const program = pick(programs, target);
    program?.client.requestFaults.push({
      matches: ({ verb }) => verb !== 'list',
      effect: 'hold',
      until: time.now + ms,
    });
    program?.excuseFor(ms);
  }),
  failRequests: fault(2, ({ programs, time }, target, ms) => {
    const program = pick(programs, target);
    program?.client.requestFaults.push({ matches: () => true, effect: 'fail', until: time.now + ms });
    program?.excuseFor(ms + RECONCILE_RETRY_MS);
  }),
  cutConnections: fault(6, ({ programs }, target) => {
    for (const program of target % 2 ? programs : programs.filter((each) => each === pick(programs, target >> 1))) {
      program.client.cutConnections(true);
      program.excuseAfterCut(RETRY_MS);
    }
  }),
  // An API server that has just started forbids lists until it has read its roles.
  forbidClaims: fault(2, ({ controllers, time }, _, ms) => {
    const matches: RequestFault['matches'] = ({ plural }) => plural === CLAIMS.plural;
    for (const controller of controllers) {
      controller.client.requestFaults.push({ matches, effect: 'forbid', until: time.now + ms / 4 });
      controller.client.cutConnections(true);
      controller.excuseAfterCut(ms / 4 + RETRY_MS);
    }
  }),
  restoreBackup: fault(2, (world, target) => {
    world.restoreBackup(1 + target);
    for (const program of world.programs) program.excuseAfterCut(RETRY_MS);
  }),
  stopController: fault(3, (world, target) => replaceController(world, target, (old) => old.terminate())),
  killController: fault(2, (world, target) => replaceController(world, target, (old) => old.kill())),
  crashImex: fault(5, ({ daemons }, target) => pick(daemons, target)?.crashImex()),
  failFiles: fault(1, ({ daemons, time }, target, ms) =>
    Object.assign(pick(daemons, target)?.pod.workspace ?? {}, { failsUntil: time.now + ms }),
  ),
  throwInDaemon: fault(2, ({ daemons }, target) => Object.assign(pick(daemons, target) ?? {}, { throwsNext: true })),
  killDaemon: fault(3, ({ machines }, target) => pick(machines, target)?.killDaemon()),
  crashLoop: fault(2, ({ machines }, target, ms) => {
    pick(machines, target)?.killDaemon();
    pick(machines, target)?.stall('runtime', ms);
  }),
  deletePod: fault(4, ({ machines }, target) => pick(machines, target)?.deletePod()),
  forceDeletePod: fault(4, ({ machines }, target) => pick(machines, target)?.forceDeletePod(false)),
  orphanDaemon: fault(3, ({ machines }, target) => pick(machines, target)?.forceDeletePod(true)),
  terminateOrphans: fault(1, ({ machines }) => {
    for (const daemon of machines.flatMap(({ orphans }) => orphans)) daemon.terminate();
  }),
  secondPod: fault(1, (world, target, ms) => {
    const { machines, time } = world;
    const first = pick(machines, target);
    if (!first?.powered) return;
    const second = new Machine(machines.length, first.name, first.cliqueID, world);
    machines.push(second);
    time.after(ms, () => {
      second.isRetired = true;
      second.forceDeletePod(false);
      second.notice();
    });
  }),
  reuseAddresses: fault(2, ({ machines }) => {
    for (const machine of machines) machine.reusesAddress = true;
  }),
  moveNode: fault(2, ({ machines }, target) => {
    const machine = pick(machines, target);
    if (!machine) return;
    machine.cliqueID = machine.cliqueID === 'a' ? 'b' : 'a';
    machine.setDiscoveryLabels(true);
    // An idle daemon is left to notice by itself.
    if (machine.pod?.domainUID) machine.forceDeletePod(false);
  }),
  eraseEntry: fault(3, ({ server }, target) => {
    const clique = pick(server.list(CLIQUES), target);
    const erased = pick(clique?.daemons ?? [], target >> 1);
    if (clique) server.edit(refTo(CLIQUES, clique), { daemons: clique.daemons?.filter((entry) => entry !== erased) });
  }),
  deleteClique: fault(3, ({ server }, target) => {
    const clique = pick(server.list(CLIQUES), target);
    if (clique) server.remove(refTo(CLIQUES, clique));
  }),
  deleteChild: fault(1, ({ server, machines }, target) => {
    const children = [...CHILDREN].flatMap((kind) => server.list(kind).map((child) => refTo(kind, child)));
    const child = pick(
      children.filter(({ namespace }) => namespace !== GANG_NAMESPACE),
      target,
    );
    if (!child) return;
    // An adopted daemon has no other owner than its DaemonSet.
    const uid = server.get(child)?.metadata.labels?.[DOMAIN_LABEL];
    for (const pod of child.resource === DAEMON_SETS && uid ? machines.flatMap(({ pods }) => pods) : [])
      pod.isDoomed ||= pod.fixedDomainUID === uid;
    server.remove(child);
  }),
  deleteHolder: fault(1, ({ server }) => server.remove(HOLDER)),
  deleteDaemonSet: fault(1, ({ server }) => server.remove(RESIDENTS)),
  loseDiscoveryLabels: fault(2, (world, target, ms) => {
    const machine = pick(world.machines, target);
    machine?.setDiscoveryLabels(false);
    if (target < 45) later(world, ms, () => machine?.setDiscoveryLabels(true));
  }),
  cordon: fault(2, (world, target, ms) => {
    const machine = pick(world.machines, target >> 1);
    machine?.setCordon(true);
    if (target % 2) world.workloads.find(({ nodeName }) => nodeName === machine?.name)?.end(false);
    if (target < 45) later(world, (target % 2) * DRAIN_MS + ms, () => machine?.setCordon(false));
  }),
  losePower: fault(1, ({ machines }, target) => pick(machines, target)?.losePower()),
  staleTakeover: fault(1, (world, target, ms) => {
    const leader = world.controllers.findIndex(({ manager }) => manager.isLeader);
    stallWatch(world, world.controllers[1 - leader], PODS.plural, 2000 + ms);
    pick(world.machines, target)?.losePower();
    world.time.after(300, () => world.controllers[leader]?.terminate());
    // Its replacement comes late, so that it is the standby that takes over.
    world.time.after(2000, () => replaceController(world, Math.max(0, leader), (old) => old.terminate()));
  }),
  restartJob: fault(5, (world, target) => replacePod(world, target, DOMAIN_UID)),
  endJob: fault(3, ({ workloads }, target) => pick(workloads, target)?.end(target >= 45)),
  returnToLeavingDaemon: fault(3, (world, target, ms) =>
    afterJob(world, target, (workload, domainUID) => {
      const daemon = world.daemons.find(({ pod }) => pod.self.nodeName === workload.nodeName);
      stallWatch(world, daemon, NODES.plural, ms + 1500);
      later(world, ms + 1500, () => {});
      workload.submit(domainUID);
    }),
  ),
  changeKeepWarm: fault(1, ({ server }, target) => {
    server.edit(DOMAIN, {
      metadata: { annotations: { [KEEP_WARM_ANNOTATION]: `${pick(KEEP_WARM_SECONDS, target)}s` } },
    });
  }),
  strandPod: fault(1, (world, target, ms) => {
    const machine = world.machines.find(({ name }) => name === pick(world.workloads, target)?.nodeName);
    if (!machine) return;
    machine.killDaemon();
    machine.stall('runtime', CALL_LIMIT_MS + ms);
    world.faultsEndAt = Math.max(world.faultsEndAt, world.time.now + CALL_LIMIT_MS + ms);
    replacePod(world, target, DOMAIN_UID);
  }),
  upgrade: fault(1, (world) => upgrade(world, newerImage(world))),
  changePeerSettings: fault(2, (world, target) =>
    upgrade(world, {
      dnsNameFormat: target % 2 ? 'plain' : 'hashed',
      overrides: new Map([['LOG_LEVEL', String(target % 3)]]),
    }),
  ),
  changePlacement: fault(1, (world, target) =>
    upgrade(world, { daemonNodeSelector: target % 3 === 2 ? {} : { [POOL_LABEL]: String(target % 3) } }),
  ),
  upgradeBeforeJob: fault(2, (world, target, ms) =>
    afterJob(world, target, (workload) => {
      const matches: RequestFault['matches'] = ({ verb, plural }) => verb === 'delete' && plural === PODS.plural;
      world.requestFaults.push({ matches, effect: 'hold', until: world.time.now + 4000 + ms });
      later(world, 4000 + ms, () => {});
      upgrade(world, newerImage(world));
      later(world, 2000 + ms / 2, () => workload.submit(pick(DOMAIN_UIDS, target >> 2) ?? DOMAIN_UID));
    }),
  ),
  rollBack: fault(4, (world, target, ms) => {
    const { controllers, server, time, shape } = world;
    if (!shape.job) return;
    for (const controller of controllers) controller.terminate();
    time.after(ms / 2, () => {
      // Two controllers must never run at once, so the operator waits for ours to have gone.
      if (world.programs.some((program) => controllers.some((controller) => controller === program))) return;
      if (target % 4 > 0) {
        // The operator's patch evicts these pods, and no controller is there to take their Ready out of the status.
        for (const { pod, labels } of world.machines) if (pod && !labels[DOMAIN_LABEL]) pod.isDoomed = true;
        prepareRollback(server);
      }
      if (target % 3 === 0 || server.get(DOMAIN)?.metadata.deletionTimestamp) tearDownAsEarlierController(server);
      for (const uid of DOMAIN_UIDS) {
        const domain = domainWith(server, uid);
        if (domain && !domain.metadata.deletionTimestamp) setUpAsEarlierController(server, uid);
      }
    });
    time.after(ms, () => replaceControllers(world));
  }),
  relabelNode: fault(5, relabelNode),
  deleteUnderNewPod: fault(1, (world, target, ms) => {
    const { workloads, time, server } = world;
    if (workloads.length === 0) return;
    for (const workload of workloads) workload.end(true);
    time.after(50, () => {
      for (const controller of world.controllers) stallWatch(world, controller, CLAIMS.plural, 1000 + ms);
      pick(workloads, target)?.submit(DOMAIN_UID);
    });
    time.after(600, () => server.remove(DOMAIN));
    world.faultsEndAt = Math.max(world.faultsEndAt, time.now + 1050 + ms);
  }),
  deleteDomain: fault(1, (world, target, ms) => {
    // Half of the time a node has just moved on to another domain, and the controllers have yet to see that.
    if (target % 2) {
      for (const controller of world.controllers) stallWatch(world, controller, NODES.plural, ms);
      relabelNode(world, target >> 1);
    }
    world.server.remove(DOMAIN);
  }),
} as const satisfies Record<string, Fault>;

export type FaultName = keyof typeof FAULTS;
