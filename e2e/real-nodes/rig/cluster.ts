/** Real kubelets with containerd, in namespaces that end with this process. */
import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, mkdtemp, rm } from 'node:fs/promises';
import path from 'node:path';
import { createInterface } from 'node:readline';
import { promisify } from 'node:util';
import { ROOT, tool } from '../../harness/paths.ts';
import { NVIDIA_PLUGIN_DIR } from '../../harness/peer/peer.ts';
import { CLIQUE_ID, writeConfigFiles } from './config-files.ts';
import { NVIDIA_IMAGE, writeChart, writeDriverRoot } from './nvidia-driver.ts';
import { HAS_HISTORY, RELEASED_TAG, releasedCheckout } from './released.ts';

export const NODES: readonly string[] = ['node-1', 'node-2', 'node-3'];
export const IMAGE_REPOSITORY = 'localhost/compute-domains';

/** The image gets the first Node on this path, which is the one that runs the tests. */
const PATH = [
  path.join(ROOT, '.tools/nodes/bin'),
  path.dirname(process.execPath),
  path.dirname(tool('helm')),
  process.env.PATH,
].join(':');
const DRIVER_CHART = 'driver-chart';
const execute = promisify(execFile);

export interface ClusterOptions {
  /** Names the folder of its logs. */
  readonly name: string;
  /** Every node will hold the product's image under each tag. */
  readonly tags: readonly string[];
  /** Every node will also hold the image of the last release, under `RELEASED_TAG`. */
  readonly withRelease?: boolean;
  /** The first few of `NODES`; all of them by default. */
  readonly nodes?: readonly string[];
}

export class NodeCluster {
  readonly nodes: readonly string[];
  /** The logs of every program and of the remaining pods. They are kept after the cluster has stopped. */
  readonly logs: string;
  /** Its configuration, and the state of its nodes. It goes when the cluster stops. */
  readonly folder: string;
  readonly #sandbox: ChildProcess;
  readonly #network: string;

  private constructor(nodes: readonly string[], logs: string, folder: string, sandbox: ChildProcess, network: string) {
    this.nodes = nodes;
    this.logs = logs;
    this.folder = folder;
    this.#sandbox = sandbox;
    this.#network = network;
  }

  /**
   * Resolves once the API server answers. If PEER_DIR has NVIDIA's kubelet plugin, the nodes wait for its chart to be
   * installed. Otherwise each runs the stand-in.
   */
  static async start({ name, tags, withRelease, nodes = NODES }: ClusterOptions): Promise<NodeCluster> {
    const logs = path.join(ROOT, '.build/nodes-logs', name);
    await rm(logs, { recursive: true, force: true });
    await mkdir(logs, { recursive: true });
    // Not /tmp, which may be a tmpfs too small for the images.
    const folder = await mkdtemp('/var/tmp/compute-domains-');
    const IMAGES = tags.map((tag) => `${IMAGE_REPOSITORY}:${tag}`).join(' ');
    const released = {
      RELEASED_IMAGE: `${IMAGE_REPOSITORY}:${RELEASED_TAG}`,
      RELEASED_DIR: HAS_HISTORY ? releasedCheckout() : '',
    };
    const env = {
      ...process.env,
      ...released,
      PATH,
      IMAGES,
      CLIQUE_ID,
      NVIDIA_IMAGE,
      NVIDIA_PLUGIN_DIR: NVIDIA_PLUGIN_DIR ?? '',
    };
    try {
      await writeConfigFiles(folder, nodes);
      if (NVIDIA_PLUGIN_DIR) {
        await writeChart(NVIDIA_PLUGIN_DIR, path.join(folder, DRIVER_CHART));
        for (const node of nodes) await writeDriverRoot(NVIDIA_PLUGIN_DIR, path.join(folder, node, 'lib'));
      }
      // With no network, a base image that is missing fails the build instead of being pulled.
      await execute('unshare', ['--mount', '--net', script('images.sh'), path.join(folder, 'images')], { env });
      if (!withRelease) await rm(path.join(folder, 'images/released.tar'), { force: true });
    } catch (error) {
      await rm(folder, { recursive: true, force: true });
      throw error;
    }

    // Ctrl-C must not interrupt the sandbox's clean-up, so it is detached. It stops when its standard input closes.
    const sandbox = spawn(script('sandbox.sh'), [folder, logs, String(nodes.length)], {
      env,
      detached: true,
      stdio: ['pipe', 'pipe', 'inherit'],
    });
    for await (const network of createInterface(sandbox.stdout)) {
      return new NodeCluster(nodes, logs, folder, sandbox, network);
    }
    throw new Error(`the cluster did not start; its logs are in ${logs}`);
  }

  /** NVIDIA's chart, with the values that these nodes need as its defaults. It exists only with NVIDIA's plugin. */
  get driverChart(): string {
    return path.join(this.folder, DRIVER_CHART);
  }

  /** Runs a program inside the cluster's network, as its administrator, and returns what it printed. */
  async run(command: readonly string[], input?: string): Promise<string> {
    const env = { PATH, HOME: this.folder, KUBECONFIG: path.join(this.folder, 'admin.kubeconfig') };
    const running = execute('nsenter', [`--net=${this.#network}`, ...command], { env, cwd: ROOT, maxBuffer: 2 ** 26 });
    running.child.stdin?.end(input);
    return (await running).stdout;
  }

  /** Pulls or plugs the cable of a node: its programs run on, but reach neither the API server nor their peers. */
  async setLink(node: string, state: 'up' | 'down'): Promise<void> {
    await this.run(['ip', 'link', 'set', node, state]);
  }

  async stop(): Promise<void> {
    this.#sandbox.stdin?.end();
    if (this.#sandbox.exitCode === null) await once(this.#sandbox, 'exit');
  }
}

function script(name: string): string {
  return path.join(import.meta.dirname, name);
}
