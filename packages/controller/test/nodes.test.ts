import { describe, expect, test } from 'vitest';
import { clique, DOMAIN_UID, entry } from '../../api/test/fixtures.ts';
import { HANDOVER_MS, planHints, UNKNOWN_HINT_MS } from '../src/nodes/hint-plan.ts';
import { followPods, MAY_HAVE_GIVEN_UP_MS } from '../src/nodes/wake-plan.ts';
import { claimOn } from './claims.ts';
import { daemonSet, view } from './fixtures.ts';

const NAME = 'node-1';

/** One node under one leader. Each call changes some facts, carries the plan out, and returns whose hint the node has. */
function nodeWith(initial = {}) {
  const facts = {
    now: 0,
    earlyStart: true,
    keepWarmMs: 0,
    isHostManaged: false,
    followsHints: true,
    records: new Map(),
  };
  Object.assign(facts, initial);
  const step = (changes = {}) => {
    const { pod, label, hint, followsHints, isContested = false } = Object.assign(facts, changes);
    const node = { metadata: { name: NAME }, domainUID: label, hintUID: hint };
    const plan = planHints({
      ...facts,
      view: view({
        daemonSets: followsHints === undefined ? [] : [{ ...daemonSet(), followsHints }],
        claims: pod ? [claimOn(NAME, pod)] : [],
        nodes: label === DOMAIN_UID ? [node] : [],
        hintedNodes: hint === DOMAIN_UID ? [node] : [],
      }),
      foreignHintOn: () => hint && { domainUID: hint, isInUse: isContested },
    });
    if ([...plan.remove, ...plan.evict].some(({ domainUID }) => domainUID === hint)) facts.hint = undefined;
    if (plan.add.length > 0) facts.hint = DOMAIN_UID;
    facts.records = plan.records;
    step.nextAt = plan.nextAt;
    return facts.hint;
  };
  return step;
}

const [ours, none] = [DOMAIN_UID, undefined];

describe('early start', () => {
  test("a node has the hint from the allocation until a little after the plugin's label", () => {
    const node = nodeWith({ followsHints: undefined });
    expect([node({ pod: 'a' }), node({ now: 60_000 }), node({ label: ours })]).toEqual([ours, ours, ours]);
    expect(node.nextAt).toBe(60_000 + HANDOVER_MS);
    expect([node({ now: node.nextAt }), node.nextAt]).toEqual([none, Infinity]);
  });

  test('the hint goes with the label of a short job, and does not come back while its claim lingers', () => {
    const node = nodeWith({ pod: 'a' });
    expect([node(), node({ label: ours }), node({ label: none }), node()]).toEqual([ours, ours, none, none]);
    expect(node({ pod: 'b' })).toBe(ours);
  });

  test('a hint that no pod has used goes at once, even from a domain that is kept warm', () => {
    const node = nodeWith({ keepWarmMs: 60_000 });
    expect([node({ pod: 'a' }), node({ pod: none })]).toEqual([ours, none]);
  });

  test("a pod that replaces a force-deleted one keeps the daemon while the plugin's label goes and returns", () => {
    const node = nodeWith({ pod: 'a', label: ours, records: undefined });
    expect([node(), node({ pod: 'b' }), node({ now: 2000, label: none }), node({ now: 9000 })]).toEqual([
      none,
      ours,
      ours,
      ours,
    ]);
  });

  test.each([
    ['it is turned off', { earlyStart: false }],
    ['the hosts run IMEX', { isHostManaged: true, keepWarmMs: 1000, label: ours }],
    ["the DaemonSet is NVIDIA's", { followsHints: false, keepWarmMs: 1000, label: ours }],
  ])('there is no hint when %s', (_, facts) => expect(nodeWith(facts)({ pod: 'a' })).toBe(none));

  test("another domain's warm daemon yields, also to a domain that sets no hints, but one with a pod does not", () => {
    expect(nodeWith({ hint: 'other' })({ pod: 'a' })).toBe(ours);
    expect(nodeWith({ hint: 'other', followsHints: false })({ pod: 'a' })).toBe(none);
    const contested = nodeWith({ hint: 'other', isContested: true });
    expect([contested({ pod: 'a' }), contested.nextAt]).toEqual(['other', 1000]);
  });
});

describe('keeping warm', () => {
  function warmNode(facts) {
    const node = nodeWith({ keepWarmMs: 30_000, ...facts });
    node({ pod: 'a' });
    node({ label: ours });
    node({ now: 100_000, label: none });
    expect([node({ pod: none }), node.nextAt]).toEqual([ours, 130_000]);
    return node;
  }

  test.each([true, false])('the hint stays for that long after the pod, with early start %s', (earlyStart) => {
    const node = warmNode({ earlyStart });
    expect([node({ now: 129_999 }), node({ now: 130_000 })]).toEqual([ours, none]);
  });

  test('each pod starts the time again', () => {
    const node = warmNode();
    node({ now: 110_000, pod: 'b' });
    expect([node({ now: 120_000, pod: none }), node.nextAt]).toEqual([ours, 150_000]);
  });

  test('a change of the duration counts at once', () => {
    expect(warmNode()({ keepWarmMs: 0 })).toBe(none);
    expect(warmNode()({ keepWarmMs: 60_000, now: 140_000 })).toBe(ours);
    expect(nodeWith({ pod: 'a', label: ours, records: undefined })({ keepWarmMs: 1000 })).toBe(ours);
  });

  test("the hint goes under another domain's label", () => expect(warmNode()({ label: 'other' })).toBe(none));

  test('a new leader keeps a warm node, and waits a moment before it removes a hint that it does not know', () => {
    const warm = warmNode();
    expect([warm({ records: undefined, now: 125_000 }), warm.nextAt]).toEqual([ours, 155_000]);
    const cold = nodeWith({ records: undefined, hint: ours });
    expect([cold(), cold({ now: UNKNOWN_HINT_MS })]).toEqual([ours, none]);
  });
});

describe('waking', () => {
  /** The pod's state after its node has had each of these states, from each of these times. */
  function stateAfter(history, first = new Map()) {
    const records = history.reduce(
      (before, [now, status]) =>
        followPods(view({ claims: [claimOn(NAME)], cliques: [clique([entry(1, { status })])] }), before, now),
      first ?? undefined,
    );
    return records.get('uid-of-job-0').state;
  }
  const late = MAY_HAVE_GIVEN_UP_MS;

  test('a pod is stranded only if its node turns Ready late', () => {
    expect(
      stateAfter([
        [0, 'NotReady'],
        [late, 'Ready'],
      ]),
    ).toBe('stranded');
    expect(
      stateAfter([
        [0, 'NotReady'],
        [late - 1, 'Ready'],
        [late * 2, 'Ready'],
      ]),
    ).toBe('waiting');
  });

  test('a restart of IMEX strands no pod that runs, but a Ready that was too short to be seen does not count', () => {
    expect(
      stateAfter([
        [0, 'Ready'],
        [late, 'NotReady'],
        [late + 1, 'Ready'],
      ]),
    ).toBe('released');
    expect(
      stateAfter([
        [0, 'Ready'],
        [100, 'NotReady'],
        [late, 'Ready'],
      ]),
    ).toBe('stranded');
  });

  test('a new leader assumes that a pod has waited long, and leaves those on Ready nodes alone', () => {
    expect(
      stateAfter(
        [
          [0, 'NotReady'],
          [1, 'Ready'],
        ],
        null,
      ),
    ).toBe('stranded');
    expect(
      stateAfter(
        [
          [0, 'Ready'],
          [late, 'Ready'],
        ],
        null,
      ),
    ).toBe('waiting');
  });
});
