import type { ChannelClaim } from '@compute-domains/api/claim';
import type { Entry } from '@compute-domains/api/clique';
import {
  firstFaultOf,
  type JobAccount,
  parseJobRecord,
  RECORD_LIMITS,
  recordLabels,
  subjectLabel,
} from '@compute-domains/api/job-record';
import type { DaemonPod } from '@compute-domains/api/pod';
import { describe, expect, test } from 'vitest';
import { CLIQUE_ID, clique, DOMAIN_UID, entry, resident } from '../../api/test/fixtures.ts';
import { mergeAccounts, withEntries, withGaps } from '../src/records/account.ts';
import { DomainJobs } from '../src/records/domain-jobs.ts';
import { type FabricSources, fabricOf } from '../src/records/fabric.ts';
import { planSweep, unwatchedSince, writeRecord } from '../src/records/plan.ts';
import { claimOn } from './claims.ts';
import { DELETED, domain, HOST_MANAGED, settings, view } from './fixtures.ts';

const T0 = Date.parse('2030-01-01T00:00:00Z');
const at = (seconds: number) => new Date(T0 + seconds * 1000).toISOString().replace('.000', '');
const gang = (name: string) => ({ name, owners: [{ kind: 'Job', name, uid: `uid-of-${name}` }] });
const DEFAULTS = settings();

/** The claim of a job's pod on node n, allocated at that second. */
function placed(n: number, second = 0, job = 'train'): ChannelClaim {
  const claim = claimOn(`node-${n}`, `${job}-${n}`);
  return { ...claim, metadata: { ...claim.metadata, creationTimestamp: at(0) }, allocatedAt: at(second) };
}

/** The same claim before it is allocated, or after its pod has ended. */
function unplaced(n: number): ChannelClaim {
  const claim = placed(n);
  return { ...claim, nodeName: undefined, allocatedAt: undefined, pods: [], ownerPod: claim.pods[0] };
}

interface Scene extends Partial<FabricSources> {
  readonly entries?: Readonly<Record<number, Partial<Entry>>>;
  readonly pods?: Readonly<Record<number, Partial<DaemonPod> | null>>;
  readonly unlabelled?: readonly number[];
  readonly domain?: ReturnType<typeof domain>;
}

/** Runs passes as the reconciler does, in a domain whose claimed nodes are Ready unless a scene says otherwise. */
function rig(env?: Record<string, string>) {
  let now = 0;
  const clock = { now: () => now, date: () => new Date(T0 + now), after: () => () => {} };
  const jobs = new DomainJobs(domain().metadata, clock);
  const writes: { second: number; name: string; job: JobAccount }[] = [];
  let last = (): void => {};
  const pass = (claims: ChannelClaim[], scene: Scene) => {
    const numbers = claims.flatMap(({ nodeName }) => (nodeName ? Number(nodeName.slice(5)) : []));
    const pods = numbers.flatMap((n) => (scene.pods?.[n] === null ? [] : resident(n, scene.pods?.[n])));
    const nodes = numbers
      .filter((n) => !scene.unlabelled?.includes(n))
      .map((n) => ({
        metadata: { name: `node-${n}`, uid: '', resourceVersion: '' },
        domainUID: DOMAIN_UID,
        hintUID: undefined,
      }));
    const cliques = [clique(numbers.map((n) => entry(n, { index: n % 18, ...scene.entries?.[n] })))];
    const sources = {
      view: view({ cliques, pods, nodes, domain: scene.domain ?? domain() }),
      claims,
      restartedResidents: [],
      flavor: 'extended' as const,
      isWatching: true,
      ...scene,
    };
    jobs.addGangs(
      new Map(jobs.unknownPods(claims).map(({ name, uid }) => [uid, gang(name.split('-')[0] ?? '')])),
      claims,
    );
    const fabric = fabricOf(sources, env ? settings(env) : DEFAULTS);
    jobs.observe(claims, fabric);
    for (const followed of jobs.due()) {
      writes.push({ second: now / 1000, name: followed.name, job: followed.track.job });
      Object.assign(followed, { stored: followed.track.job, writes: followed.writes + 1, writtenAt: now });
    }
  };
  const until = (second: number) => {
    while (jobs.nextDeadline() < second * 1000) {
      now = jobs.nextDeadline();
      last();
    }
    now = second * 1000;
  };
  return {
    jobs,
    writes,
    see(second: number, claims: ChannelClaim[], scene: Scene = {}) {
      until(second);
      last = () => pass(claims, scene);
      last();
    },
    /** Ends every job, lets the time pass, and returns the last record of one. */
    end(second: number, name = 'train', scene: Scene = {}): JobAccount {
      this.see(second, [], scene);
      until(second + 3600);
      expect(jobs.isEmpty).toBe(true);
      return writes.findLast((write) => write.name === name)?.job as JobAccount;
    },
  };
}

