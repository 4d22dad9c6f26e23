import { RESTARTS_ANNOTATION } from '@compute-domains/api/names';
import { Registry } from 'prom-client';
import { describe, expect, test } from 'vitest';
import { pod } from '../../api/test/fixtures.ts';
import { controllerMetrics } from '../src/metrics.ts';
import { recordOnNode } from '../src/restarts/plan.ts';
import { domain } from './fixtures.ts';
import { CLAIMED_AT, claim, hinted, Leader, running } from './passes.ts';

const at = (minute) => `2030-01-01T11:${String(minute).padStart(2, '0')}:00Z`;
const crashed = (count, time = at(count)) => ({ imexRestart: { count, time, cause: 'killed' } });
const exited = (count) => ({ containerExit: { count, time: at(count), cause: 'ended' } });
const withPod = (changes, uid) => ({ ...running(0), pods: [pod(0, changes, uid)] });
const down = (changes) => withPod({ ...changes, ready: false, container: 'down' });

describe('a restart of IMEX', () => {
  test('is recorded although the domain was never seen NotReady, and a new leader adds no copy', () => {
    const leader = new Leader();
    for (const view of [running(0), withPod(crashed(1)), withPod(crashed(1)), withPod(crashed(4))]) leader.pass(view);
    expect(leader.restarts.map(({ count }) => count)).toEqual([1, 3]);
    expect(leader.status.restarts).toEqual([1, 4].map((n) => ({ time: at(n), node: 'node-0', cause: 'killed' })));
    const next = leader.successor();
    next.pass(withPod(crashed(4)));
    expect(next.status).toEqual(leader.status);
    next.pass({});
    expect(next.status.restarts).toEqual(leader.status.restarts);
  });

  test('of a whole rack is reported for every node, and leaders agree on the ten that the status keeps', () => {
    const nodes = Array.from({ length: 18 }, (_, n) => n);
    const view = { ...running(...nodes), pods: nodes.map((n) => pod(n, crashed(1))) };
    const leader = new Leader();
    leader.pass(view);
    const next = leader.successor();
    next.pass({ ...view, pods: view.pods.toReversed() });
    expect([leader.restarts.length, leader.status.restarts.length]).toEqual([18, 10]);
    expect(next.status.restarts).toEqual(leader.status.restarts);
  });

  test('on a warm node is not laid at the door of the next job, by any leader', () => {
    const view = withPod(crashed(1, CLAIMED_AT));
    const leader = new Leader();
    leader.pass({ ...view, claims: [], nodes: [], hintedNodes: [hinted(0)] });
    leader.pass(view);
    const next = leader.successor();
    next.pass(view);
    expect([leader.restarts, next.restarts]).toEqual([[], []]);
  });

  test('is not laid at the door of a job that was still queued, by a new leader', () => {
    const leader = new Leader();
    leader.pass({ ...withPod(crashed(1)), claims: [{ ...claim(0), allocatedAt: at(2) }] });
    expect(leader.restarts).toEqual([]);
  });

  test.each([
    ["counts if the claim was the next pod's", running(0), 1],
    ['does not count if the claim then goes', { claims: [], nodes: [], hintedNodes: [hinted(0)] }, 0],
  ])('after the plugin has removed its label %s, for every leader', (_, then, count) => {
    const leader = new Leader();
    leader.pass(running(0));
    for (const view of [running(0), withPod(crashed(1))]) leader.pass({ ...view, nodes: [], hintedNodes: [hinted(0)] });
    const view = { ...running(0), ...then, pods: [pod(0, crashed(1))] };
    leader.pass(view);
    const next = leader.successor();
    next.pass(view);
    expect([leader.restarts.length, next.restarts.length]).toEqual([count, count]);
  });

  test('is recorded under a job that it has already ended', () => {
    const leader = new Leader();
    leader.pass(running(0));
    leader.pass({ ...withPod(crashed(1)), claims: [], nodes: [] });
    expect(leader.restarts).toHaveLength(1);
  });
});

test('a container in a crash loop is recorded when the loop begins', () => {
  const leader = new Leader();
  leader.pass(running(0));
  for (let count = 1; count <= 5; count++) leader.pass(down(exited(count)));
  leader.pass(withPod(exited(5)));
  leader.pass(down(exited(6)));
  leader.pass(withPod(exited(6)));
  leader.pass(withPod({ ...exited(7), ready: false, terminating: true }));
  expect(leader.restarts.map(({ record }) => record.time)).toEqual([at(1), at(6)]);
});

