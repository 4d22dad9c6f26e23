/** From NVIDIA's controller to ours and back, with its real chart and programs, under running workloads. */
import { DOMAIN_LABEL, HINT_LABEL, KEEP_WARM_ANNOTATION, RESIDENT_LABEL } from '@compute-domains/api/names';
import { describe, expect, test } from 'vitest';
import { commandsUnder } from '../chart/manual.ts';
import { DIST } from '../harness/paths.ts';
import { NVIDIA_PLUGIN_DIR } from '../harness/peer/peer.ts';
import { IMAGE_REPOSITORY } from './rig/cluster.ts';
import { DRIVER_NAMESPACE } from './rig/config-files.ts';
import { domainManifest, podManifest } from './rig/manifests.ts';
import { NVIDIA_IMAGE } from './rig/nvidia-driver.ts';
import { VERSION } from './rig/operator.ts';
import { poll, useStory } from './story.ts';

const ROLL_BACK = "Roll back to NVIDIA's controller";
const GPU_CLUSTER_CRD = {
  apiVersion: 'apiextensions.k8s.io/v1',
  kind: 'CustomResourceDefinition',
  metadata: { name: 'gpuclusters.nvidia.com' },
  spec: {
    group: 'nvidia.com',
    scope: 'Cluster',
    names: { kind: 'GPUCluster', plural: 'gpuclusters' },
    versions: [
      {
        name: 'v1alpha1',
        served: true,
        storage: true,
        schema: { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } },
      },
    ],
  },
};