const BOTH = [placed(1), placed(2)];
const STARTING = { status: 'NotReady', reason: 'IMEXStarting' } as const;
const EXITED = { status: 'NotReady', reason: 'IMEXExited', message: 'IMEX was killed' } as const;
const told = ({ timeline }: JobAccount) => timeline.map(({ time, type, node }) => [time, type, node]);
const restarted = (n: number, second: number): Scene => ({
  restartedResidents: [
    resident(n, { imexRestart: { time: at(second), cause: 'SIGKILL', count: 1, domainUID: DOMAIN_UID } }),
  ],
});
const cutFrom = (...peers: number[]): Partial<Entry> => ({
  peerReason: 'PeersDisconnected',
  peerMessage: 'not connected',
  peerDetails: { count: peers.length, peers: peers.map((n) => ({ node: `node-${n}`, cause: 'lost' })) },
});

describe('a job without a fault', () => {
  test('is written twice, with its nodes and what it waited for', () => {
    const run = rig();
    run.see(0, [unplaced(1), unplaced(2)]);
    const claims = [placed(1, 10), placed(2, 10)];
    run.see(10, claims, { entries: { 1: STARTING, 2: STARTING } });
    run.see(12, claims, { entries: { 2: { status: 'NotReady', reason: 'IMEXNotReady', message: 'no fabric' } } });
    run.see(17, claims);
    run.see(5000, [unplaced(1), unplaced(2)]);
    expect(run.end(5001)).toMatchObject({
      queuedAt: at(0),
      startedAt: at(17),
      endedAt: at(5000),
      waits: [
        { reason: 'Scheduling', seconds: 10 },
        { reason: 'IMEXNotReady', seconds: 5, message: 'node-2: no fabric' },
        { reason: 'Fabric', seconds: 2 },
      ],
      nodes: [1, 2].map((n) => ({ name: `node-${n}`, rack: CLIQUE_ID })),
      racks: [{ name: CLIQUE_ID, nodeCount: 2 }],
      timeline: [],
      gaps: [],
    });
    expect(run.writes.map(({ second }) => second)).toEqual([22, 5002]);
  });

  test('is written once if it is very short', () => {
    const run = rig();
    run.see(0, BOTH);
    run.end(2);
    expect(run.writes).toHaveLength(1);
  });

  test('has not started while its later pods are still to come', () => {
    const run = rig();
    run.see(0, [placed(1)]);
    run.see(1, [placed(1), unplaced(2)]);
    run.see(61, [placed(1), placed(2, 61)]);
    expect(run.end(99)).toMatchObject({ startedAt: at(61), waits: [{ reason: 'Scheduling', seconds: 60 }] });
  });

  test('loses no node whose daemon leaves after its pod, before the claim has gone', () => {
    const run = rig();
    run.see(0, BOTH);
    run.see(9, BOTH, {
      unlabelled: [1],
      entries: { 1: { status: 'NotReady', reason: 'ShuttingDown' }, 2: cutFrom(1) },
    });
    expect(run.end(10).timeline).toEqual([]);
  });
});

