import { expect, test } from 'vitest';
import { jobSizeOf } from '../src/job-size.ts';

function sizeOf(type, spec, status = undefined) {
  const [kind, group] = type.split(/\.(.*)/);
  const size = jobSizeOf({ apiVersion: `${group}/v1`, kind }, { spec, status });
  const sets = size?.podSets.map(({ name, count, after }) => [`${name}=${count}`, ...after].join('<'));
  return size && `${size.gangs}x ${sets.join(' ')}`;
}

const jobs = (name, replicas, parallelism, ...dependsOn) => ({
  name,
  replicas,
  template: { spec: { parallelism } },
  dependsOn,
});
const STAGED = {
  replicatedJobs: [
    jobs('data'),
    jobs('node', 2, 4, { name: 'data', status: 'Complete' }),
    jobs('launcher', 1, 1, { name: 'node', status: 'Ready' }),
  ],
};
const RAY = {
  headGroupSpec: {},
  workerGroupSpecs: [
    { groupName: 'hosts', replicas: 2, numOfHosts: 4 },
    { groupName: 'least', minReplicas: 3 },
    { groupName: 'most', replicas: 9, maxReplicas: 5 },
    { groupName: 'off', replicas: 2, suspend: true },
  ],
};

test.each([
  ['Job.batch', { parallelism: 8, completions: 4 }, undefined, '1x main=4'],
  ['Job.batch', { parallelism: 4, completions: 5 }, { succeeded: 3 }, '1x main=2'],
  ['Job.batch', { parallelism: 4 }, { uncountedTerminatedPods: { succeeded: ['a'] } }, '1x main=0'],
  ['StatefulSet.apps', {}, undefined, '1x main=1'],
  ['JobSet.jobset.x-k8s.io', STAGED, undefined, '1x data=1 node=8<data launcher=1<data'],
  [
    'JobSet.jobset.x-k8s.io',
    STAGED,
    { replicatedJobsStatus: [{ name: 'data', succeeded: 1 }] },
    '1x data=0 node=8<data launcher=1<data',
  ],
  [
    'LeaderWorkerSet.leaderworkerset.x-k8s.io',
    { replicas: 3, leaderWorkerTemplate: { size: 4 } },
    undefined,
    '3x leader=1 worker=3',
  ],
  [
    'PyTorchJob.kubeflow.org',
    { pytorchReplicaSpecs: { Master: {}, Worker: { replicas: 7 } } },
    undefined,
    '1x Master=1 Worker=7',
  ],
  ['MPIJob.kubeflow.org', { mpiReplicaSpecs: { Launcher: {}, Worker: {} } }, undefined, '1x Launcher=1 Worker=0'],
  ['RayCluster.ray.io', RAY, undefined, '1x head=1 hosts=8 least=3 most=5 off=0'],
  ['RayJob.ray.io', { rayClusterSpec: { headGroupSpec: {} } }, undefined, '1x head=1'],
  ['Job.batch.volcano.sh', { tasks: [{ name: 'worker', replicas: 4 }] }, undefined, '1x worker=4'],
  ['RayJob.ray.io', { clusterSelector: {} }, undefined, undefined],
  ['PyTorchJob.kubeflow.org', {}, undefined, undefined],
  ['Job.example.com', { parallelism: 4 }, undefined, undefined],
])('the size of a %s (%#)', (type, spec, status, expected) => {
  expect(sizeOf(type, spec, status)).toBe(expected);
});
