import { RESTARTS_ANNOTATION } from '@compute-domains/api/names';
import { podRestartsOf } from '@compute-domains/api/restarts';
import { ApiError } from '@compute-domains/kube/client/api-error';
import { silentLogger } from '@compute-domains/service/log';
import { expect, onTestFinished, test } from 'vitest';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { labelOwnPod } from '../src/fixed-domain.ts';
import { RestartRecord } from '../src/restart-record.ts';

const self = { podName: 'pod', podNamespace: 'driver', podUID: 'uid', cliqueID: 'cluster.1' };

/** `fault` is thrown once the write has been counted, like a reply that is lost. */
function start(annotation) {
  const rig = { clock: new PausedClock(), sent: [], fault: undefined, stop: new AbortController() };
  const annotations = annotation && { [RESTARTS_ANNOTATION]: annotation };
  const write = async ({ body }) => {
    if (body.metadata.annotations) rig.sent.push(podRestartsOf(body.metadata.annotations));
    if (rig.fault) throw rig.fault;
    return { metadata: { name: 'pod', uid: 'uid', resourceVersion: '1', annotations } };
  };
  const client = { write, awaitTurn: async () => {} };
  rig.record = new RestartRecord({
    self,
    client,
    earlierCount: () => rig.earlier.restarts,
    clock: rig.clock,
    random: () => 1,
    log: silentLogger,
  });
  void rig.record.run(rig.stop.signal);
  onTestFinished(() => rig.stop.abort());
  rig.crash = async (cause = 'killed') => {
    rig.earlier ??= await labelOwnPod(client, self, {});
    rig.record.noteEnd(cause);
    await rig.clock.advance(0);
  };
  return rig;
}

test('a restart is written at once, and a healthy IMEX costs no write', async () => {
  const { clock, crash, sent } = start();
  await clock.advance(60_000);
  await crash('nvidia-imex was killed by SIGSEGV');
  expect(sent).toEqual([{ count: 1, time: '2030-01-01T00:01:00Z', cause: 'nvidia-imex was killed by SIGSEGV' }]);
  await clock.advance(600_000);
  expect(sent).toHaveLength(1);
});

test.each([
  ['{"count":4,"time":"2030-01-01T00:00:00Z","cause":"c"}', 5],
  ['not a record', 1],
  ['{"count":-9,"time":"2030-01-01T00:00:00Z","cause":"c"}', 1],
])("after an earlier container's %s the count is %d", async (annotation, count) => {
  const { crash, sent } = start(annotation);
  await crash();
  expect(sent).toMatchObject([{ count }]);
});

test('an outage loses no restart, counts none twice, and keeps its time', async () => {
  const rig = start();
  await rig.crash();
  rig.fault = new Error('connection refused');
  for (const cause of ['second', 'third']) {
    await rig.clock.advance(30_000);
    await rig.crash(cause);
  }
  await rig.clock.advance(60_000);
  rig.fault = undefined;
  rig.sent.length = 0;
  await rig.clock.advance(600_000);
  expect(rig.sent).toEqual([{ count: 3, time: '2030-01-01T00:01:00Z', cause: 'third' }]);
});

test('an IMEX that dies soon after each Ready is written ever more seldom, and in full', async () => {
  const { clock, crash, sent } = start();
  for (let lap = 0; lap < 120; lap++) {
    await crash();
    await clock.advance(1000);
  }
  await clock.advance(60_000);
  expect(sent.length).toBeLessThan(10);
  expect(sent.at(-1).count).toBe(120);
});

test('a shutdown writes what was held back', async () => {
  const { record, crash, sent, stop } = start();
  await crash();
  await crash();
  stop.abort();
  await record.flush(new AbortController().signal);
  expect(sent).toMatchObject([{ count: 1 }, { count: 2 }]);
});

test('a refusal is not repeated until the next restart', async () => {
  const rig = start();
  await rig.crash();
  rig.fault = new ApiError(403, 'Forbidden', 'a daemon may change only the clique label of its pod');
  await rig.crash();
  await rig.clock.advance(600_000);
  expect(rig.sent).toMatchObject([{ count: 1 }, { count: 2 }]);
});
