import { DOMAIN_LABEL, RACK_LABEL } from '@compute-domains/api/names';
import { expect, test } from 'vitest';
import { widthOf } from '../src/render/layout.ts';
import { drawRacks } from '../src/render/racks.ts';
import { styleFor } from '../src/render/style.ts';
import { reportRacks } from '../src/report/racks.ts';
import { published } from './workload-fixtures.ts';

const NOW = new Date('2026-03-02T12:00:00Z');
const rackID = (rack) => `${String(rack).padStart(8, '0')}-faaa-4b8f-847f-be44ab70f917.7`;
const domain = (name, owner = null, daemon = undefined, suspects = []) => ({
  summary: { namespace: 'team', name, uid: `uid-${name}`, owner },
  nodesByName: new Map(daemon && [['gpu-0', daemon]]),
  suspects,
  pods: [],
});
const DOMAINS = [domain('train', 'Job/train'), domain('serve')];
const held = (name) => ({ labels: { [DOMAIN_LABEL]: `uid-${name}` } });
const warm = (name) => ({ hint: { domainUID: `uid-${name}`, keepWarmMs: 1 } });
const crashed = (time) => ({ restarts: [{ time, domain: 'team/old', cause: 'killed by SIGSEGV' }] });

/** `changes` overrides nodes by their number. */
function fleet({ racks = 1, size = 4, changes = {}, ...rest } = {}) {
  const nodes = Array.from({ length: racks * size }, (_, n) => ({
    ...{
      name: `gpu-${n}`,
      cordoned: false,
      allocatable: {},
      capacity: {},
      notReady: undefined,
      restarts: [],
      ...changes[n],
    },
    labels: { [RACK_LABEL]: rackID(Math.floor(n / size)), ...changes[n]?.labels },
  }));
  const devices = new Map(nodes.map(({ name }) => [name, published()]));
  return {
    nodes: new Map(nodes.reverse().map((node) => [node.name, node])),
    domains: [],
    claims: [],
    devices,
    pods: [],
    ...rest,
  };
}
const daemon = (node, suspects) => [domain('train', null, node, suspects)];
const claim = (fields) => ({ claims: [{ nodeName: 'gpu-0', devices: [], ...fields }] });
const asking = (resource) => ({ pods: [{ labels: {}, nodeName: 'gpu-0', requests: { [resource]: 1 } }] });
const draw = (list, { columns, wide = false, env = {} } = {}) =>
  drawRacks(list, styleFor({ isTTY: columns !== undefined, columns }, env, wide), NOW, false);

test.each([
  ['nothing', {}, {}, [], 'Free available'],
  ['a label', held('train'), {}, [], 'Held train'],
  ['a claim and no label yet', {}, claim({ domainUID: 'uid-train' }), [], 'Held train'],
  ['a hint', warm('train'), {}, [], 'Warm train available'],
  ["a hint and another domain's claim", warm('train'), claim({ domainUID: 'uid-serve' }), [], 'Held serve'],
  ['the hint of a domain that is gone', warm('gone'), {}, [], 'Free available'],
  ['the label of a domain that is gone', held('gone'), {}, [], 'Held StaleLabel'],
  ['the label of a domain that may not be read', held('other'), { domains: undefined }, [], 'Held'],
  ['a pod that uses GPUs', warm('train'), asking('nvidia.com/gpu'), [], 'Busy'],
  ['a pod that uses a MIG device', {}, asking('nvidia.com/mig-1g.23gb'), [], 'Busy'],
  [
    'a pod that has GPUs through a class',
    {},
    { ...asking('example.com/b200'), deviceClasses: [{ selectsGpus: true, extendedResourceName: 'example.com/b200' }] },
    [],
    'Busy',
  ],
  ['a claim for GPUs', {}, claim({ devices: published('gpu-0').slice(2) }), [], 'Busy'],
  ['a claim for a daemon', {}, claim({ devices: published().slice(1) }), [], 'Free available'],
  ['a silent kubelet and a cordon', { notReady: 'silent', cordoned: true }, {}, [], 'Free NodeNotReady Cordoned'],
  ['no devices', {}, { devices: new Map() }, [], 'Free NoChannel'],
  ['devices that may not be read', {}, { devices: undefined }, [], 'Free available'],
  ['a daemon that starts', held('train'), {}, daemon({ reason: 'IMEXStarting' }), 'Held train'],
  ['a warm daemon that fails', warm('train'), {}, daemon({ reason: 'IMEXExited' }), 'Warm train IMEXExited'],
  ['a link fault', held('train'), {}, daemon({ peerReason: 'VersionMismatch' }), 'Held train VersionMismatch'],
  [
    'a report of a link to a faulty node',
    held('train'),
    {},
    daemon({ peerReason: 'PeersDisconnected' }, [{ node: 'gpu-1', echoes: ['gpu-0'] }]),
    'Held train',
  ],
  [
    'no report of its own, which the others cannot reach',
    held('train'),
    {},
    daemon({}, [{ node: 'gpu-0', echoes: [] }]),
    'Held train PeersDisconnected',
  ],
  ['a crash today', crashed('2026-03-01T12:00:01Z'), {}, [], 'Free available crashed'],
  ['a crash before that', crashed('2026-03-01T11:59:59Z'), {}, [], 'Free available'],
])('a node with %s', (_, change, parts, reports, expected) => {
  const [node] = reportRacks(fleet({ changes: [change], ...parts }), [...DOMAINS, ...reports], NOW).items[0].nodes;
  const words = [node.state, node.domain?.name, ...node.problems.map(({ reason }) => reason)];
  const flags = [node.available && 'available', node.recentRestarts.length > 0 && 'crashed'];
  expect([...words, ...flags].filter(Boolean).join(' ')).toBe(expected);
});

