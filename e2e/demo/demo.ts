import { styleText } from 'node:util';
import { DOMAIN_LABEL, DOMAINS } from '@compute-domains/api/names';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { ROOT, tool } from '../harness/paths.ts';
import { capture } from '../harness/processes/child.ts';
import { until } from '../harness/wait.ts';
import { startLocalCluster } from './local-cluster.ts';

function say(text: string): void {
  console.log(`\n${styleText(['bold', 'cyan'], `== ${text}`)}`);
}

process.chdir(ROOT);
say('Starting etcd, kube-apiserver, kube-controller-manager and the controller on loopback');
console.log('The nodes are simulated and IMEX is a stand-in. The daemon and the controller are the real executables.');
const { world, nodes } = await startLocalCluster();

/** Runs the real kubectl and shows it as if typed. */
async function kubectl(line: string, expectedCode = 0): Promise<void> {
  console.log(styleText('bold', `$ kubectl ${line}`));
  const { LC_ALL, LC_CTYPE, LANG, NO_COLOR } = process.env;
  // The plugin writes to a pipe here, so it is told what this terminal can show.
  const env = { ...world.plane.env, LC_ALL, LC_CTYPE, LANG, NO_COLOR, FORCE_COLOR: process.stdout.isTTY ? '1' : '0' };
  const { code, stdout, stderr } = await capture({ command: tool('kubectl'), args: line.split(' '), env });
  process.stdout.write(stdout + stderr);
  if (code !== expectedCode) throw new Error(`kubectl ${line} exited with ${code}`);
}

say('Creating a ComputeDomain');
await kubectl('apply -f docs/examples/domain.yaml');
const domain = world.adopt(await world.api.get({ resource: DOMAINS, namespace: 'default', name: 'training' }));
await domain.untilReason('NoNodesJoined');
await kubectl('get computedomains');
await kubectl('computedomain why training', 1);

const [firstRack, secondRack] = [nodes.slice(0, nodes.length / 2), nodes.slice(nodes.length / 2)];
say("A workload lands on the first rack: NVIDIA's kubelet plugin would now label those nodes");
await domain.add(firstRack);
await until('the first rack', () => domain.object?.status?.readyNodes === firstRack.length);
await kubectl('get computedomains -o wide');

say('The second rack follows');
await domain.add(secondRack);
await kubectl('computedomain wait training --timeout=60s');
await kubectl('computedomain status training');
await kubectl(`get computedomaincliques -n ${DRIVER_NAMESPACE}`);

const [victim] = secondRack;
if (!victim) throw new Error('the demo has no nodes');
say(`Killing IMEX on ${victim.name}, and keeping it from starting for a moment`);
victim.setImexFaults({ exitAtStart: 'failed to allocate the IMEX session: NV_ERR_IN_USE' });
victim.killImex();
await until('the cause to reach the domain', () => domain.condition()?.message.includes('NV_ERR_IN_USE'));
await kubectl('get computedomains');
await kubectl('computedomain status training');
await kubectl('computedomain why training', 1);

say('The fault clears, and the daemon brings IMEX back under the same index');
victim.setImexFaults();
await kubectl('wait --for=condition=Ready computedomain/training --timeout=60s');
await kubectl('events --for computedomain/training');
await world.settle();

say('Deleting the domain');
await kubectl('delete computedomain training');
await world.deleteDomains();
await kubectl(`get daemonsets,pods,computedomaincliques,resourceclaimtemplates,nodes -A -l ${DOMAIN_LABEL}`);

await world.close();
await world.plane.stop();
say('Done. Nothing is left running.');
process.exit(0);
