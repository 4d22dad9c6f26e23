import { setTimeout as pause } from 'node:timers/promises';
import { CLIQUES } from '@compute-domains/api/names';
import { isAbsent } from '@compute-domains/kube/client/api-error';
import { refTo } from '@compute-domains/kube/client/resource';
import { startWebhook } from '../harness/control-plane/webhook-server.ts';
import type { DomainHandle } from '../harness/domain-handle.ts';
import { WITHDRAWAL_MS } from '../harness/invariants/withdrawal.ts';
import { isWrite } from '../harness/network/interceptor.ts';
import type { Link } from '../harness/network/link.ts';
import type { SimNode } from '../harness/nodes/sim-node.ts';
import type { SimPod } from '../harness/nodes/sim-pod.ts';
import { type Child, signalQuietly } from '../harness/processes/child.ts';
import type { WallClock } from '../harness/processes/wall-clock.ts';
import { until } from '../harness/wait.ts';
import type { LinkedController, World } from '../harness/world.ts';
import type { Tenants } from './tenants.ts';

/** Who a fault may hit. The mortals may be killed; the others live from start to end, so that a leak would show. */
export interface Targets {
  readonly world: World;
  readonly domain: DomainHandle;
  readonly tenants: Tenants;
  readonly node: SimNode;
  readonly mortalNode: SimNode;
  readonly controller: LinkedController;
  readonly mortalController: LinkedController;
  /** The node's or the controller's. */
  readonly link: Link;
  /** The wall clocks of `node` and `controller`. */
  readonly clocks: { readonly daemon: WallClock; readonly controller: WallClock };
}

export type Heal = () => unknown;

export interface Fault {
  readonly name: string;
  /** How often it is drawn, relative to the others. */
  readonly weight: number;
  /** It shares its round with no other fault. */
  readonly alone?: true;
  readonly inject: (targets: Targets) => Heal | undefined | Promise<Heal | undefined>;
}

const CLOCK_STEP_MS = 60_000;
/** Longer than a withdrawal may take, so that one which waits for the webhook breaks invariant 9. */
const WEBHOOK_DELAY_MS = WITHDRAWAL_MS + 2000;
/** Longer than the controller lets a pod wait before it takes the plugin to have given up. */
const STRANDED_MS = 31_000;
/** More than the cluster writes while it recovers, so that a watch which resumes after a restore would stay blind. */
const WRITES_LOST_IN_RESTORE = 300;

/** It goes through `Child`, which records the time for the invariants. */
function freeze(program: Child | undefined): Heal {
  program?.signal('SIGSTOP');
  return () => program?.signal('SIGCONT');
}

function freezeImex({ node }: Targets): Heal | undefined {
  const pid = node.imex()?.pid;
  if (!pid) return undefined;
  signalQuietly(pid, 'SIGSTOP');
  return () => signalQuietly(pid, 'SIGCONT');
}

/** A step is never undone, as on a real machine. */
function stepClock(owner: keyof Targets['clocks'], ms: number): Fault['inject'] {
  return ({ clocks }) => clocks[owner].step(ms).then(() => undefined);
}

/** The webhook outlasts the other faults of its round, so the programs must recover from those while it is slow. */
function slowWebhook(plural: readonly string[]): Fault['inject'] {
  return async ({ world }) => {
    let heal = (): void => {};
    const healed = new Promise<void>((resolve) => (heal = resolve));
    const remove = await startWebhook(world.plane, { operation: '*', plural, failOpen: true }, async (username) => {
      // The harness's own writes inject the other faults, and must not wait.
      if (username.startsWith('system:serviceaccount:')) await healed;
      return { allowed: true };
    });
    return async () => {
      await pause(WEBHOOK_DELAY_MS);
      heal();
      await remove();
    };
  };
}

