/** Racks and jobs for what ends when pods are bound. */
import { GROUP_LABEL, SAME_RACK_ANNOTATION } from '@compute-domains/api/names';
import { NODES, PODS } from '@compute-domains/kube/client/resource';
import type { V1Pod } from '@kubernetes/client-node';
import { inParallel, JOBS } from './control-plane/api.ts';
import { GPU_RESOURCE, nodeManifest } from './nodes/node-manifest.ts';
import { until } from './wait.ts';
import type { World } from './world.ts';

const namespace = 'default';

/** Nodes named `<rack>-<n>` that have a channel, and neither a kubelet nor a daemon. */
export async function addBareRacks(world: World, sizes: Readonly<Record<string, number>>): Promise<void> {
  const nodes = Object.entries(sizes).flatMap(([rack, size]) =>
    Array.from({ length: size }, (_, number) => ({ rack, name: `${rack}-${number}` })),
  );
  await inParallel(nodes, async ({ rack, name }) => {
    await world.api.create({ resource: world.slices }, world.simulator.dra.slice(name, name, ['channel']));
    await world.api.create({ resource: NODES }, nodeManifest(name, rack));
    // This label keeps the resident daemon away. Admission has tainted the new Node as not ready.
    const labels = { 'nvidia.com/gpu.deploy.client': 'false' };
    await world.api.merge({ resource: NODES, name }, { metadata: { labels }, spec: { taints: null } });
  });
}

export function rackTemplate(
  annotations: object = { [SAME_RACK_ANNOTATION]: 'required' },
  spec: object = {},
): { readonly metadata: object; readonly spec: object } {
  const resources = { limits: { [GPU_RESOURCE]: '4' }, requests: { cpu: '1' } };
  return {
    metadata: { labels: { [GROUP_LABEL]: 'nvlink' }, annotations },
    spec: { restartPolicy: 'Never', containers: [{ name: 'worker', image: 'worker', resources }], ...spec },
  };
}

export async function submitJob(world: World, name: string, count: number, template = rackTemplate()): Promise<void> {
  const spec = { completions: count, parallelism: count, completionMode: 'Indexed', template };
  await world.api.create({ resource: JOBS, namespace }, { metadata: { name }, spec });
}

/** `job` is a Job's name, or a label selector. */
export async function podsOf(world: World, job: string): Promise<V1Pod[]> {
  const labelSelector = job.includes('=') ? job : `job-name=${job}`;
  return (await world.api.list({ resource: PODS, namespace, labelSelector })) as V1Pod[];
}

/** Waits until that many pods are bound to bare nodes, and returns their racks in the order of the pods' names. */
export async function racksOf(world: World, job: string, count: number): Promise<string[]> {
  let racks: string[] = [];
  await until(`the pods of ${job} to be bound`, async () => {
    const live = (await podsOf(world, job)).filter(({ metadata }) => !metadata?.deletionTimestamp);
    racks = live.flatMap(({ spec }) => spec?.nodeName?.replace(/-\d+$/, '') ?? []);
    return racks.length === count;
  });
  return racks;
}

/** Does the kubelet's part for the pods on bare nodes that are being deleted: it ends them, and removes them. */
export async function forceOut(world: World, job: string): Promise<void> {
  const terminating = (await podsOf(world, job)).filter(({ metadata }) => metadata?.deletionTimestamp);
  await inParallel(terminating, async ({ metadata: { name = '', uid = '' } = {} }) => {
    const ref = { resource: PODS, namespace, name };
    await world.api.merge({ ...ref, subresource: 'status' }, { metadata: { uid }, status: { phase: 'Failed' } });
    await world.api.delete(ref, { gracePeriodSeconds: 0, preconditions: { uid } });
  });
}
