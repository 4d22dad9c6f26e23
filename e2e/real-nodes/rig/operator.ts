/** Someone who follows the manual on a cluster of real nodes. */
import path from 'node:path';
import { AUTOMATIC_CLAIM, DOMAIN_LABEL, GROUP_LABEL, RESIDENT_LABEL } from '@compute-domains/api/names';
import { commandsUnder } from '../../chart/manual.ts';
import { NVIDIA_PLUGIN_DIR } from '../../harness/peer/peer.ts';
import { until } from '../../harness/wait.ts';
import { IMAGE_REPOSITORY, type NodeCluster } from './cluster.ts';
import { DRIVER_NAMESPACE } from './config-files.ts';

export const VERSION = '1.0';

export interface OperatorOptions {
  /** The name of this chart's release. */
  readonly release?: string;
  /** Where the commands run; the repository by default. */
  readonly checkout?: string;
}

export class Operator {
  readonly #cluster: NodeCluster;
  readonly #options: OperatorOptions;

  constructor(cluster: NodeCluster, options: OperatorOptions = {}) {
    this.#cluster = cluster;
    this.#options = options;
  }

  /** Runs a script with the variables that the manual has the reader set. */
  shell(script: string, version: string = VERSION): Promise<string> {
    const { release = 'compute-domains', checkout = '.' } = this.#options;
    const variables = Object.entries({
      NAMESPACE: DRIVER_NAMESPACE,
      DRIVER_RELEASE: 'dra-driver-nvidia-gpu',
      DRIVER_CHART: this.#cluster.driverChart,
      RELEASE: release,
      MANIFESTS: path.join(this.#cluster.folder, 'manifests'),
      REPOSITORY: IMAGE_REPOSITORY,
      VERSION: version,
    }).map(([name, value]) => `${name}=${value}`);
    return this.#cluster.run(['env', '--chdir', checkout, ...variables, 'bash', '-euc', script]);
  }

  /** Runs one block of commands from a section of the manual. */
  follow(heading: string, block = 0, version: string = VERSION): Promise<string> {
    const script = commandsUnder(heading)[block];
    if (!script) throw new Error(`"${heading}" has no block ${block}`);
    return this.shell(script, version);
  }

  /** Runs one block of commands from a section of docs/maintenance.md. */
  maintain(node: string, heading: string, block = 0): Promise<string> {
    const script = commandsUnder(heading, 'maintenance')[block];
    if (!script) throw new Error(`"${heading}" has no block ${block}`);
    return this.shell(`NODE=${node}\n${script}`);
  }

  /** Resolves once so many resident daemons are ready and serve no domain. By default that is one for each node. */
  async untilIdle(count: number = this.#cluster.nodes.length): Promise<void> {
    const fields = '{range .items[*]}{.metadata.deletionTimestamp}{.status.containerStatuses[0].ready}{"\\n"}{end}';
    const query = ['get', 'pods', '-A', '-l', `${RESIDENT_LABEL},!${DOMAIN_LABEL}`, '-o', `jsonpath=${fields}`];
    const areIdle = async (): Promise<boolean> =>
      (await this.#cluster.run(['kubectl', ...query])) === 'true\n'.repeat(count);
    await until('the daemons to be idle', areIdle, { timeoutMs: 240_000, intervalMs: 1000 });
  }

  /** NVIDIA's driver without its controller, or what the stand-in plugin needs in its place. */
  async installDriver(): Promise<void> {
    if (NVIDIA_PLUGIN_DIR) {
      await this.follow('New cluster');
    } else {
      await this.#cluster.run(['kubectl', 'create', 'namespace', DRIVER_NAMESPACE]);
      await this.#cluster.run(['kubectl', 'apply', '-f', 'e2e/real-nodes/plugin/device-classes.yaml']);
    }
    await this.#untilNodesAreReady();
  }

  /** NVIDIA's driver with its own controller, as a cluster has it before a migration. */
  async installIncumbent(): Promise<void> {
    await this.shell(
      'helm install "$DRIVER_RELEASE" "$DRIVER_CHART" -n "$NAMESPACE" --create-namespace --set resources.gpus.enabled=false',
    );
    await this.#untilNodesAreReady();
  }

  /** Resolves once the webhook gives a labelled pod its claim. */
  async untilWebhookServes(): Promise<void> {
    const probe = `kubectl run probe --image=none --labels=${GROUP_LABEL}=probe --dry-run=server -o json`;
    await until('the webhook', async () => (await this.shell(probe)).includes(AUTOMATIC_CLAIM), { intervalMs: 500 });
  }

  async #untilNodesAreReady(): Promise<void> {
    const count = async (...query: string[]): Promise<number> =>
      (await this.#cluster.run(['kubectl', 'get', ...query])).split(/\s+/).filter(Boolean).length;
    const { length } = this.#cluster.nodes;
    const areReady = async (): Promise<boolean> =>
      (await count('resourceslices', '-o', 'name')) === length &&
      (await count('leases', '-n', 'kube-node-lease', '-o', 'name')) === length &&
      (await count('nodes', '-o', 'jsonpath={.items[*].spec.taints}')) === 0;
    await until('every node to be ready and publish its devices', areReady, { timeoutMs: 240_000, intervalMs: 1000 });
  }
}
