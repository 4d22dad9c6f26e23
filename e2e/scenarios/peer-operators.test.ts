/** The manual's examples, under the real JobSet, LeaderWorkerSet and Kueue controllers from PEER_DIR. */
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { RACK_GATE } from '@compute-domains/api/names';
import { PODS } from '@compute-domains/kube/client/resource';
import { load, loadAll } from 'js-yaml';
import { describe, expect, onTestFailed, onTestFinished } from 'vitest';
import { domainOf, serve } from '../harness/labelled-pods.ts';
import { ROOT } from '../harness/paths.ts';
import { hasOperator, startOperator } from '../harness/peer/operators.ts';
import { addBareRacks, forceOut, podsOf, racksOf } from '../harness/racks.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { AUTOMATIC_VALUES } from '../harness/webhook-service.ts';
import { plugin } from '../operator/plugin.ts';

const LABELLED = 'compute-domains/group=nvlink';
const read = (name) => readFileSync(path.join(ROOT, 'docs', name), 'utf8');
const example = (name) => load(read(`examples/operators/${name}`));
const apply = (world, manifest) =>
  until('the operator to admit it', () => world.plane.mustKubectl(['apply', '-f', '-'], JSON.stringify(manifest)), {
    intervalMs: 500,
  });
const setStatus = (world, { metadata: { namespace, name } }, status) =>
  world.api.merge({ resource: PODS, namespace, name, subresource: 'status' }, { status });

