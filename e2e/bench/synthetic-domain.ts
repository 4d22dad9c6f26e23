import type { Entry } from '@compute-domains/api/clique';
import { parseDomain } from '@compute-domains/api/domain';
import { hintMetadata } from '@compute-domains/api/hint';
import {
  CLIQUE_LABEL,
  CLIQUES,
  cliqueName,
  DAEMON_CONTAINER,
  DOMAIN_LABEL,
  DOMAIN_NAME_ANNOTATION,
  DOMAINS,
  MEMBERS_ANNOTATION,
  RESIDENT_DAEMON_SET,
} from '@compute-domains/api/names';
import type { PeerSettings } from '@compute-domains/api/peer-settings';
import { podTemplate } from '@compute-domains/controller/daemons/manifests';
import { placementTerms } from '@compute-domains/controller/daemons/placement';
import { CONTROLLER_FLAGS, CONTROLLER_PROGRAM } from '@compute-domains/controller/flags';
import { NODES, type ObjectRef, PODS, refTo } from '@compute-domains/kube/client/resource';
import { parseCommandLine } from '@compute-domains/service/flags';
import type { V1PodTemplateSpec } from '@kubernetes/client-node';
import { type Api, inParallel } from '../harness/control-plane/api.ts';
import { DAEMON_ACCOUNT, DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { parseMeta } from '../harness/history/recorder.ts';
import { cliqueID } from '../harness/world.ts';

export interface SyntheticNode {
  readonly entry: Entry & { readonly index: number };
  readonly podName: string;
  readonly podUID: string;
}

const settings = parseCommandLine(CONTROLLER_PROGRAM, [], {
  POD_NAME: 'bench',
  IMAGE_NAME: 'compute-domains',
  CD_DAEMON_SERVICE_ACCOUNT_NAME: DAEMON_ACCOUNT,
})?.read(CONTROLLER_FLAGS);
if (!settings) throw new Error('the default settings are missing');

/** As the controller makes them with its default settings. */
export const DAEMON_POD: V1PodTemplateSpec = podTemplate(settings, 'holder', placementTerms(settings, [])).template;
export const PEER_SETTINGS: PeerSettings = {
  maxNodes: settings.maxNodes,
  dnsNameFormat: settings.dnsNameFormat,
  overrides: settings.overrides,
};

/** A domain whose Nodes, pods and cliques the benchmark writes itself, at sizes that no two cores could run daemons for. */
export class SyntheticDomain {
  readonly uid: string;
  readonly ref: ObjectRef;
  readonly nodes: SyntheticNode[] = [];
  readonly #api: Api;
  readonly #cliqueSize: number;

  private constructor(api: Api, raw: unknown, cliqueSize: number) {
    const domain = parseDomain(raw);
    this.uid = domain.metadata.uid;
    this.ref = refTo(DOMAINS, domain);
    this.#api = api;
    this.#cliqueSize = cliqueSize;
  }

  static async create(api: Api, name: string, numNodes: number, cliqueSize = 18): Promise<SyntheticDomain> {
    const body = { metadata: { name }, spec: { numNodes, channel: { resourceClaimTemplate: { name } } } };
    return new SyntheticDomain(api, await api.create({ resource: DOMAINS, namespace: 'default' }, body), cliqueSize);
  }

  /** The nodes in cliques, from the given node on. */
  racks(from = 0): SyntheticNode[][] {
    const size = this.#cliqueSize;
    return Array.from({ length: Math.ceil((this.nodes.length - from) / size) }, (_, rack) =>
      this.nodes.slice(from + rack * size, from + (rack + 1) * size),
    );
  }

  /** Adds nodes that have the domain's label and hint, each with a Ready daemon pod, until there are so many. */
  async addPods(total: number): Promise<void> {
    const hint = hintMetadata({ domainUID: this.uid, domain: `default/${this.ref.name}`, inUse: true, keepWarmMs: 0 });
    const numbers = Array.from({ length: total - this.nodes.length }, (_, offset) => this.nodes.length + offset);
    await inParallel(numbers, async (number) => {
      const nodeName = `${this.ref.name}-${String(number).padStart(5, '0')}`;
      const ipAddress = `10.244.${number >> 8}.${number & 255}`;
      const rack = cliqueID(Math.floor(number / this.#cliqueSize));
      await this.#api.create(
        { resource: NODES },
        { metadata: { name: nodeName, labels: { [DOMAIN_LABEL]: this.uid } } },
      );
      await this.#api.merge({ resource: NODES, name: nodeName }, { metadata: hint });
      const metadata = {
        name: `${RESIDENT_DAEMON_SET}-${nodeName}`,
        labels: { ...DAEMON_POD.metadata?.labels, [DOMAIN_LABEL]: this.uid, [CLIQUE_LABEL]: rack },
      };
      const pod = parseMeta(
        await this.#api.create(
          { resource: PODS, namespace: DRIVER_NAMESPACE },
          { metadata, spec: { ...DAEMON_POD.spec, nodeName } },
        ),
      );
      const container = {
        name: DAEMON_CONTAINER,
        image: 'compute-domains',
        imageID: '',
        ready: true,
        restartCount: 0,
        state: { running: {} },
      };
      const status = {
        phase: 'Running',
        podIP: ipAddress,
        conditions: [{ type: 'Ready', status: 'True' }],
        containerStatuses: [container],
      };
      await this.#api.merge(refTo(PODS, pod, 'status'), { status });
      const entry = { nodeName, ipAddress, cliqueID: rack, index: number % this.#cliqueSize, status: 'Ready' } as const;
      this.nodes[number] = { entry, podName: pod.metadata.name, podUID: pod.metadata.uid };
    });
  }

  /** Adds pods, and cliques in which they are all Ready. */
  async growTo(total: number): Promise<void> {
    const from = this.nodes.length;
    await this.addPods(total);
    await inParallel(this.racks(from), (rack) => this.writeClique(rack, 'create'));
  }

  cliqueRef({ entry }: SyntheticNode): ObjectRef {
    return { resource: CLIQUES, namespace: DRIVER_NAMESPACE, name: cliqueName(this.uid, entry.cliqueID) };
  }

  /** Writes a clique with these members, as their daemons would have left it. */
  async writeClique(members: readonly SyntheticNode[], verb: 'create' | 'merge'): Promise<void> {
    const [first] = members;
    if (!first) return;
    const ref = this.cliqueRef(first);
    const metadata = {
      name: ref.name,
      labels: { [DOMAIN_LABEL]: this.uid, [CLIQUE_LABEL]: first.entry.cliqueID },
      annotations: {
        [DOMAIN_NAME_ANNOTATION]: `default/${this.ref.name}`,
        [MEMBERS_ANNOTATION]: String(members.length),
      },
      ownerReferences: members.map(({ podName, podUID }) => ({
        apiVersion: 'v1',
        kind: 'Pod',
        name: podName,
        uid: podUID,
      })),
    };
    const body = { metadata, daemons: members.map(({ entry }) => entry) };
    await (verb === 'create'
      ? this.#api.create({ resource: CLIQUES, namespace: DRIVER_NAMESPACE }, body)
      : this.#api.merge(ref, body));
  }

  async setStatus(node: SyntheticNode, status: Entry['status']): Promise<void> {
    const body = [{ op: 'add', path: `/daemons/${node.entry.index}/status`, value: status }] as const;
    await this.#api.client.write({ verb: 'patch', target: this.cliqueRef(node), body });
  }

  async deleteCliques(): Promise<void> {
    await inParallel(this.racks(), async ([first]) => first && this.#api.delete(this.cliqueRef(first)));
  }

  node(number: number): SyntheticNode {
    const node = this.nodes[number % this.nodes.length];
    if (!node) throw new Error('the domain has no nodes');
    return node;
  }
}