describe.skipIf(!NVIDIA_PLUGIN_DIR)("with NVIDIA's chart and kubelet plugin from PEER_DIR", () => {
  // The release has an unusual name, since no command of the manual may rely on the usual one.
  const story = useStory({ name: 'migration', tags: [VERSION], release: 'fabric', replicas: 2 });
  const { kubectl, apply, get, list } = story;
  let training: string;
  let inference: string;

  const uidOf = async (name) => (await get('computedomain', name)).metadata.uid;
  const statuses = async (name) => (await get('computedomain', name)).status?.nodes?.map(({ status }) => status);
  const phase = async (pod) => (await get('pod', pod)).status.phase;
  const RUNNING = '--field-selector=status.phase=Running';
  const daemonImages = async (uid) =>
    (await list('pods', '-A', RUNNING, '-l', `${DOMAIN_LABEL}=${uid}`)).map(({ spec }) => spec.containers[0].image);
  const controllerImages = async () =>
    (await list('pods', '-n', DRIVER_NAMESPACE))
      .filter(({ status }) => status.phase === 'Running')
      .map(({ spec }) => spec.containers[0])
      .filter(({ command }) => command?.[0] === 'compute-domain-controller')
      .map(({ image }) => image);
  /** All that a job would notice if it changed. */
  const running = async () => [
    await story.identities('-n', 'default'),
    await story.identities('-A', RUNNING, '-l', DOMAIN_LABEL),
    story.imexStarts(training),
  ];

  test("NVIDIA's controller runs the example workload", async () => {
    await story.operator.installIncumbent();
    await kubectl('apply', '-f', 'docs/examples/domain.yaml');
    await story.operator.shell('kubectl apply -f docs/examples/workload.yaml');
    await kubectl('rollout', 'status', 'deployment/training', '--timeout=3m');
    training = await uidOf('training');

    await poll(() => statuses('training')).toEqual(['Ready', 'Ready']);
    expect(await daemonImages(training)).toEqual([NVIDIA_IMAGE, NVIDIA_IMAGE]);
  }, 400_000);

  test('the migration adopts its domain, and restarts no pod and no IMEX', async () => {
    const before = await running();

    await story.operator.follow("Migrate from NVIDIA's controller");
    expect(await story.operator.follow('Install the chart')).not.toContain('WARNING');

    await poll(async () => (await get('computedomain', 'training')).status.conditions).toEqual(
      expect.arrayContaining(
        ['Ready', 'DaemonSetOutdated'].map((type) => expect.objectContaining({ type, status: 'True' })),
      ),
    );
    await story.operator.untilIdle(1);
    await poll(controllerImages).toEqual(Array(2).fill(`${IMAGE_REPOSITORY}:${VERSION}`));
    expect(await running()).toEqual(before);
    await poll(() => story.cluster.run([`${DIST}/kubectl-computedomain`, 'doctor'])).toContain('fabric');
  });

  test('a new domain gets our daemon', async () => {
    await apply(domainManifest('inference', { [KEEP_WARM_ANNOTATION]: '1h' }));
    await apply(podManifest('server', 'inference'));
    inference = await uidOf('inference');

    await poll(() => phase('server')).toBe('Running');
    await poll(() => statuses('inference')).toEqual(['Ready']);
    expect(await daemonImages(inference)).toEqual([`${IMAGE_REPOSITORY}:${VERSION}`]);
    expect(await list('nodes', '-l', HINT_LABEL)).toHaveLength(1);
  });

  test('the rollback restarts no pod and no IMEX, and its check lists our daemon', async () => {
    const [before, starts] = [await running(), story.imexStarts()];

    await story.operator.follow(ROLL_BACK);
    await story.operator.follow(ROLL_BACK, 1);

    await poll(controllerImages).toEqual([NVIDIA_IMAGE]);
    // Emptying the node lists makes NVIDIA's controller show that it has taken both domains over.
    for (const name of ['training', 'inference']) {
      await kubectl(
        'patch',
        'computedomain',
        name,
        '--subresource=status',
        '--type=merge',
        '-p={"status":{"nodes":[]}}',
      );
    }
    await poll(() => Promise.all(['training', 'inference'].map(statuses))).toEqual([['Ready', 'Ready'], ['Ready']]);
    expect(await running()).toEqual(before);
    expect(story.imexStarts()).toEqual(starts);
    expect(await story.operator.follow(ROLL_BACK, 2)).toMatch(/^pod\/compute-domain-daemon-\w+\n$/);
  });

  test("our daemon leaves with its job, and NVIDIA's serves the next one", async () => {
    await kubectl('delete', 'pod', 'server');
    await poll(() => story.operator.follow(ROLL_BACK, 2)).toBe('');

    await apply(podManifest('server', 'inference'));
    await poll(() => phase('server')).toBe('Running');
    await poll(() => daemonImages(inference)).toEqual([NVIDIA_IMAGE]);
  });

  test('our release then goes without touching a job, and takes its holder along', async () => {
    const before = await running();

    await story.operator.follow(ROLL_BACK, 3);

    expect(await story.operator.shell('helm list -n "$NAMESPACE" --short')).toBe('dra-driver-nvidia-gpu\n');
    await poll(() => list('computedomains,daemonsets,pods', '-A', '-l', RESIDENT_LABEL)).toEqual([]);
    expect(await running()).toEqual(before);
    expect(await statuses('training')).toEqual(['Ready', 'Ready']);
    await kubectl('delete', 'pod/server', 'computedomain/inference');
    await poll(() => daemonImages(inference)).toEqual([]);
  });

  test("beside the GPU Operator, a Lease parks NVIDIA's controller, and its deletion starts that again", async () => {
    const before = await running();
    const [park, wait, resume] = commandsUnder('Beside the GPU Operator');
    const deployment = 'dra-driver-nvidia-gpu-controller';
    const inDriver = (...args) => kubectl('-n', DRIVER_NAMESPACE, ...args);
    await apply(GPU_CLUSTER_CRD);
    await poll(() =>
      apply({ apiVersion: 'nvidia.com/v1alpha1', kind: 'GPUCluster', metadata: { name: 'gpu-cluster' } }),
    ).toContain('gpu-cluster');

    await story.operator.shell(park);
    // The Operator's part: it appends the GPUCluster's variables to the controller's own.
    const { env } = (await get('gpucluster', 'gpu-cluster')).spec.draDriver.computeDomains.controller;
    const patch = env.map((value) => ({ op: 'add', path: '/spec/template/spec/containers/0/env/-', value }));
    await inDriver('patch', 'deployment', deployment, '--type=json', '-p', JSON.stringify(patch));
    await story.operator.shell(wait.replaceAll('nvidia-dra-driver-controller', deployment));
    await poll(controllerImages).toEqual([NVIDIA_IMAGE]);
    await apply(domainManifest('parked'));
    // Each look at the Lease is a chance to take it.
    const looks = async () => (await inDriver('logs', `deployment/${deployment}`)).match(/failed to acquire lease/gi);
    await poll(async () => (await looks())?.length).toBeGreaterThan(2);
    expect((await get('computedomain', 'parked')).metadata.finalizers).toBeUndefined();

    expect(await story.operator.follow('Install the chart')).not.toContain('WARNING');
    await apply(podManifest('parked', 'parked'));
    await poll(() => phase('parked')).toBe('Running');
    expect(await list('daemonsets', '-A', '-l', `${DOMAIN_LABEL}=${await uidOf('parked')}`)).toEqual([]);
    await kubectl('delete', 'pod', 'parked');

    await story.operator.follow(ROLL_BACK);
    await story.operator.shell(resume);
    const uid = await uidOf('parked');
    await poll(() => list('daemonsets', '-A', '-l', `${DOMAIN_LABEL}=${uid}`)).toHaveLength(1);
    await poll(() => story.operator.follow(ROLL_BACK, 2)).toBe('');
    await story.operator.follow(ROLL_BACK, 3);
    await poll(() => list('computedomains', '-n', DRIVER_NAMESPACE)).toEqual([]);
    await kubectl('delete', 'computedomain', 'parked');
    expect(await running()).toEqual(before);
  }, 400_000);

  test("NVIDIA's chart installs again over our CRDs, and leaves them as they are", async () => {
    const crds = async () => (await list('crds')).map(({ spec }) => spec);
    await kubectl('delete', 'deployment/training', '--cascade=foreground');
    await kubectl('delete', 'computedomain/training');
    await story.operator.shell('helm uninstall "$DRIVER_RELEASE" -n "$NAMESPACE" --wait');
    const before = await crds();

    await story.operator.follow('New cluster', 1);

    await kubectl('-n', DRIVER_NAMESPACE, 'rollout', 'status', 'daemonset/dra-driver-nvidia-gpu-kubelet-plugin');
    expect(await crds()).toEqual(before);
  });

  test('the GitOps recipe brings both charts up, and a second apply finds no drift', async () => {
    await story.operator.shell('helm uninstall "$DRIVER_RELEASE" -n "$NAMESPACE" --wait');
    await story.operator.follow('GitOps', 0);
    await story.operator.follow('GitOps', 1);
    await apply(domainManifest('synced'));
    await apply(podManifest('synced', 'synced'));
    await poll(() => phase('synced')).toBe('Running');

    await story.operator.follow('GitOps', 1);
    expect(await story.operator.follow('GitOps', 2)).toBe('');
  });
});
