import { peerSettingsOf } from '@compute-domains/api/peer-settings';
import { ApiError } from '@compute-domains/kube/client/api-error';
import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { CLIQUE_ID, clique, DOMAIN_UID, entry, frozen } from '../../api/test/fixtures.ts';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { holds } from '../../service/test/property.ts';
import { labelOwnPod } from '../src/fixed-domain.ts';
import { nodeEntry } from '../src/membership/identity.ts';
import { OwnPod } from '../src/membership/own-pod.ts';
import { dueReport, imexIndexFor, JOINING, leavingReport, planLeave, planMembership } from '../src/membership/plan.ts';
import { afterTaking } from '../src/membership/rival.ts';
import { claimIndex, reportStatus } from '../src/membership/writes.ts';
import { EMPTY_BOOK, planAddressBook } from '../src/peers/address-book.ts';

const self = frozen({
  podName: 'pod',
  podNamespace: 'driver',
  podUID: 'pod-of-node-2',
  cliqueID: CLIQUE_ID,
  domainUID: DOMAIN_UID,
  domainLabel: 'team/training',
  nodeName: 'node-2',
  podIP: '10.0.0.2',
  maxNodes: 4,
  dnsNameFormat: 'hashed',
  overrides: new Map(),
});
const NOW = new Date('2026-01-01T00:00:00.123Z');
const READY = frozen({ status: 'Ready' });

function plan(stored, running, report = running === undefined ? JOINING : READY, discarded = undefined) {
  const planned = planMembership({ self, clique: stored, local: { index: running, report }, discarded });
  const due = dueReport(planned, self, stored);
  const patch = due && reportStatus(self, stored, nodeEntry(self, stored), due);
  const write = planned.kind === 'claim' ? claimIndex(self, stored, planned.index, planned.report, NOW) : patch;
  return { ...planned, imex: imexIndexFor(planned), due, write };
}

describe('a daemon that starts', () => {
  test('creates an absent clique with its labels and owner, and holds IMEX back until it has', () => {
    const { write, imex } = plan(undefined);
    expect([write.verb, imex]).toEqual(['create', undefined]);
    expect(write.body).toMatchObject({
      metadata: {
        name: 'domain-uid.cluster.1',
        labels: {
          'resource.nvidia.com/computeDomain': DOMAIN_UID,
          'resource.nvidia.com/computeDomain.cliqueID': CLIQUE_ID,
        },
        ownerReferences: [{ apiVersion: 'v1', kind: 'Pod', name: 'pod', uid: self.podUID }],
      },
      daemons: [entry(2, { index: 0, status: 'NotReady' })],
    });
  });

  test('leaves the indices of a deleted clique to their holders, and waits if there is no other', () => {
    const planBeside = (...nodes) =>
      planMembership({ self, local: { report: JOINING }, absentees: nodes.map((node) => entry(node)) });
    expect([planBeside(0, 1), planBeside(0, 1, 2, 3)]).toMatchObject([{ kind: 'claim', index: 2 }, { kind: 'full' }]);
  });

  test('claims the lowest free index from the version that it read, and leaves the rest alone', () => {
    const others = [entry(0, { novel: true }), entry(3)];
    expect(plan({ ...clique(others), novel: true }).write.body).toMatchObject({
      metadata: {
        resourceVersion: '7',
        ownerReferences: [{ uid: 'pod-of-node-0' }, { uid: 'pod-of-node-3' }, { uid: self.podUID }],
      },
      daemons: [...others, { nodeName: 'node-2', index: 1 }],
      novel: true,
    });
  });

  test("inherits its node's index, but not its predecessor's Ready or findings", () => {
    const { daemons } = plan(clique([entry(2, { ipAddress: '10.9.9.9', peerReason: 'VersionMismatch' })], ['old']))
      .write.body;
    expect(daemons).toEqual([entry(2, { ...JOINING, joinedAt: NOW.toISOString() })]);
  });

  test('waits in a full clique, and withdraws a Ready that it cannot stand behind', () => {
    const others = [0, 1, 2, 3].map((index) => entry(10 + index, { index }));
    expect(plan(clique(others))).toEqual({ kind: 'full' });
    const { body } = plan(clique([...others, entry(2, { index: 9 })])).write;
    expect(body).toContainEqual({ op: 'add', path: '/daemons/4/status', value: 'NotReady' });
  });

  test('never claims an index that is taken or out of range, whatever the clique holds', () => {
    const entries = fc.uniqueArray(
      fc.tuple(fc.nat(5), fc.option(fc.integer({ min: -1, max: 5 }), { nil: undefined })),
      {
        selector: ([node]) => node,
      },
    );
    return holds(entries, (pairs) => {
      const { kind, index } = plan(clique(pairs.map(([node, index]) => entry(node, { index }))));
      const free = [0, 1, 2, 3].filter((slot) => !pairs.some(([node, held = 0]) => node !== 2 && held === slot));
      expect(kind === 'full' ? [] : free).toEqual(free);
      if (kind !== 'full') expect(free).toContain(index);
    });
  });
});

