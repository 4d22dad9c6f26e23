import { CHANNEL_DEVICE_CLASS, DAEMON_DEVICE_CLASS, GPU_CLIENT_LABEL, WEBHOOK_NAME } from '@compute-domains/api/names';
import { expect, test } from 'vitest';
import { diagnose } from '../src/doctor/checks.ts';
import { node } from './workload-fixtures.ts';

const controller = (hostManaged) => ({
  deployments: [{ namespace: 'driver', name: 'controller', replicas: 1, readyReplicas: 1, hostManaged }],
  leases: [],
  exhaustive: true,
});
const publishing = (types, ...names) => new Map(names.map((name) => [name, new Set(types)]));
const daemon = (nodeName, changes) => ({
  metadata: { name: `on-${nodeName}` },
  nodeName,
  ready: true,
  templateHash: 'new',
  ...changes,
});
const running = (residents, changes) => ({
  residentDaemonSet: {
    metadata: { name: 'set' },
    templateHash: 'new',
    adoptedDomains: [],
    desiredPods: residents.length,
    ...changes,
  },
  residents,
});
const old = { templateHash: 'old' };
const broken = { ready: false, blocked: { message: 'no such image' } };
const SOUND = {
  ...running([daemon('a')]),
  domainCrd: 'extended',
  cliqueCrd: 'extended',
  deviceClasses: [CHANNEL_DEVICE_CLASS, DAEMON_DEVICE_CLASS],
  controllers: controller(false),
  nodes: [node('a'), node('cpu', { labels: {} })],
  devices: publishing(['channel', 'daemon'], 'a'),
  pluginPlacements: [],
  domainUIDs: new Set(),
  webhook: { configuration: 'missing' },
};
const ON_HOSTS = {
  residentDaemonSet: 'missing',
  deviceClasses: [CHANNEL_DEVICE_CLASS],
  devices: publishing(['channel'], 'a'),
};
const withoutFabric = [node('a'), node('b', { labels: { 'nvidia.com/gpu.present': 'true' } })];