test('a small fleet is drawn whole', () => {
  const changes = [
    held('train'),
    held('train'),
    warm('serve'),
    { notReady: 'silent' },
    held('train'),
    crashed('2026-03-02T11:00:00Z'),
  ];
  const list = reportRacks(fleet({ racks: 2, changes }), DOMAINS, NOW);
  expect(list.largestJob).toEqual({ nodes: 3, racks: [rackID(1)] });
  expect(draw(list)).toEqual([
    '2 racks, 8 nodes: 3 free, 1 warm, 3 held, 1 unhealthy; 1 crashed lately',
    'Largest job that fits in one rack: 3 nodes, in 00000001~7',
    '',
    'RACK        ROOM  NODES  DOMAINS',
    '00000000~7  1/4   AAbX   A team/train (Job/train)  B team/serve',
    '00000001~7  3/4   A!oo   A team/train (Job/train)',
    'o free  A held by domain A  a warm for domain A  ! crashed in the last 24h  X unhealthy',
    '',
    'NODE   RACK        PROBLEM',
    'gpu-3  00000000~7  NodeNotReady: silent',
    'gpu-5  00000001~7  IMEX restarted 60m ago under team/old: killed by SIGSEGV',
  ]);
});

test.each([60, 80, 200])(
  '300 racks fit a screen of %d columns, and a lone crash is not lost among outages',
  (columns) => {
    const changes = Array.from({ length: 5400 }, (_, n) => (n < 100 ? { notReady: 'silent' } : held('train')));
    changes.fill({}, 3600, 3611).fill(crashed('2026-03-02T11:00:00Z'), 5000, 5001);
    const list = reportRacks(fleet({ racks: 300, size: 18, changes }), DOMAINS, NOW);
    const lines = draw(list, { columns, env: { LANG: 'C.UTF-8' } });
    expect(lines.length).toBeLessThan(50);
    expect(Math.max(...lines.map(widthOf))).toBeLessThanOrEqual(columns);
    expect(lines.join('\n')).toMatch(/11 nodes.*00000200…7 +11\/18.*gpu-5000/s);
    expect(draw(list, { wide: true }).filter((line) => /^\S+ +\d+\/18 /.test(line))).toHaveLength(300);
  },
);

test.each([rackID(1), 'gpu-5', '00000001', '00000001…7', '00000001~7'])('%s names a rack', (name) => {
  expect(reportRacks(fleet({ racks: 3 }), DOMAINS, NOW, [name]).items.map(({ id }) => id)).toEqual([rackID(1)]);
});

test.each([
  ['0000', 'fits several racks'],
  ['gpu-99', 'no rack, and no node of a rack, is named "gpu-99"'],
])('%s names none', (name, complaint) => {
  expect(() => reportRacks(fleet({ racks: 3 }), DOMAINS, NOW, [name])).toThrow(complaint);
});

test('foreign text cannot steer the terminal', () => {
  const domains = [domain('train', 'Job/\x1b[2Ja\nb')];
  expect(draw(reportRacks(fleet({ changes: [held('train')] }), domains, NOW))[4]).toMatch(/\(Job\/a b\)$/);
});

test('a node in use that has a fault shows both its holder and its fault', () => {
  const changes = [
    held('train'),
    { ...held('serve'), ...crashed('2026-03-02T11:00:00Z') },
    { ...held('train'), notReady: 'silent' },
  ];
  const lines = draw(reportRacks(fleet({ changes }), DOMAINS, NOW));
  expect(lines.slice(4, 6)).toEqual([
    '00000000~7  1/4   ABAo   A team/train (Job/train)  B team/serve',
    '                   !X',
  ]);
  expect(lines.at(-1)).toMatch(/^gpu-1 .*IMEX restarted .*; held by team\/serve$/);
});

test('the nodes that are kept for a job which is still starting are no room, for as long as it has pods', () => {
  const placement = JSON.stringify({ '': { racks: {}, size: 3, kept: { [rackID(0)]: 3 } } });
  const domains = [
    { metadata: { namespace: 'team', name: 'd', annotations: { 'compute-domains/placement': placement } } },
  ];
  const member = (nodeName) => ({
    namespace: 'team',
    labels: { 'compute-domains/automatic': 'd' },
    nodeName,
    requests: {},
  });
  const list = (pods) => reportRacks(fleet({ changes: [held('train')], domains, pods }), DOMAINS, NOW);
  expect(list([member('gpu-0'), member()])).toMatchObject({
    largestJob: { nodes: 1 },
    items: [{ availableNodes: 1, promisedNodes: 2 }],
  });
  expect(list([])).toMatchObject({ largestJob: { nodes: 3 }, items: [{ promisedNodes: 0 }] });
});
