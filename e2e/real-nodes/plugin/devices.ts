/** What NVIDIA's plugin does for a claim on its channel device or its daemon device. */
import { mkdir, rm, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { IMEX_CONFIG_TEMPLATE } from '../../harness/nodes/imex-template.ts';
import type { Api } from './api.ts';
import {
  type ClaimFacts,
  type Decision,
  type DeviceType,
  decideChannel,
  decideDaemon,
  domainUIDOf,
  isNodeReady,
  removesLabel,
} from './rules.ts';
import type { PluginSettings } from './settings.ts';

export const DRIVER = 'compute-domain.nvidia.com';
export const PLUGIN_FOLDER = `/var/lib/kubelet/plugins/${DRIVER}`;

const GROUP_VERSION = 'resource.nvidia.com/v1beta1';
const LABEL = 'resource.nvidia.com/computeDomain';
const CDI_KIND = `${DRIVER}/claim`;
const CHANNEL_EDITS = { deviceNodes: [{ path: '/dev/nvidia-caps-imex-channels/channel0', hostPath: '/dev/null' }] };

export interface ClaimRef {
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
}

export interface Prepared {
  readonly request: string;
  readonly pool: string;
  readonly device: string;
  readonly cdiID: string;
}

interface Claim {
  readonly status: {
    readonly allocation?: {
      readonly devices: {
        readonly results: readonly Omit<Prepared, 'cdiID'>[];
        readonly config?: readonly { opaque: { driver: string; parameters: Record<string, string> } }[];
      };
    };
  };
}

interface Domain {
  readonly metadata: ClaimRef;
  readonly status?: { readonly nodes?: readonly { name: string; status: string }[] };
}

interface Clique {
  readonly daemons?: readonly { nodeName: string; status: string }[];
}

interface Node {
  readonly metadata: { readonly resourceVersion: string; readonly labels?: Readonly<Record<string, string>> };
}

/** What the plugin remembers of a claim, from its first attempt to prepare it until it has unprepared it. */
interface Checkpoint {
  readonly type: DeviceType;
  readonly domainUID: string;
  readonly completed: boolean;
}

/** An error that another attempt would not mend. */
export class Refusal extends Error {}

/** Each method makes one attempt, and throws when that fails. */
export class Devices {
  readonly #settings: PluginSettings;
  readonly #api: Api;
  /** By the claim's UID. */
  readonly #checkpoints = new Map<string, Checkpoint>();

  constructor(settings: PluginSettings, api: Api) {
    this.#settings = settings;
    this.#api = api;
  }

  async prepare(ref: ClaimRef): Promise<Prepared> {
    const claims = `/apis/resource.k8s.io/v1/namespaces/${ref.namespace}/resourceclaims`;
    const devices = (await this.#api.get<Claim>(`${claims}/${ref.name}`))?.status.allocation?.devices;
    const result = devices?.results[0];
    if (!result) throw new Refusal(`claim ${ref.name} is not allocated`);
    const prepared = { ...result, cdiID: `${CDI_KIND}=${ref.uid}` };
    if (this.#checkpoints.get(ref.uid)?.completed) return prepared;

    const type = result.device === 'daemon-0' ? 'daemon' : 'channel';
    const parameters = devices.config?.find(({ opaque }) => opaque.driver === DRIVER)?.opaque.parameters;
    const domainUID = domainUIDOf(type, parameters);
    this.#checkpoints.set(ref.uid, { type, domainUID, completed: false });
    const domain = await this.#domain(domainUID);
    const facts = {
      claimNamespace: ref.namespace,
      domainUID,
      domainNamespace: domain?.metadata.namespace,
      deviceHolder: [...this.#checkpoints].find(([, other]) => other.type === type && other.completed)?.[0],
    };
    const decision = type === 'daemon' ? decideDaemon(facts) : await this.#decideChannel(facts, domain);
    if (decision.action === 'refuse') throw new Refusal(decision.reason);
    if (decision.action === 'retry') throw new Error(decision.reason);

    const containerEdits = type === 'daemon' && domain ? await this.#daemonEdits(domain) : CHANNEL_EDITS;
    const spec = { cdiVersion: '0.6.0', kind: CDI_KIND, devices: [{ name: ref.uid, containerEdits }] };
    await mkdir(path.dirname(cdiFile(ref)), { recursive: true });
    await writeFile(cdiFile(ref), JSON.stringify(spec));
    this.#checkpoints.set(ref.uid, { type, domainUID, completed: true });
    return prepared;
  }

  async unprepare(ref: ClaimRef): Promise<void> {
    const checkpoint = this.#checkpoints.get(ref.uid);
    if (checkpoint?.type === 'channel') {
      const node = await this.#node();
      if (removesLabel(node.metadata.labels?.[LABEL], checkpoint.domainUID)) await this.#label(node, null);
    }
    await rm(cdiFile(ref), { force: true });
    this.#checkpoints.delete(ref.uid);
  }

  async #decideChannel(facts: ClaimFacts, domain: Domain | undefined): Promise<Decision> {
    const { node: name, namespace, cliqueID } = this.#settings;
    const cliques = `/apis/${GROUP_VERSION}/namespaces/${namespace}/computedomaincliques`;
    const node = await this.#node();
    const clique = await this.#api.get<Clique>(`${cliques}/${facts.domainUID}.${cliqueID}`);
    const nodeReady = isNodeReady(name, clique?.daemons, domain?.status?.nodes);
    const decision = decideChannel({ ...facts, nodeReady, nodeLabel: node.metadata.labels?.[LABEL] });
    if (decision.action !== 'label') return decision;
    await this.#label(node, facts.domainUID);
    return decideChannel({ ...facts, nodeReady, nodeLabel: facts.domainUID });
  }

  async #daemonEdits({ metadata }: Domain): Promise<object> {
    const folder = path.join(PLUGIN_FOLDER, 'domains', metadata.uid);
    await mkdir(folder, { recursive: true });
    await writeFile(path.join(folder, 'imexd.cfg.tmpl'), IMEX_CONFIG_TEMPLATE);
    const programs = ['nvidia-imex', 'nvidia-imex-ctl'].map((name) => ({
      hostPath: path.join(this.#settings.imexFolder, name),
      containerPath: `/usr/bin/${name}`,
      options: ['ro', 'bind'],
    }));
    return {
      env: [
        `CLIQUE_ID=${this.#settings.cliqueID}`,
        `COMPUTE_DOMAIN_UUID=${metadata.uid}`,
        `COMPUTE_DOMAIN_NAME=${metadata.name}`,
        `COMPUTE_DOMAIN_NAMESPACE=${metadata.namespace}`,
      ],
      mounts: [{ hostPath: folder, containerPath: '/imexd', options: ['rw', 'bind'] }, ...programs],
    };
  }

  async #domain(uid: string): Promise<Domain | undefined> {
    const list = await this.#api.get<{ items: Domain[] }>(`/apis/${GROUP_VERSION}/computedomains`);
    return list?.items.find(({ metadata }) => metadata.uid === uid);
  }

  async #node(): Promise<Node> {
    const node = await this.#api.get<Node>(`/api/v1/nodes/${this.#settings.node}`);
    if (!node) throw new Error(`there is no Node ${this.#settings.node}`);
    return node;
  }

  /** NVIDIA's plugin updates the Node that it has read, so anyone else's write in between costs it an attempt. */
  async #label({ metadata: { resourceVersion } }: Node, domainUID: string | null): Promise<void> {
    const patch = { metadata: { resourceVersion, labels: { [LABEL]: domainUID } } };
    await this.#api.send('PATCH', `/api/v1/nodes/${this.#settings.node}`, patch);
  }
}

function cdiFile({ uid }: ClaimRef): string {
  return `/run/cdi/${uid}.json`;
}
