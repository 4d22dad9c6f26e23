import { expect } from 'vitest';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';

const scenario = useCluster();
/** Well under the five minutes after which a watch ends by itself. */
const PATIENCE = { timeoutMs: 30_000 };

scenario('etcd is restored to an earlier state, and then a daemon dies: all list again and see it', async (world) => {
  const controller = await world.startController();
  const [victim, witness] = await world.addNodes(2);
  const domain = await world.formDomain([victim, witness]);
  const snapshot = await world.snapshotEtcd();
  await world.writeElsewhere(300);
  // A watch resumes from the last event that it delivered, so the pods, the clique and the domain must each change.
  victim.setImexFaults({ exitAtStart: 'after the snapshot' });
  victim.killImex();
  await until('the pod to fail', () => world.recorder.pods.current.some(({ ready }) => !ready));
  await domain.untilReason('NodesNotReady');
  victim.setImexFaults();
  await domain.untilReady([victim, witness]);
  const lostVersion = Number(domain.object.metadata.resourceVersion);

  await world.restoreEtcd(snapshot);
  expect(Number(domain.object.metadata.resourceVersion)).toBeLessThan(lostVersion - 300);
  victim.startsContainers = false;
  await victim.pod.endContainer('SIGKILL');

  const isWithdrawn = () => [domain.row(victim), domain.entry(victim)].every(({ status }) => status === 'NotReady');
  await until('the controller to withdraw the row and the entry', isWithdrawn, PATIENCE);
  const oldPod = victim.pod;
  await world.api.delete(oldPod.ref);
  await until('a new pod', () => victim.pod && victim.pod !== oldPod);
  victim.startsContainers = true;
  await until('the other daemon to learn the new address', () => witness.hosts().includes(victim.pod.ip), PATIENCE);
  await domain.untilReady([victim, witness]);
  expect(controller.exit).toBeUndefined();
  expect(witness.imexRuns()).toHaveLength(1);
});
