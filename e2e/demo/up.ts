import path from 'node:path';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { DIST, tool } from '../harness/paths.ts';
import { startLocalCluster } from './local-cluster.ts';

function quoted(text: string): string {
  return `'${text.replaceAll("'", "'\\''")}'`;
}

console.log('Starting a control plane, the controller and two racks of simulated nodes on loopback...');
const { world } = await startLocalCluster();
console.log(`
The cluster is up. In another terminal:

  export KUBECONFIG=${quoted(world.plane.kubeconfig)}
  export PATH=${quoted(`${path.dirname(tool('kubectl'))}:${DIST}`)}:"$PATH"
  kubectl computedomain doctor

Automatic domains are on. Pods are scheduled and wait for their channel as on real nodes. Their containers do
nothing, and never end. docs/workloads.md has more to try:

  kubectl apply -f docs/examples/job.yaml
  kubectl computedomain why job/train
  kubectl computedomain status job/train
  kubectl computedomain racks
  kubectl get pods,computedomaincliques -n ${DRIVER_NAMESPACE}

The logs of the controller and the daemons follow. Ctrl-C stops everything and removes its files.
`);

setInterval(() => {
  for (const { source, line } of world.logs.splice(0)) console.log(`${source}: ${line}`);
}, 200);