/** The snapshot shows a node as NotReady that has recovered since, so the programs must notice the restore to mend it. */
async function restoreEtcd({ world, domain, tenants, node }: Targets): Promise<Heal> {
  const untilNodeIs = (status: string): Promise<unknown> =>
    until(`${node.name} to be ${status}`, () =>
      [domain.entry(node), domain.row(node)].every((record) => record?.status === status),
    );
  await tenants.untilQuiet();
  node.setImexFaults({ exitAtStart: 'down for the snapshot' });
  node.killImex();
  await untilNodeIs('NotReady');
  const snapshot = await world.snapshotEtcd();
  node.setImexFaults();
  await world.writeElsewhere(WRITES_LOST_IN_RESTORE);
  await untilNodeIs('Ready');
  return () => world.restoreEtcd(snapshot);
}

function onPod(act: (pod: SimPod, world: World) => Promise<unknown>): Fault['inject'] {
  return ({ mortalNode: { pod }, world }) => {
    pod?.dismiss();
    const done = pod && act(pod, world);
    return () => done;
  };
}

function onLink(act: (link: Link) => void): Fault['inject'] {
  return ({ link }) => {
    act(link);
    return () => {
      link.tcp.delayMs = 0;
      link.tcp.open();
    };
  };
}

function endController(signal: 'SIGKILL' | 'SIGTERM'): Fault['inject'] {
  return ({ mortalController }) => {
    mortalController.signal(signal);
    return () => mortalController.stop();
  };
}

/** Freezes the leader until another has taken over. */
async function deposeLeader(world: World): Promise<Heal> {
  const alive = world.controllers.filter(({ exit }) => !exit);
  const leader = await until(
    'a leader',
    async () => alive[(await Promise.all(alive.map((each) => each.isLeader()))).indexOf(true)],
  );
  const thaw = freeze(leader);
  await until('a takeover', () => alive.find((other) => other !== leader)?.isLeader());
  return thaw;
}

function onTenants(turn: (tenants: Tenants, world: World) => Promise<void>): Fault['inject'] {
  return ({ tenants, world }) => tenants.queue(() => turn(tenants, world));
}

async function restartThroughTakeover(tenants: Tenants, world: World): Promise<void> {
  const [thaw] = await Promise.all([deposeLeader(world), tenants.handOver()]);
  thaw();
  await tenants.restart('deleted');
}

