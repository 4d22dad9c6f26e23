import { JOB_RECORDS, type JobRecord, parseJobRecord, subjectLabel } from '@compute-domains/api/job-record';
import { GROUP_LABEL } from '@compute-domains/api/names';
import { CRDS } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { JOBS, NAMESPACES } from '../harness/control-plane/api.ts';
import { serve, template } from '../harness/labelled-pods.ts';
import { SHORT_LEASE } from '../harness/processes/controller-process.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { AUTOMATIC_VALUES } from '../harness/webhook-service.ts';
import { cliqueID, type World } from '../harness/world.ts';
import { plugin, viewerOf } from '../operator/plugin.ts';

const scenario = useCluster({ chartValues: AUTOMATIC_VALUES });

const RECORDS = { JOB_RECORDS: 'true' };
const namespace = 'default';

async function recordsOf(world: World, job: string): Promise<JobRecord[]> {
  const selection = { resource: JOB_RECORDS, namespace, labelSelector: subjectLabel('job', job) };
  return (await world.api.list(selection)).map(parseJobRecord);
}

const untilRecord = (world: World, job: string, holds: (job: JobRecord['job']) => unknown) =>
  until(`the record of ${job}`, async () => (await recordsOf(world, job)).find((record) => holds(record.job)));

scenario('a tenant learns why a deleted job died, and that the fabric had no fault under the next', async (world) => {
  const { controller } = await serve(world, RECORDS);
  const nodes = await world.addNodes(2);
  await world.untilIdle(nodes);
  const pod = template({ app: 'night' }, { schedulingGates: [], restartPolicy: 'Never' });
  const spec = { parallelism: 2, completions: 2, backoffLimit: 0, template: pod };
  await world.api.create({ resource: JOBS, namespace }, { metadata: { name: 'night' }, spec });
  const owner = { resource: JOBS, namespace, name: 'night' };
  const night = world.adoptWorkload({ owner, labelSelector: `${GROUP_LABEL}=nvl`, count: 2 });
  await night.untilRunning();
  const [podName] = night.podNames;
  await untilRecord(world, 'night', ({ startedAt }) => startedAt);
  nodes[1]?.killImex();
  await untilRecord(world, 'night', ({ timeline }) => timeline.some(({ type }) => type === 'IMEXRestarted'));
  await night.finish(1);
  await night.delete();
  await untilRecord(world, 'night', ({ endedAt }) => endedAt);

  // Two jobs share a hand-written domain.
  await world.createDomain({ name: 'shared' });
  const options = { templateName: 'shared-channel', count: 1 };
  const jobs = await Promise.all(['left', 'right'].map((name) => world.startJob({ ...options, name })));
  for (const job of jobs) await job.untilRunning();
  const [leftNode] = jobs[0]?.nodes ?? [];
  for (const job of jobs) await job.finish();
  const left = await untilRecord(world, 'left', ({ endedAt }) => endedAt);
  expect(left.job).toMatchObject({
    owners: [{ kind: 'Job', name: 'left' }],
    domain: { name: 'shared' },
    nodes: [{ name: leftNode?.name, rack: cliqueID(1) }],
    timeline: [],
    gaps: [],
  });
  const writes = controller.link.http.requests.filter(
    ({ method, path }) => method !== 'GET' && path.includes('/jobrecords'),
  );
  expect(writes.filter(({ path }) => path.includes('/left-')).length).toBeLessThan(2);

  await world.api.create({ resource: NAMESPACES }, { metadata: { name: 'other' } });
  const tenant = await viewerOf(world.plane, [namespace]);
  const why = (...args: string[]) => plugin(world.plane, ['why', ...args], tenant);
  const died = await why('job/night');
  expect(died.code).toBe(1);
  expect(died.stdout).toMatch(/IMEXRestarted on rack1-node02 \(first fault\)/);
  expect(JSON.parse((await why(`pod/${podName}`, '-o', 'json')).stdout).records).toMatchObject([
    { nodeCount: 2, racks: [{ name: cliqueID(1), nodeCount: 2 }], fabric: 'Fault' },
  ]);
  const sound = await why('job/left');
  expect([sound.code, sound.stdout]).toEqual([0, expect.stringContaining('The fabric had no fault while it ran.')]);

  const asTenant = (...args: string[]) => world.plane.kubectl([`--kubeconfig=${tenant.KUBECONFIG}`, ...args]);
  expect((await asTenant('get', 'jobrecords', '-n', 'other')).stderr).toContain('Forbidden');
  expect((await asTenant('get', 'jobrecords', '-A')).stderr).toContain('Forbidden');
  await world.plane.mustKubectl(['create', 'rolebinding', 'owner', '--clusterrole=admin', '--user=owner']);
  const rights = await until('the role', async () => {
    const table = await world.plane.mustKubectl(['auth', 'can-i', '--list', '--as=owner']);
    return /^jobrecords\..*\[(.*)\]$/m.exec(table)?.[1];
  });
  expect(rights.split(' ').sort()).toEqual(['get', 'list', 'watch']);
  expect(world.errors()).toEqual([expect.stringContaining('IMEX ended')]);
});

scenario(
  'a new leader goes on from the record, says when nobody watched, sweeps, and works on without the CRD',
  async (world) => {
    const first = await world.startController({ env: { ...RECORDS, ...SHORT_LEASE } });
    await world.addNodes(2);
    await world.createDomain({ name: 'long' });
    const job = await world.startJob({ name: 'long', templateName: 'long-channel', count: 2 });
    await job.untilRunning();
    const before = await untilRecord(world, 'long', ({ startedAt }) => startedAt);
    await first.kill();
    const second = await world.startController({ env: { ...RECORDS, ...SHORT_LEASE } });
    await untilRecord(world, 'long', ({ gaps }) => gaps.length > 0);
    await job.delete();
    await untilRecord(world, 'long', ({ endedAt }) => endedAt);
    expect(await recordsOf(world, 'long')).toMatchObject([
      { metadata: { uid: before.metadata.uid }, job: { startedAt: before.job.startedAt, nodeCount: 2, timeline: [] } },
    ]);
    const { stdout } = await plugin(world.plane, ['why', 'job/long']);
    expect(stdout).toContain('no controller was watching');
    expect(stdout).not.toContain('had no fault');

    await second.kill();
    const sweeper = await world.startController({ env: { ...RECORDS, JOB_RECORDS_RETENTION: '1s' } });
    await until('the sweep', async () => (await world.api.list({ resource: JOB_RECORDS })).length === 0);
    await sweeper.kill();

    await world.api.delete({ resource: CRDS, name: 'jobrecords.compute-domains.resource.nvidia.com' });
    await until('the CRD to go', async () => !(await world.api.client.serves(JOB_RECORDS.apiVersion)));
    const without = await world.startController({ env: RECORDS });
    await (await world.startJob({ templateName: 'long-channel', count: 2 })).untilRunning();
    expect(without.lines.filter((line) => line.includes('job records'))).toEqual([
      expect.stringContaining('not installed'),
    ]);
    expect(world.errors()).toEqual([]);
  },
);
