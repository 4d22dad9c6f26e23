import { describe, expect, test } from 'vitest';
import { clique, DOMAIN_UID, entry, frozen, resident } from '../../api/test/fixtures.ts';
import { planHint } from '../src/nodes/hint-plan.ts';
import { followPods, MAY_HAVE_GIVEN_UP_MS } from '../src/nodes/wake-plan.ts';
import { claimOn } from './claims.ts';
import { view } from './fixtures.ts';

const NAME = 'node-1';

const [ours, other] = [DOMAIN_UID, 'other'];

/** The plan for a node with these facts. A hint is `[domain, inUse]`, and one of release 0.1.0 is only `oldHint`. */
function planFor({ label, claim, serves, hint, oldHint, keepWarmMs = 0, listed = [], live = [ours, other], ...rest }) {
  const domain = (domainUID) => ({ domainUID, domain: `team/${domainUID}`, keepWarmMs });
  const stored = hint && { ...domain(hint[0]), inUse: hint[1], ...hint[2] };
  const hintUID = hint?.[0] ?? oldHint;
  const plan = planHint({
    view: frozen({
      name: NAME,
      node: (label ?? hintUID) && { metadata: { name: NAME }, domainUID: label, hintUID, hint: stored },
      claim: claim && { ...claimOn(NAME), domainUID: claim },
      pods: [resident(1, { domainUID: serves, ...rest.pod })],
    }),
    earlyStart: true,
    knowsClaims: true,
    hintable: (uid) => (live.includes(uid) ? domain(uid) : undefined),
    isListedReady: (uid) => listed.includes(uid),
    ...rest,
  });
  return plan.kind === 'write' ? (plan.hint ? [plan.hint.domainUID, plan.hint.inUse] : 'remove') : plan.kind;
}

describe('a hint', () => {
  const [inUse, warm] = [
    [ours, true],
    [ours, false],
  ];
  const ended = { hint: inUse, serves: ours };
  const kept = { hint: warm, serves: ours, keepWarmMs: 1000 };

  test.each([
    ['is not given to an idle node', {}, 'keep'],
    ['comes with the allocation', { claim: ours }, inUse],
    ['waits for the label without early start', { claim: ours, earlyStart: false }, 'keep'],
    ['comes with the label without early start', { label: ours, earlyStart: false }, inUse],
    ['stays during the job', { ...ended, label: ours, claim: ours }, 'keep'],
    ['stays while the label goes and returns for the next pod', { ...ended, claim: ours, earlyStart: false }, 'keep'],
    ['outlasts the job while the status lists the node', { ...ended, listed: [ours] }, 'awaitStatus'],
    ['is released once the status has dropped the node', ended, [ours, false]],
    ['keeps the pod of a daemon that is leaving', { ...kept, keepWarmMs: 0 }, 'keep'],
    ['waits for a daemon whose last probe failed', { ...ended, pod: { ready: false, container: 'unready' } }, warm],
    ['does not wait for a daemon that is down', { ...ended, pod: { ready: false, container: 'down' } }, 'remove'],
    ['does not wait for a silent node', { ...ended, pod: { ready: false, container: 'ready' } }, 'remove'],
    ["returns to a leaving daemon after another domain's pod", { hint: [other, true], serves: ours }, warm],
    ['turns warm only once the status has', { ...ended, keepWarmMs: 1000, listed: [ours] }, 'awaitStatus'],
    ['turns warm', { ...ended, keepWarmMs: 1000 }, warm],
    ['stays warm while the daemon stays', kept, 'keep'],
    ['does not stay warm on a dead node', { ...kept, pod: { ready: false, container: 'ready' } }, 'remove'],
    ['goes when the daemon has left', { ...kept, serves: undefined }, 'remove'],
    ['follows a new keep-warm time', { ...kept, hint: [...warm, { keepWarmMs: 5 }] }, warm],
    ['follows when keep-warm is turned off', { ...kept, hint: [...warm, { keepWarmMs: 5 }], keepWarmMs: 0 }, warm],
    ['is in use again for the next pod', { ...kept, claim: ours, earlyStart: false }, inUse],
    ["yields to another domain's claim", { ...kept, claim: other }, [other, true]],
    ['yields only once the status has dropped the node', { ...ended, claim: other, listed: [ours] }, 'awaitStatus'],
    ["follows the kubelet plugin's label before any claim", { label: other, claim: ours }, [other, true]],
    ['is not given for a domain that is adopted or gone', { label: ours, claim: ours, live: [] }, 'keep'],
    ['goes with its domain, whatever the status says', { ...ended, listed: [ours], live: [] }, 'remove'],
    ['of release 0.1.0 stays while a pod waits on it', { oldHint: ours, claim: ours, live: [] }, 'keep'],
    [
      'of release 0.1.0 stays while the claims are unknown',
      { oldHint: ours, live: [], knowsClaims: false },
      'awaitClaims',
    ],
    ['of release 0.1.0 goes otherwise', { oldHint: ours, live: [] }, 'remove'],
  ])('%s', (_, facts, expected) => expect(planFor(facts)).toEqual(expected));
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

  test('a claim that is seen late counts from its allocation', () => {
    const claims = [{ ...claimOn(NAME), allocatedAt: new Date(0).toISOString() }];
    const stateAt = (ms) =>
      followPods(view({ claims, cliques: [clique([entry(1)])] }), new Map(), 0, new Date(ms)).get('uid-of-job-0').state;
    expect([stateAt(late - 1), stateAt(late)]).toEqual(['waiting', 'stranded']);
  });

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

  test('a new leader assumes that a pod has waited long, and must look at those on Ready nodes', () => {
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
    ).toBe('unknown');
  });
});
