import { isAbsent } from '@compute-domains/kube/client/api-error';
import { refTo } from '@compute-domains/kube/client/resource';
import type { DomainHandle } from '../harness/domain-handle.ts';
import { isWrite } from '../harness/network/interceptor.ts';
import type { Link } from '../harness/network/link.ts';
import type { SimNode } from '../harness/nodes/sim-node.ts';
import type { SimPod } from '../harness/nodes/sim-pod.ts';
import { signalQuietly } from '../harness/processes/child.ts';
import { until } from '../harness/wait.ts';
import type { LinkedController, World } from '../harness/world.ts';

/** Who a fault may hit. The mortals may be killed; the others live from start to end, so that a leak would show. */
export interface Targets {
  readonly world: World;
  readonly domain: DomainHandle;
  readonly node: SimNode;
  readonly mortalNode: SimNode;
  readonly controller: LinkedController;
  readonly mortalController: LinkedController;
  /** The node's or the controller's. */
  readonly link: Link;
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

function freeze(pid: number | undefined): Heal | undefined {
  if (!pid) return undefined;
  signalQuietly(pid, 'SIGSTOP');
  return () => signalQuietly(pid, 'SIGCONT');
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

export const FAULTS: readonly Fault[] = [
  { name: 'IMEX killed', weight: 10, inject: ({ node }) => void node.killImex() },
  { name: 'IMEX frozen', weight: 4, inject: ({ node }) => freeze(node.imex()?.pid) },
  { name: 'daemon killed', weight: 8, inject: onPod((pod) => pod.endContainer('SIGKILL')) },
  { name: 'daemon sent SIGTERM', weight: 6, inject: onPod((pod) => pod.endContainer('SIGTERM')) },
  { name: 'daemon frozen', weight: 6, inject: ({ node }) => freeze(node.pod?.daemon?.pid) },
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
    inject: ({ controller }) => (controller.exit ? undefined : freeze(controller.pid)),
  },
  {
    name: 'leader frozen past its lease',
    weight: 1,
    alone: true,
    async inject({ world }) {
      const alive = world.controllers.filter(({ exit }) => !exit);
      const leader = await until(
        'a leader',
        async () => alive[(await Promise.all(alive.map((each) => each.isLeader()))).indexOf(true)],
      );
      const thaw = freeze(leader.pid);
      await until('a takeover', () => alive.find((other) => other !== leader)?.isLeader());
      return thaw;
    },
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
  {
    name: 'API server restarted',
    weight: 1,
    alone: true,
    async inject({ world }) {
      const { plane } = world;
      // With it, because Kubernetes' own controllers back off for up to a minute, and they are not under test.
      await Promise.all([plane.killApiServer(), plane.stopControllerManager()]);
      return async () => {
        await world.restoreApiServer();
        plane.startControllerManager();
      };
    },
  },
];
