import { parseJobRecord } from '@compute-domains/api/job-record';
import { expect, test } from 'vitest';
import { styleFor } from '../src/render/style.ts';
import { drawWhy } from '../src/render/why.ts';
import { answer } from '../src/report/answer.ts';
import { sortRecords } from '../src/state/records.ts';
import { stateOf } from '../src/state/state.ts';
import { meta, owner } from './workload-fixtures.ts';

const at = (minute) => `2026-01-01T00:${String(minute).padStart(2, '0')}:00Z`;
const restart = { time: at(29), type: 'IMEXRestarted', node: 'node-1', message: 'IMEX was killed by SIGKILL' };

function record(changes = {}, uid = 'uid-train') {
  const job = {
    gang: uid,
    owners: [{ kind: 'Job', name: 'train', uid }],
    domain: { name: 'nvl', uid: 'uid-nvl' },
    queuedAt: at(1),
    startedAt: at(5),
    endedAt: at(30),
    waits: [{ reason: 'Scheduling', seconds: 240 }],
    nodeCount: 90,
    nodes: [0, 1, 2, 3, 4].map((n) => ({ name: `node-${n}`, rack: 'rack.1' })),
    rackCount: 1,
    racks: [{ name: 'rack.1', nodeCount: 90 }],
    ...changes,
  };
  return parseJobRecord({ metadata: meta(uid), job, writer: { time: at(30) } });
}

function why(records, owners = []) {
  const local = { namespace: 'team', pods: [], owners, ownerKinds: new Set(['job']) };
  const state = stateOf({
    subject: { kind: 'job', name: 'train' },
    local,
    domains: [],
    extras: { records },
    unseen: [],
  });
  const document = answer(state, ['kubectl']);
  const lines = drawWhy(document, styleFor({ isTTY: true, columns: 80 }, { NO_COLOR: '1' }, false));
  expect(lines.filter((line) => line.length > 80)).toEqual([]);
  return { document, text: lines.join('\n') };
}

const succeeded = (uid) =>
  owner('Job', 'train', { metadata: { uid }, status: { conditions: [{ type: 'Complete', status: 'True' }] } });

test('a deleted job is told its nodes, its wait and its first fault', () => {
  const echo = { time: at(30), type: 'LinkLost', node: 'node-1', message: 'has no link to 4 peers' };
  const { document, text } = why([record({ timeline: [restart, echo] })]);
  expect(document.causes.find(({ rank }) => rank === 1)?.reason).toBe('FabricFault');
  expect(text).toMatchInlineSnapshot(`
    "job team/train is Ended (FabricFault)

    X FabricFault on 1 node
      - node-1: IMEX restarted at 2026-01-01T00:29:00Z, 1m before the job ended:
        IMEX was killed by SIGKILL
      Next: Such a fault usually ends a job: compare its time with the first error
            in the logs, and run the job again.
            kubectl describe node/node-1

    X WorkloadDeleted
      - job train was deleted
      Next: Create it again if you still want it to run.

    Record of Job/train in domain nvl
      Waited  4m from 2026-01-01T00:01:00Z: 4m for its pods to be given nodes
      Ran     25m, from 2026-01-01T00:05:00Z to 2026-01-01T00:30:00Z
      Nodes   node-0, node-1, node-2, node-3 and 86 more
      Racks   rack.1 (90 nodes)
      X 2026-01-01T00:29:00Z IMEXRestarted on node-1 (first fault)
          IMEX was killed by SIGKILL
      X 2026-01-01T00:30:00Z LinkLost on node-1
          has no link to 4 peers"
  `);
});

test('"no fault" is said only of a job that ran and was watched throughout', () => {
  const gaps = [{ reason: 'NoController', from: at(7), to: at(8) }];
  const answers = [{}, { gaps }, { startedAt: undefined }, { endedAt: undefined }].map((changes) =>
    why([record(changes)]),
  );
  expect(answers.map(({ document }) => document.records[0].fabric)).toEqual([
    'NoFault',
    'Unknown',
    'NotStarted',
    'Unknown',
  ]);
  expect(answers.map(({ text }) => text.includes('The fabric had no fault while it ran.'))).toEqual([
    true,
    false,
    false,
    false,
  ]);
  expect(answers[1].text).toContain(`for 60s from ${at(7)}, no controller was watching`);
});

test('the fault of an earlier job with the same name is shown, and not blamed on this one', () => {
  const earlier = record({ queuedAt: at(0), timeline: [restart] }, 'uid-old');
  for (const { document, text } of [why([earlier, record()]), why([earlier], [succeeded('uid-train')])]) {
    expect(document.causes.map(({ reason }) => reason)).not.toContain('FabricFault');
    expect(text).toContain(`Earlier: Job/train ended at ${at(30)}; IMEXRestarted on node-1`);
  }
});

test('a TrainJob is not given the record of an earlier one with its name', () => {
  const owners = [owner('TrainJob', 'train'), owner('JobSet', 'train', { metadata: { uid: 'uid-new' } })];
  const local = { namespace: 'team', pods: [], owners, ownerKinds: new Set(['trainjob', 'jobset']) };
  const ownOf = (records) =>
    sortRecords(
      stateOf({ subject: { kind: 'trainjob', name: 'train' }, local, domains: [], extras: { records }, unseen: [] }),
    ).own;
  const [earlier, current] = [record({ timeline: [restart] }, 'uid-old'), record({}, 'uid-new')];
  expect([ownOf([earlier]), ownOf([earlier, current])]).toEqual([[], [current]]);
});

test('a fault that the job has outlasted is a note', () => {
  const { document } = why([record({ timeline: [restart] })], [succeeded('uid-train')]);
  expect(document).toMatchObject({ healthy: true, causes: [{ reason: 'FabricFault', effect: 'note' }] });
});

test('a long timeline keeps its first fault and its end, and counts the rest', () => {
  const timeline = Array.from({ length: 32 }, (_, n) => ({ ...restart, time: at(n) }));
  const { text } = why([record({ timeline, omittedEntries: 100 })]);
  expect(text).toMatch(/00:00:00Z IMEXRestarted on node-1 \(first fault\).*and 124 more in between.*00:31:00Z/s);
});
