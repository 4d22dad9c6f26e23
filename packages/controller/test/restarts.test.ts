import { RESTARTS_ANNOTATION } from '@compute-domains/api/names';
import { Registry } from 'prom-client';
import { describe, expect, test } from 'vitest';
import { DOMAIN_UID, pod, resident } from '../../api/test/fixtures.ts';
import { controllerMetrics } from '../src/metrics.ts';
import { recordOnNode, restartOf } from '../src/restarts/plan.ts';
import { CLAIMED_AT, claim, Leader, running } from './passes.ts';

const at = (minute) => `2030-01-01T11:${String(minute).padStart(2, '0')}:00Z`;
const crashed = (count, time = at(count)) => ({ imexRestart: { count, time, cause: 'killed', domainUID: DOMAIN_UID } });
const withPod = (changes) => ({ ...running(0), pods: [resident(0, changes)] });

describe('a restart of IMEX', () => {
  test('is recorded although the domain was never seen NotReady, and a new leader adds no copy', () => {
    const leader = new Leader();
    for (const view of [running(0), withPod(crashed(1)), withPod(crashed(1)), withPod(crashed(4))]) leader.pass(view);
    expect(leader.status.restarts).toEqual([1, 4].map((n) => ({ time: at(n), node: 'node-0', cause: 'killed' })));
    const next = leader.successor();
    next.pass(withPod(crashed(4)));
    expect(next.status).toEqual(leader.status);
    next.pass({});
    expect(next.status.restarts).toEqual(leader.status.restarts);
  });

  test('of a whole rack leaves ten in the status, on which leaders agree', () => {
    const nodes = Array.from({ length: 18 }, (_, n) => n);
    const view = { ...running(...nodes), pods: nodes.map((n) => resident(n, crashed(1))) };
    const leader = new Leader();
    leader.pass(view);
    const next = leader.successor();
    next.pass({ ...view, pods: view.pods.toReversed() });
    expect(leader.status.restarts).toHaveLength(10);
    expect(next.status.restarts).toEqual(leader.status.restarts);
  });

  test.each([undefined, 'next'])("belongs to the domain in a resident's record, while it serves %s", (domainUID) => {
    expect(restartOf(resident(0, { ...crashed(1), domainUID }), undefined)).toMatchObject({
      domainUID: DOMAIN_UID,
      node: 'node-0',
    });
  });

  test.each([
    ['after the allocation', at(3), { allocatedAt: at(2) }, DOMAIN_UID],
    ['after the creation of a claim that has lost that time', at(1), {}, DOMAIN_UID],
    ['while the job was queued', at(1), { allocatedAt: at(2) }, undefined],
    ['on a warm node, before the job', CLAIMED_AT, {}, undefined],
    ["under another domain's claim", at(1), { domainUID: 'another' }, undefined],
    ['with no claim', at(1), undefined, undefined],
  ])('by an adopted daemon, %s', (_, time, ofClaim, domainUID) => {
    const daemon = pod(0, { imexRestart: { count: 1, time, cause: 'killed' } });
    expect(restartOf(daemon, ofClaim && { ...claim(0), ...ofClaim })?.domainUID).toBe(domainUID);
  });

  test("is not guessed from a container's exit", () => {
    expect(restartOf(resident(0, { containerExit: { time: at(1), cause: 'ended' } }), claim(0))).toBeUndefined();
  });
});

describe("a Node's record", () => {
  const restart = { time: at(30), node: 'node-0', cause: 'killed' };
  const write = (text) =>
    recordOnNode(
      { name: 'node-0', resourceVersion: '9', annotations: { [RESTARTS_ANNOTATION]: text } },
      'team/training',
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
  const { countRestarts } = controllerMetrics(registry, () => ({ queueDepths: [], summaries }));
  countRestarts({ namespace: 'team', name: 'live' }, 2);
  for (let n = 0; n < 500; n++) countRestarts({ namespace: 'team', name: `gone-${n}` }, 1);
  const { values } = await registry.getSingleMetric('compute_domains_domain_imex_restarts_total').get();
  const counts = Object.fromEntries(values.map(({ labels, value }) => [labels.domain, value]));
  expect(counts).toMatchObject({ live: 2, quiet: 0, 'gone-499': 1 });
  expect(values).toHaveLength(102);
});
