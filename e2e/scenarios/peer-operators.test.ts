/** The manual's examples, under the real JobSet and LeaderWorkerSet controllers from PEER_DIR. */
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { RACK_GATE } from '@compute-domains/api/names';
import { PODS } from '@compute-domains/kube/client/resource';
import { load } from 'js-yaml';
import { describe, expect, onTestFailed, onTestFinished } from 'vitest';
import { domainOf, serve } from '../harness/labelled-pods.ts';
import { ROOT } from '../harness/paths.ts';
import { hasOperator, startOperator } from '../harness/peer/operators.ts';
import { addBareRacks, forceOut, podsOf, racksOf } from '../harness/racks.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { AUTOMATIC_VALUES } from '../harness/webhook-service.ts';

const LABELLED = 'compute-domains/group=nvlink';
const example = (name) => load(readFileSync(path.join(ROOT, 'docs/examples/operators', name), 'utf8'));
const apply = (world, manifest) =>
  until('the operator to admit it', () => world.plane.mustKubectl(['apply', '-f', '-'], JSON.stringify(manifest)), {
    intervalMs: 500,
  });
const setStatus = (world, { metadata: { namespace, name } }, status) =>
  world.api.merge({ resource: PODS, namespace, name, subresource: 'status' }, { status });

async function start(world, operator, racks) {
  await serve(world);
  const child = await startOperator(world.plane, operator);
  onTestFailed(() => console.error(child.lines.slice(-20).join('\n')));
  onTestFinished(() => child.killNow());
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

describe.skipIf(!hasOperator('jobset'))('with the JobSet controller from PEER_DIR', () => {
  const scenario = useCluster({ chartValues: AUTOMATIC_VALUES });

  scenario('a JobSet gets one rack and restarts there, or gets one for each Job, or places itself', async (world) => {
    await start(world, 'jobset', { a: 4, b: 8, c: 13 });
    await apply(world, example('jobset.yaml'));
    await racksOf(world, LABELLED, 12);
    expect(await racksByDomain(world)).toEqual(['c'.repeat(12)]);

    await addBareRacks(world, { d: 12 });
    await setStatus(world, (await podsOf(world, LABELLED))[0], { phase: 'Failed' });
    const isRestarted = ({ metadata, spec }) =>
      metadata.labels['jobset.sigs.k8s.io/restart-attempt'] === '1' && spec.nodeName;
    await runUntil(world, 'the restart', (pods) => pods.length === 12 && pods.every(isRestarted));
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
    await start(world, 'lws', { a: 3, b: 5, c: 6, d: 7 });
    const manifest = example('leaderworkerset.yaml');
    const runs = (image) => (pods) =>
      pods.length === 12 &&
      pods.every(({ spec, status }) => status.phase === 'Running' && spec.containers[0].image === image);
    const [container] = manifest.spec.leaderWorkerTemplate.workerTemplate.spec.containers;
    await apply(world, manifest);
    await runUntil(world, 'the replicas', runs(container.image));
    expect(await racksByDomain(world)).toEqual(['bbbb', 'cccc', 'dddd']);

    await addBareRacks(world, { e: 4 });
    container.image += '1';
    await apply(world, manifest);
    await runUntil(world, 'the update', runs(container.image));
    expect(await racksByDomain(world)).toEqual(['bbbb', 'cccc', 'dddd']);
    await deleteAll(world, 'leaderworkersets');
  });
});
