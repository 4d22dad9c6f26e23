import { expect, test } from 'vitest';
import { checkInvariants } from '../harness/invariants/check.ts';

const IPS = ['127.5.1.1', '127.5.1.2'];
const entry = (index, changes = {}) => ({
  nodeName: `n${index}`,
  ipAddress: IPS[index],
  cliqueID: 'c',
  index,
  status: 'Ready',
  ...changes,
});
const row = (index) => ({ name: `n${index}`, ipAddress: IPS[index], cliqueID: 'c', index, status: 'Ready' });
const imex = (nodeID) => ({ nodeID, startedAt: 10, upAt: 20, addresses: [...IPS], signalsAt: [], running: true });

/** Two daemons that joined and became Ready. `write` adds a version of the clique, and returns it. */
function healthy() {
  const domain = { metadata: { name: 'd', uid: 'u' }, status: { status: 'Ready', nodes: [row(0), row(1)] } };
  const history = {
    maxNodes: 2,
    cliqueChanges: [],
    domainChanges: [{ at: 200, before: undefined, after: domain }],
    tampered: [],
    deletions: [],
    daemons: [0, 1].map((index) => ({
      node: `n${index}`,
      ip: IPS[index],
      domainUID: 'u',
      cliqueID: 'c',
      startedAt: 0,
      imexRuns: [imex(index)],
    })),
    logs: [{ source: 'n0', line: '2026-01-01T00:00:00Z DEBUG the object has been modified' }],
    final: {
      domains: [domain],
      cliques: [],
      nodes: [0, 1].map((index) => ({ name: `n${index}`, hosts: [...IPS], isDead: false })),
      dependents: [{ what: 'daemonSets/d', domainUID: 'u' }],
      foreign: [{ what: 'templates/theirs', was: '7', is: '7' }],
      lateWrites: [],
    },
  };
  const write = (at, ...daemons) => {
    const after = { metadata: { name: 'u.c', uid: 'k', resourceVersion: `${at}` }, daemons };
    history.cliqueChanges.push({ at, before: history.final.cliques[0], after });
    history.final.cliques = [after];
    return after;
  };
  write(100, entry(0), entry(1));
  return { history, write };
}

/** A wrong version of the clique, which the next write mends. */
const blip =
  (...daemons) =>
  (_, write) => [write(300, ...daemons), write(400, entry(0), entry(1))];
const notReady = (changes) => entry(1, { status: 'NotReady', ...changes });
const stopImex = (history) => Object.assign(history.daemons[1].imexRuns[0], { running: false });

test('a sound history passes', () => {
  expect(checkInvariants(healthy().history)).toEqual([]);
});

