/** From NVIDIA's controller to ours and back, with its real chart and programs, under running workloads. */
import { DOMAIN_LABEL, daemonSetName, HINT_LABEL, KEEP_WARM_ANNOTATION } from '@compute-domains/api/names';
import { describe, expect, test } from 'vitest';
import { DIST } from '../harness/paths.ts';
import { NVIDIA_PLUGIN_DIR } from '../harness/peer/peer.ts';
import { IMAGE_REPOSITORY } from './rig/cluster.ts';
import { DRIVER_NAMESPACE } from './rig/config-files.ts';
import { domainManifest, podManifest } from './rig/manifests.ts';
import { NVIDIA_IMAGE } from './rig/nvidia-driver.ts';
import { VERSION } from './rig/operator.ts';
import { poll, useStory } from './story.ts';

const ROLL_BACK = "Roll back to NVIDIA's controller";

describe.skipIf(!NVIDIA_PLUGIN_DIR)("with NVIDIA's chart and kubelet plugin from PEER_DIR", () => {
  // The release has an unusual name, since no command of the manual may rely on the usual one.
  const story = useStory({ name: 'migration', tags: [VERSION], release: 'fabric', replicas: 2 });
  const { kubectl, apply, get, list } = story;
  let training: string;
  let inference: string;

  const uidOf = async (name) => (await get('computedomain', name)).metadata.uid;
  const statuses = async (name) => (await get('computedomain', name)).status?.nodes?.map(({ status }) => status);
  const phase = async (pod) => (await get('pod', pod)).status.phase;
  const daemonImages = async (uid) =>
    (await list('pods', '-A', '-l', `${DOMAIN_LABEL}=${uid}`)).map(({ spec }) => spec.containers[0].image);
  const controllerImages = async () =>
    (await list('pods', '-n', DRIVER_NAMESPACE))
      .filter(({ status }) => status.phase === 'Running')
      .map(({ spec }) => spec.containers[0])
      .filter(({ command }) => command?.[0] === 'compute-domain-controller')
      .map(({ image }) => image);
  /** All that a job would notice if it changed. */
  const running = async (...uids) => [
    await story.identities('-n', 'default'),
    await story.identities('-A', '-l', DOMAIN_LABEL),
    uids.map(story.imexStarts),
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
    const before = await running(training);

    await story.operator.follow("Migrate from NVIDIA's controller");
    expect(await story.operator.follow('Install the chart')).not.toContain('WARNING');

    await poll(async () => (await get('computedomain', 'training')).status.conditions).toEqual(
      expect.arrayContaining(
        ['Ready', 'DaemonSetOutdated'].map((type) => expect.objectContaining({ type, status: 'True' })),
      ),
    );
    await poll(controllerImages).toEqual(Array(2).fill(`${IMAGE_REPOSITORY}:${VERSION}`));
    expect(await running(training)).toEqual(before);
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

  test('the rollback restarts no pod and no IMEX, and its check lists the domain that has our daemon', async () => {
    const before = await running(training, inference);

    await story.operator.follow(ROLL_BACK);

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
    expect(await running(training, inference)).toEqual(before);
    expect(await story.operator.follow(ROLL_BACK, 1)).toBe(`${daemonSetName(inference)}\n`);
  });

  test("under NVIDIA's controller our daemon leaves with its pod, and serves the next one", async () => {
    await kubectl('delete', 'pod', 'server');
    await poll(() => daemonImages(inference)).toEqual([]);

    await apply(podManifest('server', 'inference'));
    await poll(() => phase('server')).toBe('Running');
    expect(await daemonImages(inference)).toEqual([`${IMAGE_REPOSITORY}:${VERSION}`]);
  });

  test('once that domain is deleted, our release can go without touching the other', async () => {
    await kubectl('delete', 'pod', 'server');
    await kubectl('delete', 'computedomain', 'inference');
    await poll(() => story.operator.follow(ROLL_BACK, 1)).toBe('');
    await poll(() => daemonImages(inference)).toEqual([]);
    const before = await running(training);

    await story.operator.follow(ROLL_BACK, 2);

    expect(await story.operator.shell('helm list -n "$NAMESPACE" --short')).toBe('dra-driver-nvidia-gpu\n');
    expect(await running(training)).toEqual(before);
    expect(await statuses('training')).toEqual(['Ready', 'Ready']);
  });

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