describe("the exit of a daemon's container", () => {
  test('before it was ever Ready is no restart, for any leader', () => {
    const early = { containerExit: { count: 1, time: '2030-01-01T10:00:02Z', cause: 'ended' } };
    const leader = new Leader();
    for (const view of [{ claims: [claim(0)] }, down(early), withPod(early)]) leader.pass(view);
    const next = leader.successor();
    next.pass(withPod(early));
    expect([leader.restarts, next.restarts]).toEqual([[], []]);
  });

  test('is found by a new leader, whether or not the last one had seen it', () => {
    const leader = new Leader();
    leader.pass(running(0));
    const unaware = leader.successor();
    leader.pass(down(exited(1)));
    const aware = leader.successor();
    unaware.pass(withPod(exited(1)));
    aware.pass(down(exited(1)));
    expect([leader, unaware, aware].map(({ restarts }) => restarts.length)).toEqual([1, 1, 1]);
  });

  test('on a node without a fabric is no restart', () => {
    const leader = new Leader();
    for (const changes of [{}, exited(1)]) leader.pass({ ...withPod({ ...changes, cliqueID: '' }), cliques: [] });
    expect(leader.restarts).toEqual([]);
  });
});

describe('a daemon pod that is replaced', () => {
  const successor = { ...withPod({ ip: '10.9.9.9', ready: false, createdAt: at(7) }, 'successor'), cliques: [] };
  const record = { time: at(7), node: 'node-0', cause: 'the daemon pod was replaced' };

  test('under one workload pod is a restart', () => {
    const leader = new Leader();
    for (const view of [
      running(0),
      withPod({ terminating: true }),
      { ...running(0), pods: [] },
      successor,
      successor,
    ]) {
      leader.pass(view);
    }
    expect(leader.restarts).toEqual([{ record, count: 1 }]);
  });

  test('while no controller leads is found from the stored status', () => {
    const leader = new Leader();
    leader.pass(running(0));
    const [next, idle] = [leader.successor(), leader.successor()];
    next.pass(successor);
    idle.pass(running(0));
    expect([next.restarts, idle.restarts]).toEqual([[{ record, count: 1 }], []]);
  });

  test('along with its workload pod is none', () => {
    const leader = new Leader();
    leader.pass(running(0));
    leader.pass({ ...successor, claims: [claim(0, 'replacement')] });
    expect(leader.restarts).toEqual([]);
  });
});

describe("a Node's record", () => {
  const restart = { time: at(30), node: 'node-0', cause: 'killed' };
  const write = (text) =>
    recordOnNode(
      { name: 'node-0', resourceVersion: '9', annotations: { [RESTARTS_ANNOTATION]: text } },
      domain().metadata,
      restart,
    );
  const written = (text) => write(text).body.metadata.annotations[RESTARTS_ANNOTATION];
  const ours = { time: at(30), domain: 'team/training', cause: 'killed' };

  test("keeps other domains' restarts, is bounded, and is written once", () => {
    const earlier = Array.from({ length: 10 }, (_, n) => ({ time: at(n), domain: 'other/job', cause: 'killed' }));
    const text = written(JSON.stringify(earlier));
    expect(JSON.parse(text)).toEqual([...earlier.slice(1), ours]);
    expect(write(text)).toBeUndefined();
  });

  test('replaces text that is no record', () => expect(JSON.parse(written('{'))).toEqual([ours]));
});

test('the restart counter starts at 0 for a live domain, and outlasts a bounded number of deleted ones', async () => {
  const registry = new Registry();
  const summaries = () => [
    { namespace: 'team', name: 'live' },
    { namespace: 'team', name: 'quiet' },
  ];
  const { countRestarts } = controllerMetrics(registry, () => ({ queueDepth: 0, summaries }));
  countRestarts({ namespace: 'team', name: 'live' }, 2);
  for (let n = 0; n < 500; n++) countRestarts({ namespace: 'team', name: `gone-${n}` }, 1);
  const { values } = await registry.getSingleMetric('compute_domains_domain_imex_restarts_total').get();
  const counts = Object.fromEntries(values.map(({ labels, value }) => [labels.domain, value]));
  expect(counts).toMatchObject({ live: 2, quiet: 0, 'gone-499': 1 });
  expect(values).toHaveLength(102);
});