async function start(world, operators, racks) {
  await serve(world);
  const mappings = load(/```yaml\n(resources:\n[^`]*)```/.exec(read('workloads.md'))[1]);
  const frameworks = [
    'batch/job',
    'pod',
    'deployment',
    'jobset.x-k8s.io/jobset',
    'leaderworkerset.x-k8s.io/leaderworkerset',
  ];
  for (const operator of operators) {
    const child = await startOperator(
      world.plane,
      operator,
      operator === 'kueue' ? { ...mappings, integrations: { frameworks } } : {},
    );
    onTestFailed(() => console.error(child.lines.slice(-20).join('\n')));
    onTestFinished(() => child.killNow());
  }
  await addBareRacks(world, racks);
}

/** Does the kubelet's part until the check holds for the labelled pods: bound pods turn Ready, and deleted ones go. */
async function runUntil(world, what, check) {
  await until(
    what,
    async () => {
      await forceOut(world, 'compute-domains/group!=none');
      const pods = await podsOf(world, LABELLED);
      for (const pod of pods.filter(({ spec, status }) => spec.nodeName && status.phase === 'Pending'))
        await setStatus(world, pod, { phase: 'Running', conditions: [{ type: 'Ready', status: 'True' }] });
      if (check(pods)) return true;
      throw new Error(
        pods.map(({ metadata, spec, status }) => `${metadata.name} ${status.phase} on ${spec.nodeName}`).join('; '),
      );
    },
    { intervalMs: 300 },
  );
}

async function deleteAll(world, kind) {
  await world.plane.mustKubectl(['delete', kind, '--all']);
  await runUntil(world, 'the pods to go', (pods) => pods.length === 0);
}

/** For each domain, the racks of its pods. */
async function racksByDomain(world) {
  const byDomain = Map.groupBy(await podsOf(world, LABELLED), domainOf);
  return [...byDomain.values()].map((pods) => pods.map(({ spec }) => spec.nodeName?.[0]).join('')).sort();
}

async function restartJobSet(world) {
  await setStatus(world, (await podsOf(world, LABELLED))[0], { phase: 'Failed' });
  const isRestarted = ({ metadata, spec }) =>
    metadata.labels['jobset.sigs.k8s.io/restart-attempt'] === '1' && spec.nodeName;
  await runUntil(world, 'the restart', (pods) => pods.length === 12 && pods.every(isRestarted));
}

/** Applies the LeaderWorkerSet with this image, and waits until all of its pods run that. */
async function rollOut(world, manifest, image) {
  manifest.spec.leaderWorkerTemplate.workerTemplate.spec.containers[0].image = image;
  await apply(world, manifest);
  const runs = ({ spec, status }) => status.phase === 'Running' && spec.containers[0].image === image;
  await runUntil(world, `the replicas with ${image}`, (pods) => pods.length === 12 && pods.every(runs));
}

describe.skipIf(!hasOperator('jobset'))('with the JobSet controller from PEER_DIR', () => {
  const scenario = useCluster({ chartValues: AUTOMATIC_VALUES });

  scenario('a JobSet gets one rack and restarts there, or gets one for each Job, or places itself', async (world) => {
    await start(world, ['jobset'], { a: 4, b: 8, c: 13 });
    await apply(world, example('jobset.yaml'));
    await racksOf(world, LABELLED, 12);
    expect(await racksByDomain(world)).toEqual(['c'.repeat(12)]);

    await addBareRacks(world, { d: 12 });
    await restartJobSet(world);
    expect(await racksByDomain(world)).toEqual(['c'.repeat(12)]);
    await deleteAll(world, 'jobsets');

    const perJob = example('jobset.yaml');
    for (const { template } of perJob.spec.replicatedJobs.slice(1))
      template.spec.template.metadata.annotations['compute-domains/gang-per'] = 'job';
    await apply(world, perJob);
    await racksOf(world, LABELLED, 12);
    expect(await racksByDomain(world)).toEqual(['aaaa', 'bbbbbbbb']);
    await deleteAll(world, 'jobsets');

    const exclusive = example('jobset.yaml');
    exclusive.metadata.annotations = { 'alpha.jobset.sigs.k8s.io/exclusive-topology': 'nvidia.com/gpu.clique' };
    exclusive.spec.replicatedJobs = exclusive.spec.replicatedJobs.slice(1, 2);
    await apply(world, exclusive);
    await runUntil(world, 'its pods', (pods) => pods.filter(({ spec }) => spec.nodeName).length === 4);
    expect(await racksByDomain(world)).toEqual([expect.stringMatching(/^(.)\1{3}$/)]);
    expect(JSON.stringify(await podsOf(world, LABELLED))).not.toContain(RACK_GATE);
    await deleteAll(world, 'jobsets');
  });
});

describe.skipIf(!hasOperator('lws'))('with the LeaderWorkerSet controller from PEER_DIR', () => {
  const scenario = useCluster({ chartValues: AUTOMATIC_VALUES });

  scenario('each replica gets a rack, and keeps it through a rolling update', async (world) => {
    await start(world, ['lws'], { a: 3, b: 5, c: 6, d: 7 });
    const manifest = example('leaderworkerset.yaml');
    await rollOut(world, manifest, 'serve:1');
    expect(await racksByDomain(world)).toEqual(['bbbb', 'cccc', 'dddd']);

    await addBareRacks(world, { e: 4 });
    await rollOut(world, manifest, 'serve:2');
    expect(await racksByDomain(world)).toEqual(['bbbb', 'cccc', 'dddd']);
    await deleteAll(world, 'leaderworkersets');
  });
});

describe.skipIf(!['jobset', 'lws', 'kueue'].every(hasOperator))('with Kueue from PEER_DIR', () => {
  const BY_RACK = { 'kueue.x-k8s.io/podset-required-topology': 'nvidia.com/gpu.clique' };
  const inOneRack = (count) => expect.stringMatching(new RegExp(`^(.)\\1{${count - 1}}$`));

  function queued(manifest) {
    manifest.metadata.labels = { 'kueue.x-k8s.io/queue-name': 'gpus' };
    return manifest;
  }

  async function startQueue(world, hasTopology, racks) {
    await start(world, ['jobset', 'lws', 'kueue'], racks);
    for (const object of loadAll(read('examples/operators/kueue.yaml'))) {
      if (!hasTopology) delete object.spec.topologyName;
      await apply(world, object);
    }
  }

  /** By each admitted Workload, how much of this it has been charged. */
  async function charged(world, resource) {
    const { items } = JSON.parse(await world.plane.mustKubectl(['get', 'workloads.kueue.x-k8s.io', '-o', 'json']));
    return items.flatMap(
      ({ status }) =>
        status?.admission?.podSetAssignments.flatMap(({ resourceUsage }) => resourceUsage?.[resource] ?? []) ?? [],
    );
  }

  describe('without topology', () => {
    const scenario = useCluster({ chartValues: AUTOMATIC_VALUES });

    scenario(
      'Kueue admits each example, and same-rack places it, through a restart and a rolling update',
      async (world) => {
        await startQueue(world, false, { a: 4, b: 5, c: 8, d: 12 });
        await apply(world, queued(load(read('examples/job.yaml'))));
        expect((await racksOf(world, LABELLED, 8)).join('')).toBe('cccccccc');
        expect(await charged(world, 'nvidia.com/gpu')).toEqual(['32']);
        await deleteAll(world, 'jobs');

        await apply(world, queued(example('jobset.yaml')));
        await racksOf(world, LABELLED, 12);
        await restartJobSet(world);
        expect(await racksByDomain(world)).toEqual(['d'.repeat(12)]);
        await deleteAll(world, 'jobsets');

        const servers = queued(example('leaderworkerset.yaml'));
        for (const image of ['serve:1', 'serve:2']) {
          await rollOut(world, servers, image);
          expect(await racksByDomain(world)).toEqual(Array(3).fill(inOneRack(4)));
        }
        await deleteAll(world, 'leaderworkersets');
      },
    );
  });

  describe('with topology', () => {
    const scenario = useCluster({ chartValues: AUTOMATIC_VALUES });

    scenario('Kueue places each example, and a job that also asks for same-rack is told so', async (world) => {
      await startQueue(world, true, { a: 4, b: 5, c: 8, d: 12 });
      const expectOnlyKueue = async () => {
        for (const { spec } of await podsOf(world, LABELLED)) {
          expect(Object.keys(spec.nodeSelector).sort()).toEqual(['kubernetes.io/hostname', 'nvidia.com/gpu.present']);
          expect(spec.affinity).toBeUndefined();
        }
      };
      const job = queued(load(read('examples/job.yaml')));
      Object.assign(job.spec.template.metadata.annotations, BY_RACK);
      await apply(world, job);
      await racksOf(world, LABELLED, 8);
      expect(await racksByDomain(world)).toEqual([inOneRack(8)]);
      await expectOnlyKueue();
      const { stdout } = await plugin(world.plane, ['why', 'job/train']);
      expect(stdout.replace(/\s+/g, ' ')).toContain("same-rack has no effect: Kueue's topology-aware scheduling");
      await deleteAll(world, 'jobs');

      const jobSet = queued(example('jobset.yaml'));
      for (const { template } of jobSet.spec.replicatedJobs.slice(1))
        template.spec.template.metadata.annotations = { ...BY_RACK, 'compute-domains/gang-per': 'job' };
      await apply(world, jobSet);
      await racksOf(world, LABELLED, 12);
      await restartJobSet(world);
      expect(await racksByDomain(world)).toEqual(expect.arrayContaining([inOneRack(4), inOneRack(8)]));
      await expectOnlyKueue();
      await deleteAll(world, 'jobsets');

      const servers = queued(example('leaderworkerset.yaml'));
      Object.assign(servers.spec.leaderWorkerTemplate.workerTemplate.metadata.annotations, BY_RACK);
      for (const image of ['serve:1', 'serve:2']) {
        await rollOut(world, servers, image);
        expect(await racksByDomain(world)).toEqual(Array(3).fill(inOneRack(4)));
      }
      await expectOnlyKueue();
      await deleteAll(world, 'leaderworkersets');
    });
  });

  describe.each([false, true])('with deviceClassMappings, and topology %s', (hasTopology) => {
    const scenario = useCluster({ chartValues: AUTOMATIC_VALUES });

    scenario('a labelled pod, and one that names its domain, are charged a channel', async (world) => {
      await startQueue(world, hasTopology, { a: 10 });
      const { metadata, spec } = load(read('examples/job.yaml')).spec.template;
      const pod = {
        apiVersion: 'v1',
        kind: 'Pod',
        metadata: { name: 'alone', annotations: metadata.annotations },
        spec,
      };
      Object.assign(queued(pod).metadata.labels, metadata.labels);
      await apply(world, pod);
      await racksOf(world, LABELLED, 1);
      expect(await charged(world, 'nvlink-channel')).toEqual(['1']);

      await apply(world, load(read('examples/domain.yaml')));
      const deployment = queued(load(read('examples/workload.yaml')));
      deployment.spec.template.spec.containers[0].resources.limits = spec.containers[0].resources.limits;
      await apply(world, deployment);
      await racksOf(world, 'app=training', 8);
      expect(await charged(world, 'nvlink-channel')).toEqual(Array(9).fill('1'));

      await world.plane.mustKubectl(['delete', 'deployments,pods', '--all', '--wait=false']);
      await until('the pods to go', async () => {
        await forceOut(world, 'app!=none');
        return (await podsOf(world, 'app!=none')).length === 0;
      });
    });
  });
});
