/** Real kubelets with containerd, in namespaces that end with this process. */
import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, mkdtemp, rm } from 'node:fs/promises';
import path from 'node:path';
import { createInterface } from 'node:readline';
import { promisify } from 'node:util';
import { ROOT } from '../../harness/paths.ts';
import { writeConfigFiles } from './config-files.ts';

export const NODES: readonly string[] = ['node-1', 'node-2', 'node-3'];
export const IMAGE_REPOSITORY = 'localhost/compute-domains';
/** The logs of every program and of the remaining pods. They are kept after the cluster has stopped. */
export const LOGS: string = path.join(ROOT, '.build/nodes-logs');

const PATH = [path.join(ROOT, '.tools/nodes/bin'), path.join(ROOT, '.tools/env/bin'), process.env.PATH].join(':');
const execute = promisify(execFile);

export class NodeCluster {
  readonly #folder: string;
  readonly #sandbox: ChildProcess;
  readonly #network: string;

  private constructor(folder: string, sandbox: ChildProcess, network: string) {
    this.#folder = folder;
    this.#sandbox = sandbox;
    this.#network = network;
  }

  /** Resolves once the API server answers. Every node will hold the product's image under each tag. */
  static async start(tags: readonly string[]): Promise<NodeCluster> {
    await rm(LOGS, { recursive: true, force: true });
    await mkdir(LOGS, { recursive: true });
    // Not /tmp, which may be a tmpfs too small for the images.
    const folder = await mkdtemp('/var/tmp/compute-domains-');
    const env = { ...process.env, PATH, IMAGES: tags.map((tag) => `${IMAGE_REPOSITORY}:${tag}`).join(' ') };
    try {
      await writeConfigFiles(folder, NODES);
      // With no network, a base image that is missing fails the build instead of being pulled.
      await execute('unshare', ['--mount', '--net', script('images.sh'), path.join(folder, 'images')], { env });
    } catch (error) {
      await rm(folder, { recursive: true, force: true });
      throw error;
    }

    // Ctrl-C must not interrupt the sandbox's clean-up, so it is detached. It stops when its standard input closes.
    const sandbox = spawn(script('sandbox.sh'), [folder, LOGS, String(NODES.length)], {
      env,
      detached: true,
      stdio: ['pipe', 'pipe', 'inherit'],
    });
    for await (const network of createInterface(sandbox.stdout)) return new NodeCluster(folder, sandbox, network);
    throw new Error(`the cluster did not start; its logs are in ${LOGS}`);
  }

  /** Runs a program inside the cluster's network, as its administrator, and returns what it printed. */
  async run(command: readonly string[], input?: string): Promise<string> {
    const env = { PATH, HOME: this.#folder, KUBECONFIG: path.join(this.#folder, 'admin.kubeconfig') };
    const running = execute('nsenter', [`--net=${this.#network}`, ...command], { env, cwd: ROOT, maxBuffer: 2 ** 26 });
    running.child.stdin?.end(input);
    return (await running).stdout;
  }

  /** Pulls or plugs the cable of a node: its programs run on, but reach neither the API server nor their peers. */
  async setLink(node: string, state: 'up' | 'down'): Promise<void> {
    await this.run(['ip', 'link', 'set', node, state]);
  }

  /** A node's own /var/lib. */
  stateFolder(node: string): string {
    return path.join(this.#folder, node, 'lib');
  }

  async stop(): Promise<void> {
    this.#sandbox.stdin?.end();
    if (this.#sandbox.exitCode === null) await once(this.#sandbox, 'exit');
  }
}

function script(name: string): string {
  return path.join(import.meta.dirname, name);
}
