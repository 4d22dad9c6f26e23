import { CHANNEL_DEVICE_CLASS, DAEMON_DEVICE_CLASS } from '@compute-domains/api/names';
import { expect, test } from 'vitest';
import { diagnose } from '../src/report/diagnosis.ts';
import { node } from './workload-fixtures.ts';

const controller = (hostManaged) => ({
  deployments: [{ namespace: 'driver', name: 'controller', replicas: 1, readyReplicas: 1, hostManaged }],
  leases: [],
  exhaustive: true,
});
const publishing = (types, ...names) => new Map(names.map((name) => [name, types]));
const SOUND = {
  domainCrd: 'extended',
  cliqueCrd: 'extended',
  deviceClasses: [CHANNEL_DEVICE_CLASS, DAEMON_DEVICE_CLASS],
  controllers: controller(false),
  nodes: [node('a'), node('cpu', { labels: {} })],
  devices: publishing(['channel', 'daemon'], 'a'),
  pluginPlacements: [],
  domainUIDs: new Set(),
};
const ON_HOSTS = { deviceClasses: [CHANNEL_DEVICE_CLASS], devices: publishing(['channel'], 'a') };
const withoutFabric = [node('a'), node('b', { labels: { 'nvidia.com/gpu.present': 'true' } })];

test.each([
  ['a sound install', {}, []],
  ['a sound hostManaged install', { ...ON_HOSTS, controllers: controller(true) }, []],
  [
    'only NVIDIA’s chart is hostManaged',
    ON_HOSTS,
    [/^Fail DeviceClasses missing: .*daemon/, /^Fail Devices no daemon device/],
  ],
  ['no plugin runs', { devices: new Map() }, [/^Fail Devices .* on no node/]],
  ['a node publishes nothing', { nodes: [node('a'), node('b')] }, [/^Fail Devices no devices on 1 node: b$/]],
  ['the plugin has not even labelled it', { nodes: withoutFabric }, [/^Fail Devices .*: b$/]],
  [
    'the plugin is kept off it',
    { nodes: withoutFabric, pluginPlacements: [{ nodeSelector: { nvl: 'yes' }, terms: [] }] },
    [],
  ],
  [
    'it is cordoned',
    { nodes: [node('a'), node('b', { spec: { unschedulable: true } })] },
    [/^Warn Devices .*cordoned node: b$/],
  ],
  ['slices cannot be read', { devices: undefined }, [/^Unknown Devices/]],
  ['the CRD is that of an earlier release', { domainCrd: 'outdated' }, [/^Warn CRDs .*earlier release/]],
])('%s', (_, change, expected) => {
  const { checks } = diagnose({ ...SOUND, ...change }, ['kubectl']);
  const lines = checks.filter(({ result }) => result !== 'Pass').map((c) => `${c.result} ${c.name} ${c.message}`);
  expect(lines).toEqual(expected.map((pattern) => expect.stringMatching(pattern)));
});
