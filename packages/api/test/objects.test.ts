import { describe, expect, test } from 'vitest';
import { parseClique, takenIndices } from '../src/clique.ts';
import { parseDomain } from '../src/domain.ts';
import { parseDaemonPod } from '../src/pod.ts';
import { clique, entry } from './fixtures.ts';

const metadata = { name: 'name', uid: 'uid', resourceVersion: '1' };

describe('a domain', () => {
  test('gets the defaults of the CRD', () => {
    const channel = { resourceClaimTemplate: { name: 'channel' } };
    const { spec } = parseDomain({ metadata, spec: { channel } });
    expect(spec).toEqual({ numNodes: 0, channel: { ...channel, allocationMode: 'Single' } });
  });

  test.each([
    [undefined, 'spec: missing'],
    [{ channel: { resourceClaimTemplate: { name: '../x' } } }, 'spec.channel.resourceClaimTemplate.name: not a valid'],
  ])('with the spec %j is still read, and the fault is named', (spec, problem) => {
    expect(parseDomain({ metadata, spec })).toEqual({ metadata, specProblem: expect.stringContaining(problem) });
  });
});

describe('a clique', () => {
  test('keeps the fields that it does not know', () => {
    const stored = { ...clique([entry(1, { novel: 1 })]), extra: true };
    expect(parseClique(stored)).toEqual(stored);
  });

  test('has slot 0 taken by an entry without an index', () => {
    expect(takenIndices([entry(5, { index: undefined })])).toEqual(new Set([0]));
  });
});

describe('a daemon pod', () => {
  const withContainer = (container) =>
    parseDaemonPod({
      metadata,
      spec: {},
      status: { containerStatuses: [{ name: 'compute-domain-daemon', ...container }] },
    });
  const lastState = { terminated: { exitCode: 1, message: 'first\nlast words\n' } };

  test.each([
    [{ ready: true }, 'ready', undefined],
    [{ state: { waiting: { reason: 'ContainerCreating' } } }, 'unready', undefined],
    [{ state: { waiting: { reason: 'ContainerCreating' } }, restartCount: 1 }, 'down', undefined],
    [{ state: { waiting: { reason: 'ImagePullBackOff' } } }, 'unready', 'DaemonImagePullFailed'],
    [{ state: { waiting: { reason: 'CreateContainerError' } } }, 'unready', 'DaemonPodFailing'],
    [{ state: { terminated: { exitCode: 0 } } }, 'down', undefined],
  ])('with the container %j is %s', (container, state, reason) => {
    const parsed = withContainer(container);
    expect([parsed.container, parsed.blocked?.reason]).toEqual([state, reason]);
  });

  test("in a crash loop gives its daemon's last line", () => {
    const { blocked } = withContainer({ state: { waiting: { reason: 'CrashLoopBackOff' } }, lastState });
    expect(blocked).toEqual({ reason: 'DaemonPodFailing', message: 'exit code 1: last words' });
  });

  test('that cannot be scheduled belongs to the node that it is meant for', () => {
    const required = { nodeSelectorTerms: [{ matchFields: [{ values: ['node-1'] }] }] };
    const spec = { affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: required } } };
    const status = { conditions: [{ type: 'PodScheduled', status: 'False', reason: 'Unschedulable' }] };
    expect(parseDaemonPod({ metadata, spec, status })).toMatchObject({
      nodeName: 'node-1',
      blocked: { reason: 'DaemonPodUnschedulable' },
    });
  });
});
