import { execFileSync } from 'node:child_process';
import { stripVTControlCharacters } from 'node:util';
import { OWNER_ANNOTATION } from '@compute-domains/api/names';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { holds } from '../../service/test/property.ts';
import { shellLine, shortDuration, widthOf } from '../src/render/layout.ts';
import { drawList } from '../src/render/list.ts';
import { drawNextStep } from '../src/render/parts.ts';
import { drawPicture } from '../src/render/picture.ts';
import { drawBar, ProgressDisplay } from '../src/render/progress.ts';
import { drawStatus } from '../src/render/status.ts';
import { styleFor } from '../src/render/style.ts';
import { drawWhy } from '../src/render/why.ts';
import { byTenant, condition, exited, listOf, rackID, report, seen } from './fixtures.ts';
import { claim } from './workload-fixtures.ts';

const pipe = styleFor({}, {}, false);
const wide = styleFor({}, {}, true);
const terminal = (columns, env = {}) => styleFor({ isTTY: true, columns }, { LANG: 'C.UTF-8', ...env }, false);
const STARTING = { status: 'NotReady', reason: 'IMEXStarting' };
const broken = (size, entries, more) => report(seen({ size, entries, status: { status: 'NotReady' }, ...more }));

test('each state has its own shape, at its own index', () => {
  const entries = { 1: exited(), 2: STARTING, 3: { peerReason: 'PeersDisconnected' }, 4: { index: 15 } };
  expect(drawPicture(broken(5, entries), pipe)).toEqual([
    'CLIQUE      READY  0         5         10        15',
    '00000000~7  3/5    # X o ! . . . . . . . . . . . # . .',
    'X not ready  o starting  ! ready, link fault  # ready  . free slot',
  ]);
});

test('a warm daemon is drawn as warm and is not counted, for a tenant too', () => {
  const claims = [claim('a', { on: 'node-0' })];
  const status = { warmNodes: 1, readyNodes: 1, joinedNodes: 1, expectedNodes: 1, cliques: 1 };
  const snapshot = seen({
    numNodes: 0,
    labelledNodes: ['node-0'],
    hints: new Map([['node-1', { keepWarmMs: 1 }]]),
    claims,
    status,
  });
  for (const view of [snapshot, { ...byTenant(snapshot), claims }]) {
    const text = drawStatus(report(view), pipe).join('\n');
    expect(text).toContain('1 of 1 node ready in 1 clique, 1 node warm');
    expect(text).toContain(`1/1    # ${pipe.mark('warm')}`);
  }
});

test('list, status and why show what a Ready domain has been through, and whose it is', () => {
  const status = {
    restarts: [{ time: 'noon', node: 'node-1', cause: 'nvidia-imex was killed' }],
    conditions: [condition('PodsRunning', 'older settings', 'DaemonSetOutdated')],
  };
  const entries = [{ peerReason: 'PeersDisconnected' }, { advice: 'out of memory' }];
  const snapshot = seen({ entries, status });
  snapshot.domain.metadata.annotations = { [OWNER_ANNOTATION]: 'Job/train' };
  expect(drawList(listOf(snapshot), pipe, false, new Date())[1]).toMatch(
    / PeersDisconnected,restarts=1,DaemonsOutdated +Job\/train$/,
  );
  for (const draw of [drawStatus, drawWhy]) {
    const text = draw(report(snapshot), pipe).join('\n');
    expect(text).toMatch(/^team\/train of Job\/train is Ready/);
    for (const words of ['node-1: at noon, nvidia-imex was killed', 'out of memory', 'older settings']) {
      expect(text).toContain(words);
    }
  }
});

test.each([
  ['default', 'train-nvlink-3f9a1c07be', ['NAMESPACE', 'REASON']],
  ['foundation-models', 'llama-pretraining-nvlink-3f9a1c07be', ['NAMESPACE', 'NODES']],
])('list -A fits 80 columns with %s/%s, and keeps its reason and its notes', (namespace, name, titles) => {
  const objects = seen({ entries: [{ peerReason: 'PeersDisconnected' }], status: { pendingPods: 2 } });
  Object.assign(objects.domain.metadata, { namespace, name, annotations: { [OWNER_ANNOTATION]: 'JobSet/train' } });
  const text = drawList(listOf(objects), terminal(80, { NO_COLOR: '1' }), true, new Date()).join('\n');
  expect(Math.max(...text.split('\n').map(widthOf))).toBeLessThanOrEqual(80);
  for (const words of [...titles, name, 'AllNodesReady', 'PeersDisconnected,pending=2']) expect(text).toContain(words);
});

test('a command that is too long for the terminal can still be copied', () => {
  const words = Array.from({ length: 12 }, (_, n) => `it's word ${n}`);
  const lines = drawNextStep(
    { text: '', command: ['printf', '%s\\n', ...words] },
    '  ',
    terminal(80, { NO_COLOR: '1' }),
  ).slice(1);
  expect(Math.max(...lines.map(widthOf))).toBeLessThanOrEqual(80);
  expect(execFileSync('sh', ['-c', lines.join('\n')], { encoding: 'utf8' })).toBe(`${words.join('\n')}\n`);
});