describe('faults', () => {
  test('a restart is written at once, and stands for the loss of Ready that came with it', () => {
    const run = rig();
    run.see(0, BOTH);
    run.see(6, BOTH, { entries: { 2: EXITED } });
    run.see(7, BOTH, restarted(2, 6));
    const job = run.end(8);
    expect(run.writes.map(({ second }) => second)).toEqual([5, 6, 10]);
    expect(told(job)).toEqual([
      [at(6), 'IMEXRestarted', 'node-2'],
      [at(7), 'NodeRecovered', 'node-2'],
    ]);
  });

  test('word of a restart that comes after the end is added', () => {
    const run = rig();
    run.see(0, BOTH);
    run.see(60, []);
    expect(told(run.end(70, 'train', restarted(1, 59)))).toEqual([[at(59), 'IMEXRestarted', 'node-1']]);
  });

  test('a restart counts although the clock of its node is an hour behind', () => {
    const run = rig();
    run.see(0, BOTH);
    run.see(20, BOTH, restarted(1, -3580));
    expect(told(run.end(30))).toEqual([[at(20), 'IMEXRestarted', 'node-1']]);
  });

  test('jobs that share a domain, in turn or at once, get only their own faults', () => {
    const run = rig();
    run.see(0, [placed(1), placed(2, 0, 'beside')]);
    run.see(10, [placed(1), placed(2, 0, 'beside')], restarted(1, 10));
    const later = [placed(1, 20, 'next'), placed(2, 0, 'beside')];
    run.see(20, later, restarted(1, 10));
    run.see(25, later, restarted(1, 25));
    expect(told(run.end(30))).toEqual([[at(10), 'IMEXRestarted', 'node-1']]);
    expect(told(run.end(4000, 'next'))).toEqual([[at(25), 'IMEXRestarted', 'node-1']]);
    expect(told(run.end(8000, 'beside'))).toEqual([]);
  });

  test('a job is not given the restart of a later job on a node that it has left', () => {
    const run = rig();
    run.see(0, BOTH);
    run.see(10, [placed(2)]);
    run.see(20, [placed(1, 20, 'next'), placed(2)]);
    run.see(60, [placed(2)]);
    run.see(61, [placed(2)], restarted(1, 59));
    expect(told(run.end(70))).toEqual([]);
    expect(told(run.end(4000, 'next'))).toEqual([[at(59), 'IMEXRestarted', 'node-1']]);
  });

  test('a node that a running job is given is a fault if it fails, and none while it starts', () => {
    const run = rig();
    run.see(0, BOTH);
    const claims = [placed(1), placed(3, 60)];
    run.see(60, claims, { entries: { 3: STARTING } });
    run.see(62, claims, { entries: { 3: EXITED } });
    expect(told(run.end(99))).toEqual([[at(62), 'NodeLost', 'node-3']]);
  });

  test('a node that a running job is given is a fault if its IMEX never turns Ready', () => {
    const run = rig();
    run.see(0, [placed(1)]);
    run.see(60, [placed(1), placed(2, 60)], { entries: { 2: { status: 'NotReady', reason: 'IMEXNotReady' } } });
    expect(run.end(200).timeline).toMatchObject([{ type: 'NodeLost', node: 'node-2', time: at(90) }]);
  });

  test.each<[string, Scene, string, string?]>([
    ['a silent node', { pods: { 2: { ready: false } } }, 'NodeLost', 'node-2'],
    ['a deleted Node', { pods: { 2: null }, unlabelled: [2] }, 'NodeLost', 'node-2'],
    [
      'a GPU that is lost under a Ready IMEX',
      {
        pods: {
          1: { health: { cliqueID: CLIQUE_ID, fabric: { status: 'False', reason: 'GPULost', message: 'lost' } } },
        },
      },
      'NodeUnhealthy',
      'node-1',
    ],
    [
      'an unprotected deletion',
      { domain: domain({ ...DELETED, annotations: { 'compute-domains/protect': 'false' } }) },
      'DomainDeleted',
    ],
  ])('%s is a fault', (_, scene, type, node) => {
    const run = rig();
    run.see(0, BOTH);
    run.see(10, BOTH, scene);
    expect(told(run.end(20))).toEqual([[at(10), type, node]]);
  });

  test('a job whose domain goes before its start waits for that, and not for the daemons that have left', () => {
    const run = rig();
    const deleted = domain({ ...DELETED, annotations: { 'compute-domains/protect': 'false' } });
    run.see(0, [unplaced(1), unplaced(2)]);
    run.see(10, [unplaced(1), unplaced(2)], { domain: deleted });
    run.see(20, [placed(1, 20), placed(2, 20)], { domain: deleted, pods: { 1: null, 2: null } });
    expect(run.end(50).waits).toEqual([
      { reason: 'DomainDeleted', seconds: 40 },
      { reason: 'Scheduling', seconds: 10 },
    ]);
  });

  test('lost links name the node that the others cannot reach, once', () => {
    const run = rig();
    const claims = [...BOTH, placed(3)];
    run.see(0, claims);
    for (const second of [10, 11])
      run.see(second, claims, { entries: { 1: cutFrom(3), 2: cutFrom(3), 3: cutFrom(1, 2) } });
    run.see(20, claims);
    expect(told(run.end(30))).toEqual([
      [at(10), 'LinkLost', 'node-3'],
      [at(20), 'LinksRestored', undefined],
    ]);
  });

  test('an hour of flapping keeps the first fault and the last, and costs about a write a minute', () => {
    const run = rig();
    for (let second = 0; second <= 3600; second += 5)
      run.see(second, BOTH, second % 10 ? { entries: { 1: EXITED } } : {});
    const job = run.end(3601);
    expect(job.timeline).toHaveLength(RECORD_LIMITS.timeline);
    expect([firstFaultOf(job)?.time, job.timeline.at(-1)?.time, job.omittedEntries]).toEqual([
      at(5),
      at(3600),
      720 - 32,
    ]);
    expect(run.writes.length).toBeLessThan(66);
  });
});

