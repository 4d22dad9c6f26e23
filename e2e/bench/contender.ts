import { type ClusterOptions, startCluster } from '../harness/control-plane/cluster.ts';
import type { ControlPlane } from '../harness/control-plane/control-plane.ts';
import type { Launcher } from '../harness/nodes/sim-node.ts';
import { installPeerAccounts, PEER_DIR, peerLauncher, startPeerController } from '../harness/peer/peer.ts';
import type { Child } from '../harness/processes/child.ts';
import { ControllerProcess } from '../harness/processes/controller-process.ts';
import type { Side, SideName } from './suite.ts';

type Env = Readonly<Record<string, string>>;

/** One implementation, on a control plane of its own with its own CRDs. */
export interface Contender extends Side {
  readonly plane: ControlPlane;
  readonly launcher: Launcher;
  /** With default settings, but for the size of a clique and the given variables. */
  startController(maxNodes?: number, env?: Env): Promise<Child>;
}

/** With the scheduler and the controller manager, which give the nodes their daemon pods. */
export function withDaemons(name: SideName): Promise<Contender> {
  return startContender(name, { controllerManager: true });
}

export function withoutDaemons(name: SideName): Promise<Contender> {
  return startContender(name, { controllerManager: false });
}

export async function startContender(name: SideName, options: ClusterOptions): Promise<Contender> {
  const envFor = (maxNodes = 18, env: Env = {}): Env => ({ MAX_NODES_PER_IMEX_DOMAIN: String(maxNodes), ...env });
  if (name === 'ours') {
    const plane = await startCluster(options);
    const startController = async (maxNodes?: number, env?: Env): Promise<Child> => {
      const controller = await ControllerProcess.start(plane, {
        name: 'controller',
        server: plane.server,
        env: envFor(maxNodes, env),
      });
      await controller.untilReady();
      return controller;
    };
    return { name, plane, launcher: (command) => command, startController, stop: () => plane.stop() };
  }
  const plane = await startCluster({ ...options, crds: { folder: `${PEER_DIR}/crds` } });
  await installPeerAccounts(plane);
  const startController = (maxNodes?: number, env?: Env): Promise<Child> =>
    startPeerController(plane, { server: plane.server, env: envFor(maxNodes, env) });
  return { name, plane, launcher: peerLauncher(plane), startController, stop: () => plane.stop() };
}
