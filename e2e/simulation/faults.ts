import { CLIQUES, DOMAIN_LABEL } from '@compute-domains/api/names';
import { READINESS_GRACE_MS } from '@compute-domains/controller/cliques/plan';
import { DAEMON_SETS, refTo } from '@compute-domains/kube/client/resource';
import { Controller } from './controller.ts';
import { DOMAIN, TEMPLATES } from './stage.ts';
import type { World } from './world.ts';

export interface Fault {
  readonly weight: number;
  /** `target` is any number: it chooses among whatever the fault can hit at that moment. */
  inject(world: World, target: number): void;
}

function pick<T>(choices: readonly T[], target: number): T | undefined {
  return choices[target % choices.length];
}

function fault(weight: number, inject: Fault['inject']): Fault {
  return { weight, inject };
}

/** Gentlest first, since a failing schedule shrinks towards the top. */
export const FAULTS = {
  nothing: fault(6, () => {}),
  passTime: fault(3, (world) => world.passTime(READINESS_GRACE_MS)),
  resumeAll: fault(4, ({ stalled }) => stalled.clear()),
  stall: fault(8, ({ agents, stalled }, target) => stalled.add(pick(agents, target)?.name ?? '')),
  stallPodWatch: fault(3, ({ stalled }, target) => stalled.add(`controller-${target % 2} pods`)),
  stallProgram: fault(4, ({ controllers, daemons, stalled }, target) => {
    stalled.add(pick([...controllers, ...daemons], target)?.process.name ?? '');
  }),
  relist: fault(2, ({ controllers, daemons }, target) => {
    const caches = [...controllers.flatMap(({ caches }) => [...caches.values()]), ...daemons.map(({ cache }) => cache)];
    pick(caches, target)?.relist();
  }),
  cutConnections: fault(6, (world) => {
    for (const { process } of [...world.controllers, ...world.daemons]) {
      if (process.timeOut() === 'reply') world.reach('reply lost');
    }
  }),
  landStrayRequest: fault(5, (world, target) => world.landStray(target % world.strays.length)),
  restartController: fault(3, (world, target) => {
    world.controllers[target % 2]?.process.interrupt();
    world.controllers[target % 2] = new Controller(`controller-${target % 2}`, world);
  }),
  crashImex: fault(3, ({ daemons }, target) => pick(daemons, target)?.crashImex()),
  killDaemon: fault(3, ({ machines }, target) => pick(machines, target)?.killDaemon()),
  crashLoop: fault(2, ({ machines, stalled }, target) => {
    pick(machines, target)?.killDaemon();
    stalled.add(`${pick(machines, target)?.name} runtime`);
  }),
  deletePod: fault(4, ({ machines }, target) => pick(machines, target)?.deletePod()),
  forceDeletePod: fault(4, ({ machines }, target) => pick(machines, target)?.forceDeletePod(false)),
  orphanDaemon: fault(3, ({ machines }, target) => pick(machines, target)?.forceDeletePod(true)),
  terminateOrphans: fault(1, ({ machines }) => {
    for (const daemon of machines.flatMap(({ orphans }) => orphans)) daemon.terminate();
  }),
  reuseAddresses: fault(2, ({ machines }) => {
    for (const machine of machines) machine.reusesAddress = true;
  }),
  moveNode: fault(2, ({ machines }, target) => {
    const machine = pick(machines, target);
    if (machine) machine.cliqueID = machine.cliqueID === 'a' ? 'b' : 'a';
    machine?.forceDeletePod(false);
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
  deleteChild: fault(1, ({ server }, target) => {
    const children = [TEMPLATES, DAEMON_SETS].flatMap((kind) => server.list(kind).map((child) => refTo(kind, child)));
    const child = pick(children, target);
    if (child) server.remove(child);
  }),
  losePower: fault(1, ({ machines }, target) => pick(machines, target)?.losePower()),
  relabelNode: fault(1, ({ server, machines }, target) => {
    const machine = pick(machines, target);
    if (machine) server.edit(machine.ref, { metadata: { labels: { [DOMAIN_LABEL]: 'another-domain' } } });
  }),
  deleteDomain: fault(1, ({ server }) => server.remove(DOMAIN)),
} as const satisfies Record<string, Fault>;

export type FaultName = keyof typeof FAULTS;