export const FAULTS: readonly Fault[] = [
  { name: 'IMEX killed', weight: 10, inject: ({ node }) => void node.killImex() },
  { name: 'IMEX frozen', weight: 4, inject: freezeImex },
  { name: 'daemon killed', weight: 8, inject: onPod((pod) => pod.endContainer('SIGKILL')) },
  { name: 'daemon sent SIGTERM', weight: 6, inject: onPod((pod) => pod.endContainer('SIGTERM')) },
  { name: 'daemon frozen', weight: 6, inject: ({ node }) => freeze(node.pod?.daemon) },
  { name: 'pod deleted', weight: 6, inject: onPod((pod, { api }) => api.delete(pod.ref).then(() => pod.done)) },
  {
    name: 'pod force-deleted',
    weight: 6,
    inject: onPod((pod, { api }) => api.delete(pod.ref, { gracePeriodSeconds: 0 }).then(() => pod.done)),
  },
  {
    name: 'clique deleted',
    weight: 6,
    inject: ({ world, domain, node }) => world.api.delete(domain.cliqueRef(node.cliqueID)).then(() => undefined),
  },
  {
    name: 'entry erased',
    weight: 6,
    async inject({ world, domain, node }) {
      const erase = world.tamper(domain.cliqueRef(node.cliqueID), (clique) => {
        clique.daemons = clique.daemons.filter(({ nodeName }) => nodeName !== node.name);
      });
      // An earlier fault of the round may have deleted the clique.
      await erase.catch((error: unknown) => isAbsent(error) || Promise.reject(error));
      return undefined;
    },
  },
  {
    name: 'claim template deleted',
    weight: 2,
    async inject({ world }) {
      for (const template of world.recorder.templates.current.slice(0, 1))
        await world.api.delete(refTo(world.templates, template));
      return undefined;
    },
  },
  { name: 'controller killed', weight: 3, inject: endController('SIGKILL') },
  { name: 'controller sent SIGTERM', weight: 3, inject: endController('SIGTERM') },
  {
    name: 'controller frozen',
    weight: 3,
    inject: ({ controller }) => freeze(controller),
  },
  { name: 'leader frozen past its lease', weight: 1, alone: true, inject: ({ world }) => deposeLeader(world) },
  { name: 'job finished and submitted again', weight: 4, inject: onTenants((tenants) => tenants.restart('finished')) },
  { name: 'job deleted and submitted again', weight: 4, inject: onTenants((tenants) => tenants.restart('deleted')) },
  {
    name: 'job force-deleted and submitted again',
    weight: 4,
    inject: onTenants((tenants) => tenants.restart('force-deleted')),
  },
  { name: "job followed by another domain's", weight: 6, inject: onTenants((tenants) => tenants.handOver()) },
  { name: 'job gone for longer than its keep-warm', weight: 2, inject: onTenants((tenants) => tenants.coolDown()) },
  { name: "job's protected domain deleted", weight: 3, inject: onTenants((tenants) => tenants.deleteDomainUnderJob()) },
  { name: 'jobs started through a takeover', weight: 1, alone: true, inject: onTenants(restartThroughTakeover) },
  {
    name: 'job stranded',
    weight: 1,
    alone: true,
    inject: onTenants((tenants) => tenants.strand(() => pause(STRANDED_MS))),
  },
  {
    name: 'job stranded through a takeover',
    weight: 1,
    alone: true,
    inject: onTenants((tenants, world) => tenants.strand(async () => (await deposeLeader(world))())),
  },
  { name: 'connections cut', weight: 10, inject: onLink(({ tcp }) => tcp.cut()) },
  { name: 'connections silenced', weight: 1, inject: onLink(({ tcp }) => tcp.silence()) },
  { name: '400 ms of delay', weight: 5, inject: onLink(({ tcp }) => Object.assign(tcp, { delayMs: 400 })) },
  { name: 'watches stalled', weight: 5, inject: ({ link }) => link.http.stallWatches(/./) },
  { name: 'watches expired', weight: 3, inject: ({ link }) => void link.http.failWatches(/./, 410) },
  {
    name: '429 answers',
    weight: 3,
    inject: ({ link }) => link.http.intercept(() => ({ answer: 429, retryAfterSeconds: 1 })),
  },
  { name: '503 answers', weight: 3, inject: ({ link }) => link.http.intercept(() => ({ answer: 503 })) },
  {
    name: 'replies lost',
    weight: 4,
    inject: ({ link }) => link.http.intercept((request) => (isWrite(request) ? { loseReply: true } : undefined)),
  },
  { name: "daemon's clock stepped back", weight: 3, inject: stepClock('daemon', -CLOCK_STEP_MS) },
  { name: "daemon's clock stepped forward", weight: 2, inject: stepClock('daemon', CLOCK_STEP_MS) },
  { name: "controller's clock stepped back", weight: 2, inject: stepClock('controller', -CLOCK_STEP_MS) },
  { name: "controller's clock stepped forward", weight: 2, inject: stepClock('controller', CLOCK_STEP_MS) },
  { name: 'slow webhook on cliques', weight: 1, inject: slowWebhook([CLIQUES.plural]) },
  { name: 'slow webhook on children', weight: 1, inject: slowWebhook(['daemonsets', 'resourceclaimtemplates']) },
  { name: 'slow webhook on events', weight: 1, inject: slowWebhook(['events']) },
  { name: 'etcd restored', weight: 1, alone: true, inject: restoreEtcd },
  {
    name: 'API server restarted',
    weight: 1,
    alone: true,
    async inject({ world }) {
      const { plane } = world;
      // After an outage Kubernetes' own controllers back off for up to a minute. They are not under test, so the
      // controller manager is restarted too.
      await Promise.all([plane.killApiServer(), plane.stopControllerManager()]);
      return async () => {
        await world.restoreApiServer();
        plane.startControllerManager();
      };
    },
  },
];
