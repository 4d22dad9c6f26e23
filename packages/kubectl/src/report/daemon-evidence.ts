/** A daemon pod needs a device and a sandbox like any other pod. Its status does not say when it lacks either. */
import type { Evidence, NodeReport } from './documents.ts';
import { type CauseInput, evidenceOf } from './found.ts';
import { describeUsers, holdersOf } from './workload/holders.ts';
import { lastSetupError } from './workload/kubelet.ts';

export function daemonEvidence(nodes: readonly NodeReport[], { snapshot, scene }: CauseInput): Evidence[] {
  if (nodes.length === 0) return [];
  const podsByName = new Map(snapshot.pods?.map((pod) => [pod.metadata.name, pod]));
  return evidenceOf(nodes, ({ name, reason, pod }) => {
    const daemon = podsByName.get(pod?.name ?? '');
    const notReady = scene?.cluster.nodes?.get(name)?.notReady;
    if (notReady !== undefined) return `the node is not Ready: ${notReady}`;
    if (reason === 'DaemonPodStarting' && daemon && daemon.cliqueID === undefined) {
      const error = lastSetupError(snapshot.daemonEvents?.get(daemon.metadata.uid) ?? []);
      return error && `the kubelet's last attempt to start the daemon pod failed: ${error.message}`;
    }
    if (reason !== 'DaemonPodUnschedulable' || !scene) return undefined;
    const { devices } = scene.cluster;
    if (devices && !devices.get(name)?.includes('daemon'))
      return "NVIDIA's kubelet plugin publishes no daemon device there";
    const holders = holdersOf('daemon', name, scene).filter(({ pods }) => pods[0]?.uid !== daemon?.metadata.uid);
    return holders.length > 0 ? `the daemon device is held by ${describeUsers(holders, scene)}` : undefined;
  });
}