describe('what nobody saw', () => {
  const stored = (job: JobAccount, writer = { time: at(5), term: 3 }) => {
    const { body } = writeRecord({ namespace: 'team', name: 'train', resourceVersion: '1' }, job, writer);
    return parseJobRecord(JSON.parse(JSON.stringify({ ...body, metadata: domain({ name: 'train' }).metadata })));
  };
  const openRecord = (scene: Scene = {}) => {
    const run = rig();
    run.see(0, BOTH);
    run.see(6, BOTH, scene);
    return stored(run.writes.at(-1)?.job as JobAccount);
  };

  test('a new leader goes on from the record, tells no fault twice, and notes the gap', () => {
    const run = rig();
    run.jobs.inherit(openRecord({ entries: { 1: EXITED } }), at(90));
    run.see(100, BOTH, { entries: { 1: EXITED }, pods: { 2: { ready: false } } });
    const job = run.end(200);
    expect(job).toMatchObject({ startedAt: at(0), gaps: [{ reason: 'NoController', from: at(90), to: at(100) }] });
    expect(told(job)).toEqual([
      [at(6), 'NodeLost', 'node-1'],
      [at(100), 'NodeLost', 'node-2'],
    ]);
  });

  test('a job that died without a controller gets its end, and the restart that its daemon remembers', () => {
    const run = rig();
    run.jobs.inherit(openRecord(), at(90));
    const job = run.end(900, 'train', restarted(2, 500));
    expect([job.endedAt, job.gaps.length, told(job)]).toEqual([at(900), 1, [[at(500), 'IMEXRestarted', 'node-2']]]);
  });

  test('a new leader gives a job no old restart from a node that it had left', () => {
    const run = rig();
    run.jobs.inherit(openRecord(), at(3000));
    run.see(3010, [placed(2)], restarted(1, 500));
    expect(told(run.end(3020))).toEqual([]);
  });

  test("the gap begins with the writer's last renewal of the lease, and otherwise with its last write", () => {
    const since = (term: number) => unwatchedSince(openRecord(), { term, lastRenewedAt: at(90) });
    expect([3, 4, 5, 0].map(since)).toEqual([at(90), at(90), at(5), at(5)]);
    expect(unwatchedSince(openRecord(), undefined)).toBe(at(5));
  });

  test('a job that is found running has run unwatched', () => {
    const run = rig();
    run.see(600, [placed(1, 20)]);
    expect(run.end(700)).toMatchObject({
      startedAt: at(20),
      gaps: [{ reason: 'NoController', from: at(20), to: at(600) }],
    });
  });

  test.each<[string, Scene]>([
    ['WatchBroken', { isWatching: false }],
    ['LinksUnchecked', { flavor: 'stock' }],
    ['LinksUnchecked', { entries: { 1: { peerReason: 'PeerLinksUnknown' } } }],
  ])('%s is a gap while it lasts', (reason, scene) => {
    const run = rig();
    run.see(0, BOTH);
    run.see(10, BOTH, scene);
    run.see(20, BOTH);
    expect(run.end(30).gaps).toEqual([{ reason, from: at(10), to: at(20) }]);
  });

  test('where the hosts run IMEX, the whole job is a gap', () => {
    const run = rig(HOST_MANAGED);
    run.see(0, BOTH);
    expect(run.end(30)).toMatchObject({ nodeCount: 2, gaps: [{ reason: 'HostManaged', from: at(0), to: at(30) }] });
  });

  test('gaps past the limit are joined, and none is lost', () => {
    const gaps = Array.from({ length: 30 }, (_, n) => ({
      reason: 'WatchBroken',
      from: at(n * 10),
      to: at(n * 10 + 1),
    }));
    const kept = gaps.reduce((job, gap) => withGaps(job, [gap]), openRecord().job).gaps;
    expect(kept).toHaveLength(RECORD_LIMITS.gaps);
    for (const gap of gaps) expect(kept.some(({ from, to = '' }) => from <= gap.from && to >= gap.to)).toBe(true);
  });

  test('a job that runs again keeps its start and its faults, and a merge with itself changes nothing', () => {
    const first = { ...openRecord({ entries: { 1: EXITED } }).job, endedAt: at(9) };
    const run = rig();
    run.see(100, [placed(3, 100)]);
    const again = withEntries(run.end(200), [{ time: at(150), type: 'NodeLost', node: 'node-3', message: '' }]);
    const merged = mergeAccounts(first, again);
    expect(merged).toMatchObject({ startedAt: at(0), endedAt: at(200), nodeCount: 3, racks: [{ nodeCount: 3 }] });
    expect(merged.timeline.map(({ node }) => node)).toEqual(['node-1', 'node-3']);
    expect(mergeAccounts(merged, merged)).toEqual(merged);
  });
});

