/** Early start, warm daemons and waking depend on how a real kubelet and the plugin behave, so they are shown on one. */
import { DOMAIN_LABEL, HINT_LABEL, KEEP_WARM_ANNOTATION, WAKE_ANNOTATION } from '@compute-domains/api/names';
import { expect, test } from 'vitest';
import { DRIVER_NAMESPACE } from './rig/config-files.ts';
import { domainManifest, podManifest } from './rig/manifests.ts';
import { VERSION } from './rig/operator.ts';
import { poll, useStory } from './story.ts';

const NODE = 'node-1';
const story = useStory({ name: 'fast-start', tags: [VERSION], nodes: [NODE] });
const { kubectl, apply, get, list } = story;
let warm: string;

const labels = async () => (await get('node', NODE)).metadata.labels;
const phase = async (pod) => (await get('pod', pod)).status.phase;
const entries = async (uid) =>
  (await list('computedomaincliques', '-A', '-l', `${DOMAIN_LABEL}=${uid}`)).flatMap(({ daemons = [] }) =>
    daemons.map(({ status }) => status),
  );
const daemons = (uid) => story.identities('-A', '-l', `${DOMAIN_LABEL}=${uid}`);
const scaleControllers = (replicas) =>
  kubectl('-n', DRIVER_NAMESPACE, 'scale', 'deployment/compute-domains-controller', `--replicas=${replicas}`);

async function createDomain(name, annotations) {
  await apply(domainManifest(name, annotations));
  await poll(() => kubectl('get', 'resourceclaimtemplate', name, '--ignore-not-found')).not.toBe('');
  return (await get('computedomain', name)).metadata.uid;
}

test('the daemon is Ready before the plugin has been asked for the channel', async () => {
  await story.operator.installDriver();
  await story.operator.follow('Install the chart');
  warm = await createDomain('warm', { [KEEP_WARM_ANNOTATION]: '1h' });

  // The kubelet mounts a pod's volumes before it prepares its claims, so a missing ConfigMap keeps the plugin out.
  const pod = podManifest('first', 'warm');
  pod.spec.volumes = [{ name: 'gate', configMap: { name: 'gate' } }];
  pod.spec.containers[0].volumeMounts = [{ name: 'gate', mountPath: '/gate' }];
  await apply(pod);
  await poll(() => entries(warm)).toEqual(['Ready']);
  expect(await labels()).toHaveProperty([HINT_LABEL], warm);
  expect(await labels()).not.toHaveProperty([DOMAIN_LABEL]);

  await kubectl('create', 'configmap', 'gate');
  await poll(() => phase('first')).toBe('Running');
  expect(story.imexStarts()).toEqual({ [NODE]: 1 });
}, 400_000);

test('a replacement pod finds the warm daemon and its IMEX running', async () => {
  const before = await daemons(warm);
  await kubectl('delete', 'pod', 'first');
  await poll(async () => (await get('computedomain', 'warm')).status.warmNodes).toBe(1);

  await apply(podManifest('second', 'warm'));
  await poll(() => phase('second')).toBe('Running');
  expect(await daemons(warm)).toEqual(before);
  expect(story.imexStarts()).toEqual({ [NODE]: 1 });
});

test('a warm daemon yields to another domain, even with no controller running', async () => {
  await createDomain('newcomer');
  await kubectl('delete', 'pod', 'second');
  await scaleControllers(0);
  await poll(() => list('pods', '-A', '-l', 'app.kubernetes.io/component=controller')).toEqual([]);
  expect(await entries(warm)).toEqual(['Ready']);

  await apply(podManifest('third', 'newcomer'));
  await poll(() => phase('third')).toBe('Running');
  expect(await daemons(warm)).toEqual({});
  expect(story.imexStarts()).toEqual({ [NODE]: 2 });

  await scaleControllers(1);
  await poll(async () => (await labels())[HINT_LABEL]).not.toBe(warm);
  await kubectl('delete', 'pod', 'third');
});

test('a pod on which the plugin has given up is woken when IMEX turns Ready', async () => {
  await createDomain('late');
  story.setImexFaults(NODE, { state: 'INITIALIZING' });
  await apply(podManifest('stranded', 'late'));
  const failures = '--field-selector=involvedObject.name=stranded,reason=FailedPrepareDynamicResources';
  await poll(() => list('events', failures)).toHaveLength(1);
  expect(await phase('stranded')).toBe('Pending');

  story.setImexFaults(NODE);

  // Left alone, the kubelet would wait a minute or more before it asked again.
  await expect.poll(() => phase('stranded'), { interval: 500, timeout: 45_000 }).toBe('Running');
  expect((await get('pod', 'stranded')).metadata.annotations).toHaveProperty([WAKE_ANNOTATION]);
});
