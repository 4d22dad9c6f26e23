/** One label on a pod template, through the chart's webhook and Kubernetes' own controllers, to running containers. */
import { DOMAIN_LABEL, HINT_LABEL, OWNER_ANNOTATION, SAME_RACK_ANNOTATION } from '@compute-domains/api/names';
import { expect, test } from 'vitest';
import { DIST } from '../harness/paths.ts';
import { DRIVER_NAMESPACE } from './rig/config-files.ts';
import { labelledTemplate } from './rig/manifests.ts';
import { VERSION } from './rig/operator.ts';
import { poll, useStory } from './story.ts';

const CHANNELS = '/dev/nvidia-caps-imex-channels';
const story = useStory({ name: 'automatic', tags: [VERSION], nodes: ['node-1', 'node-2'] });
const { kubectl, apply, list } = story;

const plugin = (...args) => story.cluster.run([`${DIST}/kubectl-computedomain`, ...args]);
const pods = (app) => list('pods', '-l', `app=${app}`);
const phases = async (app) => (await pods(app)).map(({ status }) => status.phase);
const daemons = () => story.identities('-A', '-l', DOMAIN_LABEL);
const names = async (...query) => (await kubectl('get', '-o', 'name', ...query)).split('\n').filter(Boolean);
const leftovers = async () => [
  ...(await names('computedomains,resourceclaimtemplates,resourceclaims')),
  ...(await names('computedomaincliques', '-A')),
  ...(await names('daemonsets,pods,nodes', '-A', '-l', DOMAIN_LABEL)),
  ...(await names('nodes', '-l', HINT_LABEL)),
  ...(await names('pods')),
];

async function onlyDomainOf(owner) {
  const domains = await list('computedomains');
  expect(domains.map(({ metadata }) => metadata.annotations[OWNER_ANNOTATION])).toEqual([owner]);
  return domains[0].metadata.uid;
}

async function expectRunningWithChannels(app) {
  await poll(() => phases(app)).toEqual(['Running', 'Running']);
  for (const { metadata } of await pods(app)) {
    expect(await kubectl('exec', metadata.name, '--', 'ls', CHANNELS)).toBe('channel0\n');
  }
}

function replicated(kind, name, spec) {
  const common = { replicas: 2, selector: { matchLabels: { app: name } }, template: labelledTemplate(name) };
  return { apiVersion: 'apps/v1', kind, metadata: { name }, spec: { ...common, ...spec } };
}

test('on a default install, the webhook serves a certificate that the API server trusts', async () => {
  await story.operator.installDriver();
  await story.operator.follow('Install the chart');
  await story.operator.untilWebhookServes();
  await story.operator.untilIdle();

  await poll(() => plugin('doctor')).toMatch(/Pass +AutomaticDomains +on;/);
}, 400_000);

test('a Job gets a domain, and leaves no daemon warm once it has succeeded', async () => {
  const template = labelledTemplate('train');
  template.metadata.annotations = { [SAME_RACK_ANNOTATION]: 'required' };
  template.spec.restartPolicy = 'Never';
  template.spec.containers[0].command = ['sh', '-c', `ls ${CHANNELS}; until [ -e /done ]; do sleep 0.2; done`];
  const spec = { completions: 2, parallelism: 2, completionMode: 'Indexed', template };
  await apply({ apiVersion: 'batch/v1', kind: 'Job', metadata: { name: 'train' }, spec });

  await expectRunningWithChannels('train');
  await onlyDomainOf('Job/train');
  expect(story.imexStarts()).toEqual({ 'node-1': 1, 'node-2': 1 });
  await poll(() => plugin('why', 'job/train')).toContain('train');

  for (const { metadata } of await pods('train')) {
    await kubectl('exec', metadata.name, '--', 'sh', '-c', ': >/done');
  }
  await poll(() => phases('train')).toEqual(['Succeeded', 'Succeeded']);
  // A warm daemon would stay for 30 s.
  await expect.poll(daemons, { interval: 500, timeout: 25_000 }).toEqual({});

  await kubectl('delete', 'job', 'train');
  await poll(leftovers).toEqual([]);
});

test('a StatefulSet gets a domain, and a pod that is replaced finds IMEX running', async () => {
  await apply(replicated('StatefulSet', 'serve', { podManagementPolicy: 'Parallel' }));
  await expectRunningWithChannels('serve');
  await onlyDomainOf('StatefulSet/serve');
  const before = await daemons();

  await kubectl('delete', 'pod', 'serve-1');

  await expectRunningWithChannels('serve');
  expect(await daemons()).toEqual(before);
  expect(story.imexStarts()).toEqual({ 'node-1': 2, 'node-2': 2 });

  await kubectl('delete', 'statefulset', 'serve');
  await poll(leftovers).toEqual([]);
});

test('a Deployment keeps one domain through a rollout', async () => {
  // Both nodes' channels are taken, so a new pod can only start after an old one has gone.
  await apply(replicated('Deployment', 'infer', { strategy: { rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } } }));
  await expectRunningWithChannels('infer');
  const uid = await onlyDomainOf('Deployment/infer');

  await kubectl('rollout', 'restart', 'deployment/infer');
  await kubectl('rollout', 'status', 'deployment/infer', '--timeout=2m');

  await expectRunningWithChannels('infer');
  expect(await onlyDomainOf('Deployment/infer')).toBe(uid);
  expect(story.imexStarts()).toEqual({ 'node-1': 3, 'node-2': 3 });

  await kubectl('delete', 'deployment', 'infer');
  await poll(leftovers).toEqual([]);
  const logs = await kubectl(
    '-n',
    DRIVER_NAMESPACE,
    'logs',
    '--tail=-1',
    '-l',
    'app.kubernetes.io/component=controller',
  );
  expect(logs).not.toMatch(/ ERROR /);
}, 300_000);