test('an ended job whose record can never be written is forgotten', () => {
  let now = 0;
  const jobs = new DomainJobs(domain().metadata, { now: () => now, date: () => new Date(T0 + now) });
  const fabric = { nodes: new Map(), restarts: [], suspects: [], isDeleted: false, blindness: [] };
  jobs.setOnlyGang(gang('train'));
  jobs.observe(BOTH, fabric);
  for (jobs.observe([], fabric); jobs.nextDeadline() < Infinity; jobs.observe([], fabric)) now = jobs.nextDeadline();
  expect([now, jobs.isEmpty]).toEqual([600_000, true]);
});

test('a job of 1,000 nodes has a small record with full counts, which is found by the pod on its faulty node', () => {
  const run = rig();
  const claims = Array.from({ length: 1000 }, (_, n) => placed(n));
  const entries = Object.fromEntries(claims.map((_, n) => [n, { cliqueID: `rack-${Math.floor(n / 20)}` }]));
  run.see(0, claims, { entries });
  run.see(1, claims, { entries, ...restarted(999, 1) });
  const job = run.end(2);
  expect([job.nodeCount, job.nodes.length, job.rackCount, job.racks.length]).toEqual([1000, 72, 50, 32]);
  expect(job.racks.every(({ nodeCount }) => nodeCount === 20)).toBe(true);
  expect(JSON.stringify(job).length).toBeLessThan(6000);
  expect(recordLabels(job)).toMatchObject({
    'compute-domains/state': 'faulty',
    [subjectLabel('job', 'train')]: '',
    [subjectLabel('pod', 'train-999')]: '',
  });
});

test("a sweep takes what has expired, and then each namespace's oldest without a fault", () => {
  const record = (name: string, endedAt: number, isFaulty = false, namespace = 'busy') => ({
    ...domain({ name, namespace }).metadata,
    endedAt,
    isFaulty,
  });
  const records = [
    record('expired', 5, true),
    record('old fault', 11, true),
    record('old', 12),
    record('new', 13),
    record('elsewhere', 10, false, 'quiet'),
  ];
  expect(planSweep(records, 10, 2).map(({ name }) => name)).toEqual(['expired', 'old']);
});
