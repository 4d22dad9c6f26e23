import { expect, test } from 'vitest';
import { devicesByNode, devicesHeldBy, parseSlice } from '../src/devices.ts';
import { countGpus, extendedRequestsOf, parseDeviceClass } from '../src/gpus.ts';
import { DRIVER_NAME, RACK_LABEL } from '../src/names.ts';
import { exclusionOf, parsePlacement } from '../src/placement.ts';
import { nodeRoom, parseNode } from '../src/room.ts';

const GPUS = 'gpu.nvidia.com';
const node = ({ labels, ...rest } = {}) =>
  parseNode({
    metadata: { name: 'n', uid: '', resourceVersion: '', labels: { [RACK_LABEL]: 'r', ...labels } },
    ...rest,
  });
const slice = (driver, devices, generation = 1) =>
  parseSlice({
    spec: {
      driver,
      nodeName: 'n',
      pool: { name: 'n', generation },
      devices: devices.map((d) => (d.name ? d : { name: d })),
    },
  });
const taint = (effect) => ({ key: 'xid', effect });
const holding = (result) => ({
  status: { allocation: { devices: { results: [{ driver: GPUS, device: 'gpu-0', ...result }] } } },
});
const offering = (allocatable, capacity = allocatable) => ({ node: { status: { allocatable, capacity } } });

test.each([
  ['nothing', {}, 'free'],
  ['a GPU that a claim holds, by whichever of its requests', { claim: holding() }, 'busy'],
  ['a MIG device that a claim holds', { claim: holding({ device: 'gpu-0-mig-1g-19-0' }) }, 'busy'],
  ['a claim that fell back on another driver', { claim: holding({ driver: 'cpu.example.com' }) }, 'free'],
  ["a monitor's claim on every GPU", { claim: holding({ adminAccess: true }) }, 'free'],
  ['a tainted GPU', { slices: [slice(GPUS, [{ name: 'gpu-0', taints: [taint('NoSchedule')] }])] }, 'DeviceTainted'],
  [
    'the same in v1beta1',
    { slices: [slice(GPUS, [{ name: 'gpu-0', basic: { taints: [taint('NoExecute')] } }])] },
    'DeviceTainted',
  ],
  ['a taint that only informs', { slices: [slice(GPUS, [{ name: 'gpu-0', taints: [taint('None')] }])] }, 'free'],
  [
    'a taint that a newer slice has lifted',
    { slices: [slice(GPUS, ['gpu-0'], 2), slice(GPUS, [{ name: 'gpu-0', taints: [taint('NoSchedule')] }])] },
    'free',
  ],
  [
    'a rule that taints its channel',
    { rules: [{ deviceSelector: { pool: 'n' }, taint: taint('NoSchedule') }] },
    'DeviceTainted',
  ],
  [
    'a rule for another pool, and one without a selector',
    { rules: [{ deviceSelector: { pool: 'm' }, taint: taint('NoSchedule') }, { taint: taint('NoSchedule') }] },
    'free',
  ],
  ['static MIG devices', { slices: [slice(GPUS, ['gpu-10', 'gpu-1-mig-1g-19-0'])] }, 'GPUsPartitioned'],
  ['dynamic MIG devices', { slices: [slice(GPUS, ['gpu-0', 'gpu-0-mig-1g-19-0'])] }, 'free'],
  [
    "the device plugin's MIG devices",
    offering({ 'nvidia.com/gpu': '0', 'nvidia.com/mig-1g.23gb': '28' }),
    'GPUsPartitioned',
  ],
  [
    'a GPU that the device plugin calls unhealthy',
    offering({ 'nvidia.com/gpu': '3' }, { 'nvidia.com/gpu': '4' }),
    'GPUsUnhealthy',
  ],
  [
    'GPUs that have moved from the device plugin to DRA',
    { ...offering({ 'nvidia.com/gpu': '0' }), slices: [slice(GPUS, ['gpu-0'])] },
    'free',
  ],
])('the room of a node with %s', (_, given, expected) => {
  const devices = devicesByNode([slice(DRIVER_NAME, ['channel-0']), ...(given.slices ?? [])], given.rules).get('n');
  const room = nodeRoom({ node: node(given.node), devices, held: devicesHeldBy(given.claim ?? {}), requestedGpus: 0 });
  expect(room.problems.map(({ reason }) => reason).join() || (room.usesGpus ? 'busy' : 'free')).toBe(expected);
  expect(room.isFree).toBe(expected === 'free');
});

const CLASSES = [
  { name: 'b200', selector: `device.driver == '${GPUS}'`, extendedResourceName: 'example.com/b200' },
  { name: 'nic', selector: "device.driver == 'nic.example.com'", extendedResourceName: 'example.com/nic' },
].map(({ name, selector, ...spec }) =>
  parseDeviceClass({ metadata: { name }, spec: { ...spec, selectors: [{ cel: { expression: selector } }] } }),
);
const asking = (name, amount, more) => ({ resources: { limits: { [name]: amount, cpu: '2' } }, ...more });

test.each([
  [{ containers: [asking('nvidia.com/gpu', '2'), asking('nvidia.com/mig-1g.23gb', '1')] }, 3],
  [{ containers: [asking(`deviceclass.resource.kubernetes.io/${GPUS}`, '4')] }, 4],
  [{ containers: [asking('deviceclass.resource.kubernetes.io/b200', '1'), asking('example.com/b200', '2')] }, 3],
  [{ containers: [asking('example.com/nic', '4'), asking('deviceclass.resource.kubernetes.io/nic', '4')] }, 0],
  [{ initContainers: [asking('nvidia.com/gpu', '4')], containers: [asking('nvidia.com/gpu', '1')] }, 4],
  [
    {
      initContainers: [asking('nvidia.com/gpu', '1', { restartPolicy: 'Always' })],
      containers: [asking('nvidia.com/gpu', '2')],
    },
    3,
  ],
])("a pod's GPUs are counted (%#)", (spec, expected) => {
  expect(countGpus(extendedRequestsOf(spec), CLASSES)).toBe(expected);
});

test.each([
  [{}, { unschedulable: true, taints: [{ key: 'node.kubernetes.io/unschedulable', effect: 'NoSchedule' }] }, 'cordon'],
  [{}, { unschedulable: true, taints: [taint('NoSchedule')] }, 'taint'],
  [{ nodeSelector: { pool: 'a' } }, { unschedulable: true }, 'selector'],
  [{ tolerations: [{ operator: 'Exists' }] }, { unschedulable: true, taints: [taint('NoExecute')] }, undefined],
  [{}, { taints: [taint('PreferNoSchedule')] }, undefined],
])('what rules a node out (%#)', (podSpec, spec, by) => {
  expect(exclusionOf(parsePlacement(podSpec), node({ spec }))?.by).toBe(by);
});
