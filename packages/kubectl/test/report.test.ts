import { parseDomain } from '@compute-domains/api/domain';
import { AUTOMATIC_LABEL, FINALIZER, PROTECT_ANNOTATION } from '@compute-domains/api/names';
import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { holds } from '../../service/test/property.ts';
import { nextStepOf } from '../src/report/causes.ts';
import { answerAbout, byTenant, condition, DOWN, exited, report, seen } from './fixtures.ts';
import { around, claim, pod, running } from './workload-fixtures.ts';

const NOT_READY = { status: 'NotReady' };
const event = (reason) => ({ reason, message: 'as announced' });

describe('the verdict', () => {
  test.each([
    ['daemons and status agree', seen(), 'Ready AllNodesReady'],
    ['the status is truncated without saying so', seen({ status: { nodes: [] } }), 'Ready AllNodesReady'],
    ['the controller is dead but the daemons are sound', seen({ controller: DOWN }), 'Ready AllNodesReady'],
    ['a daemon has failed since the status', seen({ entries: { 1: exited() } }), 'NotReady NodesNotReady'],
    ['the pods have gone since the status', seen({ pods: [] }), 'NotReady NodesNotReady'],
    ['the cliques have gone since the status', seen({ cliques: [] }), 'NotReady NoNodesJoined'],
    ['the template has gone since the status', seen({ template: 'missing' }), 'NotReady Provisioning'],
    ['the template is a stranger’s', seen({ template: { labels: {} } }), 'NotReady TemplateNameConflict'],
    ['the status lags behind the daemons', seen({ status: NOT_READY }), 'NotReady StatusStale'],
    ['a claimed node has not joined', seen({ size: 0, claims: [claim('a', { on: 'n' })] }), 'NotReady NoNodesJoined'],
    [
      'only the controller can read the claims',
      seen({ size: 0, status: { ...NOT_READY, conditions: [condition('NoNodesJoined')] } }),
      'NotReady NoNodesJoined',
    ],
    ['a daemon pod is refused', seen({ size: 0, labelledNodes: ['n'], refusal: 'no' }), 'NotReady DaemonPodRefused'],
    [
      'only a warm daemon has failed',
      seen({
        numNodes: 0,
        entries: { 1: exited() },
        labelledNodes: ['node-0'],
        hints: new Map([['node-1', { keepWarmMs: 1 }]]),
      }),
      'Ready AllNodesReady',
    ],
    [
      'the spec is of a newer release',
      seen({ domain: parseDomain({ ...seen().domain, spec: { channels: [] } }) }),
      'NotReady UnsupportedSpec',
    ],
    ['there is no status', seen({ status: null }), 'NotReady StatusMissing'],
    ['neither pods nor a controller vouch', seen({ pods: undefined, controller: DOWN }), 'Unknown ControllerDown'],
    ['only cliques show a failure', seen({ pods: undefined, entries: { 0: exited() } }), 'NotReady NodesNotReady'],
    [
      'there is no DaemonSet in host mode',
      seen({ size: 0, numNodes: 4, residentDaemonSet: 'missing' }),
      'Ready HostManaged',
    ],
    ['an empty domain waits for no node', seen({ size: 0 }), 'Ready NoNodesRequired'],
    [
      'the DaemonSet is yet to come',
      seen({ size: 0, status: NOT_READY, residentDaemonSet: 'missing' }),
      'NotReady Provisioning',
    ],
    [
      'an event has the reason that a stock status lacks',
      byTenant(seen({ status: NOT_READY, events: [event('AllNodesReady'), event('CliqueFull')] })),
      'NotReady CliqueFull',
    ],
    [
      'the last event is out of date',
      byTenant(seen({ status: NOT_READY, events: [event('AllNodesReady')] })),
      'NotReady ReasonUnknown',
    ],
    [
      'a tenant’s stock status is truncated',
      byTenant(seen({ numNodes: 9, status: { nodes: [] } })),
      'Ready AllNodesReady',
    ],
    [
      'a tenant’s stock status is Ready with no nodes, and an event says why',
      byTenant(seen({ size: 0, numNodes: 4, events: [event('HostManaged')] })),
      'Ready HostManaged',
    ],
  ])('when %s', (_, snapshot, expected) => {
    const { status, reason, causes } = report(snapshot);
    expect(`${status} ${reason}`).toBe(expected);
    expect(causes.some(({ blocking }) => blocking)).toBe(status !== 'Ready');
  });

  test('is Ready only if the status and every entry that can be read say so, and else has a blocking cause', () => {
    const input = fc.record({
      failed: fc.array(fc.boolean(), { maxLength: 4 }),
      numNodes: fc.nat(4),
      stored: fc.constantFrom('Ready', 'NotReady'),
      said: fc.constantFrom(undefined, 'AllNodesReady', 'NoNodesRequired', 'NodesNotReady', 'ChildRefused'),
      hidden: fc.subarray(['pods', 'daemonSets', 'labelledNodes', 'template', 'events']),
    });
    return holds(
      input,
      ({ failed, numNodes, stored, said, hidden }) => {
        const { status, causes, healthy } = report(
          seen({
            size: failed.length,
            numNodes,
            entries: failed.map((hasFailed) => (hasFailed ? exited() : {})),
            status: { status: stored, conditions: said && [condition(said)] },
            ...Object.fromEntries(hidden.map((part) => [part, undefined])),
          }),
        );
        if (stored === 'NotReady' || failed.includes(true)) expect(status).toBe('NotReady');
        expect([causes.some(({ blocking }) => blocking), !healthy]).toEqual([status !== 'Ready', status !== 'Ready']);
      },
      1000,
    );
  });

  test('a domain under deletion is not Ready, whatever its status says', () => {
    const snapshot = seen();
    Object.assign(snapshot.domain.metadata, { deletionTimestamp: 'now', finalizers: ['a/b'] });
    expect(report(byTenant(snapshot))).toMatchObject({ reason: 'Deleting', message: expect.stringContaining('a/b') });
  });

  test('a protected domain under deletion names the pods that hold it', () => {
    const snapshot = seen({ claims: [claim('worker', { on: 'node-0' })] });
    const annotations = { [PROTECT_ANNOTATION]: 'true' };
    Object.assign(snapshot.domain.metadata, { deletionTimestamp: 'now', finalizers: [FINALIZER], annotations });
    expect(report(snapshot).message).toContain('while pod worker uses it');
  });

  test('an automatic domain under deletion goes with its job, since unprotecting it would strand the pods', () => {
    const snapshot = seen();
    const { metadata } = snapshot.domain;
    const advice = () => report(snapshot).causes[0].nextStep.text;
    Object.assign(metadata, { deletionTimestamp: 'now', finalizers: [FINALIZER] });
    expect(advice()).not.toContain('delete the job');
    metadata.labels = { [AUTOMATIC_LABEL]: metadata.name };
    expect(advice()).toContain('delete the job');
    metadata.annotations = { [PROTECT_ANNOTATION]: 'false' };
    expect(advice()).not.toContain('delete the job');
    Object.assign(metadata, { annotations: {}, finalizers: ['a/b'] });
    expect(advice()).not.toContain('delete the job');
  });

  test('--nodes raises the bar without calling the status stale', () => {
    expect(report(seen({ numNodes: 0 }), 2).status).toBe('Ready');
    expect(report(seen({ numNodes: 0 }), 3)).toMatchObject({
      expectedNodes: 3,
      causes: [{ reason: 'WaitingForNodes' }],
    });
  });

  test('a tenant gets exact counts from a truncated status, and is told that the list is not whole', () => {
    const counts = { readyNodes: 9000, joinedNodes: 9000, expectedNodes: 9000, cliques: 500 };
    const status = { ...counts, nodes: [], conditions: [condition('AllNodesReady')] };
    expect(report(byTenant(seen({ status })), 9000)).toMatchObject({
      ...counts,
      status: 'Ready',
      nodesComplete: false,
    });
  });
});

