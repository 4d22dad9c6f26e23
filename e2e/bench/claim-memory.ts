/** What it costs the controller to watch every ResourceClaim of a cluster. */
import { randomUUID } from 'node:crypto';
import type { PodReference } from '@compute-domains/api/claim';
import { CHANNEL_DEVICE_CLASS, DOMAINS, DRIVER_NAME } from '@compute-domains/api/names';
import { type KubeObject, type Resource, refTo } from '@compute-domains/kube/client/resource';
import { type Api, inParallel } from '../harness/control-plane/api.ts';
import { parseMeta } from '../harness/history/recorder.ts';
import { cpuSecondsOf, footprintOf } from '../harness/processes/proc.ts';
import { until } from '../harness/wait.ts';
import { type Contender, withoutDaemons } from './contender.ts';
import { StatusWatch } from './status-watch.ts';
import type { Sample, Suite } from './suite.ts';
import { SyntheticDomain } from './synthetic-domain.ts';

export const CLAIMS: Resource = { apiVersion: 'resource.k8s.io/v1', kind: 'ResourceClaim', plural: 'resourceclaims' };
const DOMAIN_COUNT = 100;
const GPUS_PER_NODE = 4;

interface Devices {
  readonly driver: string;
  readonly deviceClassName: string;
  readonly names: readonly string[];
  readonly config?: readonly object[];
}

const GPUS: Devices = {
  driver: 'gpu.nvidia.com',
  deviceClassName: 'gpu.nvidia.com',
  names: Array.from({ length: GPUS_PER_NODE }, (_, number) => `gpu-${number}`),
};

export function channelOf(domainID: string): Devices {
  const parameters = { apiVersion: DOMAINS.apiVersion, kind: 'ComputeDomainChannelConfig', domainID };
  const config = [{ requests: ['main'], opaque: { driver: DRIVER_NAME, parameters } }];
  return { driver: DRIVER_NAME, deviceClassName: CHANNEL_DEVICE_CLASS, names: ['channel-0'], config };
}

/** A claim as the claim controller and the scheduler leave it for the pod of one node. */
export async function addClaim(
  api: Api,
  number: number,
  { driver, deviceClassName, names, config }: Devices,
  { node, pod }: { node: string; pod: PodReference } = {
    node: `gpu-node-${number}`,
    pod: { name: `worker-${number}`, uid: randomUUID() },
  },
): Promise<KubeObject> {
  const metadata = {
    generateName: `${pod.name}-`,
    finalizers: ['resource.kubernetes.io/delete-protection'],
    ownerReferences: [{ apiVersion: 'v1', kind: 'Pod', controller: true, ...pod }],
  };
  const requests = [{ name: 'main', exactly: { deviceClassName, count: names.length } }];
  const claim = await api.create(
    { resource: CLAIMS, namespace: 'default' },
    { metadata, spec: { devices: { requests, config } } },
  );
  const allocation = {
    devices: {
      results: names.map((device) => ({ request: 'main', driver, pool: node, device })),
      config: config?.map((entry) => ({ source: 'FromClaim', ...entry })),
    },
    nodeSelector: { nodeSelectorTerms: [{ matchFields: [{ key: 'metadata.name', operator: 'In', values: [node] }] }] },
  };
  const status = { allocation, reservedFor: [{ resource: 'pods', ...pod }] };
  return parseMeta(await api.merge(refTo(CLAIMS, parseMeta(claim), 'status'), { status }));
}

/** A new controller starts, and is measured once it has written the status of every domain. */
async function measure(contender: Contender, domains: readonly SyntheticDomain[], label: string): Promise<Sample> {
  const { api } = contender.plane;
  await inParallel(domains, ({ ref }) => api.merge({ ...ref, subresource: 'status' }, { status: null }));
  const watch = new StatusWatch(api);
  const controller = await contender.startController();
  try {
    await until('every status', () => domains.every((domain) => watch.latest(domain)?.status), { timeoutMs: 300_000 });
    const { privateMiB, peakRssMiB } = footprintOf(controller.pid);
    return {
      [`Controller private memory, ${label} (MiB)`]: privateMiB,
      [`Controller peak RSS, ${label} (MiB)`]: peakRssMiB,
      [`Controller CPU until every status, ${label} (s)`]: cpuSecondsOf(controller.pid),
    };
  } finally {
    watch.stop();
    await controller.kill();
  }
}

/** Half of the claims are for GPUs, and half for the channels of a hundred domains. */
export function claimMemory(total: number): Suite {
  return {
    compares: false,
    start: withoutDaemons,
    async run({ ours, inTurn }): Promise<void> {
      const { api } = ours.plane;
      const domains = await Promise.all(
        Array.from({ length: DOMAIN_COUNT }, (_, number) => SyntheticDomain.create(api, `domain-${number}`, 0)),
      );
      const nodes = [...Array(total / 2).keys()];
      // The first controller also creates the children, which the later ones only read.
      await measure(ours, domains, '');
      await inTurn((contender) => measure(contender, domains, 'no claims'));
      await inParallel(nodes, (number) => addClaim(api, number, GPUS));
      await inTurn((contender) => measure(contender, domains, `${nodes.length.toLocaleString('en')} claims for GPUs`));
      await inParallel(nodes, (number) => addClaim(api, number, channelOf(domains[number % DOMAIN_COUNT]?.uid ?? '')));
      await inTurn((contender) => measure(contender, domains, `${total.toLocaleString('en')} claims, half for GPUs`));
    },
  };
}