describe('the settings that peers must share', () => {
  const theirs = { maxNodes: 8, dnsNameFormat: 'plain', overrides: new Map([['LOG_LEVEL', '5']]) };
  const formedWith = (settings) =>
    claimIndex({ ...self, ...settings, nodeName: 'node-0', podIP: '10.0.0.9' }, undefined, 0, READY, NOW).body;

  test("a joiner takes the members' own before it claims an index or starts IMEX", () => {
    expect(plan(formedWith(theirs))).toEqual({ kind: 'resettle', settings: theirs });
    expect(plan(formedWith(self))).toMatchObject({ kind: 'claim', index: 1 });
  });

  test('the next member of an emptied clique stores its own', () => {
    const { write } = plan({ ...formedWith(theirs), daemons: [] });
    expect(peerSettingsOf(write.body)).toEqual({ maxNodes: 4, dnsNameFormat: 'hashed', overrides: new Map() });
  });

  test('a running IMEX is not restarted for them', () => {
    expect(plan(formedWith(theirs), 2)).toMatchObject({ kind: 'claim', imex: 2 });
  });
});

describe('a running IMEX', () => {
  test.each([
    ['the clique is deleted', undefined],
    ['its entry is erased while a lower index is free', clique([entry(3)])],
    [
      'an earlier pod has written another index into its entry',
      clique([entry(2, { index: 0, ipAddress: '10.9.9.9' })]),
    ],
  ])('keeps its index, and is Ready at once, when %s', (_, stored) => {
    expect(plan(stored, 2)).toMatchObject({ kind: 'claim', index: 2, report: READY, imex: 2 });
  });

  test('follows its own entry to another index, and is not Ready there', () => {
    expect(plan(clique([entry(2, { index: 0 })]), 2)).toMatchObject({
      kind: 'member',
      imex: 0,
      report: { status: 'NotReady' },
    });
  });

  test("does not give way to someone else's duplicate", () => {
    expect(plan(clique([entry(0, { index: 2 }), entry(2)]), 2)).toMatchObject({
      kind: 'member',
      imex: 2,
      write: undefined,
    });
  });

  test('stops when its index has gone to someone else, and its new entry is NotReady', () => {
    expect(plan(clique([entry(0, { index: 2 })]), 2)).toMatchObject({ index: 0, report: JOINING, imex: undefined });
  });

  test('follows a swap of indices, and is NotReady under the new one', () => {
    const swapped = clique([entry(0, { index: 2 }), entry(2, { index: 0 })]);
    expect(plan(swapped, 2)).toMatchObject({ kind: 'member', imex: 0, report: JOINING, outdated: true });
  });
});