test.each([
  ['a sound install', {}, []],
  ['a sound hostManaged install', { ...ON_HOSTS, controllers: controller(true) }, []],
  [
    'only NVIDIA’s chart is hostManaged',
    ON_HOSTS,
    [/^Fail DeviceClasses missing: .*daemon/, /^Fail Devices no daemon device/, /^Warn Daemons there is no DaemonSet/],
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
  ['no node has a rack label', { nodes: [node('a', { labels: {} })] }, [/^Warn RackLabels .*nvidia.com\/gpu.clique/]],
  ['a daemon cannot start', running([daemon('a', broken)]), [/^Fail Daemons .*on a: no such image$/]],
  ['all daemon pods are refused', running([], { desiredPods: 2 }), [/^Fail Daemons no daemon pod on 2 nodes$/]],
  [
    'our controller has made no DaemonSet',
    {
      residentDaemonSet: 'missing',
      controllers: {
        ...controller(false),
        deployments: [{ ...controller(false).deployments[0], keepsResidents: true }],
      },
    },
    [/^Fail Daemons there is no DaemonSet/],
  ],
  ['no node is chosen', running([]), [/^Warn Daemons no node is chosen/]],
  ["a job's IMEX is starting", running([daemon('a', { ready: false, domainUID: 'x' })]), []],
  [
    'it is rolled back',
    running([daemon('a', { domainUID: 'x' })], { isRolledBack: true }),
    [/^Warn Daemons rolled back: 1 daemon/],
  ],
  ['the daemons cannot be read', { residents: undefined }, [/^Unknown Daemons/, /^Unknown DaemonUpgrade/]],
  [
    'an upgrade is under way',
    {
      ...running([
        daemon('a', { ...old, domainUID: 'x' }),
        daemon('b', { ...old, domainUID: 'x', assignment: { domain: 'team/train' } }),
        daemon('c', old),
        daemon('d'),
      ]),
      nodes: [{ ...node('a'), hint: { domainUID: 'x', domain: 'team/train', inUse: false, keepWarmMs: 1 } }],
    },
    [
      /^Warn DaemonUpgrade behind: 1 node \(a\) kept warm for team\/train; 1 node \(b\) in use by team\/train; 1 node \(c\) idle/,
    ],
  ],
  [
    'an upgrade has stopped',
    running([daemon('a', old), daemon('b', broken)]),
    [/^Fail Daemons/, /^Fail DaemonUpgrade behind: 1 node \(a\) held, since no new daemon runs$/],
  ],
  [
    'no new daemon has become ready, and the kubelet gives no reason',
    running([daemon('a', old), daemon('b', { ready: false })]),
    [/^Warn Daemons/, /^Warn DaemonUpgrade behind: 1 node \(a\) idle, and waiting for a first new daemon to be ready$/],
  ],
  [
    "a job's node has stopped reporting",
    running([daemon('a', { ready: false, container: 'ready', domainUID: 'x' })]),
    [/^Warn Daemons the daemon is not ready on 1 node \(a\)$/],
  ],
  [
    'a domain is adopted',
    running([daemon('a')], { adoptedDomains: ['x'] }),
    [/^Warn DaemonUpgrade behind: 1 adopted domain/],
  ],
  ['slices cannot be read', { devices: undefined }, [/^Unknown Devices/]],
])('%s', (_, change, expected) => {
  const { checks } = diagnose({ ...SOUND, ...change }, ['kubectl']);
  const lines = checks.filter(({ result }) => result !== 'Pass').map((c) => `${c.result} ${c.name} ${c.message}`);
  expect(lines).toEqual(expected.map((pattern) => expect.stringMatching(pattern)));
});

const daemonsCheck = (change) =>
  diagnose({ ...SOUND, ...change }, ['kubectl']).checks.find((c) => c.name === 'Daemons');

test('nodes that are paused for a driver upgrade are named, and so is the one whose job holds that up', () => {
  const labelled = (name, value) => node(name, { labels: { [GPU_CLIENT_LABEL]: value } });
  const nodes = [labelled('a', 'true'), labelled('b', 'paused'), labelled('c', 'paused')];
  const daemons = running([daemon('a', { domainUID: 'x' }), daemon('c', { domainUID: 'x' })]);
  expect(daemonsCheck({ ...daemons, nodes })).toMatchObject({
    result: 'Pass',
    message: `one on each of 2 nodes; the label ${GPU_CLIENT_LABEL} pauses 2 nodes (b, c); the pause waits for a job on 1 node (c)`,
  });
});

test('a rollback whose last job has ended asks for the uninstall', () => {
  expect(daemonsCheck(running([], { isRolledBack: true })).nextStep.text).toBe('Uninstall this chart.');
});

test("with no controller in the middle of a rollback, the one to start is NVIDIA's", () => {
  const deployments = [{ namespace: 'driver', name: 'controller', replicas: 0, readyReplicas: 0 }];
  const adviceWhen = (isRolledBack) => {
    const change = { ...running([], { isRolledBack }), controllers: { ...controller(false), deployments } };
    return diagnose({ ...SOUND, ...change }, ['kubectl']).checks.find((c) => c.name === 'Leader').nextStep.text;
  };
  expect(adviceWhen(true)).toContain("start NVIDIA's controller");
  expect(adviceWhen(false)).toContain('See why the controller is not running');
});

const registered = { name: 'hook', service: { namespace: 'driver', name: 'hook' }, hasCaBundle: true };
const unreachable = (why) => `Internal error occurred: failed calling webhook "${WEBHOOK_NAME}": ${why}`;
const NO_RIGHT = 'pods is forbidden: User "u" cannot create resource "pods" in API group ""';

test.each([
  ['off', false, 'missing', undefined, /^Pass off/],
  ['working', true, registered, { gotChannel: true }, /^Pass on/],
  ['working, as a tenant sees it', undefined, undefined, { gotChannel: true }, /^Pass on/],
  ['off, as a tenant sees it', undefined, undefined, {}, /^Pass off/],
  ['not registered', true, 'missing', undefined, /^Fail .*no webhook is registered.*Upgrade/],
  ['passed by', true, registered, {}, /^Fail .*without a channel.*describe mutatingwebhookconfiguration\/hook$/],
  ['left over', false, registered, { refusal: unreachable('no endpoints') }, /^Fail .*delete mutatingwebhook/],
  ['not trusted', true, { ...registered, hasCaBundle: false }, { refusal: NO_RIGHT }, /^Fail .*no caBundle.*logs -n/],
  [
    'waiting for cert-manager',
    true,
    { ...registered, usesCertManager: true },
    { refusal: unreachable('x509: expired') },
    /^Fail .*x509: expired.*cainjector/,
  ],
  ['cut off', true, registered, { refusal: unreachable('timeout') }, /^Fail .*timeout.*firewall.*service\/hook$/],
  [
    'unable to read',
    true,
    registered,
    { refusal: `admission webhook "${WEBHOOK_NAME}" denied the request: cannot read` },
    /^Fail .*sound pod: cannot read/,
  ],
  ['not to be tried', true, registered, { refusal: NO_RIGHT }, /^Unknown .*has a caBundle, but you may not create/],
  ["behind another's fault", true, registered, { refusal: 'failed calling webhook "other": x' }, /^Unknown .*-n/],
])('the webhook is %s', (_, automaticDomains, configuration, trial, expected) => {
  const { deployments, ...rest } = controller(false);
  const visible = automaticDomains === undefined ? [] : [{ ...deployments[0], automaticDomains }];
  const webhook = { configuration, trial: trial && { namespace: 'team', ...trial } };
  const { checks } = diagnose({ ...SOUND, controllers: { ...rest, deployments: visible }, webhook }, ['kubectl']);
  const { result, message, nextStep } = checks.at(-1);
  expect(`${result} ${message} ${nextStep?.text} ${nextStep?.command?.join(' ')}`).toMatch(expected);
});
