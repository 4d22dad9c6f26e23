import { describe, expect, test } from 'vitest';
import { parseDomain } from '../src/domain.ts';
import { DAEMON_CONTAINER, RESTARTS_ANNOTATION } from '../src/names.ts';
import { parseDaemonPod } from '../src/pod.ts';
import { latestRefusal, parsePodRefusal } from '../src/refusal.ts';

const metadata = { name: 'a', uid: 'uid', resourceVersion: '1' };
const channel = { resourceClaimTemplate: { name: 'channel' } };

test.each([
  [{ channels: [{}] }, 'does not know spec.channels'],
  [{ channel, numNode: 2 }, 'does not know spec.numNode'],
  [{ channel: { ...channel, id: 3 } }, 'does not know spec.channel.id'],
  [{ channel, toString: 1 }, 'does not know spec.toString'],
  [{ numNodes: 0 }, 'needs spec.channel'],
])('the spec %j is unsupported', (spec, text) => {
  const domain = parseDomain({ metadata, spec });
  expect([domain.spec, domain.unsupported]).toEqual([undefined, expect.stringContaining(text)]);
});

test.each([undefined, { channel: {} }, { channel, numNodes: -1 }])('the spec %j is merely invalid', (spec) => {
  const { specProblem, unsupported } = parseDomain({ metadata, spec });
  expect([typeof specProblem, unsupported]).toEqual(['string', undefined]);
});

describe('a refusal', () => {
  const refusal = (message, lastTimestamp, resourceVersion = '1') =>
    parsePodRefusal({ metadata: { ...metadata, resourceVersion }, involvedObject: {}, message, lastTimestamp });

  test.each([
    'Error creating: pods "daemon-abcde" is forbidden: exceeded quota: gpu',
    '(combined from similar events): Error creating: pods "daemon-fghij" is forbidden: exceeded quota: gpu',
    'Error creating: exceeded quota: gpu',
  ])('reads the same at every try: %s', (message) => expect(refusal(message).message).toBe('exceeded quota: gpu'));

  test('is the latest by its time, and then by its version', () => {
    const all = [refusal('a', '10:01', '10'), refusal('b', '10:01', '9'), refusal('c', '10:00', '11')];
    expect(latestRefusal(all).message).toBe('a');
  });
});

describe('a daemon pod', () => {
  const parse = (container, record) =>
    parseDaemonPod({
      metadata: { ...metadata, annotations: record && { [RESTARTS_ANNOTATION]: JSON.stringify(record) } },
      spec: {},
      status: { containerStatuses: [{ name: DAEMON_CONTAINER, ...container }] },
    });

  test("tells of one exit in the same words, whichever state the kubelet's next container is in", () => {
    const ended = { terminated: { exitCode: 137, reason: 'OOMKilled', finishedAt: '2030-01-01T00:00:00Z' } };
    const exit = {
      time: '2030-01-01T00:00:00Z',
      cause: "the daemon's container ended with exit code 137: OOMKilled",
    };
    for (const container of [
      { restartCount: 0, state: ended },
      { restartCount: 0, state: { waiting: { reason: 'CrashLoopBackOff' } }, lastState: ended },
      { restartCount: 1, state: { running: {} }, lastState: ended },
    ]) {
      expect(parse(container).containerExit).toEqual(exit);
    }
    expect(parse({ restartCount: 0, state: { running: {} } }).containerExit).toBeUndefined();
  });

  test('gives only a restart record that a status can hold', () => {
    const record = (time) => parse({}, { count: 1, time, cause: `a\n\uffff${'x'.repeat(999)}` }).imexRestart;
    expect(record('2030-01-01T02:00:00.5+02:00')).toEqual({
      count: 1,
      time: '2030-01-01T00:00:00Z',
      cause: `a ${'x'.repeat(253)}…`,
    });
    expect([record('soon'), record('+275760-01-01T00:00:00Z')]).toEqual([undefined, undefined]);
  });
});