describe('a change of status', () => {
  test('guards the entry and not the object', () => {
    const { body } = plan(clique([entry(0), entry(2, JOINING)]), 2).write;
    expect(body.filter(({ op }) => op === 'test').map(({ path, value }) => [path, value])).toEqual([
      ['/daemons/1/nodeName', 'node-2'],
      ['/daemons/1/ipAddress', '10.0.0.2'],
      ['/daemons/1/index', 2],
      ['/daemons/1/joinedAt', null],
      ['/daemons/1/status', 'NotReady'],
      ['/daemons/1/message', JOINING.message],
    ]);
  });

  test('is not repeated for details that the CRD drops, but is for the status itself', () => {
    expect(plan(clique([entry(2, { status: 'NotReady' })]), 2, JOINING).outdated).toBe(true);
    expect(plan(clique([entry(2, { status: 'NotReady' })]), 2, JOINING, JOINING).outdated).toBe(false);
    expect(plan(clique([entry(2)]), 2, JOINING, JOINING).outdated).toBe(true);
  });
});

describe('a daemon that leaves', () => {
  test('goes NotReady, then removes its entry', () => {
    const stored = clique([entry(0), entry(2)]);
    expect(planLeave(self, stored, 'withdraw', NOW).body).toContainEqual({
      op: 'add',
      path: '/daemons/1/status',
      value: 'NotReady',
    });
    expect(planLeave(self, stored, 'remove', NOW).body.at(-1)).toEqual({ op: 'remove', path: '/daemons/1' });
  });

  test.each(['withdraw', 'remove'])("does not %s its successor's entry", (stage) => {
    expect(planLeave(self, clique([entry(2, { ipAddress: '10.9.9.9' })]), stage, NOW)).toBeUndefined();
  });

  test('claims the entry that it was leaving before it starts another IMEX, and not for one that has stayed', () => {
    const stored = clique([entry(2, leavingReport(NOW))]);
    expect(plan(stored)).toMatchObject({ kind: 'claim', index: 2, report: JOINING, imex: undefined });
    expect(plan(stored, 2)).toMatchObject({ kind: 'member', imex: 2, due: READY });
  });

  test('guards each patch with the time of its claim, which its next entry will not have', () => {
    const stored = clique(plan(undefined).write.body.daemons);
    for (const stage of ['withdraw', 'remove'])
      expect(planLeave(self, stored, stage, NOW).body).toContainEqual({
        op: 'test',
        path: '/daemons/0/joinedAt',
        value: NOW.toISOString(),
      });
  });

  test.each([
    ["this project's CRD", leavingReport(NOW), { status: 'NotReady', message: leavingReport(NOW).message }],
    ["NVIDIA's CRD", { status: 'NotReady' }, { status: 'NotReady' }],
  ])('guards a removal and a Ready with what the entry says, under %s', (_, report, guarded) => {
    const stored = clique([entry(2, report)]);
    const tests = Object.entries(guarded).map(([field, value]) => ({ op: 'test', path: `/daemons/0/${field}`, value }));
    for (const { body } of [planLeave(self, stored, 'remove', NOW), plan(stored, 2).write])
      expect(body).toEqual(expect.arrayContaining(tests));
  });
});

describe('advice', () => {
  const report = frozen({ status: 'Ready', advice: 'cannot import memory' });
  const stored = clique([entry(2, { status: 'Ready' })]);

  test('is written only while the entry is still Ready, so that it cannot undo a withdrawal', () => {
    expect(plan(stored, 2, report).write.body).toEqual(
      expect.arrayContaining([
        { op: 'test', path: '/daemons/0/status', value: 'Ready' },
        { op: 'add', path: '/daemons/0/advice', value: report.advice },
      ]),
    );
  });

  test('is not sent again to a CRD that has dropped it', () => {
    expect(plan(stored, 2, report, report).write).toBeUndefined();
  });
});

