/** A test file here is one story on a cluster of its own: each test starts where the one before it ended. */
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import type { V1Pod } from '@kubernetes/client-node';
import { afterAll, beforeAll, beforeEach, expect } from 'vitest';
import type { ImexFaults } from '../harness/nodes/imex-journal.ts';
import { ROOT } from '../harness/paths.ts';
import { type ClusterOptions, NODES, NodeCluster } from './rig/cluster.ts';
import { Operator } from './rig/operator.ts';
import { countImexStarts, setImexFaults } from './rig/stand-in.ts';

export interface StoryOptions extends ClusterOptions {
  readonly release?: string;
  /** The pods of the example workload; one for each node by default. */
  readonly replicas?: number;
}

export interface Story {
  readonly cluster: NodeCluster;
  readonly operator: Operator;
  kubectl(...args: string[]): Promise<string>;
  apply(manifest: object): Promise<string>;
  get<T>(...args: string[]): Promise<T>;
  list<T>(...args: string[]): Promise<T[]>;
  /** How often IMEX has started on each node: in its resident daemon's pod, or under the given domain's own DaemonSet. */
  imexStarts(domainUID?: string): Record<string, number>;
  /** Replaces the faults of the stand-in under a node's resident daemon; without any, ends them. */
  setImexFaults(node: string, faults?: ImexFaults): void;
  /** The UID and container ID of each pod that the query finds, by name. They change with any restart. */
  identities(...query: string[]): Promise<Record<string, unknown>>;
}

export function poll<T>(read: () => T): ReturnType<typeof expect.poll<T>> {
  return expect.poll(() => read(), { interval: 1000, timeout: 120_000 });
}

export function useStory(options: StoryOptions): Story {
  const { release, nodes = NODES, replicas = nodes.length } = options;
  let checkout: string;
  let cluster: NodeCluster;
  let broken = false;

  const story: Story = {
    get cluster() {
      return cluster;
    },
    get operator() {
      return new Operator(cluster, { release, checkout });
    },
    kubectl: (...args) => cluster.run(['kubectl', ...args]),
    apply: (manifest) => cluster.run(['kubectl', 'apply', '-f', '-'], JSON.stringify(manifest)),
    get: async (...args) => JSON.parse(await story.kubectl('get', '-o', 'json', ...args)),
    list: async <T>(...args: string[]) => (await story.get<{ items: T[] }>(...args)).items,
    imexStarts: (domainUID) =>
      Object.fromEntries(nodes.map((node) => [node, countImexStarts(cluster.folder, node, domainUID)])),
    setImexFaults: (node, faults = {}) => setImexFaults(cluster.folder, node, faults),
    identities: async (...query) =>
      Object.fromEntries(
        (await story.list<V1Pod>('pods', ...query)).map(({ metadata, status }) => [
          metadata?.name,
          [metadata?.uid, status?.containerStatuses?.[0]?.containerID],
        ]),
      ),
  };

  beforeAll(async () => {
    checkout = writeCheckout(replicas);
    cluster = await NodeCluster.start(options);
  }, 400_000);

  afterAll(async () => {
    await cluster?.stop();
    rmSync(checkout, { recursive: true });
  });

  beforeEach(({ skip, onTestFailed }) => {
    if (broken) skip('an earlier step failed');
    onTestFailed(async () => {
      broken = true;
      console.error(await story.kubectl('get', 'nodes,pods,computedomains,events', '-A', '-o', 'wide').catch(String));
      console.error(`The logs are in ${cluster.logs}`);
    });
  });
  return story;
}

/** The manual says to change the example's 8 to the number of nodes. */
function writeCheckout(replicas: number): string {
  const checkout = mkdtempSync(path.join(tmpdir(), 'checkout-'));
  mkdirSync(path.join(checkout, 'docs/examples'), { recursive: true });
  symlinkSync(path.join(ROOT, 'charts'), path.join(checkout, 'charts'));
  for (const file of ['docs/examples/domain.yaml', 'docs/examples/workload.yaml']) {
    const example = readFileSync(path.join(ROOT, file), 'utf8');
    writeFileSync(path.join(checkout, file), example.replace(/: 8$/m, `: ${replicas}`));
  }
  return checkout;
}
