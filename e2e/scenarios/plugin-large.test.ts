import { findCondition, parseDomain } from '@compute-domains/api/domain';
import { CLIQUES, cliqueName, DOMAINS } from '@compute-domains/api/names';
import { expect, onTestFinished, test } from 'vitest';
import { DRIVER_NAMESPACE, startCluster } from '../harness/control-plane/cluster.ts';
import { installCrds } from '../harness/control-plane/crds.ts';
import { ControllerProcess } from '../harness/processes/controller-process.ts';
import { until } from '../harness/wait.ts';
import { joinCrowd, rackCliqueID } from '../operator/crowd.ts';
import { plugin, startPlugin } from '../operator/plugin.ts';
import { eventsOf } from '../operator/signals.ts';

// Names of the greatest length overflow the status with a third of the nodes that ordinary ones take.
const SIZE = 2700;
const nodeName = (rack, index) => `rack${rack}-node${index}-`.padEnd(253, 'x');
const cliqueID = (rack) => rackCliqueID(rack).padEnd(63, '0');

test('thousands of nodes joining make a handful of events, and the plugin sees past a truncated status', async () => {
  const plane = await startCluster({ controllerManager: false });
  onTestFinished(() => plane.stop());
  const { api } = plane;
  const controller = await ControllerProcess.start(plane, { name: 'controller', server: plane.server });
  onTestFinished(() => controller.kill());
  const ref = { resource: DOMAINS, namespace: 'default', name: 'large' };
  const spec = { numNodes: 0, channel: { resourceClaimTemplate: { name: 'large' } } };
  const created = await api.create({ resource: DOMAINS, namespace: 'default' }, { metadata: { name: ref.name }, spec });
  const { uid } = parseDomain(created).metadata;
  const stored = async () => parseDomain(await api.get(ref)).status;
  const why = async () => JSON.parse((await plugin(plane, ['why', 'large', '-o', 'json'])).stdout);

  // With numNodes 0 each rack turns the domain NotReady and Ready again, which is the worst case for events.
  await joinCrowd(api, { domainUID: uid, size: SIZE, nodeName, cliqueID });
  const waiting = startPlugin(plane, ['wait', 'large', '--nodes', String(SIZE)]);
  expect((await waiting.exited).code).toBe(0);
  expect(waiting.lines.at(-1)).toContain(`${SIZE} of ${SIZE} nodes ready in 150 cliques`);
  await until('the status', async () => (await stored()).readyNodes === SIZE, { intervalMs: 500 });
  expect(findCondition(await stored(), 'NodeListTruncated')).toMatchObject({ reason: 'StatusTooLarge' });
  // Eight at once and one a minute, within the five minutes that this test may take.
  const events = await eventsOf(api, uid);
  expect(events.length).toBeGreaterThan(1);
  expect(events.length).toBeLessThanOrEqual(8 + 5);

  const clique = { resource: CLIQUES, namespace: DRIVER_NAMESPACE, name: cliqueName(uid, cliqueID(77)) };
  const setStatus = (status) => api.edit(clique, ({ daemons }) => Object.assign(daemons[3], { status }));
  await setStatus('NotReady');
  const lines = (await plugin(plane, ['status', 'large'])).stdout.split('\n');
  expect(lines[0]).toBe(`default/large is NotReady (NodesNotReady): ${SIZE - 1} of ${SIZE} nodes ready in 150 cliques`);
  expect(lines.find((line) => line.includes('17/18'))).toMatch(/ # # # X( #){14}$/);
  expect(lines.length).toBeLessThan(30);

  await installCrds(api, 'stock');
  await setStatus('Ready');
  await expect.poll(stored).toEqual({ status: 'Ready', nodes: [] });
  const report = await why();
  expect(report).toMatchObject({ status: 'Ready', reason: 'AllNodesReady', readyNodes: SIZE, nodesComplete: true });
  expect(report.nodes).toHaveLength(SIZE);
  expect((await plugin(plane, ['wait', 'large', '--nodes', String(SIZE)])).code).toBe(0);
}, 300_000);