describe("a daemon's pod", () => {
  const standingAfter = (error) => labelOwnPod({ write: () => Promise.reject(error) }, self, undefined);

  test('is gone when the API server says so', async () => {
    expect(await standingAfter(new ApiError(404, 'NotFound', 'pods "pod" not found'))).toMatchObject({
      standing: 'gone',
    });
  });

  test.each([404, 503])("is not gone, and IMEX not stopped, on a proxy's %d", async (code) => {
    await expect(standingAfter(new ApiError(code, '', 'no backend'))).rejects.toThrow('no backend');
  });
});

describe('the address book', () => {
  const book = (entries, previous = EMPTY_BOOK, reforming = false) =>
    planAddressBook({ self, index: 2, entries: frozen(entries), previous, reforming });
  const slots = ({ holders }) => Object.fromEntries([...holders].map(([index, { nodeName }]) => [index, nodeName]));

  test.each([
    ['is out of range', { index: 4 }],
    ['has no IP address', { ipAddress: '10.0.0.1 evil' }],
    ['has our index', { index: 2 }],
    ['has our address', { ipAddress: self.podIP }],
  ])('skips and reports an entry that %s', (_, changes) => {
    const planned = book([entry(1, changes), entry(3)]);
    expect([slots(planned), [...planned.faults.keys()]]).toEqual([{ 2: 'node-2', 3: 'node-3' }, ['node-1']]);
  });

  test('keeps a sitting peer against a newcomer with its index', () => {
    expect(slots(book([entry(0, { index: 3 }), entry(3)], book([entry(3)])))[3]).toBe('node-3');
  });

  test('keeps missing peers only while the clique forms again', () => {
    const previous = book([entry(0), entry(3)]);
    expect(slots(book([entry(0, { index: 1 })], previous, true))).toEqual({ 1: 'node-0', 2: 'node-2', 3: 'node-3' });
    expect(slots(book([], previous, false))).toEqual({ 2: 'node-2' });
  });
});

test('a daemon that has to claim its entry again withdraws its Ready without waiting for that', () => {
  const disowned = clique([entry(2)], ['someone']);
  expect(plan(disowned, 2, JOINING)).toMatchObject({ kind: 'claim', due: JOINING });
  expect(plan(disowned, 2, READY).due).toBeUndefined();
});

describe('of two live daemons on one node', () => {
  const takes = (count, imexRuns) =>
    Array(count)
      .fill()
      .reduce((rival) => afterTaking(rival, '10.9.9.9', imexRuns, 0), undefined);

  const planWith = (rival, owners = ['other', self.podUID]) => {
    const taken = clique([entry(2, { ipAddress: '10.9.9.9' })], owners);
    const planned = planMembership({ self, clique: taken, local: { index: 2, report: READY }, rival });
    return [planned.kind, imexIndexFor(planned)];
  };

  test('the newcomer takes the entry once, and then yields and stops its IMEX', () => {
    expect(planWith(takes(1, false))).toEqual(['yield', undefined]);
  });

  test('the one whose IMEX was running holds out longer, and keeps IMEX even when it yields', () => {
    expect([takes(2, true), takes(3, true)].map((rival) => planWith(rival))).toEqual([
      ['claim', 2],
      ['yield', 2],
    ]);
  });

  test('neither yields to an entry from before its own claim', () => {
    expect(planWith(takes(1, false), ['other'])).toEqual(['claim', 2]);
  });
});

test('a check of the pod is good for one Ready that does not conflict, and not for long', async () => {
  const clock = new PausedClock();
  const pod = new OwnPod(async () => 'live', clock);
  const mayGrant = [];
  for (const spend of [
    () => pod.grant(() => Promise.reject(new ApiError(409, 'Conflict', ''))).catch(() => {}),
    () => pod.grant(async () => {}),
    () => clock.jump(10_000),
  ]) {
    await pod.check({});
    await spend();
    mayGrant.push(pod.mayGrantReady);
  }
  expect(mayGrant).toEqual([true, false, false]);
});