test.each([
  [1, 'which was taken', blip(entry(0), notReady({ index: 0 }))],
  [1, 'out of range', blip(entry(0), notReady({ index: 2 }))],
  [1, 'listed a node twice', (history) => history.final.domains[0].status.nodes.push(row(0))],
  [1, 'two IMEXes run as node ID 0', (history) => Object.assign(history.daemons[1].imexRuns[0], { nodeID: 0 })],
  [1, 'two cliques hold n1', ({ final }) => final.cliques.push({ metadata: { name: 'u.d' }, daemons: [notReady()] })],
  [2, 'deleted under a live domain', ({ deletions }) => deletions.push({ at: 300, path: '/computedomaincliques/u.c' })],
  [2, 'removed while its daemon ran', blip(entry(0))],
  [
    2,
    'is node 1, but its index is undefined',
    (history, write) => history.tampered.push({ after: write(300, entry(0)) }),
  ],
  [
    3,
    'turned Ready at index 1 with no IMEX',
    (history) => Object.assign(history.daemons[1].imexRuns[0], { upAt: 150 }),
  ],
  [
    3,
    'turned Ready at index 1 with no IMEX',
    (history, write) => {
      const before = history.final.cliques[0];
      history.tampered.push({ before, after: write(300, entry(1)) });
      history.daemons[1].imexRuns.push({ startedAt: 400, addresses: [] });
      write(500, notReady());
      write(60_000, entry(1));
    },
  ],
  [3, 'n1 is Ready in its clique', stopImex],
  [3, 'n1 is Ready in its clique', ({ final }) => Object.assign(final.nodes[1], { imexIsUnready: true })],
  [
    3,
    'Ready with too few nodes',
    ({ final }) =>
      Object.assign(final.domains[0], { spec: { numNodes: 3 }, status: { status: 'Ready', readyNodes: 2 } }),
  ],
  [
    3,
    'a Ready condition that is True',
    ({ final }) =>
      Object.assign(final.domains[0].status, { status: 'NotReady', conditions: [{ type: 'Ready', status: 'True' }] }),
  ],
  [
    3,
    'n1 is Ready in its status',
    (history) => [stopImex(history), Object.assign(history.final.nodes[1], { isDead: true })],
  ],
  [
    3,
    'Ready with a node that is not',
    (history) => Object.assign(history.final.domains[0].status.nodes[0], { status: 'NotReady' }),
  ],
  [
    4,
    'stopped although index 1 was still its own',
    (history) => history.daemons[1].imexRuns.unshift({ ...imex(1), sigtermAt: 50, running: false }),
  ],
  [
    4,
    'stopped although index 1 was still its own',
    (history) => history.daemons[1].imexRuns.unshift({ ...imex(1), running: false }),
  ],
  [
    4,
    'stopped although index 1 was still its own',
    (history, write) => {
      Object.assign(history, { maxNodes: 3 });
      write(300, entry(0), notReady({ index: 2 }));
      Object.assign(history.daemons[1].imexRuns[0], { sigtermAt: 310 });
    },
  ],
  [4, 'ended unasked', (history) => Object.assign(history.daemons[1], { endedAt: 500 })],
  [5, 'has 127.0.0.2 in slot 1', (history) => history.final.nodes[0].hosts.splice(1, 1, '127.0.0.2')],
  [5, 'has not looked slot 1 up', (history) => history.daemons[0].imexRuns[0].addresses.splice(1, 1, '127.0.0.2')],
  [6, 'still writing', (history) => history.final.lateWrites.push('n0 PATCH clique')],
  [
    7,
    'complained of a conflict',
    (history) => history.logs.push({ source: 'n0', line: '2026-01-01T00:00:00Z ERROR the object has been modified' }),
  ],
  [
    7,
    'complained of a conflict',
    (history) => history.logs.push({ source: 'n0', line: '{"level":"warn","error":"x already exists"}' }),
  ],
  [8, 'has outlived its domain', (history) => history.final.dependents.push({ what: 'nodes/n0', domainUID: 'dead' })],
  [8, 'is not ours, and was changed', (history) => Object.assign(history.final.foreign[0], { is: '8' })],
  [8, 'is not ours, and was deleted', (history) => Object.assign(history.final.foreign[0], { is: undefined })],
])('invariant %i fails: %s', (invariant, message, spoil) => {
  const { history, write } = healthy();
  spoil(history, write);
  expect(checkInvariants(history)).toContainEqual(
    expect.objectContaining({ invariant, message: expect.stringContaining(message) }),
  );
});

test('what the scenario itself wrote is not held against the programs', () => {
  const { history, write } = healthy();
  history.tampered.push({ after: write(300, entry(0)) });
  write(400, entry(0), entry(1));
  expect(checkInvariants(history)).toEqual([]);
});

test.each([
  ['hides it from the record', [entry(0)], []],
  ['holds a prune too', [], ['the entry of n0 was removed while its daemon ran, in version 310']],
])("a gap in the watch around the scenario's write %s", (_, afterGap, messages) => {
  const { history, write } = healthy();
  history.tampered.push({
    after: { metadata: { name: 'u.c', uid: 'k', resourceVersion: '300' }, daemons: [entry(0)] },
  });
  write(310, ...afterGap);
  write(400, entry(0), entry(1));
  expect(checkInvariants(history).map(({ message }) => message)).toEqual(messages);
});
