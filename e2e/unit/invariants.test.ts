import { hintMetadata } from '@compute-domains/api/hint';
import { dnsNames } from '@compute-domains/api/names';
import { expect, test } from 'vitest';
import { labelWritesOf } from '../harness/history/label-writes.ts';
import { needsOf, servicesOf } from '../harness/history/services.ts';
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
const pod = (index, changes = {}) => ({
  domainUID: 'u',
  nodeName: `n${index}`,
  ip: IPS[index],
  ready: true,
  ...changes,
});
const imex = (nodeID) => ({
  nodeID,
  startedAt: 10,
  upAt: 20,
  addresses: [...IPS],
  lookups: [],
  signalsAt: [],
  running: true,
});

/** Two daemons that joined and became Ready. `write` adds a version of the clique, and returns it. */
function healthy() {
  const domain = {
    metadata: { name: 'd', namespace: 'ns', uid: 'u' },
    status: { status: 'Ready', nodes: [row(0), row(1)] },
  };
  const history = {
    now: 100_000,
    maxNodes: 2,
    cliqueChanges: [],
    domainChanges: [{ at: 200, before: undefined, after: domain }],
    podChanges: [0, 1].map((index) => ({ at: 50, before: undefined, after: pod(index) })),
    controllers: [{ name: 'leader', terms: [{ from: 0, to: Infinity }], keepWarmMs: 0 }],
    claimChanges: [],
    labelChanges: [],
    hintChanges: [],
    labelWrites: [],
    workloads: [],
    faults: [],
    restores: [],
    tampered: [],
    deletions: [],
    daemons: [0, 1].map((index) => ({
      node: `n${index}`,
      pod: `daemon-${index}`,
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
      claims: [],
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
      history.daemons[1].imexRuns.push({ startedAt: 400, addresses: [], lookups: [] });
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

test.each([
  ['from before a daemon that claims and then starts IMEX', { startedAt: 500, claimedAt: 600 }, 0],
  ['from before a daemon that starts IMEX and then claims', { startedAt: 500, claimedAt: 800 }, 1],
  ["that is the daemon's own", { startedAt: 50, claimedAt: 60 }, 1],
])('the removal of an entry that announces a departure, and %s', (_, daemon, violations) => {
  const { history, write } = healthy();
  Object.assign(history.daemons[1], daemon).imexRuns[0].startedAt = 700;
  write(300, entry(0), notReady({ reason: 'ShuttingDown' }));
  write(30_000, entry(0));
  write(30_050, entry(0), entry(1));
  expect(messagesOf(history, 2)).toHaveLength(violations);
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

const STATUS = '/apis/resource.nvidia.com/v1beta1/namespaces/ns/computedomains/d/status?fieldManager=m';
const CLIQUE = '/apis/resource.nvidia.com/v1beta1/namespaces/driver/computedomaincliques/u.c';
const PODS = '/api/v1/namespaces/driver/pods?labelSelector=resource.nvidia.com/computeDomain';
const LOST_AT = 1000;

const fault = (program, kind, details = {}) => ({ program, kind, from: 500, to: 30_000, ...details });
const held = (program, method, path) => fault(program, 'held', { method, path });
const messagesOf = (history, invariant) =>
  checkInvariants(history).flatMap((violation) => (violation.invariant === invariant ? violation.message : []));

function setRow(history, at, status) {
  const before = history.domainChanges.at(-1).after;
  const after = { ...before, status: { status, nodes: [row(0), { ...row(1), status }] } };
  history.domainChanges.push({ at, before, after });
}

/** The second node's pod turns not Ready, and its row follows at the given time. */
function rowWithdrawnAt(at, faults = []) {
  const { history } = healthy();
  history.podChanges.push({ at: LOST_AT, before: pod(1), after: pod(1, { ready: false }) });
  setRow(history, at, 'NotReady');
  return { ...history, faults };
}

/** The second node's IMEX is killed, and its entry follows at the given time. */
function entryWithdrawnAt(at, faults = []) {
  const { history, write } = healthy();
  Object.assign(history.daemons[1].imexRuns[0], { killedAt: LOST_AT, running: false });
  write(at, entry(0), notReady());
  setRow(history, at, 'NotReady');
  return { ...history, faults };
}

test.each([
  [
    'pod',
    'turns not Ready',
    (history) => history.podChanges.push({ at: LOST_AT, before: pod(1), after: pod(1, { ready: false }) }),
  ],
  [
    'pod',
    'terminates',
    (history) => history.podChanges.push({ at: LOST_AT, before: pod(1), after: pod(1, { terminating: true }) }),
  ],
  ['pod', 'goes', (history) => history.podChanges.push({ at: LOST_AT, before: pod(1), after: undefined })],
  ['entry', 'turns NotReady', (_, write) => write(LOST_AT, entry(0), notReady())],
  ['entry', 'goes', (_, write) => write(LOST_AT, entry(0))],
])('invariant 9 fails: the %s %s and the row stays Ready', (what, _, spoil) => {
  const { history, write } = healthy();
  spoil(history, write);
  expect(messagesOf(history, 9)).toEqual([`n1 stayed Ready in the status of d for 99.0 s without a Ready ${what}`]);
});

test('a withdrawal may take 5 s, and no longer', () => {
  const counts = (historyAt) => [5900, 6100].map((at) => messagesOf(historyAt(at), 9).length);
  expect([rowWithdrawnAt, entryWithdrawnAt].map(counts)).toEqual([
    [0, 1],
    [0, 1],
  ]);
});

test.each([
  ['a frozen leader', 10_000, fault('leader', 'frozen')],
  ['a cut connection', 10_000, fault('leader', 'cut')],
  ['a silent connection', 30_000, fault('leader', 'silenced')],
  ['a slow connection', 400, fault('leader', 'delayed', { delayMs: 400 })],
  ['an API server that is down', 10_000, fault(undefined, 'down')],
  ['a stalled watch of the pods', 10_000, held('leader', 'GET', `${PODS}&watch=true`)],
  ['a held status write', 10_000, held('leader', 'PATCH', STATUS)],
  ['a 429 for the status', 12_000, fault('leader', 'failed', { method: 'PATCH', path: STATUS, retryAfterMs: 2000 })],
  ['a webhook on the status', 10_000, fault(undefined, 'webhook', { plurals: ['computedomains/status'] })],
])("%s excuses a row's wait until %i ms after its end", (_, recoveryMs, injected) => {
  const counts = [4900, 5100].map(
    (ms) => messagesOf(rowWithdrawnAt(injected.to + recoveryMs + ms, [injected]), 9).length,
  );
  expect(counts).toEqual([0, 1]);
});

test.each([
  ['a frozen standby', fault('standby', 'frozen')],
  ["the daemon's cut connection", fault('n1', 'cut')],
  ['a held event', held('leader', 'POST', '/api/v1/namespaces/ns/events')],
  ['a held child', held('leader', 'POST', '/apis/apps/v1/namespaces/driver/daemonsets')],
  ['a held repair', held('leader', 'PATCH', CLIQUE)],
  ['a held list of nodes', held('leader', 'GET', '/api/v1/nodes?limit=500')],
  ["a held live read of the domain's pods", held('leader', 'GET', `${PODS}=u`)],
  ["a held write of another domain's status", held('leader', 'PATCH', STATUS.replace('/d/', '/other/'))],
  ['a stalled watch of the cliques', held('leader', 'GET', CLIQUE.replace('/u.c', '?watch=true'))],
  ['a webhook on cliques', fault(undefined, 'webhook', { plurals: ['computedomaincliques'] })],
])("%s does not excuse a row's wait after its pod fails", (_, injected) => {
  expect(messagesOf(rowWithdrawnAt(21_000, [injected]), 9)).toEqual([expect.stringContaining('for 20.0 s')]);
});

test("a row's wait counts only while a controller leads", () => {
  const controllers = [
    { name: 'leader', terms: [{ from: 0, to: 2000 }] },
    { name: 'standby', terms: [{ from: 20_000, to: Infinity }] },
  ];
  expect(messagesOf({ ...rowWithdrawnAt(23_000), controllers }, 9)).toEqual([]);
  expect(messagesOf({ ...rowWithdrawnAt(25_000), controllers }, 9)).toEqual([expect.stringContaining('for 6.0 s')]);
});

test.each([
  ['is', 'a frozen daemon', fault('n1', 'frozen')],
  ['is', 'a held write of the clique', held('n1', 'PATCH', CLIQUE)],
  ['is', 'a webhook on cliques', fault(undefined, 'webhook', { plurals: ['computedomaincliques'] })],
  ['is not', "another daemon's cut connection", fault('n0', 'cut')],
  ['is not', 'a frozen leader', fault('leader', 'frozen')],
  ['is not', 'a kubelet that is down', fault('n1', 'kubeletDown')],
  ['is not', 'a webhook on events', fault(undefined, 'webhook', { plurals: ['events'] })],
])("an entry's wait %s excused by %s", (verdict, _, injected) => {
  const late = ['n1 stayed Ready in its clique for 20.0 s after its IMEX died'];
  expect(messagesOf(entryWithdrawnAt(21_000, [injected]), 9)).toEqual(verdict === 'is' ? [] : late);
});

test('an entry need not be withdrawn once another IMEX is up', () => {
  const history = entryWithdrawnAt(21_000);
  history.daemons[1].imexRuns.push({ ...imex(1), startedAt: 1200, upAt: 1300 });
  expect(messagesOf(history, 9)).toEqual([]);
});

test.each([
  ['entry', 'no fault', 4000, [], 0],
  ['entry', 'no fault', 7000, [], 1],
  ['entry', 'its write held', 31_000, [held('n1', 'PATCH', CLIQUE)], 0],
  ['entry', 'its write held', 46_000, [held('n1', 'PATCH', CLIQUE)], 1],
  ['entry', 'a frozen leader', 7000, [fault('leader', 'frozen')], 1],
  ['row', 'no fault', 7000, [], 1],
  ['row', 'its write held', 31_000, [held('leader', 'PATCH', STATUS)], 0],
  ['row', 'a held event', 7000, [held('leader', 'POST', '/api/v1/namespaces/ns/events')], 1],
])('the %s of a dead IMEX turns Ready, with %s, at %i ms', (place, _, at, faults, count) => {
  const history = entryWithdrawnAt(LOST_AT + 100, faults);
  const { after: before } = history.cliqueChanges.at(-1);
  const after = { metadata: { ...before.metadata, resourceVersion: `${at}` }, daemons: [entry(0), entry(1)] };
  if (place === 'entry') history.cliqueChanges.push({ at, before, after });
  else setRow(history, at, 'Ready');
  expect(messagesOf(history, 3).filter((message) => message.includes('turned Ready'))).toHaveLength(count);
});

test('what a restore of etcd undoes is not held against the programs', () => {
  const { history, write } = healthy();
  write(300, entry(0));
  write(400, entry(0), entry(1));
  expect(messagesOf(history, 2)).toHaveLength(1);
  history.restores.push({ snapshotAt: 90, from: 250, to: 350 });
  expect(checkInvariants(history)).toEqual([]);
});

test("a scenario's write that a restore undid does not hide a later prune with the same version", () => {
  const { history, write } = healthy();
  const after = { metadata: { name: 'u.c', uid: 'k', resourceVersion: '400' }, daemons: [entry(0)] };
  history.tampered.push({ at: 200, after });
  history.restores.push({ snapshotAt: 150, from: 250, to: 350 });
  write(400, entry(0));
  write(500, entry(0), entry(1));
  expect(messagesOf(history, 2)).toEqual(['the entry of n1 was removed while its daemon ran, in version 400']);
});

const allMessages = (history) => checkInvariants(history).map(({ message }) => message);
const claim = (domainUID, nodeName) => ({
  metadata: { name: 'claim', namespace: 'ns' },
  domainUID,
  nodeName,
  pods: [{ name: 'worker' }],
});

test('invariant 3: a domain is not Ready without a node that has its claim', () => {
  const { history } = healthy();
  history.final.claims.push(claim('u', 'n1'), claim('other', 'n2'), claim('u', undefined));
  expect(allMessages(history)).toEqual([]);
  history.final.claims.push(claim('u', 'n2'));
  expect(allMessages(history)).toEqual(['d is Ready without n2, where claim is allocated']);
});

const PROTECT = 'compute-domains/protect';

test.each([
  ['the annotation', { annotations: { [PROTECT]: 'true' } }, {}, true],
  ["an operator's finalizer", { finalizers: ['grove.io/podcliqueset'] }, {}, true],
  ["the controller's setting", {}, { protectsAll: true }, true],
  ['nothing', { finalizers: ['resource.nvidia.com/computeDomain', 'foregroundDeletion'] }, {}, false],
  ['a setting that the annotation overrules', { annotations: { [PROTECT]: 'false' } }, { protectsAll: true }, false],
  ['the annotation, after the pod has ended', { annotations: { [PROTECT]: 'true' } }, { endedAt: 20_500 }, false],
])('invariant 4: a teardown under a pod, protected by %s', (_, metadata, { protectsAll, endedAt }, isWrong) => {
  const { history } = healthy();
  const [domain] = history.final.domains;
  const deleted = { ...domain, metadata: { ...domain.metadata, deletionTimestamp: 'now', ...metadata } };
  history.domainChanges.push({ at: 20_000, before: domain, after: deleted });
  history.controllers[0].protectsAll = protectsAll;
  history.workloads.push({ name: 'worker', node: 'n0', domainUID: 'u', runningAt: 300, endedAt });
  history.deletions.push({ at: 21_000, path: '/daemonsets/d-u' });
  history.labelWrites.push({ at: 21_000, node: 'n0', value: null });

  const wrongs = ['/daemonsets/d-u was deleted while worker ran', 'the label of n0 was removed while worker ran'];
  expect(allMessages(history)).toEqual(isWrong ? wrongs : []);
});

const LABEL = 'resource.nvidia.com/computeDomain';
const LABEL_PATH = '/metadata/labels/resource.nvidia.com~1computeDomain';

test.each([
  [{ metadata: { labels: { [LABEL]: 'u' } } }, 1],
  [[{ op: 'add', path: LABEL_PATH, value: 'u' }], 1],
  [[{ op: 'add', path: '/metadata/labels', value: { [LABEL]: 'u' } }], 1],
  [
    [
      { op: 'test', path: LABEL_PATH, value: 'u' },
      { op: 'remove', path: LABEL_PATH },
    ],
    0,
  ],
  [{ metadata: { labels: { 'compute-domains/hint': 'u' } } }, 0],
])("invariant 8: the patch %j sets the plugin's label %i times", (patch, count) => {
  const { history } = healthy();
  history.labelWrites = labelWritesOf([
    { at: 1, path: '/api/v1/nodes/n0?x=y', code: 200, nodePatch: JSON.stringify(patch) },
  ]);
  expect(allMessages(history)).toEqual(Array(count).fill(`${LABEL} was set on n0`));
});

const UNUSED = ['the hint on n0 stayed although no pod used it'];
const hinted = (inUse) => ({
  metadata: { name: 'n0', ...hintMetadata({ domainUID: 'u', domain: 'ns/d', inUse, keepWarmMs: 0 }) },
});

test.each([
  ['goes soon after its claim', { goneAt: 25_000 }, []],
  ['stays', {}, UNUSED],
  ['goes when its domain is no longer kept warm', { keepWarm: '1m', goneAt: 82_000 }, []],
  ['outlasts that', { keepWarm: '1m', goneAt: 95_000 }, UNUSED],
  ['outlasts that because a new leader starts the time again', { keepWarm: '1m', handOverAt: 60_000 }, UNUSED],
  ['stays while no controller runs', { termEnd: 21_000 }, []],
  ['stays while its daemon is cut off', { faults: [fault('n0', 'cut', { to: Infinity })] }, []],
  ["stays while another node's daemon is cut off", { faults: [fault('n1', 'cut', { to: Infinity })] }, UNUSED],
  ['stays in use', { keepWarm: '1h', staysInUse: true }, ['the hint on n0 stayed in use although no pod used it']],
  [
    'is warm against a rival',
    { keepWarm: '1h', rival: true },
    ["the hint on n0 did not yield to another domain's claim"],
  ],
])('invariant 8: a hint that %s', (_, story, messages) => {
  const { goneAt, keepWarm, termEnd = Infinity, handOverAt, faults = [], staysInUse = false, rival } = story;
  const { history } = healthy();
  history.faults = faults;
  history.final.domains[0].metadata.annotations = { 'compute-domains/keep-warm': keepWarm };
  history.controllers[0].terms[0].to = handOverAt ?? termEnd;
  if (handOverAt)
    history.controllers.push({ name: 'next', terms: [{ from: handOverAt, to: Infinity }], keepWarmMs: 0 });
  history.claimChanges.push({ at: 0, after: claim('u', 'n0') }, { at: 20_000, before: claim('u', 'n0') });
  history.hintChanges.push(
    { at: 10, after: hinted(true) },
    { at: 20_100, before: hinted(true), after: hinted(staysInUse) },
  );
  if (goneAt) history.hintChanges.push({ at: goneAt, before: hinted(staysInUse) });
  if (rival) {
    history.domainChanges.push({ at: 30_000, after: { metadata: { uid: 'rival' } } });
    history.claimChanges.push({ at: 30_000, after: claim('rival', 'n0') });
  }
  expect(allMessages(history)).toEqual(messages);
});

test.each([
  ['under a pod', { runningAt: 300 }, {}, ['IMEX on n0 was stopped while worker ran']],
  ['just before a pod is released', { runningAt: 20_100 }, {}, ['worker was released after IMEX on n0 was stopped']],
  ['before a pod is released on the next IMEX', { runningAt: 20_600 }, {}, []],
  ['after the pod has ended', { runningAt: 300, endedAt: 19_000 }, {}, []],
  ["under another domain's pod", { runningAt: 300, domainUID: 'other' }, {}, []],
  ['under a pod, on a signal', { runningAt: 300 }, { interruptedAt: 19_990 }, []],
])('invariant 4: a daemon that takes its node for unneeded stops IMEX %s', (_, workload, daemon, messages) => {
  const { history } = healthy();
  const imexRuns = [{ ...imex(0), sigtermAt: 20_000, running: false }];
  history.daemons.push({ ...history.daemons[0], dismissedAt: 19_000, endedAt: 20_200, imexRuns, ...daemon });
  Object.assign(history.daemons[0].imexRuns[0], { startedAt: 20_400, upAt: 20_500 });
  history.workloads.push({ name: 'worker', node: 'n0', domainUID: 'u', ...workload });
  expect(messagesOf(history, 4)).toEqual(messages);
});

test("invariant 4: no program deletes the daemon's pod under a job", () => {
  const { history } = healthy();
  history.workloads.push({ name: 'worker', node: 'n0', domainUID: 'u', runningAt: 300 });
  history.deletions.push({ at: 200, path: '/pods/daemon-0' }, { at: 400, path: '/pods/daemon-1' });
  expect(allMessages(history)).toEqual([]);
  history.deletions.push({ at: 400, path: '/pods/daemon-0' });
  expect(allMessages(history)).toEqual(['/pods/daemon-0 was deleted while worker ran']);
});

const stemOf = (uid) => dnsNames(uid, 'hashed', 1)[0].slice(0, -4);
const lookup = (at, addresses, nameStems = [stemOf('u')]) => ({ lookups: [{ at, addresses, nameStems }] });

test.each([
  ['its own peers', lookup(60, IPS), undefined],
  ['the record of an earlier IMEX of its own domain', { recoveredFrom: 8 }, undefined],
  ["the last domain's record", { recoveredFrom: 7 }, 'the persist.dat'],
  ["the last domain's names", lookup(60, IPS, [stemOf('last'), stemOf('u')]), `the name ${stemOf('last')}`],
  ['a peer of the last domain that has yet to join this one', lookup(15, IPS), `the address ${IPS[1]}`],
])('invariant 8: an IMEX finds %s', (_, found, leak) => {
  const { history } = healthy();
  const imexRuns = [{ ...imex(0), pid: 7, running: false }];
  const last = history.daemons.map((daemon) => ({
    ...daemon,
    domainUID: 'last',
    dismissedAt: 1,
    endedAt: 2,
    imexRuns,
  }));
  Object.assign(history.daemons[0].imexRuns[0], found);
  history.daemons[1].startedAt = 50;
  history.daemons.push(...last);
  expect(allMessages(history)).toEqual(leak ? [`IMEX on n0 held ${leak} of another domain`] : []);
});

test.each([
  [
    'nothing',
    undefined,
    ['the daemon on n0 ended unasked, and its IMEX with it', expect.stringContaining('still its own')],
  ],
  ["another domain's label", 'rival', []],
])('invariant 4: a resident daemon leaves a hint that is in use, for %s', (_, labelledFor, messages) => {
  const { history } = healthy();
  const labelChanges = labelledFor
    ? [{ at: 19_000, after: { metadata: { name: 'n0', labels: { [LABEL]: labelledFor } } } }]
    : [];
  const label = (at, uid) => ({ at, podPatch: JSON.stringify({ metadata: { labels: { [LABEL]: uid } } }) });
  const run = { ...history.daemons[0], imexRuns: [{ ...imex(0), sigtermAt: 20_000, running: false }] };
  const needs = needsOf({ labelChanges, hintChanges: [{ at: 1, after: hinted(true) }] });
  history.daemons = servicesOf(run, [label(5, 'u'), label(20_100, null)], needs);
  expect(messagesOf(history, 4)).toEqual(messages);
});