describe('causes', () => {
  test('alike nodes share one, failures come before starts, and advice comes last', () => {
    const starting = { status: 'NotReady', reason: 'IMEXStarting' };
    const entries = [starting, exited('rare'), exited(), exited(), { peerReason: 'VersionMismatch' }];
    const { causes } = report(seen({ size: 5, entries, status: NOT_READY }));
    expect(causes.map(({ reason, blocking }) => [reason, blocking])).toEqual([
      ['IMEXExited', true],
      ['IMEXStarting', true],
      ['VersionMismatch', false],
    ]);
    expect(causes[0].evidence).toEqual([
      { message: 'no GPU', nodes: ['node-2', 'node-3'], pods: [] },
      { message: 'rare', nodes: ['node-1'], pods: [] },
    ]);
    expect(causes[0].nextStep.command).toEqual(['kubectl', 'logs', '-n', 'driver', 'pod/pod-2']);
  });

  test('a domain short of nodes is explained by its workload', () => {
    const pods = [running('a', 'node-0'), running('b', 'node-0'), pod('c', { says: 'no GPUs' })];
    const { causes } = report(around({ size: 1, pods, daemons: { numNodes: 3, status: NOT_READY } }));
    expect(causes.map(({ evidence }) => evidence.slice(0, 2).map(({ message }) => message))).toEqual([
      ['1 of 3 nodes joined', 'it has 3 pods, placed on 1 node'],
      ['the scheduler says: no GPUs', expect.stringMatching(/^the channel is free/)],
    ]);
  });

  test('a node name that is not one is put in no command', () => {
    const entries = [{ nodeName: 'a --all', peerReason: 'VersionMismatch' }];
    expect(report(seen({ entries })).causes[0].nextStep.command).toBeNull();
  });

  test('flags that choose the cluster stand after a plugin’s name and before --', () => {
    const kubectl = ['kubectl', '--context=x'];
    const kubectlCommand = (start, args) => nextStepOf('', args, start).command;
    expect(kubectlCommand(kubectl, ['computedomain', 'doctor']).join(' ')).toBe(
      'kubectl computedomain doctor --context=x',
    );
    expect(kubectlCommand(kubectl, ['exec', 'p', '--', 'ls']).join(' ')).toBe('kubectl exec p --context=x -- ls');
  });
});

