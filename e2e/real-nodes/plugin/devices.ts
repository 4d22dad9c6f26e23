/** What NVIDIA's plugin does for a claim on its channel device or its daemon device. */
import { mkdir, rm, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { IMEX_CONFIG_TEMPLATE } from '../../harness/nodes/imex-template.ts';
import type { Api } from './api.ts';
import type { PluginSettings } from './settings.ts';

export const DRIVER = 'compute-domain.nvidia.com';
export const PLUGIN_FOLDER = `/var/lib/kubelet/plugins/${DRIVER}`;

const GROUP_VERSION = 'resource.nvidia.com/v1beta1';
const LABEL = 'resource.nvidia.com/computeDomain';
const CDI_KIND = `${DRIVER}/claim`;
const POLL_MS = 250;

const PARAMETERS: Readonly<Record<string, { readonly kind: string; readonly optional: readonly string[] }>> = {
  'channel-0': { kind: 'ComputeDomainChannelConfig', optional: ['allocationMode'] },
  'daemon-0': { kind: 'ComputeDomainDaemonConfig', optional: [] },
};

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
    readonly allocation: {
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

export class Devices {
  readonly #settings: PluginSettings;
  readonly #api: Api;
  /** The UIDs of the prepared channel claims. Unpreparing one of them removes the node's domain label. */
  readonly #channels = new Set<string>();

  constructor(settings: PluginSettings, api: Api) {
    this.#settings = settings;
    this.#api = api;
  }

  async prepare(ref: ClaimRef, signal: AbortSignal): Promise<Prepared> {
    const claims = `/apis/resource.k8s.io/v1/namespaces/${ref.namespace}/resourceclaims`;
    const devices = (await this.#api.get<Claim>(`${claims}/${ref.name}`))?.status.allocation.devices;
    const result = devices?.results[0];
    if (!result) throw new Error(`claim ${ref.name} is not allocated`);
    const parameters = devices.config?.find(({ opaque }) => opaque.driver === DRIVER)?.opaque.parameters;
    const domain = await this.#domain(domainUIDOf(result.device, parameters));

    const containerEdits =
      result.device === 'daemon-0' ? await this.#daemonEdits(domain) : await this.#channelEdits(ref, domain, signal);
    const spec = { cdiVersion: '0.6.0', kind: CDI_KIND, devices: [{ name: ref.uid, containerEdits }] };
    await mkdir(path.dirname(cdiFile(ref)), { recursive: true });
    await writeFile(cdiFile(ref), JSON.stringify(spec));
    return { ...result, cdiID: `${CDI_KIND}=${ref.uid}` };
  }

  async unprepare(ref: ClaimRef): Promise<void> {
    await rm(cdiFile(ref), { force: true });
    if (this.#channels.has(ref.uid)) await this.#label(null);
    this.#channels.delete(ref.uid);
  }

  async #channelEdits(ref: ClaimRef, { metadata }: Domain, signal: AbortSignal): Promise<object> {
    if (metadata.namespace !== ref.namespace) throw new Error(`domain ${metadata.name} is in another namespace`);
    this.#channels.add(ref.uid);
    await this.#label(metadata.uid);
    console.log(`holding ${ref.name}`);
    while (!(await this.#isReady(metadata.uid))) await delay(POLL_MS, undefined, { signal });
    console.log(`releasing ${ref.name}`);
    return { deviceNodes: [{ path: '/dev/nvidia-caps-imex-channels/channel0', hostPath: '/dev/null' }] };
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

  async #isReady(domainUID: string): Promise<boolean> {
    const { node, namespace, cliqueID } = this.#settings;
    const cliques = `/apis/${GROUP_VERSION}/namespaces/${namespace}/computedomaincliques`;
    const clique = await this.#api.get<Clique>(`${cliques}/${domainUID}.${cliqueID}`);
    if (clique?.daemons?.some(({ nodeName, status }) => nodeName === node && status === 'Ready')) return true;
    const rows = (await this.#domain(domainUID)).status?.nodes ?? [];
    return rows.some(({ name, status }) => name === node && status === 'Ready');
  }

  async #domain(uid: string): Promise<Domain> {
    const list = await this.#api.get<{ items: Domain[] }>(`/apis/${GROUP_VERSION}/computedomains`);
    const domain = list?.items.find(({ metadata }) => metadata.uid === uid);
    if (!domain) throw new Error(`no ComputeDomain has the UID ${uid}`);
    return domain;
  }

  async #label(domainUID: string | null): Promise<void> {
    const patch = { metadata: { labels: { [LABEL]: domainUID } } };
    await this.#api.send('PATCH', `/api/v1/nodes/${this.#settings.node}`, patch);
  }
}

/** As strict as NVIDIA's plugin, which refuses a parameter that it does not know. */
function domainUIDOf(device: string, parameters: Readonly<Record<string, string>> = {}): string {
  const { apiVersion, kind, domainID, ...rest } = parameters;
  const expected = PARAMETERS[device];
  const known = Object.keys(rest).every((name) => expected?.optional.includes(name));
  if (apiVersion !== GROUP_VERSION || kind !== expected?.kind || !domainID || !known) {
    throw new Error(`wrong parameters for ${device}: ${JSON.stringify(parameters)}`);
  }
  return domainID;
}

function cdiFile({ uid }: ClaimRef): string {
  return `/run/cdi/${uid}.json`;
}
