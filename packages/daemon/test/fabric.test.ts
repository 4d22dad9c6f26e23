import { describe, expect, test } from 'vitest';
import { judgeFabric } from '../src/health/fabric.ts';

const CLUSTER = '6a130f54-faaa-4b8f-847f-be44ab70f917';
const CLIQUE = `${CLUSTER}.7`;

const elements = (values) =>
  Object.entries(values)
    .map(([name, value]) =>
      value === undefined ? '' : `<${name}>${typeof value === 'object' ? elements(value) : value}</${name}>`,
    )
    .join('\n');

function gpu({ health = {}, fabric = {}, ...rest } = {}) {
  const registered = { state: 'Completed', status: 'Success', cliqueId: 7, clusterUuid: CLUSTER };
  const sound = { summary: 'Healthy', bandwidth: 'Full', route_unhealthy: 'False', incorrect_configuration: 'N/A' };
  return {
    gpu_recovery_action: 'None',
    fabric: { ...registered, health: { ...sound, ...health }, ...fabric },
    ...rest,
  };
}

const xml = (...gpus) =>
  `<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v13.dtd">\n<nvidia_smi_log>
  <driver_version>580.82.07</driver_version>${gpus.map((each, n) => `<gpu id="0${n}:00.0">${elements(each)}</gpu>`).join('')}</nvidia_smi_log>\n`;
const judge = (stdout, given = CLIQUE, code = 0) => judgeFabric({ kind: 'exited', code, stdout, stderr: '' }, given);

test('a sound node is healthy, with its driver and its clique', () => {
  expect(judge(xml(gpu(), gpu()))).toMatchObject({
    verdict: { status: 'True', reason: 'Healthy' },
    driverVersion: '580.82.07',
    cliqueID: CLIQUE,
  });
});

test.each([
  ['no health at all', { fabric: { health: undefined } }],
  ['N/A throughout its health', { health: { summary: 'N/A', bandwidth: 'N/A', route_unhealthy: 'N/A' } }],
  ['a recovery that concerns only a job', { gpu_recovery_action: 'Recover IMEX Domain' }],
  [
    'a deprecated reset status',
    { gpu_reset_status: { reset_required: 'Requested functionality has been deprecated' } },
  ],
  ['a cluster UUID in capitals', { fabric: { clusterUuid: CLUSTER.toUpperCase() } }],
])('a GPU with %s is healthy', (_, changes) => {
  expect(judge(xml(gpu(), gpu(changes))).verdict.reason).toBe('Healthy');
});

test.each([
  ['FabricNotRegistered', 'state In Progress', { fabric: { state: 'In Progress', status: 'N/A', clusterUuid: 'N/A' } }],
  ['FabricNotRegistered', 'status Insufficient Resources', { fabric: { status: 'Insufficient Resources' } }],
  ['FabricUnhealthy', 'Unhealthy, route_unhealthy', { health: { summary: 'Unhealthy', route_unhealthy: 'True' } }],
  ['FabricUnhealthy', 'Unhealthy, route_unhealthy', { health: { summary: undefined, route_unhealthy: 'True' } }],
  [
    'FabricDegraded',
    'Limited Capacity, bandwidth Degraded',
    { health: { summary: 'Limited Capacity', bandwidth: 'Degraded' } },
  ],
  ['GPULost', 'GPU is lost', { temperature: { gpu_temp: 'GPU is lost' }, health: { summary: 'Unhealthy' } }],
  ['GPUNeedsReset', 'recovery action Reset', { gpu_recovery_action: 'Reset' }],
  ['GPUNeedsReset', 'reset required', { fabric: { state: 'GPU requires reset' } }],
])('%s names the GPU and quotes "%s"', (reason, words, changes) => {
  const message = expect.stringContaining(`GPU 01:00.0: ${words}.`);
  expect(judge(xml(gpu(), gpu(changes))).verdict).toEqual({ status: 'False', reason, message });
});

describe('the clique', () => {
  test('must be the one that the daemon was given', () => {
    expect(judge(xml(gpu()), `${CLUSTER}.8`)).toMatchObject({
      verdict: { status: 'False', reason: 'CliqueMismatch' },
      cliqueID: CLIQUE,
    });
    expect(judge(xml(gpu()), '').verdict).toMatchObject({ status: 'False', reason: 'NoClique' });
  });

  test('must be the same on all GPUs, and a new pod cannot mend that', () => {
    const reading = judge(xml(gpu(), gpu({ fabric: { cliqueId: 8 } })));
    expect(reading).toMatchObject({ verdict: { reason: 'CliqueMismatch' }, cliqueID: undefined });
  });
});

test.each([
  ['no fabric', { fabric: { state: 'N/A', status: 'N/A', cliqueId: 'N/A', clusterUuid: 'N/A' } }],
  ['only a switch inside the node', { fabric: { cliqueId: 0, clusterUuid: '00000000-0000-0000-0000-000000000000' } }],
])('a node with %s is not faulty', (_, changes) => {
  expect(judge(xml(gpu(changes)), '').verdict).toMatchObject({ status: 'True', reason: 'NoFabric' });
  expect(judge(xml(gpu(changes))).verdict.status).toBe('Unknown');
});

test('a GPU that has fallen off the bus is lost, with or without a document', () => {
  const error = 'Unable to determine the device handle for GPU2: Unknown Error\n';
  for (const output of [error, error + xml(gpu())]) {
    const message = expect.stringContaining('device handle for GPU2');
    expect(judge(output, CLIQUE, 15).verdict).toEqual({ status: 'False', reason: 'GPULost', message });
  }
});

test.each([
  ['nothing', '', 0],
  ['half a document', xml(gpu()).slice(0, 400), 0],
  ['tags that do not match', xml(gpu()).replace('</fabric>', ''), 0],
  ['an entity of its own', xml(gpu({ product_name: '&big;' })), 0],
  ['no GPU', xml(), 0],
  ['an error', 'Failed to initialize NVML: Driver/library version mismatch', 18],
])('output with %s is Unknown, never False', (_, output, code) => {
  expect(judge(output, CLIQUE, code).verdict).toMatchObject({ status: 'Unknown', reason: 'FabricNotChecked' });
});

test('a missing tool is Unknown', () => {
  const message = 'nvidia-smi was not found on PATH';
  expect(judgeFabric({ kind: 'failed', message }, CLIQUE).verdict).toEqual({
    status: 'Unknown',
    reason: 'FabricNotChecked',
    message,
  });
});
