import { podsByNode } from '@compute-domains/api/roster';
import { silentLogger } from '@compute-domains/service/log';
import { describe, expect, test } from 'vitest';
import { clique, entry, pod } from '../../api/test/fixtures.ts';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { afterDemotions, findRepairs, READINESS_GRACE_MS, repairClique } from '../src/cliques/plan.ts';
import { Repairer } from '../src/cliques/reconciler.ts';
import { view } from './fixtures.ts';

const ONE = clique([entry(1)]);
const find = (pods, doubts = new Map(), now = 0) => findRepairs({ clique: ONE, pods: podsByNode(pods), doubts, now });
const fate = ({ prune, demote }) => [...prune.map(() => 'pruned'), ...demote.map(() => 'demoted')].join() || 'kept';
const unready = { ready: false, container: 'unready' };

describe('a Ready entry', () => {
  test.each([
    ['pruned', 'is gone', []],
    ['pruned', 'has finished', [pod(1, { finished: true })]],
    ['pruned', 'has a successor in another clique', [pod(1, { cliqueID: 'cluster.2' }, 'next')]],
    ['demoted', 'has a successor in its clique', [pod(1, { ip: '10.9.9.9' }, 'next')]],
    ['demoted', 'has a container that is down', [pod(1, { ready: false, container: 'down' })]],
    ['kept', 'is terminating', [pod(1, { terminating: true })]],
    ['kept', 'has yet to report its address', [pod(1, { ip: undefined, ready: false, container: 'unknown' })]],
    ['kept', 'is on a node that has gone silent', [pod(1, { ready: false })]],
  ])('is %s when its pod %s', (expected, _, pods) => expect(fate(find(pods))).toBe(expected));

  test('is given time for its kubelet to catch up, and no more', () => {
    const { doubts, recheckAt } = find([pod(1, unready)]);
    expect(recheckAt).toBe(READINESS_GRACE_MS);
    expect([recheckAt - 1, recheckAt].map((now) => fate(find([pod(1, unready)], doubts, now)))).toEqual([
      'kept',
      'demoted',
    ]);
  });

  test('that keeps coming back is demoted twice, and then not until the kubelet has news', () => {
    const down = [pod(1, { ready: false, container: 'down' })];
    const once = afterDemotions(new Map(), find(down), 0);
    const twice = afterDemotions(once, find(down, once, 1), 1);
    expect([once, twice].map((doubts) => fate(find(down, doubts, 60_000)))).toEqual(['demoted', 'kept']);
    expect(fate(find([{ ...down[0], episode: '1/' }], twice, 60_000))).toBe('demoted');
  });
});

test('a repair carries the version that it judged, and keeps the other entries whole', () => {
  const stored = clique([entry(1), entry(2, { novel: true })]);
  const { body } = repairClique(stored, { prune: [stored.daemons[0]], demote: [] }).write;
  expect([body.metadata.resourceVersion, body.daemons]).toEqual(['7', [entry(2, { novel: true })]]);
});

describe('the repairer', () => {
  async function requestsOf(cached, live) {
    const requests = [];
    const cluster = {
      flavor: 'stock',
      view: () => view({ cliques: [clique([entry(1), entry(2)])], pods: cached }),
      cacheOf: () => ({ get() {}, absorb() {} }),
      async livePods(_, nodeName) {
        requests.push(`read ${nodeName ?? 'all'}`);
        return live.filter((each) => each.nodeName === (nodeName ?? each.nodeName));
      },
    };
    const write = async ({ body }) => {
      requests.push(`keep ${body.daemons.map(({ nodeName }) => nodeName)}`);
      return {};
    };
    await new Repairer({ cluster, client: { write }, clock: new PausedClock(), log: silentLogger }).run();
    return requests;
  }

  test('asks nothing while the caches agree', async () => {
    expect(await requestsOf([pod(1), pod(2)], [])).toEqual([]);
  });

  test('does not prune on the word of a cache', async () => {
    expect(await requestsOf([], [pod(1), pod(2)])).toEqual(['read all']);
  });

  test('prunes after a live read, and only on the nodes that it read', async () => {
    expect(await requestsOf([pod(2)], [pod(2)])).toEqual(['read node-1', 'keep node-2']);
  });
});