test('the document keeps its shape', () => {
  expect(report(seen({ size: 1, entries: [exited()], status: NOT_READY }))).toEqual({
    apiVersion: 'kubectl.compute-domains/v1',
    kind: 'DomainReport',
    namespace: 'team',
    name: 'train',
    uid: 'uid-train',
    creationTimestamp: null,
    status: 'NotReady',
    reason: 'NodesNotReady',
    message: expect.any(String),
    readyNodes: 0,
    joinedNodes: 1,
    expectedNodes: 1,
    cliques: 1,
    source: 'daemons',
    owner: null,
    warmNodes: 0,
    pendingPods: null,
    linkFault: null,
    daemonsOutdated: false,
    restarts: [],
    healthy: false,
    pods: null,
    causes: [
      {
        reason: 'IMEXExited',
        blocking: true,
        holdsPods: false,
        failsJob: false,
        effect: 'fault',
        final: false,
        rank: 1,
        evidence: [{ message: 'no GPU', nodes: ['node-0'], pods: [] }],
        nextStep: { text: expect.any(String), command: expect.any(Array) },
      },
    ],
    controller: { state: 'Live', message: expect.any(String) },
    unseen: [],
    slotsPerClique: 18,
    nodesComplete: true,
    nodes: [
      {
        name: 'node-0',
        status: 'NotReady',
        reason: 'IMEXExited',
        message: 'no GPU',
        peerReason: null,
        peerMessage: null,
        advice: null,
        role: 'Member',
        cliqueID: '00000000-faaa-4b8f-847f-be44ab70f917.7',
        index: 0,
        ipAddress: '10.0.0.0',
        pod: { namespace: 'driver', name: 'pod-0' },
      },
    ],
  });
});

test('an idle node is at fault if its own daemon cannot run', () => {
  const blocked = { reason: 'DaemonImagePullFailed', message: 'no such image' };
  const nodeDaemon = [{ metadata: { namespace: 'driver', name: 'daemon', uid: 'daemon' }, nodeName: 'a', blocked }];
  const about = (name) =>
    answerAbout({ kind: 'node', name }, { ...seen(), cluster: { nodeDaemon } }, { withDomain: false });
  expect(about('a')).toMatchObject({ healthy: false, causes: [{ reason: 'DaemonImagePullFailed' }] });
  expect(about('b')).toMatchObject({ healthy: true, causes: [] });
});
