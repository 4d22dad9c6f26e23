import { describe, expect, test } from 'vitest';
import { hintMetadata, hintOf } from '../src/hint.ts';
import { HINT_LABEL, PEER_SETTINGS_ANNOTATION } from '../src/names.ts';
import { nodeUseOf } from '../src/node-use.ts';
import { formatPeerSettings, peerSettingsOf } from '../src/peer-settings.ts';
import { buildRoster } from '../src/roster.ts';
import { clique, entry, resident } from './fixtures.ts';

const hint = { domainUID: 'a', domain: 'team/a', inUse: true, keepWarmMs: 1000 };

test.each([
  [{}, 'idle', undefined],
  [{ hint }, 'idle', undefined],
  [{ claimedFor: 'b', daemonServes: 'a', hint }, 'assigned', 'b'],
  [{ labelledFor: 'c', claimedFor: 'b', daemonServes: 'a', hint }, 'serving', 'c'],
  [{ daemonServes: 'a', hint }, 'warm', 'a'],
  [{ daemonServes: 'a', hint: { ...hint, keepWarmMs: 0 } }, 'leaving', 'a'],
  [{ daemonServes: 'b', hint }, 'leaving', 'b'],
])('a node with %j is %s', (facts, state, domainUID) => expect(nodeUseOf(facts)).toEqual({ state, domainUID }));

test('a hint reads back, and means nothing without its own label', () => {
  const { labels, annotations } = hintMetadata(hint);
  const hints = [labels, {}, { [HINT_LABEL]: 'b' }].map((each) => hintOf({ labels: each, annotations }));
  expect([...hints, hintOf({ labels })]).toEqual([hint, undefined, undefined, undefined]);
});

describe("a clique's peer settings", () => {
  const settings = { maxNodes: 72, dnsNameFormat: 'plain', overrides: new Map(Object.entries({ B: '2', A: '1' })) };
  const text = formatPeerSettings(settings);
  const storing = (value, daemons = [entry(20)]) => {
    const { metadata } = clique(daemons);
    return { daemons, metadata: { ...metadata, annotations: { [PEER_SETTINGS_ANNOTATION]: value } } };
  };

  test('read back, and are the same text in any order', () => {
    expect(peerSettingsOf(storing(text))).toEqual(settings);
    expect(formatPeerSettings({ ...settings, overrides: new Map([...settings.overrides].reverse()) })).toBe(text);
  });

  test('bind nobody once it is empty', () => expect(peerSettingsOf(storing(text, []))).toBeUndefined());

  test.each([
    { maxNodes: 0 },
    { maxNodes: 1025 },
    { dnsNameFormat: 'novel' },
    { overrides: 'IMEX_NODE_CONFIG_FILE=/a,' },
  ])('are ignored with %j', (change) =>
    expect(peerSettingsOf(storing(JSON.stringify({ ...JSON.parse(text), ...change })))).toBeUndefined(),
  );

  test('decide which indices are in range', () => {
    const reasonIn = (stored) =>
      buildRoster({ cliques: [stored], pods: [resident(20)], labelledNodes: [], maxNodes: 18 })[0].problem?.reason;
    expect([reasonIn(storing(text)), reasonIn(storing(undefined))]).toEqual([undefined, 'InvalidEntry']);
  });
});
