import { DOMAIN_LABEL, HINT_LABEL, OWNER_ANNOTATION, RACK_LABEL } from '@compute-domains/api/names';
import { expect, test } from 'vitest';
import { racksOf, reportRacks } from '../src/report/racks.ts';
import { describeSplit, findSplit } from '../src/report/split.ts';
import { widthOf } from '../src/view/layout.ts';
import { drawRacks } from '../src/view/racks.ts';
import { styleFor } from '../src/view/style.ts';

const NOW = new Date('2026-03-02T12:00:00Z');
const rackID = (rack) => `${String(rack).padStart(8, '0')}-faaa-4b8f-847f-be44ab70f917.7`;
const domain = (name, annotations) => ({ metadata: { namespace: 'team', name, uid: `uid-${name}`, annotations } });
const held = (name) => ({ labels: { [DOMAIN_LABEL]: `uid-${name}` } });
const warm = (name) => ({ labels: { [HINT_LABEL]: `uid-${name}` } });
const crashed = (time) => ({ restarts: [{ time, domain: 'team/old', cause: 'killed by SIGSEGV' }] });

/** `changes` overrides nodes by their number. */
function fleet({ racks = 1, size = 4, changes = {}, ...rest } = {}) {
  const nodes = Array.from({ length: racks * size }, (_, n) => ({
    ...{ name: `gpu-${n}`, cordoned: false, notReady: undefined, restarts: [], ...changes[n] },
    labels: { [RACK_LABEL]: rackID(Math.floor(n / size)), ...changes[n]?.labels },
  }));
  const domains = [domain('train', { [OWNER_ANNOTATION]: 'Job/train' }), domain('serve')];
  const devices = new Map(nodes.map(({ name }) => [name, ['channel', 'daemon']]));
  return { nodes: nodes.reverse(), domains, hasAllDomains: true, claims: [], devices, gpuNodes: new Set(), ...rest };
}
const daemon = (node) => [{ uid: 'uid-train', unseen: [], nodes: [{ name: 'gpu-0', ...node }] }];
const claim = (fields) => ({ claims: [{ nodeName: 'gpu-0', deviceClasses: [], ...fields }] });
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
  ['the label of a domain that may not be read', held('other'), { hasAllDomains: false }, [], 'Held'],
  ['a pod that uses GPUs', warm('train'), { gpuNodes: new Set(['gpu-0']) }, [], 'Busy'],
  ['a claim for GPUs', {}, claim({ deviceClasses: ['gpu.nvidia.com'] }), [], 'Busy'],
  ['a claim for a daemon', {}, claim({ deviceClasses: ['compute-domain-daemon.nvidia.com'] }), [], 'Free available'],
  ['a silent kubelet and a cordon', { notReady: 'silent', cordoned: true }, {}, [], 'Free NodeNotReady Cordoned'],
  ['no devices', {}, { devices: new Map() }, [], 'Free NoChannel'],
  ['devices that may not be read', {}, { devices: undefined }, [], 'Free available'],
  ['a daemon that starts', held('train'), {}, daemon({ reason: 'IMEXStarting' }), 'Held train'],
  ['a warm daemon that fails', warm('train'), {}, daemon({ reason: 'IMEXExited' }), 'Warm train IMEXExited'],
  ['a link fault', held('train'), {}, daemon({ peerReason: 'VersionMismatch' }), 'Held train VersionMismatch'],
  ['a crash today', crashed('2026-03-01T12:00:01Z'), {}, [], 'Free available crashed'],
  ['a crash before that', crashed('2026-03-01T11:59:59Z'), {}, [], 'Free available'],
])('a node with %s', (_, change, parts, reports, expected) => {
  const [node] = racksOf(fleet({ changes: [change], ...parts }), reports, NOW)[0].nodes;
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
  const list = reportRacks(fleet({ racks: 2, changes }), [], NOW);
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
    const list = reportRacks(fleet({ racks: 300, size: 18, changes }), [], NOW);
    const lines = draw(list, { columns, env: { LANG: 'C.UTF-8' } });
    expect(lines.length).toBeLessThan(50);
    expect(Math.max(...lines.map(widthOf))).toBeLessThanOrEqual(columns);
    expect(lines.join('\n')).toMatch(/11 nodes.*00000200…7 +11\/18.*gpu-5000/s);
    expect(draw(list, { wide: true }).filter((line) => /^\S+ +\d+\/18 /.test(line))).toHaveLength(300);
  },
);

test.each([rackID(1), 'gpu-5', '00000001', '00000001…7', '00000001~7'])('%s names a rack', (name) => {
  expect(reportRacks(fleet({ racks: 3 }), [], NOW, name).items.map(({ id }) => id)).toEqual([rackID(1)]);
});

test.each([
  ['0000', 'fits several racks'],
  ['gpu-99', 'no rack, and no node of a rack, is named "gpu-99"'],
])('%s names none', (name, complaint) => {
  expect(() => reportRacks(fleet({ racks: 3 }), [], NOW, name)).toThrow(complaint);
});

test('foreign text cannot steer the terminal', () => {
  const domains = [domain('train', { [OWNER_ANNOTATION]: 'Job/\x1b[2Ja\nb' })];
  expect(draw(reportRacks(fleet({ changes: [held('train')], domains }), [], NOW))[4]).toMatch(/\(Job\/a b\)$/);
});

test.each([
  ['its own rack has room', [0, 1, 4], {}, 0],
  ['only an empty rack has', [0, 1, 4], { 2: held('serve'), 3: held('serve'), 5: held('serve'), 6: held('serve') }, 2],
  ['it is in one rack', [0, 1, 2], {}, undefined],
  ['it is larger than a rack', [0, 1, 2, 3, 4], {}, undefined],
  ['each rack lacks a node', [0, 1, 2, 4], { 3: { cordoned: true }, 5: held('serve'), 8: held('serve') }, undefined],
])('the note on a split job, when %s', (_, own, others, fitsIn) => {
  const changes = { ...others, ...Object.fromEntries(own.map((n) => [n, held('train')])) };
  const jobNodes = own.map((n) => ({ name: `gpu-${n}`, cliqueID: rackID(Math.floor(n / 4)) }));
  const split = findSplit(racksOf(fleet({ racks: 3, changes }), [], NOW), jobNodes);
  if (fitsIn === undefined) expect(split).toBeUndefined();
  else expect(describeSplit(split)).toMatch(new RegExp(`3 nodes are split over 2 racks.*${rackID(fitsIn)}`));
});