test('colour adds nothing to the text, and NO_COLOR removes it', () => {
  const domain = broken(20, { 3: exited() });
  for (const draw of [drawStatus, drawWhy]) {
    const [coloured, plain] = [{}, { NO_COLOR: '1', FORCE_COLOR: '1' }].map((env) => draw(domain, terminal(80, env)));
    expect(coloured).not.toEqual(plain);
    expect(coloured.map(stripVTControlCharacters)).toEqual(plain);
  }
});

test('5,000 nodes fit a screen, and the one failure among many starts is on it', () => {
  const domain = broken(5000, { ...Array(2000).fill(STARTING), 4321: exited() });
  const lines = drawStatus(domain, terminal(80, { NO_COLOR: '1' }));
  expect(lines.length).toBeLessThan(42);
  expect(Math.max(...lines.map(widthOf))).toBeLessThanOrEqual(80);
  expect(lines.find((line) => line.includes('…7'))).toMatch(/^00000240…7 +17\/18 +● ✗ ●/);
  expect(lines.find((line) => line.startsWith('node-'))).toMatch(/^node-4321 .* IMEXExited/);
  expect(drawPicture(domain, wide)).toHaveLength(278 + 2);
});

test('a clique of 144 wraps at whole tens', () => {
  const lines = drawPicture(broken(144, { 123: exited() }, { slots: 144 }), terminal(80, { NO_COLOR: '1' }));
  expect(lines[3]).toMatch(/^ +\+100 +●{23}✗●{20}$/);
});

test('clique IDs are shortened only while they stay distinct', () => {
  const twin = rackID(0).replace('faaa', 'fbbb');
  expect(drawPicture(broken(2, { 1: { cliqueID: twin } }), pipe)[2]).toContain(twin);
});

test('an absurd index does not stretch the picture of a user who cannot see the DaemonSet', () => {
  expect(drawPicture(report(byTenant(seen({ entries: { 1: { index: 2e9 } } }))), pipe)[1]).toMatch(/2\/2 +#$/);
});

test('why counts the messages that it leaves out', () => {
  const domain = broken(
    8,
    Array.from({ length: 8 }, (_, n) => exited(`error ${n}`)),
  );
  expect(drawWhy(domain, pipe)).toContain('  - and 3 other messages from 3 nodes; -o wide shows all');
  expect(drawWhy(domain, wide)).toContain('  - node-7: error 7');
});

test('no text from the cluster brings a control character with it', () => {
  const piece = fc.constantFrom('\x1b[2J', '\x1b]0;', '\x07', '\x9b', '\r', '\n', '\u202e', '\0', 'a');
  return holds(fc.string({ unit: piece, minLength: 1 }), (text) => {
    const snapshot = seen({ entries: [{ nodeName: text, cliqueID: text, ipAddress: text }, exited(text)] });
    for (const domain of [report(snapshot), report(byTenant(snapshot))]) {
      expect([...drawStatus(domain, wide), ...drawWhy(domain, wide)].join('')).not.toMatch(/[\p{Cc}\p{Cf}]/u);
    }
  });
});

test('a shell reads a suggested command back word for word', () => {
  const words = ["it's", '$(echo no)', '`echo no`', 'a b;c', '*', '~', '', '--context=a"b\\'];
  expect(execFileSync('sh', ['-c', shellLine(['printf', '%s\\n', ...words])], { encoding: 'utf8' })).toBe(
    `${words.join('\n')}\n`,
  );
});

test('ages read as in kubectl', () => {
  const seconds = [-5, 119, 125, 600, 11_000, 100_000, 200_000, 900_000];
  expect(seconds.map((s) => shortDuration(s * 1000)).join(' ')).toBe('0s 119s 2m5s 10m 3h3m 27h 2d7h 10d');
});

const progress = (readyNodes, elapsedMs, reason = 'WaitingForNodes', fault = undefined) => ({
  summary: { readyNodes, joinedNodes: readyNodes + 1, expectedNodes: 10, reason },
  elapsedMs,
  fault,
});

test.each([20, 60, 80, 200])('the bar stays inside %i columns', (columns) => {
  expect(widthOf(drawBar(progress(5, 0, 'x', 'y'.repeat(300)), terminal(columns)))).toBe(columns - 1);
});

test('in a pipe, progress is a line for each new reason and now and then for new counts', () => {
  const lines = [];
  const clock = { time: 0, now: () => clock.time, after: () => () => {} };
  const display = new ProgressDisplay({ write: (line) => lines.push(line) }, pipe, clock);
  for (const step of [
    [1, 0],
    [2, 100],
    [3, 2000],
    [3, 9000],
    [3, 9100, 'CliqueFull'],
  ]) {
    clock.time = step[1];
    display.show(progress(...step));
  }
  display.end();
  expect(lines).toEqual([
    '0s: 1/10 nodes ready, WaitingForNodes\n',
    '2s: 3/10 nodes ready, WaitingForNodes\n',
    '9s: 3/10 nodes ready, CliqueFull\n',
  ]);
});
