/**
 * Runs NVIDIA's own controller and daemon, given a folder that holds them. They use fixed paths and in-cluster
 * credentials, so each gets a root of its own in a private mount namespace.
 */
import {
  copyFileSync,
  existsSync,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  readlinkSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import path from 'node:path';
import { DRIVER_NAMESPACE } from '../control-plane/cluster.ts';
import type { ControlPlane } from '../control-plane/control-plane.ts';
import type { Launcher } from '../nodes/sim-node.ts';
import { STAND_IN } from '../paths.ts';
import { Child, type Command } from '../processes/child.ts';
import { PEER_CONTROLLER_ACCOUNT } from './peer-accounts.ts';

export { installPeerAccounts } from './peer-accounts.ts';

/** Holds `compute-domain-daemon`, `compute-domain-controller`, `crds/` and `templates/`. */
export const PEER_DIR: string | undefined = process.env.PEER_DIR ? path.resolve(process.env.PEER_DIR) : undefined;

/**
 * PEER_DIR, if it also holds `compute-domain-kubelet-plugin`. Real nodes then run that, and need
 * `kubelet-plugin-prestart.sh`, `chart/` and `mock-nvml/` beside it.
 */
export const NVIDIA_PLUGIN_DIR: string | undefined =
  PEER_DIR && existsSync(path.join(PEER_DIR, 'compute-domain-kubelet-plugin')) ? PEER_DIR : undefined;

export interface PeerControllerOptions {
  /** The URL at which it reaches the API server. */
  readonly server: string;
  readonly env?: Readonly<Record<string, string | undefined>> | undefined;
  readonly onLine?: ((line: string) => void) | undefined;
}

interface Container {
  readonly root: string;
  readonly server: string;
  readonly token: string;
  /** Paths inside the root, and the machine's files or folders to show there. */
  readonly mounts: Readonly<Record<string, string>>;
}

const SCRIPT = path.join(import.meta.dirname, 'peer-root.sh');
const SYSTEM_FOLDERS = ['/usr', '/bin', '/sbin', '/lib', '/lib64', '/dev', '/proc'].filter(existsSync);
const ACCOUNT_FOLDER = '/var/run/secrets/kubernetes.io/serviceaccount';
/** What NVIDIA's chart sets. The controller has no default for its daemons' verbosity. */
const VERBOSITY = '4';

/** The incumbent's controller with its default settings, under the account that `installPeerAccounts` makes. */
export async function startPeerController(plane: ControlPlane, options: PeerControllerOptions): Promise<Child> {
  const env = {
    POD_NAME: 'peer-controller',
    NAMESPACE: DRIVER_NAMESPACE,
    IMAGE_NAME: 'peer:local',
    LOG_VERBOSITY_CD_DAEMON: VERBOSITY,
    ...options.env,
  };
  const container = {
    root: path.join(mkdtempSync(path.join(plane.dir, 'peer-')), 'root'),
    server: options.server,
    token: await plane.api.token(DRIVER_NAMESPACE, PEER_CONTROLLER_ACCOUNT),
    mounts: { '/templates': peerPath('templates') },
  };
  const command = { command: 'compute-domain-controller', args: ['-v', VERBOSITY], env };
  return new Child(contain(plane, container, command), options.onLine);
}

/** For `SimNode.launcher`: the node's containers and exec probes run the incumbent's daemon, but for our resident one. */
export function peerLauncher(plane: ControlPlane): Launcher {
  return (ours, node) => {
    if (ours.env.RESIDENT) return ours;
    const { command, args } = ours;
    const { KUBECONFIG, IMEX_DIR, HOSTS_FILE, ...env } = ours.env;
    const container = {
      root: path.join(node.dir, `peer-root-${env.POD_UID}`),
      server: node.server,
      token: readFileSync(`${KUBECONFIG}.token`, 'utf8'),
      mounts: { '/stand-in': STAND_IN, '/imexd': node.imexDir, '/etc/hosts': node.hostsFile },
    };
    return contain(plane, container, { command, args, env });
  };
}

function peerPath(name: string): string {
  if (!PEER_DIR) throw new Error('PEER_DIR is not set');
  const file = path.join(PEER_DIR, name);
  if (!existsSync(file)) throw new Error(`PEER_DIR lacks ${name}`);
  return file;
}

/** Every step execs the next, so the process's ID is the program's. */
export function contain(plane: ControlPlane, container: Container, { command, args, env }: Command): Command {
  const { root, server, token } = container;
  const system = SYSTEM_FOLDERS.filter((folder) => !lstatSync(folder).isSymbolicLink());
  const mounts = Object.entries({
    ...Object.fromEntries(system.map((folder) => [folder, folder])),
    [`/peer/${command}`]: peerPath(command),
    ...container.mounts,
  });
  if (!existsSync(root)) {
    for (const folder of [ACCOUNT_FOLDER, '/tmp']) mkdirSync(root + folder, { recursive: true });
    for (const link of SYSTEM_FOLDERS.filter((folder) => !system.includes(folder)))
      symlinkSync(readlinkSync(link), root + link);
    for (const [target, source] of mounts) makeMountPoint(root + target, source);
    writeFileSync(`${root}${ACCOUNT_FOLDER}/token`, token);
    copyFileSync(plane.caFile, `${root}${ACCOUNT_FOLDER}/ca.crt`);
  }
  const { hostname, port } = new URL(server);
  const namespaces = process.getuid?.() === 0 ? ['--mount'] : ['--mount', '--map-root-user'];
  const binds = mounts.flatMap(([target, source]) => [source, target]);
  return {
    command: 'unshare',
    args: [...namespaces, '--propagation=private', 'sh', SCRIPT, root, ...binds, '--', `/peer/${command}`, ...args],
    env: {
      ...env,
      PATH: '/stand-in:/usr/sbin:/usr/bin:/sbin:/bin',
      KUBERNETES_SERVICE_HOST: hostname,
      KUBERNETES_SERVICE_PORT: port,
    },
  };
}

function makeMountPoint(target: string, source: string): void {
  const isFolder = statSync(source).isDirectory();
  mkdirSync(isFolder ? target : path.dirname(target), { recursive: true });
  if (!isFolder) writeFileSync(target, '');
}
